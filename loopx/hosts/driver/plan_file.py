"""Following the plan file through a run."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from loopx.backlog import order
from loopx.backlog.items import Backlog
from loopx.control_plane.model.records import Alert
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, some
from loopx.control_plane.transitions import goals
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.plans import files, recognising, syncing
from loopx.runtime.plans.syncing import Look, Reading, Synced
from loopx.runtime.reporting.titles import Titles

SETTLING_SECONDS = 0.05  # for an editor that is still writing
SECOND_LOOK_SECONDS = 2  # before believing that most items are gone
MOST_TRIES = 5
UNREADABLE = "unreadable"


class PlanFollower:
    """Safe to share between threads. For a goal without a plan file, every method does nothing.

    `shares_tree` says that agents work in the tree that holds the file, and so may have edited it.
    """

    def __init__(self, ctx: Context, *, shares_tree: bool = True) -> None:
        self._ctx, self._shares_tree = ctx, shares_tree
        self._path = ""
        self._digest = ""  # of the file at the last look
        self._is_broken = False
        self._said: set[str] = set()
        self._agents: set[int] = set()  # the threads that have one at work
        self._lock = threading.Lock()

    def start(
        self, path: str | None, reading: Reading | None = None, *, unordered: bool = False
    ) -> list[str]:
        """Link the goal to `path`, or go on with the file that it has. Returns the lines to say first."""
        if unordered:
            syncing.set_order(self._ctx, unordered=True)
        with self._ctx.read() as tx:
            self._path = path or (files.linked_path(self._ctx, tx.state) if tx.state.goal.plan else "")
        if path is None:
            return self.look()
        with self._lock:
            reading = reading or syncing.read(path)
            synced = self._sync(reading)
            lines = self._news(synced, reading.plan)
        with self._ctx.read() as tx:
            known = synced.merge or recognising.recognise(tx, reading.plan, tx.state.goal.plan)
            return [*_overview(tx.state, known.plan, lines), *lines]

    def look(self) -> list[str]:
        """Merge the file's changes and tick it, between turns and while idle. Returns what to say."""
        if not self._path:
            return []
        with self._lock:
            has_changed = self.has_changed()
            # In a fleet the goal may have seen another machine's copy since, and this one is no news.
            if not has_changed and (self._is_broken or self._is_another_copy()):
                return []
            if has_changed:
                time.sleep(SETTLING_SECONDS)
            digest = self._present_digest() if has_changed else self._digest
            try:
                return self._news(self._sync(None), None)
            except LoopxError as error:
                if error.code in ("busy", "state_damaged", "state_newer"):
                    raise
                return self._report(error, digest)

    def has_changed(self) -> bool:
        """Since the last look. It takes no lock, and does not touch the state."""
        return bool(self._path) and self._present_digest() != self._digest

    @contextmanager
    def agent_at_work(self) -> Iterator[None]:
        """Around an agent's whole life, which can outlast its report."""
        self._agents.add(threading.get_ident())
        try:
            yield
        finally:
            self._agents.discard(threading.get_ident())

    def _present_digest(self) -> str:
        try:
            return files.load(self._path).digest
        except LoopxError:
            return UNREADABLE

    def _is_another_copy(self) -> bool:
        if not self._ctx.store_url:
            return False
        with self._ctx.read() as tx:
            return tx.state.plan_file is not None and tx.state.plan_file.digest != self._digest

    def _sync(self, reading: Reading | None) -> Synced:
        believed, tries = "", 0
        while True:
            look = Look(False, self._shares_tree, lambda: bool(self._agents), reading, believed)
            try:
                synced = syncing.sync(self._ctx, self._path, look)
            except LoopxError as error:
                tries += 1
                if error.code not in (syncing.SHRUNK, syncing.UNSETTLED) or tries == MOST_TRIES:
                    raise
                believed = self._present_digest() if error.code == syncing.SHRUNK else ""
                time.sleep(SECOND_LOOK_SECONDS if believed else SETTLING_SECONDS)
            else:
                self._digest, self._is_broken = synced.digest, False
                return synced

    def _news(self, synced: Synced, plan: Backlog | None) -> list[str]:
        """A doubt about the file is said once in a run."""
        lines, merge = [], synced.merge
        if merge and merge.before and merge.summary():
            with self._ctx.read() as tx:
                lines.append(f"the plan changed: {_by_title(tx.state, merge.changes())}")
        notes = dict.fromkeys([*(plan.not_carried if plan else ()), *synced.notes])
        lines += [note for note in notes if note not in self._said]
        self._said.update(notes)
        return lines

    def _report(self, error: LoopxError, digest: str) -> list[str]:
        text = f"The plan's changes were not taken, and the goal goes on as it was: {error.message}."
        with self._ctx.write() as tx:
            goals.alert(tx.state, syncing.ALERT, Alert(text, tx.caller().command("plan", "sync")))
            tx.commit("plan.refused")
        self._digest, self._is_broken = digest, True
        return [f"{text} {error.hint}"]


def _by_title(state: State, changes: dict[str, list[str]]) -> str:
    titles, parts = Titles(state), []
    for word, names in changes.items():
        if names:
            parts.append(f"{word} " + some([f'"{cut(titles.of(name), 60)}"' for name in names]))
    return "; ".join(parts)


def _overview(state: State, plan: Backlog, lines: list[str]) -> Iterator[str]:
    goal = state.goal
    if not plan.todos and not state.totals.serial:
        yield f"{goal.plan}: a planning turn will make the todos from its text"
    elif plan.todos:
        yield f"{goal.plan}: {_flow(state, plan)}"
    if goal.verify and goal.verify == plan.verify and not any(goal.verify in line for line in lines):
        yield f"The goal's check, from the plan, is: {goal.verify}"


def _flow(state: State, plan: Backlog) -> str:
    """How much of what is still open in the goal can go in parallel."""
    left = [todo._replace(status="open") for todo in plan.todos if todo.todo_id in state.todos]
    if len(left) < 2:
        return f"{len(state.todos):,} of {len(plan.todos):,} todos open"
    flow = order.parallelism(plan._replace(todos=left), ordered=not state.goal.unordered)
    counts = f"{len(left):,} of {len(plan.todos):,} todos open"
    if flow.rounds == 1:
        return f"{counts}, all of which can run at once"
    free = order.parallelism(plan._replace(todos=left), ordered=False)
    lift = "; --unordered lifts the order" if free.rounds < flow.rounds else ""
    return f"{counts}, in {flow.rounds:,} rounds of at most {flow.widest:,} at once{lift}"
