"""loopx's own gates. They follow from the state, so a read that writes nothing can name them."""

from collections.abc import Sequence

from loopx.control_plane.interpreters.decision import rewrite
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.interpreters.work_lane import for_others, work_lane
from loopx.control_plane.model.records import OWNER_CAPABILITIES, Gate
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Request


def open_gates(state: State, now: float, capabilities: Sequence[str] = ()) -> dict[str, Gate]:
    """Every gate that someone asked, and every one of loopx's own that some agent could meet."""
    found = dict(state.gates.items())
    guarded, owner = set(state.guards), Situation(state, Request(None), now)
    suspects = [
        todo
        for todo in state.todos.values()
        if todo.cancelled_after
        or todo.todo_id in guarded
        or (todo.required_capabilities and not OWNER_CAPABILITIES.isdisjoint(todo.required_capabilities))
        or ((todo.claimed_by or todo.excluded_agents) and owner.deserted_at(todo) <= now)
    ]
    if state.goal.status == "closed" or not (suspects or guarded or state.totals.stalls):
        return found
    required = {name for todo in suspects for name in todo.required_capabilities}
    # An agent with every capability gets past the capability gate, and meets the guard's gates.
    for held in dict.fromkeys([frozenset(capabilities), frozenset(required.union(capabilities))]):
        situation = Situation(state, Request(None, sorted(held)), now)
        for proposal in work_lane(situation, filter(owner.is_ready, suspects)):
            verdict = rewrite(situation, proposal)
            todo = state.todos.get(verdict.subject or "") if verdict.code != "work_waiting" else None
            reserved = (
                for_others(owner, todo) if todo and (todo.claimed_by or todo.excluded_agents) else verdict
            )
            found |= {gate.gate_id: gate for gate in (verdict.gate, reserved.gate) if gate}
    return found
