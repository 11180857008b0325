"""`settle`, and its parts `refresh-state` and `quota spend`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

from loopx.control_plane.model import values
from loopx.control_plane.model.outcomes import OUTCOMES, Report, ReportedOutcome
from loopx.control_plane.transitions.leases import DEFAULT_TTL
from loopx.control_plane.transitions.turns import Usage
from loopx.errors import usage
from loopx.runtime.context import Context
from loopx.runtime.options import Evidence, ReportedTurn
from loopx.runtime.settling import carry_out, next_turn_id, repeated_turn, steps_through
from loopx.runtime.signature import AtMost, command

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Settlement

Reported = Annotated[ReportedOutcome, "How the turn went."]


class SpendOptions(TypedDict, total=False):
    tokens: Annotated[int | None, "Tokens that the turn used in all.", values.between(0)]
    cost_usd: Annotated[float | None, "What the turn cost in all.", values.between(0)]
    turn_instance_id: ReportedTurn


class ReportOptions(SpendOptions, total=False):
    evidence: Evidence
    next_todo: Annotated[Sequence[str], "A todo to add.", values.text, AtMost(100)]
    lesson: Annotated[Sequence[str], "A lasting fact, for every later turn.", values.lesson, AtMost(5)]
    question: Annotated[str | None, "With blocked: what to ask the owner.", values.text]
    retry_at: Annotated[str | None, "With blocked or rate-limited: when to try again.", values.instant]
    expect_red: Annotated[bool, "With done: it adds only tests, which fail until later todos are done."]


@command
def settle(
    ctx: Context,
    *,
    outcome: Reported,
    no_follow_up: Annotated[bool, "Close the goal too, if nothing is open and its check passes."] = False,
    begin_next: Annotated[bool, "Begin the next turn too, and return its packet as `packet`."] = False,
    **options: Unpack[ReportOptions],
) -> "Settlement":
    """Report a turn: run its check, write it back and charge it, at most once.

    Example: loopx settle --outcome done --evidence "12 tests pass"
    """
    report = _report(outcome, options)
    if no_follow_up and report.next_todos:
        raise usage("--no-follow-up contradicts --next-todo")
    if no_follow_up and not report.row.is_work:
        raise usage(f"--no-follow-up contradicts --outcome {outcome}")
    kinds = steps_through("terminal_closeout" if no_follow_up else "quota_spend")
    name = options.get("turn_instance_id")
    if not begin_next or ctx.driven_turn:  # the driver starts a fresh agent for the next turn
        return carry_out(ctx, name, report, _usage(options), kinds)
    settled = carry_out(ctx, name or repeated_turn(ctx, report), report, _usage(options), kinds)
    return _with_next_turn(ctx, settled) if settled["ok"] and not ctx.dry_run else settled


def _with_next_turn(ctx: Context, settled: "Settlement") -> "Settlement":
    """Ask as the settled turn did. The new turn's id follows from the old one's, so a repeat finds it."""
    from loopx.commands import quota

    with ctx.read() as tx:
        turn = tx.state.turns.require(settled["turn_instance_id"] or "")
    packet = quota.should_run(
        ctx.derive(goal_id=ctx.goal_id, agent_id=turn.agent_id),
        turn_instance_id=next_turn_id(turn.turn_instance_id),
        available_capability=turn.capabilities,
        codex_app=turn.codex_app,
        slots=turn.slots,
        ttl=turn.ttl or DEFAULT_TTL,
        close_when_finished=turn.closes_goal,
        host=[turn.host] if turn.host else [],
    )
    return {**settled, "packet": packet, "next_effect": packet["next_effect"]}


@command
def refresh_state(ctx: Context, *, outcome: Reported, **options: Unpack[ReportOptions]) -> "Settlement":
    """Check a turn and write it back, leaving the spend for later.

    Example: loopx refresh-state --outcome progress --evidence "the lexer is done"
    """
    report, kinds = _report(outcome, options), steps_through("durable_writeback")
    return carry_out(ctx, options.get("turn_instance_id"), report, _usage(options), kinds)


@command
def spend(ctx: Context, **options: Unpack[SpendOptions]) -> "Settlement":
    """Charge a turn that has been written back.

    Example: loopx quota spend --tokens 52000 --cost-usd 0.31
    """
    return carry_out(
        ctx, options.get("turn_instance_id"), None, _usage(options), steps_through("quota_spend")
    )


def _usage(options: SpendOptions) -> Usage:
    return Usage(options.get("tokens"), options.get("cost_usd"))


def _report(outcome: ReportedOutcome, options: ReportOptions) -> Report:
    row, question, retry_at = OUTCOMES[outcome], options.get("question"), options.get("retry_at")
    if row.takes_question and not (question or retry_at):
        raise usage(f"--outcome {outcome} needs --question or --retry-at")
    if question and not row.takes_question:
        fitting = [name for name, other in OUTCOMES.items() if other.takes_question]
        raise usage(f"--question goes with --outcome {' or '.join(fitting)}")
    if retry_at and not row.takes_retry_at:
        fitting = [name for name, other in OUTCOMES.items() if other.takes_retry_at]
        raise usage(f"--retry-at goes with --outcome {' or '.join(fitting)}")
    if options.get("expect_red") and outcome != "done":
        raise usage("--expect-red goes with --outcome done")
    moment = values.instant(retry_at) if retry_at else None
    evidence, lessons = options.get("evidence") or "", options.get("lesson", ())
    report = Report(outcome, evidence, options.get("next_todo", ()), question, moment, lessons=lessons)
    return report._replace(expects_red=options.get("expect_red", False))
