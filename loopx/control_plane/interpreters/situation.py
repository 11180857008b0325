"""A decision's whole input, with the look-ups that several layers share."""

from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter

from loopx.control_plane.model.records import ASSUMED_CAPABILITIES, Gate, Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import DAY, fingerprint
from loopx.control_plane.model.verdict import Request, Verdict

ABSENT_AFTER = DAY
_NO_BEARING = (
    "priority",
    "serial",
    "todo_id",
    "text",
    "after",
    "verify",
)  # on the row that a ready todo gets
_BOUNDS = attrgetter(*(field for field in Todo._fields if field not in _NO_BEARING))


class Situation:
    def __init__(self, state: State, request: Request, now: float) -> None:
        self.state = state
        self.request = request
        self.now = now
        self.goal = state.goal
        self.capabilities = ASSUMED_CAPABILITIES.union(request.capabilities)

    @cached_property
    def gates_by_subject(self) -> dict[str, Gate]:
        return {subject: gate for gate in self.state.gates.values() for subject in gate.blocks}

    @cached_property
    def open_ids(self) -> set[str]:
        return set(self.state.todos)

    def is_ready(self, todo: Todo) -> bool:
        """A todo behind an open one needs no verdict: some prerequisite's speaks for it."""
        return bool(todo.cancelled_after) or self.open_ids.isdisjoint(todo.after)

    def todos_to_judge(self) -> Iterator[Todo]:
        """The ready todos, best first. Of a run that are bound alike, the first speaks for all."""
        state, last = self.state, None
        singled_out = {*self.gates_by_subject, *state.leases, *state.guards, self.request.todo_id}
        for todo in sorted(state.todos.values()):
            if not todo.after or self.is_ready(todo):
                bounds = None if todo.cancelled_after or todo.todo_id in singled_out else _BOUNDS(todo)
                if bounds is None or bounds != last:
                    yield todo
                last = bounds

    def missing(self, todo: Todo) -> list[str]:
        given = (*todo.target_capabilities, *todo.granted_capabilities)
        return [
            name for name in todo.required_capabilities if name not in self.capabilities and name not in given
        ]

    def deserted_at(self, todo: Todo) -> float:
        """When every agent that may take a todo will have been away for too long."""
        if todo.claimed_by:
            seen = [self.state.agent(todo.claimed_by).seen_at]
        else:
            seen = [
                agent.seen_at for name, agent in self.state.agents.items() if name not in todo.excluded_agents
            ]
        return max(todo.claimed_at or todo.created_at, todo.not_before or 0, *seen) + ABSENT_AFTER

    def ask_owner(self, cause: str, subject: str, question: str) -> Verdict:
        """A gate of loopx's own. It follows from the state, so even a bare read can name it."""
        gate_id = f"{cause}-{fingerprint(subject, self.state.guard(subject).approvals)[:10]}"
        return Verdict(
            "owner_needed", question, subject, gate=Gate(gate_id, question, [subject], cause=cause)
        )
