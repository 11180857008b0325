"""A note of how far each goal had got, kept apart from the state, so that losing the state is noticed."""

import json
import os
import threading
from contextlib import suppress
from typing import TypedDict

from loopx.control_plane.model.values import fingerprint
from loopx.errors import LoopxError
from loopx.runtime import creating, projects, runs
from loopx.runtime.context import Context
from loopx.store import discovery, files
from loopx.system import disk


class Seen(TypedDict):
    created_at: float
    revision: int
    turns: int
    cost_usd: float


class Witness:
    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        root = discovery.in_main_worktree(projects.here(ctx))
        store = ctx.store_url.rpartition("@")[2] or os.path.realpath(ctx.directory)
        self.folder = runs.private_folder(root, "witness", store)
        if not (ctx.store_url or ctx.named_directory or files.holds_state(ctx.directory)):
            # With the project's `.loopx` gone, the search for state has ended in the user's directory.
            own = os.path.realpath(os.path.join(root, discovery.NAME))
            self.folder = runs.private_folder(root, "witness", own)
        self._lock = threading.Lock()

    def note(self, ctx: Context) -> None:
        with self._lock, ctx.read() as tx, suppress(OSError):  # a read-only home must not stop the work
            totals = tx.state.totals
            seen: Seen = {
                "created_at": tx.state.goal.created_at,
                "revision": tx.ledger.revision,
                "turns": totals.turns,
                "cost_usd": totals.cost_usd,
            }
            os.makedirs(self.folder, 0o700, exist_ok=True)
            disk.replace(os.path.join(self.folder, f"{ctx.goal_id}.json"), [json.dumps(seen).encode()])

    def require_whole(self, ctx: Context) -> None:
        """Refuse a goal that has less history than it had, or that a script's `init` has made anew."""
        if (seen := self._read(ctx.goal_id)) is None:
            return
        with ctx.read() as tx:
            if seen["created_at"] != tx.state.goal.created_at:
                if seen["turns"] or seen["cost_usd"]:
                    raise self._lost(ctx.goal_id, seen, "was lost, and the goal was created again")
            elif tx.ledger.revision < seen["revision"]:
                raise self._lost(ctx.goal_id, seen, f"has gone back to revision {tx.ledger.revision}")

    def require_none_lost(self) -> None:
        """Refuse to start a new budget where a goal that ran has vanished."""
        for name in self._vanished():
            if seen := self._read(name):
                raise self._lost(name, seen, "is gone")

    def forget_vanished(self) -> None:
        for name in self._vanished():
            os.remove(os.path.join(self.folder, f"{name}.json"))

    def is_news(self, text: str) -> bool:
        """Whether `text` differs from the last notice that had no state to record it. It is remembered."""
        path = os.path.join(self.folder, "told")
        with suppress(OSError), open(path, encoding="utf-8") as file:
            if file.read() == fingerprint(text):
                return False
        with suppress(OSError):
            os.makedirs(self.folder, 0o700, exist_ok=True)
            disk.replace(path, [fingerprint(text).encode()])
        return True

    def _vanished(self) -> list[str]:
        notes = os.listdir(self.folder) if os.path.isdir(self.folder) else []
        names = {name.removesuffix(".json") for name in notes if name.endswith(".json")}
        return sorted(names.difference(creating.existing_goals(self.ctx)))

    def _read(self, goal_id: str) -> Seen | None:
        with suppress(OSError, ValueError), open(os.path.join(self.folder, f"{goal_id}.json"), "rb") as file:
            seen: Seen = json.load(file)
            return seen
        return None

    def _lost(self, goal_id: str, seen: Seen, what: str) -> LoopxError:
        return LoopxError(
            "state_lost",
            f"the state of goal {goal_id} {what}; the last run left it at revision {seen['revision']}, "
            f"with {seen['turns']} turns and ${seen['cost_usd']:.2f} spent",
            "Put back a copy, or `loopx restore` an export. To go on without that history, and so perhaps "
            "pay for work again, add --accept-loss and give the budgets again.",
        )
