"""A turn's life: begun, written back, spent."""

from collections.abc import Sequence
from typing import Any, cast

from loopx.control_plane.effect_program import SettlementIdentity, SettlementReceipt, StepKind
from loopx.control_plane.model.records import PLAN, Lease, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import MAX_NUMBER, cut
from loopx.control_plane.model.verdict import Request, Verdict
from loopx.control_plane.transitions import goals, leases, outcomes, quota
from loopx.control_plane.transitions.outcomes import Report

UNCHARGED = ("rate-limited", "cancelled")
RECENT_TURNS, KEPT_REPORTS = 40, 3
ABANDONED = Report("abandoned", "The turn was begun and never settled.")


def identity(state: State, turn: Turn) -> SettlementIdentity:
    return SettlementIdentity(state.goal.goal_id, turn.agent_id, turn.subject, turn.turn_instance_id)


def receipts(state: State, turn: Turn) -> list[Any]:
    effect_id = identity(state, turn).effect_id
    return [SettlementReceipt(cast(StepKind, kind), effect_id)._asdict() for kind in turn.steps]


def scopes_of(state: State, subject: str) -> Sequence[str]:
    todo = state.todos.get(subject)
    return todo.write_scopes if todo else ()


def begin(state: State, request: Request, verdict: Verdict, ttl: float, now: float) -> Turn:
    """Lease the subject and reserve the slots."""
    name, agent_id, subject = request.turn_instance_id or "", request.agent_id or "", verdict.subject or ""
    own = state.leases.get(subject)  # a task lease of the agent's, which it gets back after the turn
    held_until = own.expires_at if own else 0
    scopes = sorted({*scopes_of(state, subject), *(own.write_scopes if own else ())})
    leases.grant(state, Lease(subject, agent_id, 0, max(now + ttl, held_until), scopes, name))
    state.set_totals(last_action=verdict.code, changed_at=now)
    turn = Turn(
        name,
        agent_id,
        subject,
        verdict.code,
        verdict.reason,
        now,
        plan_version=state.totals.plan_version,
        answers_seen=state.totals.answers,
        slots=request.slots,
        capabilities=request.capabilities,
        concerns=verdict.concerns,
        task_lease_until=held_until,
    )
    return store(state, turn)


def write_back(state: State, turn: Turn, report: Report, now: float) -> Turn:
    subject, outcome = turn.subject, report.outcome
    lease = state.leases.pop(subject)
    counted = outcome not in UNCHARGED or turn.has_delivered
    turn = turn._replace(
        steps=["validation", "durable_writeback"],
        expires_at=lease.expires_at,
        outcome=outcome,
        report=report.fingerprint,
        counted=counted,
        spent_slots=turn.slots * counted,
    )
    turn = outcomes.apply(state, turn, report, now)
    if turn.task_lease_until > now and subject in state.todos:
        leases.grant(state, Lease(subject, turn.agent_id, 0, turn.task_lease_until, lease.write_scopes))
    if outcome == "rate-limited":
        quota.start_cooldown(state, now, report.retry_at)
    elif counted and report is not ABANDONED:
        state.set_totals(rate_limits=0)
        state.set_agent(turn.agent_id, answers_seen=turn.answers_seen)
    mark = "s" if turn.stalled else outcome[0]
    state.set_totals(recent=(state.totals.recent + mark)[-RECENT_TURNS:])
    number = state.add("reports")
    state.reports[str(number)] = [now, turn.agent_id, subject, outcome, cut(report.evidence, 100)]
    state.reports.pop(str(number - KEPT_REPORTS), None)
    state.set_agent(turn.agent_id, last_turn=turn.turn_instance_id)
    state.turns[turn.turn_instance_id] = turn
    state.touch(now)
    return turn


def spend(state: State, turn: Turn, now: float) -> Turn:
    """Turn the reservation into a spend, and move the turn to the archive."""
    key = quota.charge(state, turn, now) if turn.spent_slots else ""
    turn = turn._replace(steps=[*turn.steps, "quota_spend"], spend_key=key)
    state.add("turns", turn.counted)
    state.turns.archive(turn.turn_instance_id, turn)
    return turn


def close_out(state: State, turn: Turn, now: float) -> Turn:
    goals.set_status(state, "closed", now)
    if turn.stalled and turn.subject == PLAN:  # closing the goal was this replan's change
        state.set_totals(stalls=0, recent=state.totals.recent[:-1] + "d")
        turn = turn._replace(stalled=False)
    return store(state, turn._replace(steps=[*turn.steps, "terminal_closeout"]))


def finish_for(state: State, turn: Turn, now: float) -> Turn:
    """Finish a turn whose agent is gone. It is abandoned, unless it was written back."""
    if not turn.steps:
        changes = state.totals.changes
        turn = write_back(state, turn, ABANDONED, now)
        state.set_totals(changes=changes)  # a read foresees this, and its reset token must hold either way
        state.set_agent(turn.agent_id, must_name_turn=True)
    return spend(state, turn, now)


def retake(state: State, subject: str, scopes: Sequence[str], now: float) -> list[Turn]:
    """Clear expired leases off work that is about to be taken. Returns the turns that this finished."""
    expired = [lease for lease in leases.in_the_way(state, subject, scopes) if lease.expires_at <= now]
    names = [lease.turn_instance_id for lease in expired]
    for lease in expired:
        if lease.turn_instance_id is None:
            del state.leases[lease.subject]
    return [
        finish_for(state, turn, now)
        for turn in list(state.turns.values())
        if turn.turn_instance_id in names or (turn.subject == subject and state.expiry(turn) <= now)
    ]


def store(state: State, turn: Turn) -> Turn:
    if "quota_spend" in turn.steps:
        state.turns.archive(turn.turn_instance_id, turn)
    else:
        state.turns[turn.turn_instance_id] = turn
    return turn


def record_usage(
    state: State, turn: Turn, tokens: int | None, cost_usd: float | None, measured: bool
) -> Turn:
    """Usage is the turn's total, so a repeat adds nothing. Only the driver's measurement can lower it."""
    new = turn
    if tokens is not None and (measured or tokens > turn.tokens):
        new = new._replace(tokens=tokens)
    if cost_usd is not None and (measured or cost_usd > turn.cost_usd):
        new = new._replace(cost_usd=cost_usd)
    if new == turn:
        return turn
    state.set_totals(
        tokens=min(state.totals.tokens + new.tokens - turn.tokens, 1000 * MAX_NUMBER),
        cost_usd=round(state.totals.cost_usd + new.cost_usd - turn.cost_usd, 9),
    )
    return store(state, new)


def void(state: State, turn: Turn, now: float) -> Turn:
    """Give back a turn's slots and its place in the turn budget. Tokens and cost are facts."""
    if not turn.steps:
        turn = write_back(state, turn, Report("cancelled", "Voided by the owner."), now)
    if "quota_spend" not in turn.steps:
        turn = spend(state, turn, now)
    if turn.spend_key in state.spends:
        state.spends[turn.spend_key] -= turn.spent_slots
    state.add("turns", -turn.counted)
    state.touch(now)
    return store(state, turn._replace(voided=True, counted=False, spent_slots=0))
