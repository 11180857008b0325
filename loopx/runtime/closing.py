"""The one way in which a goal is closed: for `goal close`, a turn's closeout and the driver."""

from typing import TYPE_CHECKING, NamedTuple

from loopx.control_plane.model.records import PLAN, Goal, GoalCheck, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import goals, guard, turns
from loopx.control_plane.transitions.subjects.kinds import open_work
from loopx.errors import LoopxError
from loopx.runtime import checks
from loopx.runtime.context import Context
from loopx.runtime.transaction import Transaction

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check

NOT_FINISHED = "terminal_closeout_rejected"


class Closing(NamedTuple):
    root: str  # where the check runs
    only_if_finished: bool = True
    skips_check: bool = False
    turn: Turn | None = None  # the turn that earns the receipt


def close_goal(ctx: Context, closing: Closing) -> "Check | None":
    """Close the goal if its check passes. Returns that check's result."""
    with ctx.read() as tx:
        _require_finished(tx.state, closing, tx.now)
        goal, before = tx.state.goal, tx.state.totals
    is_owed = goal.status != "closed" and not (closing.skips_check or ctx.dry_run)
    check = _run_checks(ctx, goal, closing.root) if is_owed else None
    with ctx.write() as tx:
        if check:
            name = closing.turn.turn_instance_id if closing.turn else None
            tx.state.goal_check = GoalCheck(
                check["command"], check["passed"], check["output"], before.changes, name
            )
        if check and not check["passed"]:
            raise _record_failure(tx, check, closing.turn)
        _require_finished(tx.state, closing, tx.now)
        if not closing.skips_check:
            checks.require_unchanged(goal, tx.state.goal)
        if check and closing.only_if_finished and tx.state.totals.plan_version != before.plan_version:
            raise LoopxError(
                NOT_FINISHED, "the plan changed while the goal's check ran", "Repeat the command."
            )
        _commit(tx, check, closing.turn)
    return check


def _run_checks(ctx: Context, goal: Goal, root: str) -> "Check | None":
    if ctx.finisher is None:
        return checks.run_on_work(ctx, goal, goal.verify, root) if goal.verify else None
    ctx.finisher.catch_up()
    check = ctx.finisher.check_goal(goal) if goal.verify else None
    if check is None or check["passed"]:
        ctx.finisher.before_closing()
    return check


def _require_finished(state: State, closing: Closing, now: float) -> None:
    if not closing.only_if_finished:
        return
    if state.goal.status == "paused":
        raise LoopxError(NOT_FINISHED, "the owner has paused the goal", "Wait for the owner.")
    if state.goal.status == "active" and (left := open_work(state, now)):
        more = f" and {len(left) - 10} more" if len(left) > 10 else ""
        raise LoopxError(
            NOT_FINISHED,
            f"the goal has open work: {', '.join(left[:10])}{more}",
            "The turn itself is settled. Go on with `loopx quota should-run`.",
        )


def _record_failure(tx: Transaction, check: "Check", turn: Turn | None) -> LoopxError:
    guard.note_failed_check(tx.state, PLAN, check["command"], check["output"])
    tx.commit("check.failed", actor=turn.agent_id if turn else None, check=check)
    settled = "The turn itself is settled. " if turn else ""
    hint = (
        f"{settled}Fix what it reports, then close the goal: `{tx.caller().close_goal().command}`. "
        "The owner can close it without the check: `loopx goal close --force`."
    )
    return checks.CheckFailed(check, hint)


def _commit(tx: Transaction, check: "Check | None", turn: Turn | None) -> None:
    state, was_closed = tx.state, tx.state.goal.status == "closed"
    goals.set_status(state, "closed", tx.now)
    if turn is None:
        if not was_closed:
            tx.commit("goal.closed", check=check)
        return
    turn = state.turns.require(turn.turn_instance_id)
    if "terminal_closeout" not in turn.steps:
        turns.close_out(state, turn)
        name = turn.turn_instance_id
        tx.commit("goal.closed", turn.subject, actor=turn.agent_id, turn_instance_id=name, check=check)
