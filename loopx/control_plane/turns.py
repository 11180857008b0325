"""A turn's life: begun, written back, spent."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from loopx.control_plane import gates, guard, leases, monitors, quota, todos
from loopx.control_plane.effect_program import SettlementIdentity, SettlementReceipt, StepKind
from loopx.control_plane.records import PLAN, Gate, Lease, Message, Monitor, Todo, Turn
from loopx.control_plane.state import State
from loopx.control_plane.values import MAX_NUMBER, cut, fingerprint
from loopx.control_plane.verdict import Request, Verdict

UNCHARGED = ("rate-limited", "cancelled")
RECENT_TURNS, KEPT_REPORTS = 40, 3
NO_PROGRESS = "This counts as a stall. Progress is `done`, or `progress` on a todo with evidence that is new."
NO_CHANGE = (
    "The plan did not change, so this counts as a stall. A change is: adding, rewriting, completing or "
    "cancelling a todo; adding or removing a monitor; asking the owner; or closing with --no-follow-up."
)


class Report(NamedTuple):
    outcome: str
    evidence: str = ""
    next_todos: Sequence[str] = ()
    question: str | None = None
    retry_at: float | None = None

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.outcome, self.evidence, self.question, self.retry_at, *self.next_todos)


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
    own = state.leases.get(subject)
    scopes = sorted({*scopes_of(state, subject), *(own.write_scopes if own else ())})
    leases.grant(state, Lease(subject, agent_id, 0, now + ttl, scopes, name))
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
    )
    return store(state, turn)


def write_back(state: State, turn: Turn, report: Report, now: float) -> Turn:
    """Apply a report. What the owner did to the subject during the turn stands."""
    subject, outcome = turn.subject, report.outcome
    expires_at = state.leases.pop(subject).expires_at
    inherited = state.todos.get(subject)
    drafts = (todos.draft(text, now, inherited.priority if inherited else "P2") for text in report.next_todos)
    created = [todos.add(state, draft, now)[0].todo_id for draft in drafts]
    counted = outcome not in UNCHARGED
    turn = turn._replace(
        steps=["validation", "durable_writeback"],
        expires_at=expires_at,
        outcome=outcome,
        report=report.fingerprint,
        counted=counted,
        spent_slots=turn.slots * counted,
        created=created,
    )
    if outcome == "rate-limited":
        quota.start_cooldown(state, now, report.retry_at)
    elif state.is_open(subject):
        turn = _apply(state, turn, report, now)
    if counted:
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


def _apply(state: State, turn: Turn, report: Report, now: float) -> Turn:
    subject, record = turn.subject, state.record_of(turn.subject)
    if report.outcome == "cancelled":
        state.set_guard(subject, cancels=state.guard(subject).cancels + 1)
        if state.guard(subject).cancels < guard.CANCELS_PER_STALL:
            return turn
    if isinstance(record, Monitor) and report.outcome in ("done", "progress", "no-progress"):
        result = report.evidence if report.outcome != "no-progress" else None
        seen, created = monitors.observe(state, record, result, now)
        state.episode_rows(subject).clear()
        state.guards.pop(subject, None)
        slots = turn.spent_slots if seen == "changed" else 0
        return turn._replace(observation=seen, spent_slots=slots, created=[*turn.created, *created])

    moved = _moved(state, turn, report, record)
    # A todo may honestly wait for a time, and its turn limit bounds that. Nothing bounds the others.
    waits = report.outcome == "blocked" and (bool(report.question) or isinstance(record, Todo))
    turn = turn._replace(stalled=not (moved or waits))
    if moved or turn.stalled:
        guard.learn(state, subject, 1 if moved else -1, report.evidence)
    guard.note_attempt(state, subject, report.outcome, report.evidence)
    state.set_guard(subject, turns=state.guard(subject).turns + turn.counted)
    if turn.reason_code == "plan_stuck":
        _count_replan(state, turn, now)
    if report.outcome == "blocked":
        turn = _block(state, turn, report, now)
    if turn.stalled:
        guard.stall(state, subject, now, repair=turn.reason_code == "capability_missing")
    elif moved:
        _advance(state, turn, report, now)
    return turn


def _moved(state: State, turn: Turn, report: Report, record: Todo | Message | Monitor | None) -> bool:
    if turn.subject == PLAN:
        reported = report.outcome in ("done", "progress", "no-progress")
        return reported and state.totals.plan_version != turn.plan_version
    if report.outcome == "progress" and isinstance(record, Todo):
        return guard.is_new(state, turn.subject, report.evidence)
    return report.outcome == "done"


def _advance(state: State, turn: Turn, report: Report, now: float) -> None:
    record = state.record_of(turn.subject)
    if record is None:
        guard.retire(state, PLAN)
        return
    state.set_totals(stalls=0)
    if isinstance(record, Message):
        state.messages.archive(record.message_id, record._replace(status="answered", reply=report.evidence))
        state.news[f"reply:{record.message_id}"] = (
            f'Reply to "{cut(record.text, 80)}": {cut(report.evidence, 4000)}'
        )
        guard.retire(state, turn.subject)
    elif isinstance(record, Todo) and report.outcome == "done" and turn.reason_code == "todo_runnable":
        todos.close(state, record, "done", report.evidence, now)
    else:
        guard.progress(state, turn.subject, report.evidence)
        if report.outcome == "done":
            todos.grant(state, set(turn.concerns))


def _count_replan(state: State, turn: Turn, now: float) -> None:
    """Whatever else a replan changed, it counts against each subject that it left stuck."""
    for subject in turn.concerns:
        record = state.record_of(subject)
        if isinstance(record, Monitor) and not monitors.is_live(record, now):
            monitors.remove(state, record, now)
        elif isinstance(record, Monitor) or (
            isinstance(record, Todo) and (record.cancelled_after or state.guard(subject).stalls)
        ):
            state.set_guard(subject, replans=state.guard(subject).replans + 1)


def _block(state: State, turn: Turn, report: Report, now: float) -> Turn:
    if report.retry_at and (todo := state.todos.get(turn.subject)):
        state.todos[turn.subject] = todo._replace(not_before=report.retry_at)
    elif report.retry_at:
        state.set_guard(turn.subject, closed_until=report.retry_at)
    if report.question:
        gate, _ = gates.ask(state, Gate("", report.question, [turn.subject]), now)
        return turn._replace(created=[*turn.created, gate.gate_id])
    return turn


def spend(state: State, turn: Turn, now: float) -> Turn:
    """Turn the reservation into a spend, and move the turn to the archive."""
    key = quota.charge(state, turn, now) if turn.spent_slots else ""
    turn = turn._replace(steps=[*turn.steps, "quota_spend"], spend_key=key)
    state.add("turns", turn.counted)
    state.turns.archive(turn.turn_instance_id, turn)
    return turn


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
