"""`settle`, and its parts `refresh-state` and `quota spend`: the commands' adapter of the algebra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, cast

from loopx.control_plane.effect_program import (
    EffectStep,
    SettlementFailure,
    SettlementPlan,
    SettlementResult,
    StepKind,
)
from loopx.control_plane.model import values
from loopx.control_plane.model.records import PLAN, Outcome, Turn
from loopx.control_plane.packet.steps import WORK, next_effect
from loopx.control_plane.transitions import turns
from loopx.control_plane.transitions.outcomes import Report
from loopx.errors import LoopxError, usage
from loopx.runtime.context import Context, Transaction
from loopx.runtime.effects import Effects, Usage
from loopx.runtime.options import Evidence, ReportedTurn
from loopx.runtime.signature import AtMost, command

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Settlement

Reported = Annotated[Outcome, "How the turn went."]
NextTodos = Annotated[Sequence[str], "A todo to add.", values.text, AtMost(100)]
Question = Annotated[str | None, "With blocked: what to ask the owner.", values.text]
RetryAt = Annotated[str | None, "With blocked or rate-limited: when to try again.", values.instant]
Tokens = Annotated[int | None, "Tokens that the turn used in all.", values.between(0)]
Cost = Annotated[float | None, "What the turn cost in all.", values.between(0)]
NO_PROGRESS = "This counts as a stall. Progress is `done`, or `progress` on a todo with evidence that is new."
NO_CHANGE = (
    "The plan did not change, so this counts as a stall. A change is: adding, rewriting, completing or "
    "cancelling a todo; adding or removing a monitor; asking the owner; or closing the goal."
)
WRITEBACK: list[StepKind] = ["validation", "durable_writeback"]
WHOLE: list[StepKind] = [*WRITEBACK, "quota_spend"]


@command
def settle(
    ctx: Context,
    *,
    outcome: Reported,
    evidence: Evidence = "",
    next_todo: NextTodos = (),
    no_follow_up: Annotated[bool, "Close the goal too, if nothing is open and its check passes."] = False,
    question: Question = None,
    retry_at: RetryAt = None,
    tokens: Tokens = None,
    cost_usd: Cost = None,
    turn_instance_id: ReportedTurn = None,
) -> "Settlement":
    """Report a turn: run its check, write it back and charge it, at most once.

    Example: loopx settle --outcome done --evidence "12 tests pass"
    """
    if no_follow_up and next_todo:
        raise usage("--no-follow-up contradicts --next-todo")
    report = _report(outcome, evidence, next_todo, question, retry_at)
    kinds: list[StepKind] = [*WHOLE, "terminal_closeout"] if no_follow_up else WHOLE
    return carry_out(ctx, turn_instance_id, report, Usage(tokens, cost_usd), kinds)


@command
def refresh_state(
    ctx: Context,
    *,
    outcome: Reported,
    evidence: Evidence = "",
    next_todo: NextTodos = (),
    question: Question = None,
    retry_at: RetryAt = None,
    tokens: Tokens = None,
    cost_usd: Cost = None,
    turn_instance_id: ReportedTurn = None,
) -> "Settlement":
    """Check a turn and write it back, leaving the spend for later.

    Example: loopx refresh-state --outcome progress --evidence "the lexer is done"
    """
    report = _report(outcome, evidence, next_todo, question, retry_at)
    return carry_out(ctx, turn_instance_id, report, Usage(tokens, cost_usd), WRITEBACK)


@command
def spend(
    ctx: Context, *, tokens: Tokens = None, cost_usd: Cost = None, turn_instance_id: ReportedTurn = None
) -> "Settlement":
    """Charge a turn that has been written back.

    Example: loopx quota spend --tokens 52000 --cost-usd 0.31
    """
    return carry_out(ctx, turn_instance_id, None, Usage(tokens, cost_usd), WHOLE)


def _report(
    outcome: str, evidence: str, next_todos: Sequence[str], question: str | None, retry_at: str | None
) -> Report:
    if outcome == "blocked" and not (question or retry_at):
        raise usage("--outcome blocked needs --question or --retry-at")
    if question and outcome != "blocked":
        raise usage("--question goes with --outcome blocked")
    if retry_at and outcome not in ("blocked", "rate-limited"):
        raise usage("--retry-at goes with --outcome blocked or rate-limited")
    return Report(outcome, evidence, next_todos, question, values.instant(retry_at) if retry_at else None)


def carry_out(
    ctx: Context, name: str | None, report: Report | None, used: Usage, kinds: Sequence[StepKind]
) -> "Settlement":
    """Run the steps in `kinds`. Without a report, the writeback must be there already."""
    with ctx.read() as tx:
        try:
            turn = _named_turn(tx, name or ctx.driver_turn)
        except LoopxError as error:
            return _result(tx, SettlementResult(failure=SettlementFailure.of(error, "validation")), None)
        if report is None and not turn.steps:
            kinds = ["quota_spend"]  # which refuses; the steps before it have earned no receipt
        plan = SettlementPlan.of(turns.identity(tx.state, turn), "agent", kinds)
    effects = Effects(ctx, turn, used)
    steps: dict[StepKind, Any] = {
        "validation": lambda _: report and effects.validate(report),
        "durable_writeback": lambda checked: effects.write_back(report, checked) if report else None,
        "quota_spend": lambda _: effects.spend(),
        "terminal_closeout": lambda _: effects.close_out(),
    }
    result = SettlementResult[Any]()
    for step in plan.steps:
        result = result.bind(plan.step(step.kind, steps[step.kind]))
    if not (result.failure and result.failure.code in ("busy", "storage_error", "state_damaged")):
        effects.record_usage()
    with ctx.read() as tx:
        return _result(tx, result, effects)


def _named_turn(tx: Transaction, name: str | None) -> Turn:
    state, agent = tx.state, tx.state.agent(tx.agent_id)
    if name is None:
        turn = state.turn_of(tx.agent_id)
        if agent.must_name_turn:
            raise LoopxError(
                "identity_mismatch",
                f"turn {agent.last_turn} was finished as abandoned, so it is unclear which turn this reports",
                f"Add --turn-instance-id {turn.turn_instance_id}."
                if turn
                else "Begin a new turn, and name it.",
            )
        name = turn.turn_instance_id if turn else agent.last_turn
    if name is None:
        hint = "Begin one: `loopx quota should-run --begin-turn`."
        raise LoopxError("no_open_turn", f"agent {tx.agent_id} has no turn to report", hint)
    turn = state.turns.require(name)
    if tx.known_agent not in (None, turn.agent_id):
        message = f"turn {name} belongs to {turn.agent_id}, not {tx.agent_id}"
        raise LoopxError("identity_mismatch", message, "Report your own turn.")
    return turn


def _result(tx: Transaction, result: SettlementResult[Any], effects: Effects | None) -> "Settlement":
    turn = effects.turn if effects else None
    fields = result.as_json() | {
        "replayed": bool(effects and effects.replayed and not result.failure),
        "turn_instance_id": turn and turn.turn_instance_id,
        "effect_id": turn and turns.identity(tx.state, turn).effect_id,
        "outcome": turn and turn.outcome,
        "spent_slots": turn.spent_slots if turn and "quota_spend" in turn.steps else 0,
        "created": list(turn.created) if turn else [],
        "goal_status": tx.state.goal.status,
    }
    if effects and effects.check:
        fields["check"] = effects.check
    if turn and turn.left_open:
        fields["left_open"] = f"{turn.subject} stays open: {turn.left_open}."
    if turn and turn.observation:
        fields["observation"] = turn.observation
    if turn and turn.stalled and fields["goal_status"] != "closed":
        fields["stalled"] = NO_CHANGE if turn.subject == PLAN else NO_PROGRESS
    return cast("Settlement", fields | {"next_effect": next_effect(_what_is_left(tx, turn))})


def _what_is_left(tx: Transaction, turn: Turn | None) -> list[EffectStep]:
    if turn is None:
        return [tx.caller().should_run()]
    caller = tx.caller(turn.capabilities, codex_app=turn.codex_app)._replace(agent_id=turn.agent_id)
    if not turn.steps:
        return [WORK, caller.report(turn.turn_instance_id, turn.subject)]
    if tx.ctx.driver_turn == turn.turn_instance_id:
        return []  # the driver does the rest, and starts a fresh agent for the next turn
    spends = [] if "quota_spend" in turn.steps else [caller.spend(turn.turn_instance_id)]
    return [*spends, caller.should_run()]
