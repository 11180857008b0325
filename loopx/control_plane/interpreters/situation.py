"""A decision's whole input, with the look-ups that several layers share."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property

from loopx.control_plane.model.records import ASSUMED_CAPABILITIES, Gate, Lease, Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import DAY, fingerprint
from loopx.control_plane.model.verdict import Request, Verdict
from loopx.control_plane.model.vocabulary import GateCause
from loopx.control_plane.transitions.leases import ScopeTree, in_the_way
from loopx.control_plane.transitions.order import Order

ABSENT_AFTER = DAY
LONG_WAIT = DAY
MOST_STUCK = 20  # that one replan is told of


class Situation:
    def __init__(self, state: State, request: Request, now: float) -> None:
        self.state = state
        self.request = request
        self.now = now
        self.goal = state.goal
        self.capabilities = ASSUMED_CAPABILITIES.union(request.capabilities)
        self.order = Order(state)

    @cached_property
    def gates_by_subject(self) -> dict[str, Gate]:
        return {subject: gate for gate in self.state.gates.values() for subject in gate.blocks}

    @cached_property
    def open_ids(self) -> set[str]:
        return set(self.state.todos)

    @cached_property
    def held_scopes(self) -> ScopeTree:
        return ScopeTree(self.state.leases.values())

    def lease_against(self, subject: str, scopes: Sequence[str]) -> Lease | None:
        """The lease that keeps this agent off a subject."""
        return self._first_binding(in_the_way(self.state, subject, scopes, self.held_scopes))

    def _first_binding(self, leases: Iterable[Lease]) -> Lease | None:
        for lease in leases:
            # An agent may begin a turn under a task lease of its own.
            is_passable = lease.turn_instance_id is None and self.request.agent_id in (None, lease.agent_id)
            if lease.expires_at > self.now and not is_passable:
                return lease
        return None

    def is_ready(self, todo: Todo) -> bool:
        """A todo behind an open one needs no verdict: the one that it waits for gets one."""
        if todo.places and self.order.ahead_of(todo):
            return False
        return not todo.after or bool(todo.cancelled_after) or self.open_ids.isdisjoint(todo.after)

    def ready_todos(self) -> Iterator[Todo]:
        """Best first."""
        return filter(self.is_ready, sorted(self.state.todos.values()))

    def alike(self, todos: Iterable[Todo]) -> Iterator[tuple[Hashable, Todo]]:
        """Each todo with a key. Ready todos with equal keys get the same verdict, but for names and times."""
        state, now, gates = self.state, self.now, self.gates_by_subject
        singled_out = {*state.leases, *state.guards, self.request.todo_id}
        known_agents = {*state.agents, self.request.agent_id}  # all the others are equally absent
        held = self.held_scopes
        scopes_matter = bool(held.here_or_below)
        turning_points = (now - ABSENT_AFTER, now, now + LONG_WAIT)
        for todo in todos:
            if todo.todo_id in singled_out:
                yield todo.todo_id, todo
                continue
            lease = self._first_binding(held.overlapping(todo.write_scopes)) if scopes_matter else None
            key = (
                todo.todo_id in gates,
                lease and lease.subject,
                bool(todo.cancelled_after),
                todo.added_by,
                todo.claimed_by if todo.claimed_by in known_agents else bool(todo.claimed_by),
                tuple(todo.excluded_agents),
                tuple(todo.required_capabilities),
                tuple(todo.target_capabilities),
                tuple(todo.granted_capabilities),
                todo.not_before
                and (bisect_left(turning_points, todo.not_before), "not_before" in todo.owner_terms),
                (todo.claimed_at or todo.created_at) + ABSENT_AFTER <= now,
            )
            yield key, todo

    def todos_to_judge(self) -> Iterator[Todo]:
        """Of the todos that are alike, the first, or a few if they are stuck; then the soonest due."""
        stuck = Counter[Hashable]()
        firsts: dict[Hashable, Todo] = {}
        soonest: dict[Hashable, Todo] = {}
        for key, todo in self.alike(self.ready_todos()):
            first = firsts.setdefault(key, todo)
            if todo.cancelled_after:
                stuck[key] += 1
            if first is todo or (todo.cancelled_after and stuck[key] <= MOST_STUCK):
                yield todo
            elif todo.not_before and todo.not_before < (soonest.get(key, first).not_before or 0):
                soonest[key] = todo
        yield from soonest.values()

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

    def gate(self, cause: GateCause, subject: str, question: str) -> Gate:
        """A gate of loopx's own. It follows from the state, so even a bare read can name it."""
        gate_id = f"{cause}-{fingerprint(subject, self.state.guard(subject).approvals)[:10]}"
        return Gate(gate_id, question, [subject], cause=cause)

    def ask_owner(self, cause: GateCause, subject: str, question: str) -> Verdict:
        return Verdict("owner_needed", question, subject, gate=self.gate(cause, subject, question))

    def wait(self, subject: str, until: float, reason: str, *, is_owners: bool = False) -> Verdict:
        """A wait for a time. The owner is offered to end a long one, unless they set it."""
        is_long = not is_owners and until > self.now + LONG_WAIT
        question = f"{reason}. End the wait (approve), or drop the work (reject)?"
        gate = self.gate("long_wait", subject, question) if is_long else None
        return Verdict("work_waiting", reason, subject, until, gate)
