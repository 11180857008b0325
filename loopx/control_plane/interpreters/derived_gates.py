"""loopx's own gates. They follow from the state, so a read that writes nothing can name them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from loopx.control_plane.interpreters.decision import rewrite
from loopx.control_plane.interpreters.situation import ABSENT_AFTER, LONG_WAIT, Situation
from loopx.control_plane.interpreters.work_lane import for_others, propose_todo, work_lane
from loopx.control_plane.model.records import OWNER_CAPABILITIES, Gate, Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Request, Verdict
from loopx.control_plane.transitions import turns

MOST_ALIKE = 50


class OpenGates(NamedTuple):
    gates: dict[str, Gate]
    unlisted: int = 0  # so many more are like some of those, on other todos

    @property
    def total(self) -> int:
        return len(self.gates) + self.unlisted


def open_gates(
    state: State, now: float, capabilities: Sequence[str] = (), *, most_alike: int | None = MOST_ALIKE
) -> OpenGates:
    """Every gate that someone asked, and every one of loopx's own that some agent could meet."""
    found = dict(state.gates.items())
    if state.goal.status == "closed":
        return OpenGates(found)
    owner = Situation(state, Request(None), now)
    listed, counts = [], Counter[Hashable]()
    last_listed: dict[Hashable, Todo] = {}
    for key, todo in owner.alike(sorted(_suspects(owner))):
        counts[key] += 1
        if most_alike is None or counts[key] <= most_alike:
            listed.append(todo)
            last_listed[key] = todo
    required = {name for todo in listed for name in todo.required_capabilities}
    # An agent with every capability gets past the capability gate, and meets the guard's gates.
    views = dict.fromkeys([frozenset(capabilities), frozenset(required.union(capabilities))])
    situations = [Situation(state, Request(None, sorted(held)), now) for held in views]
    for situation in situations:
        for proposal in work_lane(situation, listed):
            found |= {gate.gate_id: gate for gate in _gates_met(situation, proposal)}
    unlisted = 0
    for key, count in counts.items():
        if most_alike is not None and count > most_alike:
            unlisted += (count - most_alike) * _gates_of_its_own(situations, last_listed[key])
    return OpenGates(found, unlisted)


def _suspects(owner: Situation) -> Iterator[Todo]:
    """The ready todos that could have a gate."""
    state, now = owner.state, owner.now
    guarded = set(state.guards)
    is_over_limit = state.totals.agent_work_turns >= state.goal.agent_work_limit
    for todo in state.todos.values():
        is_suspect = (
            todo.cancelled_after
            or todo.todo_id in guarded
            or (todo.required_capabilities and not OWNER_CAPABILITIES.isdisjoint(todo.required_capabilities))
            or (todo.not_before and todo.not_before > now + LONG_WAIT)
            or (is_over_limit and todo.added_by == "agent")
            or (
                (todo.claimed_by or todo.excluded_agents)
                and (todo.claimed_at or todo.created_at) + ABSENT_AFTER <= now
            )
        )
        if is_suspect and owner.is_ready(todo):
            yield todo


def _gates_met(situation: Situation, proposal: Verdict) -> Iterator[Gate]:
    verdict = rewrite(situation, proposal).verdict
    if verdict.gate:
        yield verdict.gate
    todo = situation.state.todos.get(verdict.subject or "")
    is_reserved = todo and (todo.claimed_by or todo.excluded_agents) and verdict.code != "work_waiting"
    if todo and is_reserved and (gate := for_others(situation, todo).gate):
        yield gate


def _gates_of_its_own(situations: list[Situation], todo: Todo) -> int:
    met = (gate for one in situations for gate in _gates_met(one, propose_todo(one, todo)))
    own = {gate.gate_id for gate in met if list(gate.blocks) == [todo.todo_id]}
    return sum(name not in situations[0].state.gates for name in own)


def foreseen_gates(
    state: State, now: float, capabilities: Sequence[str] = (), *, most_alike: int | None = MOST_ALIKE
) -> OpenGates:
    """The open gates, and those that will open once the expired turns are finished."""
    present = open_gates(state, now, capabilities, most_alike=most_alike)
    if not turns.expired(state, now):
        return present
    future = state.copy()
    for turn in turns.expired(future, now):
        turns.finish_for(future, turn, now)
    later = open_gates(future, now, capabilities, most_alike=most_alike)
    return OpenGates(present.gates | later.gates, later.unlisted)
