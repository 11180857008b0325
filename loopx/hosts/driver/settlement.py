"""The driver's adapter of the settlement algebra: it finishes a turn from whatever is committed."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from loopx.control_plane.effect_program import STEP_ORDER, SettlementResult
from loopx.control_plane.interpreters.decision import decide
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import Todo
from loopx.control_plane.model.verdict import Request
from loopx.control_plane.transitions import goals
from loopx.errors import LoopxError
from loopx.runtime import checks
from loopx.runtime.effects import Effects

Proved = tuple[Report, Todo | None] | None
RETRIED = ("busy", "identity_mismatch")  # the errors after which the whole settlement is tried again
UNGUARDED = nullcontext()


def settle(
    effects: Effects, reports: Sequence[Report], closing: AbstractContextManager[object] = UNGUARDED
) -> SettlementResult[None]:
    """Use the first of `reports` that passes validation, unless the agent has made its own.

    `closing` keeps other workers from running the goal's check at the same time.
    """
    with effects.ctx.read() as tx:
        turn = effects.reload(tx)

    def validate(_: None) -> Proved:
        if turn.is_written_back:
            return None
        for report in reports:
            try:
                return report, effects.validate(report)
            except LoopxError as error:
                if error.code in RETRIED or report is reports[-1]:
                    raise
        return None

    def write_back(proved: Proved) -> None:
        try:
            if proved:
                effects.write_back(*proved)
        except checks.Unproved:  # the branch moved, and the work does not stand on its new tip
            effects.write_back(reports[-1], effects.validate(reports[-1]))

    plan = effects.plan("host", STEP_ORDER)
    result: SettlementResult[None] = (
        SettlementResult[None]()
        .bind(plan.step("validation", validate))
        .bind(plan.step("durable_writeback", write_back))
        .bind(plan.step("quota_spend", lambda _: effects.spend()))
    )
    if not result.failure:
        effects.record_usage()
    if not result.failure and effects.turn.outcome == "done" and _is_check_owed(effects):
        with closing:
            if _is_check_owed(effects):
                result = result.bind(plan.step("terminal_closeout", lambda _: effects.close_out()))
    return plan.with_all_receipts(result)


def _is_check_owed(effects: Effects) -> bool:
    with effects.ctx.read() as tx:
        if tx.state.todos:
            return False
        failed = goals.failed_check(tx.state)
        if failed and failed.turn_instance_id == effects.turn.turn_instance_id:
            return goals.plan_is_finished(tx.state)  # its agent may have mended it since
        situation = Situation(tx.state, Request(effects.turn.agent_id, closes_goal=True), tx.now)
        return decide(situation).verdict.code == "goal_check_owed"


def require(result: SettlementResult[None]) -> None:
    """Raise a failure, unless it only means that the goal is not ready to close."""
    failure = result.failure
    if failure and not (failure.step_kind == "terminal_closeout" and failure.code != "busy"):
        raise LoopxError(failure.code, failure.reason, failure.hint)
