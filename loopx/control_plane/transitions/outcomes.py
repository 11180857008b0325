"""What a report does to its subject. Whatever the owner did to the subject during the turn stands."""

from collections.abc import Sequence
from typing import NamedTuple

from loopx.control_plane.model.records import PLAN, Gate, Message, Monitor, Todo, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, fingerprint
from loopx.control_plane.transitions import gates, guard, monitors, todos

WORKED = ("done", "progress", "no-progress")


class Report(NamedTuple):
    outcome: str
    evidence: str = ""
    next_todos: Sequence[str] = ()
    question: str | None = None
    retry_at: float | None = None

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.outcome, self.evidence, self.question, self.retry_at, *self.next_todos)


def apply(state: State, turn: Turn, report: Report, now: float) -> Turn:
    record = state.record_of(turn.subject)
    priority = record.priority if isinstance(record, Todo) else "P2"
    # A replan is judged by what it adds. A todo closes first, lest a successor pass for its duplicate.
    if turn.subject == PLAN:
        turn = _add_successors(state, turn, report, priority, now)
    if state.is_open(turn.subject):
        turn = _judge(state, turn, report, now)
    elif turn.counted and (todo := state.todos.find(turn.subject)) and todo.status == "cancelled":
        state.add("stalls")  # or planning work and dropping it could go on unnoticed
    if report.question:
        blocks = [turn.subject] if state.is_open(turn.subject) else []
        gate, _ = gates.ask(state, Gate("", report.question, blocks), now)
        turn = turn._replace(created=[*turn.created, gate.gate_id])
    return turn if turn.subject == PLAN else _add_successors(state, turn, report, priority, now)


def _add_successors(state: State, turn: Turn, report: Report, priority: str, now: float) -> Turn:
    added = [todos.add(state, todos.draft(text, now, priority), now)[0].todo_id for text in report.next_todos]
    return turn._replace(created=[*turn.created, *added])


def _judge(state: State, turn: Turn, report: Report, now: float) -> Turn:
    subject, record, before = turn.subject, state.record_of(turn.subject), state.guard(turn.subject)
    if report.outcome == "rate-limited":
        return turn
    if report.outcome == "cancelled" and before.cancels + 1 < guard.CANCELS_PER_STALL:
        state.set_guard(subject, cancels=before.cancels + 1)
        return turn
    if isinstance(record, Monitor) and report.outcome in WORKED:
        return _observe(state, turn, report, record, now)

    moved = _moved(state, turn, report, record)
    # A todo may honestly wait for a time, and its turn limit bounds that. Nothing bounds the others.
    waits = report.question or (isinstance(record, Todo) and (report.retry_at or 0) > now)
    turn = turn._replace(stalled=not (moved or waits))
    if moved or turn.stalled:
        guard.learn(state, subject, 1 if moved else -1, report.evidence)
    guard.note_attempt(state, subject, report.outcome, report.evidence)
    state.set_guard(subject, turns=before.turns + turn.counted, cancels=0)
    if turn.reason_code == "plan_stuck":
        _count_replan(state, turn, now)
    if report.retry_at and isinstance(record, Todo):
        state.todos[subject] = record._replace(not_before=report.retry_at)
    elif report.retry_at:
        state.set_guard(subject, closed_until=report.retry_at)
    if turn.stalled:
        guard.stall(state, subject, now, repair=turn.reason_code == "capability_missing")
    return _advance(state, turn, report, now) if moved else turn


def _observe(state: State, turn: Turn, report: Report, monitor: Monitor, now: float) -> Turn:
    seen, created = monitors.observe(
        state, monitor, None if report.outcome == "no-progress" else report.evidence, now
    )
    state.episode_rows(turn.subject).clear()
    state.guards.pop(turn.subject, None)
    return turn._replace(
        observation=seen, spent_slots=turn.spent_slots * (seen == "changed"), created=created
    )


def _moved(state: State, turn: Turn, report: Report, record: Todo | Message | Monitor | None) -> bool:
    if turn.subject == PLAN:
        return report.outcome in WORKED and state.totals.plan_version != turn.plan_version
    if report.outcome == "progress" and isinstance(record, Todo):
        return guard.is_new(state, turn.subject, report.evidence)
    return report.outcome == "done"


def _advance(state: State, turn: Turn, report: Report, now: float) -> Turn:
    record = state.record_of(turn.subject)
    if record is None:
        guard.retire(state, PLAN)
        return turn
    state.set_totals(stalls=0)
    if isinstance(record, Message):
        state.messages.archive(record.message_id, record._replace(status="answered", reply=report.evidence))
        state.news[f"reply:{record.message_id}"] = (
            f'Reply to "{cut(record.text, 80)}": {cut(report.evidence, 4000)}'
        )
        guard.retire(state, turn.subject)
        return turn
    if isinstance(record, Todo) and report.outcome == "done" and turn.reason_code == "todo_runnable":
        turn = turn._replace(left_open=_why_not_done(state, turn, record))
        if turn.left_open is None:
            todos.close(state, record, "done", report.evidence, now)
            return turn
    elif report.outcome == "done":
        todos.grant(state, set(turn.concerns))
    guard.progress(state, turn.subject, report.evidence)
    return turn


def _why_not_done(state: State, turn: Turn, todo: Todo) -> str | None:
    """`done` speaks of the todo as the turn found it."""
    if state.is_gated(todo.todo_id):
        return "a gate now blocks it"
    if turn.is_outdated and not todo.verify:
        return "it was rewritten during the turn, and has no check to prove the new text"
    return None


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
