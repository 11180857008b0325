"""A turn's life: begun, written back, spent."""

from collections.abc import Sequence
from typing import NamedTuple

from loopx.control_plane.effect_records import SettlementIdentity, SettlementReceipt
from loopx.control_plane.model.outcomes import ABANDONED, OUTCOMES, STALL_MARK, Report
from loopx.control_plane.model.records import PLAN, Landed, Lease, RecentTurn, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import MAX_NUMBER, cut
from loopx.control_plane.model.verdict import Request, Verdict
from loopx.control_plane.transitions import cooldowns, leases, quota, reports, todos

RECENT_TURNS, KEPT_REPORTS = 40, 3


class Usage(NamedTuple):
    """A turn's totals, as far as they are known."""

    tokens: int | None = None
    cost_usd: float | None = None
    measured: bool = False  # by the driver, and not reported by the agent
    is_estimate: bool = False
    is_running: bool = False  # more is to come


def identity(goal_id: str, turn: Turn) -> SettlementIdentity:
    return SettlementIdentity(goal_id, turn.agent_id, turn.subject, turn.turn_instance_id)


def receipts(goal_id: str, turn: Turn) -> list[SettlementReceipt]:
    effect_id = identity(goal_id, turn).effect_id
    return [SettlementReceipt(kind, effect_id) for kind in turn.steps]


def scopes_of(state: State, subject: str) -> Sequence[str]:
    todo = state.todos.get(subject)
    return todo.write_scopes if todo else ()


def count_begun(state: State) -> int:
    """Every turn has been reported or is still open, also in a goal that is older than turn numbers."""
    return state.totals.reports + sum(not turn.is_written_back for turn in state.turns.values())


def begin(state: State, request: Request, verdict: Verdict, ttl: float, now: float) -> Turn:
    """Lease the subject and reserve the slots."""
    name, agent_id, subject = request.turn_instance_id or "", request.agent_id or "", verdict.subject or ""
    retake(state, subject, scopes_of(state, subject), now)
    own = state.leases.get(subject)  # a task lease of the agent's, which it gets back after the turn
    held_until = own.expires_at if own else 0
    scopes = sorted({*scopes_of(state, subject), *(own.write_scopes if own else ())})
    leases.grant(state, Lease(subject, agent_id, 0, max(now + ttl, held_until), scopes, name))
    state.totals = state.totals._replace(last_action=verdict.code, changed_at=now, hosts=request.hosts)
    turn = Turn(
        name,
        agent_id,
        subject,
        verdict.code,
        verdict.reason,
        now,
        number=count_begun(state) + 1,
        plan_version=state.totals.plan_version,
        answers_seen=state.totals.answers,
        slots=request.slots,
        capabilities=request.capabilities,
        concerns=verdict.missing or verdict.stuck,
        closes_goal=request.closes_goal,
        host=cooldowns.first_free(state, request.hosts, now),
        task_lease_until=held_until,
    )
    return store(state, turn)


def write_back(state: State, turn: Turn, report: Report, now: float) -> Turn:
    lease = state.leases.pop(turn.subject)
    is_charged = report.row.is_charged if report.is_charged is None else report.is_charged
    counted = is_charged or turn.has_delivered
    turn = turn._replace(
        steps=["validation", "durable_writeback"],
        expires_at=lease.expires_at,
        outcome=report.outcome,
        report=report.fingerprint,
        counted=counted,
        spent_slots=turn.slots if counted else 0,
    )
    turn = reports.apply(state, turn, report, now)
    if turn.task_lease_until > now and turn.subject in state.todos:
        leases.grant(state, Lease(turn.subject, turn.agent_id, 0, turn.task_lease_until, lease.write_scopes))
    agent = state.agent(turn.agent_id)._replace(
        last_turn=turn.turn_instance_id, must_name_turn=report.outcome == "abandoned"
    )
    if report.row.starts_cooldown:
        cooldowns.start(state, turn.host, now, report.retry_at)
    elif counted and report.outcome != "abandoned":
        cooldowns.note_work(state, turn.host, now)
        agent = agent._replace(answers_seen=turn.answers_seen)
    state.agents[turn.agent_id] = agent
    _remember(state, turn, report, now)
    state.touch(now)
    return store(state, turn)


def note_landing(state: State, turn: Turn, landed: Landed) -> Turn:
    """For a turn that has just been written back as done."""
    if todo := state.todos.find(turn.subject):
        todos.note_landing(state, todo, landed)
    if landed.commit:
        state.totals = state.totals._replace(review="none")
    return store(state, turn._replace(commit=landed.commit))


def _remember(state: State, turn: Turn, report: Report, now: float) -> None:
    mark = STALL_MARK if turn.stalled else report.row.mark
    state.totals = state.totals._replace(recent=(state.totals.recent + mark)[-RECENT_TURNS:])
    number = state.add("reports")
    if state.goal.plan and turn.subject in state.todos:
        state.guards[turn.subject] = state.guard(turn.subject)._replace(reported=number)
    evidence = cut(report.evidence, 100)
    recent = RecentTurn(now, turn.agent_id, turn.subject, report.outcome, evidence, turn.stalled, turn.number)
    state.reports.push(str(number), recent, KEPT_REPORTS)


def spend(state: State, turn: Turn, now: float) -> Turn:
    """Turn the reservation into a spend, and move the turn to the archive."""
    key = quota.charge(state, turn, now) if turn.spent_slots else ""
    turn = turn._replace(steps=[*turn.steps, "quota_spend"], spend_key=key)
    if turn.counted:
        state.add("turns")
    state.turns.archive(turn.turn_instance_id, turn)
    return turn


def close_out(state: State, turn: Turn) -> Turn:
    """Give a turn the receipt for having closed the goal."""
    if turn.stalled and turn.subject == PLAN:  # closing the goal was this replan's change
        recent = state.totals.recent[:-1] + OUTCOMES["done"].mark
        state.totals = state.totals._replace(stalls=0, recent=recent)
        turn = turn._replace(stalled=False)
    return store(state, turn._replace(steps=[*turn.steps, "terminal_closeout"]))


def finish_for(state: State, turn: Turn, now: float) -> Turn:
    """Finish a turn whose agent is gone. It is abandoned, unless it was written back."""
    if not turn.is_written_back:
        changes = state.totals.changes
        turn = write_back(state, turn, ABANDONED, now)
        # A read foresees this, and the reset token that it gave must hold either way.
        state.totals = state.totals._replace(changes=changes)
    return spend(state, turn, now)


def expired(state: State, now: float) -> list[Turn]:
    return [turn for turn in state.turns.values() if state.expiry(turn) <= now]


def displaced_by(state: State, subject: str, scopes: Sequence[str], now: float) -> list[Turn]:
    """The expired turns that must be finished before this work can be taken."""
    if not (overdue := expired(state, now)):
        return []
    holders = {lease.turn_instance_id for lease in leases.in_the_way(state, subject, scopes)}
    return [turn for turn in overdue if turn.turn_instance_id in holders or turn.subject == subject]


def retake(state: State, subject: str, scopes: Sequence[str], now: float) -> None:
    """Clear expired leases and turns off work that is about to be taken."""
    for turn in displaced_by(state, subject, scopes, now):
        finish_for(state, turn, now)
    for lease in list(leases.in_the_way(state, subject, scopes)):
        if lease.expires_at <= now:
            state.leases.pop(lease.subject, None)


def store(state: State, turn: Turn) -> Turn:
    if turn.is_spent:
        state.turns.archive(turn.turn_instance_id, turn)
    else:
        state.turns[turn.turn_instance_id] = turn
    return turn


def record_usage(state: State, turn: Turn, usage: Usage) -> Turn:
    """Usage is the turn's total, so a repeat adds nothing. Only the driver's measurement can lower it."""
    new = turn
    if usage.tokens is not None and (usage.measured or usage.tokens > turn.tokens):
        new = new._replace(tokens=usage.tokens)
    is_first_cost = turn.cost_kind == "unknown"
    if usage.cost_usd is not None and (usage.measured or is_first_cost or usage.cost_usd > turn.cost_usd):
        new = new._replace(
            cost_usd=usage.cost_usd, cost_kind="estimated" if usage.is_estimate else "reported"
        )
    if new == turn:
        return turn
    totals, is_newly_priced = state.totals, is_first_cost and new.cost_kind != "unknown"
    state.totals = totals._replace(
        tokens=min(totals.tokens + new.tokens - turn.tokens, 1000 * MAX_NUMBER),
        cost_usd=round(totals.cost_usd + new.cost_usd - turn.cost_usd, 9),
        priced_turns=totals.priced_turns + 1 if is_newly_priced else totals.priced_turns,
        has_estimates=totals.has_estimates or (new.cost_kind == "estimated" and not usage.is_running),
    )
    return store(state, new)


def void(state: State, turn: Turn, now: float) -> Turn:
    """Give back a turn's slots and its place in the turn budget. Tokens and cost are facts."""
    if not turn.is_written_back:
        turn = write_back(state, turn, Report("cancelled", "Voided by the owner."), now)
    if not turn.is_spent:
        turn = spend(state, turn, now)
    if turn.spend_key in state.spends:
        state.spends[turn.spend_key] -= turn.spent_slots
    if turn.counted:
        state.add("turns", -1)
    state.add("voided")
    state.touch(now)
    return store(state, turn._replace(voided=True, counted=False, spent_slots=0))
