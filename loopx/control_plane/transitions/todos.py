"""How todos enter the plan, change and leave it."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from loopx.control_plane.model.records import OWNER_CAPABILITIES, PLAN, Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import MAX_OPEN_TODOS
from loopx.control_plane.model.vocabulary import Priority
from loopx.control_plane.transitions import guard
from loopx.errors import LoopxError

# What an author says about a todo, as opposed to what has happened to it.
AUTHORED = (
    "text",
    "priority",
    "after",
    "verify",
    "required_capabilities",
    "target_capabilities",
    "write_scopes",
    "claimed_by",
    "excluded_agents",
    "not_before",
)


def draft(text: str, now: float, priority: Priority = "P2", todo_id: str = "") -> Todo:
    return Todo(priority, 0, todo_id, text, now)


def authored(todo: Todo) -> dict[str, object]:
    """The authored fields, in a form that compares equal whatever the order of their lists."""
    fields = ((name, getattr(todo, name)) for name in AUTHORED)
    return {name: sorted(value) if isinstance(value, list | tuple) else value for name, value in fields}


def add(state: State, todo: Todo, now: float) -> tuple[Todo, bool]:
    """Add a todo, or find that it is already there. Returns it, and whether it is new."""
    if todo.todo_id:
        if existing := state.todos.find(todo.todo_id):
            if authored(existing) != authored(todo):
                raise LoopxError(
                    "conflict",
                    f"todo {todo.todo_id} exists, with other text or settings",
                    f"Choose another id, or use `loopx todo update {todo.todo_id}`.",
                )
            return existing, False
    else:
        for other in state.todos.values():
            if other.text == todo.text and authored(other) == authored(todo):
                return other, False
        todo = todo._replace(todo_id=state.new_id("todo"))
    refuse_cycles({todo.todo_id: todo.after})
    insert(state, [todo], now)
    return state.todos[todo.todo_id], True


def insert(state: State, todos: Sequence[Todo], now: float) -> None:
    """Put new todos in the plan, in this order. They may refer to each other."""
    if len(state.todos) + sum(todo.status == "open" for todo in todos) > MAX_OPEN_TODOS:
        raise LoopxError(
            "limit_exceeded",
            f"a goal holds at most {MAX_OPEN_TODOS:,} open todos",
            "Close some, or split the work across goals.",
        )
    first = state.add("serial", len(todos)) - len(todos) + 1
    for serial, todo in enumerate(todos, first):
        if todo.status == "open":
            state.todos[todo.todo_id] = todo._replace(
                serial=serial, claimed_at=now if todo.claimed_by else None
            )
        else:
            state.todos.archive(todo.todo_id, todo._replace(serial=serial, closed_at=now))
            state.add(todo.status)
    for todo in todos:
        if todo.status == "open":
            link(state, state.todos[todo.todo_id])
    state.touch(now, plan=True)


def link(state: State, todo: Todo) -> None:
    """Store an open todo. It notes its cancelled prerequisites, so a decision never reads the archive."""
    if todo.claimed_by in todo.excluded_agents:
        raise LoopxError(
            "conflict",
            f"{todo.claimed_by} cannot both claim {todo.todo_id} and be excluded from it",
            "Drop the claim or the exclusion.",
        )
    cancelled = [other for other in todo.after if state.todos.require(other).status == "cancelled"]
    state.todos[todo.todo_id] = todo._replace(cancelled_after=cancelled)


def refuse_cycles(prerequisites: Mapping[str, Iterable[str]]) -> None:
    try:
        TopologicalSorter(prerequisites).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        shown = cycle if len(cycle) <= 10 else [*cycle[:10], "…"]
        raise LoopxError(
            "dependency_cycle",
            f"these todos would wait for each other: {' -> '.join(shown)}",
            "Drop one of the dependencies.",
        ) from None


def dependency_graph(state: State) -> dict[str, Sequence[str]]:
    return {todo.todo_id: todo.after for todo in state.todos.values() if todo.after}


def require_open(state: State, todo_id: str) -> Todo:
    todo = state.todos.require(todo_id)
    if todo.status != "open":
        raise LoopxError(
            "todo_closed", f"todo {todo_id} is {todo.status}", f"The owner can `loopx todo reopen {todo_id}`."
        )
    return todo


def ungranted(todo: Todo) -> set[str]:
    """The capabilities that it needs and that only the owner can give."""
    required = OWNER_CAPABILITIES.intersection(todo.required_capabilities)
    return set(required).difference(todo.granted_capabilities, todo.target_capabilities)


def obstacle(state: State, todo: Todo, capabilities: Sequence[str]) -> str | None:
    """Why a todo is not for an agent to finish now, even if its check passes."""
    if state.is_gated(todo.todo_id):
        return "a gate now blocks it"
    if needed := ungranted(todo).difference(capabilities):
        return f"it needs {' and '.join(sorted(needed))}, which only the owner can give"
    if waits_for := [*todo.cancelled_after, *(other for other in todo.after if other in state.todos)]:
        return f"it waits for {waits_for[0]}"
    return None


def update(state: State, old: Todo, new: Todo, now: float) -> bool:
    """Returns whether anything changed."""
    if authored(old) == authored(new) and old.verify_by_agent == new.verify_by_agent:
        return False
    if not set(new.after) <= set(old.after):
        refuse_cycles({**dependency_graph(state), new.todo_id: new.after})
    if new.claimed_by != old.claimed_by:
        new = new._replace(claimed_at=now if new.claimed_by else None)
    link(state, new)
    rewritten = (new.text, new.verify, set(new.after)) != (old.text, old.verify, set(old.after))
    if rewritten and new.todo_id in state.guards:
        guard.clear(state, new.todo_id)
    state.touch(now, plan=True)
    return True


def close(state: State, todo: Todo, status: Literal["done", "cancelled"], evidence: str, now: float) -> None:
    name = todo.todo_id
    state.todos.archive(name, todo._replace(status=status, evidence=evidence, closed_at=now))
    state.add(status)
    if (lease := state.leases.get(name)) and lease.turn_instance_id is None:
        del state.leases[name]
    guard.retire(state, name)
    guard.retire(state, PLAN)
    if status == "done":
        grant(state, set(todo.target_capabilities) - OWNER_CAPABILITIES)
        guard.next_episode(state, name)
        state.totals = state.totals._replace(stalls=0)
    else:
        _relink_dependants(state, name)
        _withdraw_from_gates(state, name)
    state.touch(now, plan=True)


def reopen(state: State, todo: Todo, now: float) -> None:
    refuse_cycles({**dependency_graph(state), todo.todo_id: todo.after})
    state.add("done" if todo.status == "done" else "cancelled", -1)
    insert(state, [todo._replace(status="open", closed_at=None, granted_capabilities=())], now)
    state.todos[todo.todo_id] = state.todos[todo.todo_id]._replace(serial=todo.serial)
    _relink_dependants(state, todo.todo_id)


def grant(state: State, capabilities: set[str], todos: Iterable[Todo] | None = None) -> None:
    """Grant capabilities to the todos (by default, all now open) that require them."""
    if not capabilities:
        return
    for todo in list(state.todos.values() if todos is None else todos):
        if needed := capabilities.intersection(todo.required_capabilities):
            granted = sorted(needed.union(todo.granted_capabilities))
            state.todos[todo.todo_id] = todo._replace(granted_capabilities=granted)


def _relink_dependants(state: State, todo_id: str) -> None:
    for todo in [todo for todo in state.todos.values() if todo_id in todo.after]:
        link(state, todo)


def _withdraw_from_gates(state: State, todo_id: str) -> None:
    for gate in [gate for gate in state.gates.values() if todo_id in gate.blocks]:
        blocks = [subject for subject in gate.blocks if subject != todo_id]
        if blocks or gate.blocks_agents or gate.is_global:
            state.gates[gate.gate_id] = gate._replace(blocks=blocks)
        else:
            state.gates.archive(gate.gate_id, gate._replace(decision="withdrawn"))
