"""The commands' adapter of the settlement algebra: an agent reports its own turn."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from loopx.control_plane.effect_program import STEP_ORDER, EffectStep, SettlementFailure, SettlementResult
from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import PLAN, Turn
from loopx.control_plane.model.values import fingerprint
from loopx.control_plane.model.vocabulary import StepKind
from loopx.control_plane.packet.steps import WORK, next_effect
from loopx.control_plane.transitions import turns
from loopx.control_plane.transitions.turns import Usage
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.effects import Effects
from loopx.runtime.plans.owed_ticks import tick_plan
from loopx.runtime.transaction import Transaction

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Settlement

NO_PROGRESS = "This counts as a stall. Progress is `done`, or `progress` on a todo with evidence that is new."
NO_CHANGE = (
    "The plan did not change, so this counts as a stall. A change is: adding, rewriting, completing or "
    "cancelling a todo; adding or removing a monitor; asking the owner; or closing the goal."
)
STORE_FAILURES = ("busy", "storage_error", "state_damaged")


def steps_through(last: StepKind) -> Sequence[StepKind]:
    return STEP_ORDER[: STEP_ORDER.index(last) + 1]


def carry_out(
    ctx: Context, name: str | None, report: Report | None, used: Usage, kinds: Sequence[StepKind]
) -> "Settlement":
    """Run the steps in `kinds`. Without a report, the writeback must be there already."""
    with ctx.read() as tx:
        try:
            turn = _named_turn(tx, ctx.turn_id(name))
        except LoopxError as error:
            return _result(tx, SettlementResult(failure=SettlementFailure.of(error, "validation")), None)
    effects = Effects(ctx, turn, used)
    steps: dict[StepKind, Callable[[Any], Any]] = {
        "validation": lambda _: effects.validate(report) if report else None,
        "durable_writeback": lambda checked: effects.write_back(report, checked) if report else None,
        "quota_spend": lambda _: effects.spend(),
        "terminal_closeout": lambda _: effects.close_out(),
    }
    if report is None and not turn.is_written_back:
        kinds = [kind for kind in kinds if kind not in steps_through("durable_writeback")]
    plan, result = effects.plan("agent", kinds), SettlementResult[Any]()
    for step in plan.steps:
        result = result.bind(plan.step(step.kind, steps[step.kind]))
    is_store_sound = not (result.failure and result.failure.code in STORE_FAILURES)
    if is_store_sound:
        effects.record_usage()
    with ctx.read() as tx:
        settlement = _result(tx, plan.with_all_receipts(result), effects)
        owes_ticks = bool(tx.state.owed_ticks)
    if owes_ticks and is_store_sound:
        tick_plan(ctx)
    return settlement


def next_turn_id(turn_id: str) -> str:
    return f"turn-{fingerprint(turn_id)[:12]}"


def repeated_turn(ctx: Context, report: Report) -> str | None:
    """The last turn, if this repeats its `settle --begin-next`. A repeat must not settle the new turn."""
    with ctx.read() as tx:
        last, turn = tx.state.agent(tx.agent_id).last_turn, tx.state.turn_of(tx.agent_id)
        if not (last and turn and turn.turn_instance_id == next_turn_id(last)):
            return None
        return last if tx.state.turns.require(last).report == report.fingerprint else None


def _named_turn(tx: Transaction, name: str | None) -> Turn:
    state, agent = tx.state, tx.state.agent(tx.agent_id)
    if name is None:
        turn = state.turn_of(tx.agent_id)
        if agent.must_name_turn:
            hint = "Begin a new turn, and name it."
            if turn:
                hint = f"Add --turn-instance-id {turn.turn_instance_id}."
            raise LoopxError(
                "identity_mismatch",
                f"turn {agent.last_turn} was finished as abandoned, so it is unclear which turn this reports",
                hint,
            )
        name = turn.turn_instance_id if turn else agent.last_turn
    if name is None:
        hint = "Begin one: `loopx quota should-run --begin-turn`."
        raise LoopxError("no_open_turn", f"agent {tx.agent_id} has no turn to report", hint)
    turn = state.turns.require(name)
    if tx.known_agent not in (None, turn.agent_id):
        message = f"turn {name} belongs to {turn.agent_id}, not {tx.agent_id}"
        raise LoopxError("identity_mismatch", message, "Report your own turn.")
    tx.require_begun_here(turn)
    return turn


def _result(tx: Transaction, result: SettlementResult[Any], effects: Effects | None) -> "Settlement":
    if result.failure and effects and effects.check:  # its output is in `check`, and once is enough
        reason = result.failure.reason.removesuffix(f"\n{effects.check['output']}".rstrip())
        result = result._replace(failure=result.failure._replace(reason=reason))
    turn, receipted = effects.turn if effects else None, result.as_json()
    settlement: Settlement = {
        "ok": receipted["ok"],
        "receipts": receipted["receipts"],
        "failure": receipted["failure"],
        "replayed": bool(effects and effects.replayed and not result.failure),
        "turn_instance_id": turn.turn_instance_id if turn else None,
        "effect_id": turns.identity(tx.ctx.goal_id, turn).effect_id if turn else None,
        "outcome": turn.outcome if turn else None,
        "spent_slots": turn.spent_slots if turn and turn.is_spent else 0,
        "created": list(turn.created) if turn else [],
        "goal_status": tx.state.goal.status,
        "next_effect": next_effect(_what_is_left(tx, turn)),
    }
    if "error" in receipted:
        settlement["error"] = receipted["error"]
    if effects and effects.check:
        settlement["check"] = effects.check
    if turn and turn.commit:
        settlement["commit"] = turn.commit
    todo = tx.state.todos.find(turn.subject) if turn and turn.outcome == "done" else None
    if todo and todo.status == "done":
        settlement["proof"], settlement["flags"] = todo.proof, list(todo.flags)
    if turn and turn.left_open:
        settlement["left_open"] = f"{turn.subject} stays open: {turn.left_open}."
    if turn and turn.observation:
        settlement["observation"] = turn.observation
    if turn and turn.stalled and settlement["goal_status"] != "closed":
        settlement["stalled"] = NO_CHANGE if turn.subject == PLAN else NO_PROGRESS
    return settlement


def _what_is_left(tx: Transaction, turn: Turn | None) -> list[EffectStep]:
    if turn is None:
        return [tx.caller().should_run()]
    caller = tx.caller(turn.capabilities, codex_app=turn.codex_app)
    caller = caller._replace(agent_id=turn.agent_id, closes_goal=turn.closes_goal)
    if not turn.is_written_back:
        return [WORK, caller.report(turn.turn_instance_id, turn.subject)]
    if caller.is_driven:
        return []  # the driver does the rest, and starts a fresh agent for the next turn
    spends = [] if turn.is_spent else [caller.spend(turn.turn_instance_id)]
    return [*spends, caller.should_run()]
