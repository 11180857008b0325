"""How todos enter the plan, change and leave it."""

from collections.abc import Iterable, Mapping, Sequence, Set
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from loopx.control_plane.model.records import OWNER_CAPABILITIES, PLAN, Answer, Landed, Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import MAX_OPEN_TODOS, cut_middle, first_line
from loopx.control_plane.model.vocabulary import Priority
from loopx.control_plane.transitions import guard, order
from loopx.errors import LoopxError

KEPT_DONE = 3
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
    state.todos[todo.todo_id] = todo._replace(cancelled_after=cancelled or ())


def refuse_cycles(prerequisites: Mapping[str, Iterable[str]]) -> None:
    try:
        TopologicalSorter(prerequisites).prepare()
    except CycleError as error:
        cycle = [name for name in error.args[1][::-1] if order.RANK_SIGN not in name]
        shown = cycle if len(cycle) <= 10 else [*cycle[:10], "…"]
        hint = "Drop one of the dependencies."
        if len(cycle) < len(error.args[1]):
            hint = "The plan's numbers make one wait. Drop the dependency, or move the item in the plan."
        message = f"these todos would wait for each other: {' -> '.join(shown)}"
        raise LoopxError("dependency_cycle", message, hint) from None


def dependency_graph(state: State, *changed: Todo) -> dict[str, list[str]]:
    """What waits for what, by `after` or by its place, once these todos are open as given."""
    todos = {**dict(state.todos.items()), **{todo.todo_id: todo for todo in changed}}.values()
    graph = {} if state.goal.unordered else order.graph(todos)
    for todo in todos:
        if todo.after:
            graph.setdefault(todo.todo_id, []).extend(todo.after)
    return graph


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
        refuse_cycles(dependency_graph(state, new))
    if new.claimed_by != old.claimed_by:
        new = new._replace(claimed_at=now if new.claimed_by else None)
    link(state, new)
    rewritten = (new.text, new.verify, set(new.after)) != (old.text, old.verify, set(old.after))
    if rewritten and new.todo_id in state.guards:
        guard.clear(state, new.todo_id)
    state.touch(now, plan=True)
    return True


def close(state: State, todo: Todo, status: Literal["done", "cancelled"], evidence: str, now: float) -> None:
    close_all(state, [todo], status, evidence, now)


def as_checked(todo: Todo) -> Todo:
    """A todo whose check has just passed. Only the owner's check is proof."""
    return todo._replace(proof="checked" if todo.verify and not todo.verify_by_agent else "claimed")


def note_landing(state: State, todo: Todo, landed: Landed) -> None:
    flags = [*landed.flags, *todo.flags]
    state.todos.archive(todo.todo_id, todo._replace(commit=landed.commit, flags=flags))


def close_all(
    state: State, todos: Sequence[Todo], status: Literal["done", "cancelled"], evidence: str, now: float
) -> None:
    if not todos:
        return
    for todo in todos:
        name = todo.todo_id
        closed = todo._replace(status=status, evidence=evidence, closed_at=now)
        is_rewritten = status == "done" and "text" in todo.owner_terms
        state.todos.archive(name, closed._replace(flags=["rewritten"]) if is_rewritten else closed)
        if (lease := state.leases.get(name)) and lease.turn_instance_id is None:
            del state.leases[name]
        guard.retire(state, name)
    state.add(status, len(todos))
    guard.retire(state, PLAN)
    if status == "done":
        _note_done(state, todos, evidence)
    else:
        names = {todo.todo_id for todo in todos}
        _relink_dependants(state, names)
        withdraw_from_gates(state, names)
    state.touch(now, plan=True)


def _note_done(state: State, todos: Sequence[Todo], evidence: str) -> None:
    grant(state, {name for todo in todos for name in todo.target_capabilities} - OWNER_CAPABILITIES)
    guard.next_episode(state, todos[-1].todo_id)
    state.totals = state.totals._replace(stalls=0, review="none")
    for todo in todos[-KEPT_DONE:]:
        state.last_done.push(todo.todo_id, [first_line(todo.text, 100), cut_middle(evidence, 300)], KEPT_DONE)
    if state.goal.plan:
        state.owed_ticks.update({todo.todo_id: True for todo in todos})


def reopen(state: State, todo: Todo, now: float, reason: str = "") -> None:
    """The reason reaches the todo's later turns as the owner's answer."""
    reopen_all(state, [todo], now)
    refuse_cycles(dependency_graph(state))
    if reason:
        question = (
            f"It was closed as {todo.status}, and is reopened. {cut_middle(todo.evidence, 300)}".strip()
        )
        answer: Answer = {"question": question, "decision": "answered", "text": reason}
        state.guards[todo.todo_id] = state.guard(todo.todo_id)._replace(answers=[answer])


def reopen_all(state: State, todos: Sequence[Todo], now: float) -> None:
    """The caller refuses cycles."""
    if not todos:
        return
    insert(state, [_as_open(todo) for todo in todos], now)
    for todo in todos:
        name = todo.todo_id
        state.add("done" if todo.status == "done" else "cancelled", -1)
        found = state.plan_item(name)  # the plan may have been renumbered since
        places = found[1].places if found else todo.places
        state.todos[name] = state.todos[name]._replace(serial=todo.serial, places=places)
        state.last_done.pop(name, None)
        state.regressions.pop(name, None)
        if state.goal.plan and todo.status == "done":
            state.owed_ticks[name] = False
    _relink_dependants(state, {todo.todo_id for todo in todos})


def _as_open(todo: Todo) -> Todo:
    return todo._replace(
        status="open", closed_at=None, granted_capabilities=(), proof="claimed", flags=(), commit=None
    )


def grant(state: State, capabilities: set[str], todos: Iterable[Todo] | None = None) -> None:
    """Grant capabilities to the todos (by default, all now open) that require them."""
    if not capabilities:
        return
    for todo in list(state.todos.values() if todos is None else todos):
        if needed := capabilities.intersection(todo.required_capabilities):
            granted = sorted(needed.union(todo.granted_capabilities))
            state.todos[todo.todo_id] = todo._replace(granted_capabilities=granted)


def _relink_dependants(state: State, names: Set[str]) -> None:
    for todo in [todo for todo in state.todos.values() if not names.isdisjoint(todo.after)]:
        link(state, todo)


def withdraw_from_gates(state: State, names: Set[str]) -> None:
    for gate in [gate for gate in state.gates.values() if not names.isdisjoint(gate.blocks)]:
        blocks = [subject for subject in gate.blocks if subject not in names]
        # Held edits can be about more than the todos that wait for them.
        if blocks or gate.blocks_agents or gate.is_global or gate.cause == "plan_edit":
            state.gates[gate.gate_id] = gate._replace(blocks=blocks)
        else:
            state.gates.archive(gate.gate_id, gate._replace(decision="withdrawn"))
