"""A todo as the subject of a turn."""

from collections.abc import Iterable

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import OWNER_CAPABILITIES, Gate, Todo, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.model.vocabulary import Author
from loopx.control_plane.transitions import guard, todos
from loopx.control_plane.transitions.subjects.base import Description, Kind


class TodoKind(Kind):
    name = "todo"

    def find(self, state: State, subject: str) -> str | None:
        todo = state.todos.get(subject)
        return todo.text if todo else None

    def describe(self, state: State, subject: str, verdict: Verdict) -> Description:
        todo = state.todos[subject]
        checks = [todo.verify] if todo.verify else []
        return Description(todo.text, ["todo", "show", subject], todo.priority, checks)

    def holding_open(self, state: State, now: float) -> Iterable[str]:
        return state.todos

    def author(self, state: State, subject: str) -> Author:
        return state.todos[subject].added_by

    def validate(self, state: State, turn: Turn, report: Report) -> Todo | None:
        return state.todos.get(turn.subject) if report.outcome == "done" and not turn.is_repair else None

    def has_moved(self, state: State, turn: Turn, report: Report) -> bool:
        if report.outcome == "progress":
            return guard.is_new(state, turn.subject, report.evidence)
        return report.outcome == "done"

    def may_wait(self, report: Report, now: float) -> bool:
        # Only a todo may wait for a time, because only a todo has a limit of turns to bound that.
        return bool(report.question) or (report.retry_at or 0) > now

    def postpone(self, state: State, subject: str, until: float) -> None:
        todo = state.todos[subject]
        state.todos[subject] = todo._replace(not_before=max(until, todo.not_before or 0))

    def advance(self, state: State, turn: Turn, report: Report, now: float) -> Turn:
        state.totals = state.totals._replace(stalls=0)
        if todo := self.validate(state, turn, report):
            turn = turn._replace(left_open=_why_not_done(state, turn, todo))
            if turn.left_open is None:
                todos.close(state, todos.as_checked(todo), "done", report.evidence, now)
                return turn
        elif report.outcome == "done":
            todos.grant(state, set(turn.missing))
        guard.progress(state, turn.subject, report.evidence)
        return turn

    def drop(self, state: State, subject: str, why: str, now: float) -> None:
        todos.close(state, state.todos[subject], "cancelled", why, now)

    def unblock(self, state: State, subject: str, gate: Gate, now: float) -> None:
        todo = state.todos[subject]
        required = set(todo.required_capabilities)
        if gate.cause == "capability":
            todos.grant(state, required & OWNER_CAPABILITIES, [todo])
        elif gate.cause == "repair_failed":
            todos.grant(state, required - OWNER_CAPABILITIES, [todo])
        elif gate.cause == "absent_agent":
            freed = todo._replace(claimed_by=None) if todo.claimed_by else todo._replace(excluded_agents=())
            todos.update(state, todo, freed, now)
        elif gate.cause == "stuck" or (todo.cancelled_after and gate.decision == "approved"):
            after = [other for other in todo.after if other not in todo.cancelled_after]
            todos.update(state, todo, todo._replace(after=after), now)
        elif gate.cause == "long_wait":
            todos.update(state, todo, todo._replace(not_before=None), now)
        elif gate.cause == "check_passes" and gate.decision == "approved":
            evidence = "Its check passes, and the owner agrees that it is done."
            todos.close(state, todos.as_checked(todo), "done", evidence, now)

    def count_replan(self, state: State, subject: str, now: float) -> None:
        if state.todos[subject].cancelled_after or state.guard(subject).stalls:
            guard.count_replan(state, subject)


def _why_not_done(state: State, turn: Turn, todo: Todo) -> str | None:
    """`done` speaks of the todo as the turn found it."""
    if obstacle := todos.obstacle(state, todo, turn.capabilities):
        return obstacle
    if turn.is_outdated and not todo.verify:
        return "it was rewritten during the turn, and has no check to prove the new text"
    return None
