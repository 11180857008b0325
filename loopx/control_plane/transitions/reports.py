"""What a report does. Whatever the owner did to its subject during the turn stands."""

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import PLAN, REVIEW, Gate, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.vocabulary import Priority
from loopx.control_plane.transitions import gates, guard, lessons, todos
from loopx.control_plane.transitions.subjects.kinds import is_open, kind_of


def apply(state: State, turn: Turn, report: Report, now: float) -> Turn:
    todo = state.todos.find(turn.subject)
    priority = todo.priority if todo and todo.status == "open" else "P2"
    for text in report.lessons:
        lessons.add(state, text, "agent", now)
    # A todo closes first, lest a successor pass for its duplicate.
    is_judged_by_what_it_adds = turn.subject in (PLAN, REVIEW)
    if is_judged_by_what_it_adds:
        turn = _add_successors(state, turn, report, priority, now)
    if turn.counted and _is_agents_own_work(state, turn):
        state.add("agent_work_turns")
    if is_open(state, turn.subject):
        turn = _judge(state, turn, report, now)
    elif turn.counted and todo and todo.status == "cancelled":
        state.add("stalls")  # or planning work and dropping it could go on unnoticed
    if report.question:
        # A replan's question is about the work that is stuck, and so is the answer.
        about = [name for name in turn.stuck if is_open(state, name)] or [turn.subject]
        gate, _ = gates.ask(state, Gate("", report.question, [n for n in about if is_open(state, n)]), now)
        turn = turn._replace(created=[*turn.created, gate.gate_id])
    return turn if is_judged_by_what_it_adds else _add_successors(state, turn, report, priority, now)


def _is_agents_own_work(state: State, turn: Turn) -> bool:
    if turn.reason_code == "plan_empty":
        return not turn.is_first_plan
    if is_open(state, turn.subject):
        return kind_of(turn.subject).author(state, turn.subject) == "agent"
    closed = state.todos.find(turn.subject)
    return closed is not None and closed.added_by == "agent"


def _add_successors(state: State, turn: Turn, report: Report, priority: Priority, now: float) -> Turn:
    added = [todos.add(state, todos.draft(text, now, priority), now)[0].todo_id for text in report.next_todos]
    return turn._replace(created=[*turn.created, *added]) if added else turn


def _judge(state: State, turn: Turn, report: Report, now: float) -> Turn:
    was_never_tried = report.is_charged is False and not report.row.is_work
    if report.row.starts_cooldown or was_never_tried:
        return turn
    if not report.row.is_charged and guard.excuse_cancel(state, turn.subject):
        return turn
    for subject in turn.stuck:
        if is_open(state, subject):
            kind_of(subject).count_replan(state, subject, now)
    return kind_of(turn.subject).judge(state, turn, report, now)
