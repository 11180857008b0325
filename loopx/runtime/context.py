"""Who is calling, on which goal in which store; and the transaction that a command works in."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import Any, Literal

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Goal, Turn
from loopx.control_plane.model.state import Changes, State
from loopx.control_plane.packet.steps import Caller, next_effect
from loopx.errors import LoopxError, needs_extra, usage
from loopx.store import codec, discovery
from loopx.store.files import FileStore
from loopx.store.protocol import Ledger, Store

Result = dict[str, Any]
Via = Literal["call", "mcp", "driver"]
THREAD_VARIABLES = ("CODEX_THREAD_ID", "CLAUDE_CODE_SESSION_ID")


def _setting(given: str | None, flag: str, variable: str, check: Any) -> str | None:
    value = given if given is not None else os.environ.get(variable) or None
    if value is not None:
        with values.about(flag if given is not None else variable):
            check(values.unicode(value))
    return value


class Context:
    """The common options. Whatever is left out comes from the environment or is discovered, on each call."""

    def __init__(
        self,
        state_dir: str | os.PathLike[str] | None = None,
        goal_id: str | None = None,
        agent_id: str | None = None,
        *,
        dry_run: bool = False,
        as_owner: bool = False,
        now: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        store_url: str | None = None,
        via: Via = "call",
    ) -> None:
        self._options: dict[str, Any] = {name: value for name, value in locals().items() if name != "self"}
        self.dry_run, self.as_owner, self.via = dry_run, as_owner, via
        self.cwd = os.path.abspath(cwd or ".")
        directory = _setting(
            None if state_dir is None else os.fspath(state_dir),
            "--state-dir",
            "LOOPX_STATE_DIR",
            values.system_text if state_dir is None else values.path,  # only the flag is repeated in packets
        )
        self.named_directory = directory and os.path.abspath(
            os.path.join(self.cwd, os.path.expanduser(directory))
        )
        self.named_goal = _setting(goal_id, "--goal-id", "LOOPX_GOAL_ID", values.identifier)
        self.named_agent = _setting(agent_id, "--agent-id", "LOOPX_AGENT_ID", values.identifier)
        self.explicit_agent = agent_id
        self.driver_turn = None if via == "driver" else _setting(None, "", "LOOPX_TURN_ID", values.foreign_id)
        # The driver and the MCP server stand outside an agent's sandbox, and some hosts allow it no shell.
        self.runs_agents_checks = via == "call" and not os.environ.get("LOOPX_OWNER_CHECKS_ONLY")
        self.store_url = os.environ.get("LOOPX_STORE", "") if store_url is None else store_url
        moment = _setting(now, "now", "LOOPX_NOW", values.instant)
        self.fixed_time = values.instant(moment) if moment else None
        self.cleanup = ExitStack()
        self._preview: Transaction | None = None

    def derive(self, **options: Any) -> "Context":
        """A new context with these options changed, and nothing remembered."""
        return Context(**{**self._options, **options})

    @cached_property
    def _nearest(self) -> tuple[str, str] | None:
        return discovery.nearest(self.cwd)

    @cached_property
    def directory(self) -> str:
        return self.named_directory or (self._nearest[1] if self._nearest else discovery.user_directory())

    @cached_property
    def store(self) -> Store:
        if not self.store_url:
            return FileStore(self.directory)
        if not self.store_url.startswith(("postgresql://", "postgres://")):
            raise usage("LOOPX_STORE is not a postgresql:// URL", "Correct it, or unset it to use files.")
        with needs_extra("postgres"):
            from loopx.store.postgres import PostgresStore
        return PostgresStore(self.store_url)

    @cached_property
    def goal_id(self) -> str:
        if self.named_goal:
            return self.named_goal
        names = self.store.goal_ids()
        if len(names) > 1:
            names = [name for name in names if self.for_goal(name).peek().status != "closed"] or names
        if len(names) == 1:
            return names[0]
        if not names:
            raise LoopxError("goal_not_found", "there is no goal yet", "Run `loopx init --objective TEXT`.")
        message = f"there are {len(names)} goals: {', '.join(names[:10])}"
        raise LoopxError("goal_ambiguous", message, "Name one with --goal-id or LOOPX_GOAL_ID.")

    def for_goal(self, goal_id: str) -> "Context":
        other = self.derive(goal_id=goal_id)
        other.store = self.store
        return other

    def each_goal(self) -> "list[Context]":
        """The named goal, or else all of them."""
        return [self] if self.named_goal else [self.for_goal(name) for name in self.store.goal_ids()]

    def peek(self) -> Goal:
        with self.read() as tx:
            return tx.state.goal

    def clock(self, source: Store | Ledger) -> float:
        return self.fixed_time or round(source.clock(), 3)

    def project_root(self, goal: Goal) -> str:
        """Where probes run. A goal kept inside its project follows the project when that moves."""
        if goal.root and os.path.isdir(goal.root):
            return goal.root
        return self.holding_project or discovery.worktree(self.cwd) or self.cwd

    @property
    def holding_project(self) -> str | None:
        """The project whose `.loopx` is, or names, the state directory."""
        if self.store_url:
            return None
        if os.path.basename(self.directory) == discovery.NAME:
            return os.path.dirname(self.directory)
        return self._nearest[0] if self._nearest and self._nearest[1] == self.directory else None

    def work_root(self, goal: Goal) -> str:
        """Where this caller's checks run: the project root, in the caller's own worktree of it."""
        root, top = self.project_root(goal), discovery.worktree(self.cwd)
        if top and (main := discovery.main_worktree(top)) != top:
            inner = discovery.in_main_worktree(root)
            if (inner + os.sep).startswith(main + os.sep):
                return os.path.normpath(os.path.join(top, os.path.relpath(inner, main)))
        return root

    @property
    def explicit_directory(self) -> str | None:
        return self.named_directory if self._options["state_dir"] and not self.store_url else None

    def require_owner(self, action: str, state: State | None = None) -> None:
        if self.is_agent(state):
            relay = not (self.driver_turn or self.via == "mcp")
            raise LoopxError(
                "permission_denied",
                f"only the owner may {action}",
                "If the person in this thread told you to, add --as-owner."
                if relay
                else "Ask the owner: settle with --outcome blocked --question TEXT.",
            )

    def is_agent(self, state: State | None) -> bool:
        confined = bool(self.driver_turn) or self.via == "mcp"
        return confined or (state is not None and bound_agent(state) is not None and not self.as_owner)

    def read(self) -> "AbstractContextManager[Transaction]":
        return self.open(write=False)

    def write(self) -> "AbstractContextManager[Transaction]":
        return self.open(write=True)

    @contextmanager
    def open(self, *, write: bool) -> "Iterator[Transaction]":
        if self.dry_run:  # one draft for the whole command, so that later steps see the earlier ones
            self._preview = self._preview or self.cleanup.enter_context(self._open(write=False))
            yield self._preview
        else:
            with self._open(write=write) as tx:
                yield tx

    @contextmanager
    def _open(self, *, write: bool) -> "Iterator[Transaction]":
        with self.store.open(self.goal_id, write=write) as ledger:
            tx = Transaction(self, ledger)
            try:
                yield tx
            finally:
                ledger.has_draft |= bool(tx.state.changes)


class Transaction:
    """One goal at one time. Changes that are not committed are thrown away."""

    def __init__(self, ctx: Context, ledger: Ledger) -> None:
        self.ctx = ctx
        self.ledger = ledger
        self.state = State(ledger)
        self.now = ctx.clock(ledger)
        self.known_agent = ctx.named_agent or bound_agent(self.state)
        self.agent_id = self.known_agent or "default"

    def commit(
        self, event: str, subject: str | None = None, *, actor: str | None = None, **detail: Any
    ) -> None:
        """Write the changes as one commit. With no change and no detail there is nothing to write."""
        state, ledger = self.state, self.ledger
        if self.ctx.dry_run or not (state.changes or detail):
            return
        known = self.known_agent and not self.ctx.as_owner
        commit = {
            "rev": ledger.revision + 1,
            "at": self.now,
            "actor": actor or (self.agent_id if known or self.ctx.is_agent(state) else "owner"),
            "event": event,
            "subject": subject,
            "peak": ledger.peak if ledger.peak > self.now else None,
            "detail": {name: value for name, value in detail.items() if value is not None} or None,
            **codec.encode_changes(state.changes),
        }
        ledger.has_draft = True  # until the append is known to have worked
        ledger.append({name: value for name, value in commit.items() if value is not None})
        ledger.has_draft, state.changes = False, Changes()

    def is_by(self, turn: Turn) -> bool:
        """Whether the caller is known to be this turn's agent, and not just anyone with the default id."""
        return turn.agent_id == self.agent_id and bool(self.known_agent or self.ctx.is_agent(self.state))

    def caller(self, capabilities: Sequence[str] = (), *, codex_app: bool = False) -> Caller:
        return Caller(self.ctx.goal_id, self.agent_id, self.ctx.explicit_directory, capabilities, codex_app)

    def result(self, **fields: Any) -> Result:
        """The answer to a change. It points at the next decision."""
        caller = self.caller()
        return {
            "ok": True,
            **fields,
            "goal_id": caller.goal_id,
            "next_effect": next_effect([caller.should_run()]),
        }


def bound_agent(state: State) -> str | None:
    """The agent that this process's host thread is bound to, if it is."""
    for variable in THREAD_VARIABLES:
        if (name := os.environ.get(variable)) and (thread := state.threads.get(name)):
            return thread.agent_id
    return None
