"""One look at the file that a goal follows: merge its changes, and write the ticks that are owed."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from loopx.control_plane.model.plan_records import PlanFile
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import some
from loopx.control_plane.transitions import goals, todos
from loopx.control_plane.transitions.authority import Actor
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.plans import files, ticking
from loopx.runtime.transaction import Transaction
from loopx.store import discovery

if TYPE_CHECKING:
    from loopx.backlog.items import Backlog
    from loopx.runtime.plans.merging import PlanMerge

ALERT = "plan"
UNSETTLED, SHRUNK = "plan_changing", "plan_shrunk"
EDITOR = Actor("plan", is_agent=True, has_shell=False, is_plan_file=True)


class Reading(NamedTuple):
    digest: str
    plan: "Backlog"


class Look(NamedTuple):
    """Who asks for a sync, and what they know of the file and of the agents."""

    is_approval: bool = False  # the owner asked for it, and so stands for the file as it is
    shares_tree: bool = True  # agents work in the tree that holds the file
    is_agent_alive: Callable[[], bool] = lambda: False  # an agent can still be running after its report
    reading: Reading | None = None  # saves parsing the file, if it is still the same
    believed: str = ""  # the digest of a version to accept although it has lost most of its items


class Synced(NamedTuple):
    digest: str  # of the file as this look left it
    notes: list[str]
    merge: "PlanMerge | None" = None  # None if the file had not changed


def read(path: str) -> Reading:
    from loopx.runtime import importing

    return Reading(files.load(path).digest, importing.read_document(path))


def set_order(ctx: Context, *, unordered: bool) -> None:
    with ctx.write() as tx:
        if unordered != tx.state.goal.unordered:
            tx.state.goal = tx.state.goal._replace(unordered=unordered)
            todos.refuse_cycles(todos.dependency_graph(tx.state))
            tx.state.touch(tx.now)
            tx.commit("goal.set", changed=["unordered"])


def sync(ctx: Context, path: str, look: Look) -> Synced:
    """Link the goal to the file, or bring it up to date. An error means that nothing was changed."""
    with ctx.read() as tx:
        state, seen = tx.state, tx.state.plan_file
        # Before the file is read: what it then holds is all that any earlier turn wrote.
        is_quiet = not look.shares_tree or not (state.turns or look.is_agent_alive())
        reports = state.totals.reports if is_quiet or seen is None else seen.reports
        must_merge = look.is_approval and bool(state.held_edits)
        has_chores = bool(state.owed_ticks) or ALERT in state.alerts or not seen or seen.reports != reports
    digest, merge, notes = files.load(path).digest, None, []
    if must_merge or seen is None or seen.digest != digest:
        reading = look.reading if look.reading and look.reading.digest == digest else read(path)
        merge = _merge(ctx, path, reading, look)
        notes, has_chores, digest = merge.notes, True, reading.digest
    if not has_chores or ctx.dry_run:
        return Synced(digest, notes, merge)
    with ctx.write() as tx:
        state, seen = tx.state, tx.state.plan_file
        if seen and seen.digest == digest:  # or another process has moved on
            if reports > seen.reports:
                state.plan_file = seen._replace(reports=reports)
            goals.withdraw_alert(state, ALERT)
            if state.owed_ticks:
                notes = [*notes, *ticking.write_ticks(state, path)]
            digest = (state.plan_file or seen).digest
            tx.commit("plan.seen")
    return Synced(digest, notes, merge)


def _merge(ctx: Context, path: str, reading: Reading, look: Look) -> "PlanMerge":
    from loopx.runtime.plans import recording
    from loopx.runtime.plans.merging import PlanMerge

    with ctx.write() as tx:
        state, caller = tx.state, tx.actor
        if files.load(path).digest != reading.digest:
            raise LoopxError(UNSETTLED, f"{path} is being written", "Repeat the command once it is saved.")
        is_approved = look.is_approval and not caller.is_agent
        is_agents = caller.is_agent or (not is_approved and _is_exposed(state, look))
        unproved = _worked_on(state, is_approved) if is_agents or is_approved else set()
        if is_agents and not caller.is_agent:
            tx.actor = EDITOR
        elif is_agents:
            tx.actor = caller._replace(has_shell=False)  # a check in the file would pass for the owner's
        _link(tx, path, reading.digest)
        merge = PlanMerge(tx, reading.plan, state.goal.plan, "review" if is_agents else "apply")
        if not is_approved and look.believed != reading.digest:
            _refuse_great_loss(state, merge)
        merge.run(unproved)
        recording.store_marks(state, merge.plan, is_folder=os.path.isdir(path))
        _owe_missing_ticks(state, reading.plan, merge)
        tx.commit("plan.synced", text=merge.summary() or "no todo changed", count=len(merge.added))
        return merge


def _is_exposed(state: State, look: Look) -> bool:
    """Whether the file may hold an agent's edits. It does for as long as any are held."""
    seen = state.plan_file
    if seen is None:
        return False
    has_had_turns = bool(state.turns) or state.totals.reports != seen.reports
    return bool(state.held_edits) or (look.shares_tree and has_had_turns)


def _worked_on(state: State, is_approved: bool) -> set[str]:
    """The todos whose own agent may have ticked them. The owner's word holds for turns that are over."""
    running = {turn.subject for turn in state.turns.values()}
    if is_approved or state.plan_file is None:
        return running
    return running | {
        name for name, guard in state.guards.items() if guard.reported > state.plan_file.reports
    }


def _link(tx: Transaction, path: str, digest: str) -> None:
    state, root = tx.state, tx.ctx.project_root(tx.state.goal)
    if not state.goal.plan:
        state.goal = state.goal._replace(plan=files.name_of(root, path))
    checkout = discovery.in_worktree_of(os.path.dirname(path), root)
    seen = state.plan_file or PlanFile("", state.totals.reports, "" if checkout == root else checkout)
    state.plan_file = seen._replace(digest=digest)


def _refuse_great_loss(state: State, merge: "PlanMerge") -> None:
    lost, had = merge.lost()
    if 2 * len(lost) > had and any(name in state.todos for name in lost):
        message = f"{state.goal.plan} has lost {len(lost):,} of its {had:,} items at once"
        raise LoopxError(SHRUNK, message, "If that is meant, the owner runs `loopx plan sync`.")


def _owe_missing_ticks(state: State, as_read: "Backlog", merge: "PlanMerge") -> None:
    unticked = [
        item.todo_id
        for item, in_file in zip(merge.plan.todos, as_read.todos, strict=True)
        if in_file.status == "open"
        and item.todo_id in state.plan_marks
        and item.todo_id not in state.owed_ticks
        and state.todos.require(item.todo_id).status == "done"
    ]
    state.owed_ticks.update(dict.fromkeys(unticked, True))
    if unticked:
        merge.notes.append(
            f"Done already, so ticked and not done again: {some(unticked)}. "
            "To have one redone, use `loopx todo reopen`."
        )
