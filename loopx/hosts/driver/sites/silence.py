"""What the driver may conclude when an agent does not report.

The todo is done if the owner's check was seen to fail, the files changed in a turn on that todo, and the
check passes now. The failure is stored, so that this also holds across an interrupt or a kill.
"""

from loopx.control_plane.model.records import Guard, Turn
from loopx.runtime import checks
from loopx.runtime.context import Context
from loopx.workspace.snapshot import fingerprint

UNKNOWN = "unknown"


def owners_check(ctx: Context, turn: Turn) -> str | None:
    """The check of the turn's todo, if its passing could stand in for a report."""
    with ctx.read() as tx:
        todo = tx.state.todos.get(turn.subject)
    return todo.verify if todo and not todo.verify_by_agent and not turn.is_repair else None


def was_cut_short(ctx: Context, turn: Turn) -> bool:
    """False if the last agent said that the work is not done, which a passing check must not overrule."""
    outcomes = [one["outcome"] for one in _guard(ctx, turn).attempts if one["outcome"] != "check-failed"]
    return not outcomes or outcomes[-1] not in ("progress", "no-progress", "blocked")


def count_idle_pass(ctx: Context, turn: Turn) -> None:
    _store(ctx, turn, idle_passes=_guard(ctx, turn).idle_passes + 1)


def is_done_already(ctx: Context, turn: Turn, root: str) -> bool:
    """Run the owner's check before the agent starts. True if an earlier turn's work has made it pass."""
    if not (command := owners_check(ctx, turn)):
        return False
    guard = _guard(ctx, turn)
    failed_earlier = guard.failing_check == command
    if checks.run(command, root, ctx.peek().check_timeout)["passed"]:
        has_changed = failed_earlier and guard.failing_files not in (UNKNOWN, fingerprint(root))
        return has_changed and was_cut_short(ctx, turn)
    if not failed_earlier:
        _store(ctx, turn, command, fingerprint(root) or UNKNOWN)
    return False


def may_be_done(ctx: Context, turn: Turn, root: str, *, ended_well: bool) -> bool:
    """After a turn without a report: whether a check that passes now would prove the todo."""
    if not (command := owners_check(ctx, turn)):
        return False
    guard = _guard(ctx, turn)
    if guard.failing_check != command:  # it passed before, or was replaced meanwhile
        if ended_well:
            count_idle_pass(ctx, turn)
        return False
    files = fingerprint(root) or UNKNOWN
    if UNKNOWN in (files, guard.failing_files):
        return ended_well
    if files == guard.failing_files:
        _store(ctx, turn)  # forget the failure, or another todo's edits would pass for work on this one
    return files != guard.failing_files


def _guard(ctx: Context, turn: Turn) -> Guard:
    with ctx.read() as tx:
        return tx.state.guard(turn.subject)


def _store(ctx: Context, turn: Turn, check: str = "", files: str = "", *, idle_passes: int = 0) -> None:
    with ctx.write() as tx:
        if turn.subject in tx.state.todos:
            guard = tx.state.guard(turn.subject)
            tx.state.guards[turn.subject] = guard._replace(
                failing_check=check, failing_files=files, idle_passes=idle_passes
            )
            tx.commit("check.baseline", turn.subject, actor=turn.agent_id)
