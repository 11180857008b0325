"""`todo`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Literal, Unpack

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.vocabulary import Priority
from loopx.control_plane.transitions import goals, todos, turns
from loopx.control_plane.transitions.order import Order
from loopx.errors import usage
from loopx.runtime import checks, proving, views
from loopx.runtime.context import Context
from loopx.runtime.options import Evidence, Limit, Offset, TodoId
from loopx.runtime.plans.owed_ticks import tick_plan
from loopx.runtime.signature import OWNERS_OWN, command
from loopx.runtime.todo_options import Clearable, TodoOptions, field_name, todo_fields
from loopx.runtime.transaction import Transaction
from loopx.runtime.views import archived, excerpt

if TYPE_CHECKING:
    from loopx.runtime.results.todos import (
        TodoAdded,
        TodoCompleted,
        TodoMoved,
        TodoRow,
        Todos,
        TodoShown,
        TodoUpdated,
    )


@command
def add(
    ctx: Context,
    text: Annotated[str, "What is to be done.", values.text, OWNERS_OWN],
    *,
    todo_id: Annotated[
        str | None, "Its id. Default: the next of todo-1, todo-2, ...", values.identifier
    ] = None,
    priority: Annotated[Priority, "P0 is offered first."] = "P2",
    **options: Unpack[TodoOptions],
) -> "TodoAdded":
    """Add a todo. Adding the same one again returns the first.

    Example: loopx todo add "Write the tokenizer" --verify "pytest -q tests/test_tokenizer.py"
    """
    with ctx.write() as tx:
        goals.require_unclosed(tx.state)
        draft = todos.draft(text, tx.now, priority, todo_id or "")._replace(**todo_fields(options))
        todo, added = todos.add(tx.state, draft, tx.now)
        if added:
            tx.commit("todo.added", todo.todo_id, text=excerpt(text))
        elif todo.status == "open" and todo.added_by != "owner" and not tx.actor.is_agent:
            tx.state.todos[todo.todo_id] = todo._replace(added_by="owner", verify_by_agent=False)
            tx.commit("todo.updated", todo.todo_id, changed=["added_by"])
        return {**tx.result(), "todo_id": todo.todo_id, "added": added}


@command
def update(
    ctx: Context,
    todo_id: TodoId,
    *,
    text: Annotated[str | None, "What is to be done.", values.text, OWNERS_OWN] = None,
    priority: Annotated[Priority | None, "P0 is offered first."] = None,
    clear: Annotated[Sequence[Clearable], "A setting to remove."] = (),
    **options: Unpack[TodoOptions],
) -> "TodoUpdated":
    """Change an open todo. A list that is given replaces the old one.

    Example: loopx todo update todo-1 --priority P0 --clear claimed-by
    """
    fields = todo_fields(options)
    for flag in clear:
        name = field_name(flag)
        if fields.get(name):
            raise usage(f"--{flag} is both given and cleared")
        fields[name] = Todo._field_defaults[name]
    fields |= {name: value for name, value in (("text", text), ("priority", priority)) if value}
    if not fields:
        raise usage("nothing to change")
    with ctx.write() as tx:
        old, turn = todos.require_open(tx.state, todo_id), tx.state.turn_on(todo_id)
        new = old._replace(**fields)
        if "verify" in fields and not tx.actor.is_agent:
            new = new._replace(verify_by_agent=False)
        if turn and new.text != old.text and not tx.is_by(turn):
            turns.store(tx.state, turn._replace(is_outdated=True))
        if todos.update(tx.state, old, new, tx.now):
            tx.commit("todo.updated", todo_id, changed=sorted(fields))
        return {**tx.result(), "todo_id": todo_id, "todo": views.todo(tx.state.todos[todo_id])}


@command
def complete(ctx: Context, todo_id: TodoId, *, evidence: Evidence = "") -> "TodoCompleted":
    """Run a todo's check and close it as done, outside any turn.

    Example: loopx todo complete todo-1 --evidence "did it by hand"
    """
    with ctx.read() as tx:
        before, root = _unless_done(tx.state, todo_id), ctx.work_root(tx.state.goal)
        if before and tx.state.goal.branch and ctx.driven_turn:
            raise proving.not_landed()
        if before:  # a refusal should not wait for the check
            tx.try_out(lambda state: todos.close(state, before, "done", evidence, tx.now))
    check = checks.require(ctx, before, root) if before else None
    with ctx.write() as tx:
        if todo := _unless_done(tx.state, todo_id):
            checks.require_unchanged(before, todo)
            todos.close(tx.state, todos.as_checked(todo), "done", evidence, tx.now)
            _mark_delivered(tx)
            tx.commit("todo.completed", todo_id, evidence=evidence, check=check)
        changed = tx.result()
    tick_plan(ctx)
    return {**changed, "todo_id": todo_id, "status": "done", "check": check}


def _unless_done(state: State, todo_id: str) -> Todo | None:
    return None if state.todos.require(todo_id).status == "done" else todos.require_open(state, todo_id)


def _mark_delivered(tx: Transaction) -> None:
    turn = tx.state.turn_of(tx.agent_id)
    if turn and not turn.is_written_back and tx.is_by(turn):
        turns.store(tx.state, turn._replace(has_delivered=True))


@command
def cancel(
    ctx: Context, todo_id: TodoId, *, reason: Annotated[str, "Why.", values.evidence] = ""
) -> "TodoMoved":
    """Drop a todo. Those that wait for it will need a replan.

    Example: loopx todo cancel todo-1 --reason "no longer needed"
    """
    with ctx.write() as tx:
        if tx.state.todos.require(todo_id).status != "cancelled":
            todos.close(tx.state, todos.require_open(tx.state, todo_id), "cancelled", reason, tx.now)
            if tx.actor.is_agent:
                _mark_delivered(tx)
            tx.commit("todo.cancelled", todo_id, evidence=reason or None)
        return {**tx.result(), "todo_id": todo_id, "status": "cancelled"}


@command
def reopen(
    ctx: Context,
    todo_id: TodoId,
    *,
    reason: Annotated[str | None, "What is wrong or missing. The next attempt is told.", values.text] = None,
) -> "TodoMoved":
    """Put a done or cancelled todo back in the plan.

    Example: loopx todo reopen todo-1 --reason "it fails on an empty file"
    """
    with ctx.write() as tx:
        goals.require_unclosed(tx.state)
        if (todo := tx.state.todos.require(todo_id)).status != "open":
            todos.reopen(tx.state, todo, tx.now, reason or "")
            tx.commit("todo.reopened", todo_id, text=reason and excerpt(reason))
        changed = tx.result()
    tick_plan(ctx)
    return {**changed, "todo_id": todo_id, "status": "open"}


@command
def show(ctx: Context, todo_id: TodoId) -> "TodoShown":
    """Show one todo whole, open or closed.

    Example: loopx todo show todo-1
    """
    with ctx.read() as tx:
        guard, lease = tx.state.guard(todo_id), tx.state.leases.get(todo_id)
        todo = tx.state.todos.require(todo_id)
        return {
            "ok": True,
            "todo_id": todo_id,
            "todo": views.todo(todo),
            "follows": Order(tx.state).ahead_of(todo) if todo.status == "open" else None,
            "source": views.source(tx.state, todo_id),
            "lease": views.lease(lease) if lease else None,
            "attempts": list(guard.attempts),
            "gate_answers": list(guard.answers),
        }


@command
def list_(
    ctx: Context,
    *,
    status: Annotated[
        Literal["open", "done", "cancelled", "all"] | None,
        "Which todos. Default: open; with --tree, all once none is open.",
    ] = None,
    search: Annotated[
        str | None, "Only those whose text or id holds this, in any case.", values.label
    ] = None,
    tree: Annotated[bool, "Show todos under the ones that wait for them."] = False,
    limit: Limit = 20,
    offset: Offset = 0,
) -> "Todos":
    """List todos: open ones in the order they are offered, then closed ones, latest first.

    Example: loopx todo list --search parser --tree
    """
    with ctx.read() as tx:
        state = tx.state
        status = status or ("all" if tree and not state.todos else "open")
        counts = {"open": len(state.todos), "done": state.totals.done, "cancelled": state.totals.cancelled}
        total = counts.get(status, sum(counts.values()))
        live = sorted(state.todos.values()) if status in ("open", "all") else []
        closed = (todo for todo in archived(tx, "todo") if status in (todo.status, "all"))
        found: Iterable[Todo] = chain(live, islice(closed, total - len(live)))
        depths: dict[str, int] = {}
        if tree:
            by_id = {todo.todo_id: todo for todo in sorted(found)}
            depths = dict(_tree(list(by_id.values())))
            found = [by_id[name] for name in depths]
        if search:
            found = [todo for todo in found if search.casefold() in f"{todo.todo_id} {todo.text}".casefold()]
            total = len(found)
        order, shown = Order(state), islice(found, offset, offset + limit)
        page = [_row(state, order, todo, depths.get(todo.todo_id)) for todo in shown]
    return {"ok": True, "todos": page, "total": total, "offset": offset}


def _row(state: State, order: Order, todo: Todo, depth: int | None) -> "TodoRow":
    lease = state.leases.get(todo.todo_id)
    row: TodoRow = {
        "todo_id": todo.todo_id,
        "priority": todo.priority,
        "status": todo.status,
        "text": excerpt(todo.text),
        "after": list(todo.after[:20]),
        "claimed_by": todo.claimed_by,
        "held_by": lease.agent_id if lease else None,
        "follows": order.ahead_of(todo) if todo.status == "open" else None,
        "is_optional": todo.is_optional,
    }
    if depth is not None:
        row["depth"] = depth
    return row


def _tree(ordered: list[Todo]) -> Iterator[tuple[str, int]]:
    """Each todo's id and depth once, below the first one that waits for it."""
    unshown = {todo.todo_id: todo for todo in ordered}
    awaited = {name for todo in ordered for name in todo.after}
    stack = [(todo.todo_id, 0) for todo in reversed(ordered) if todo.todo_id not in awaited]
    while stack:
        name, depth = stack.pop()
        if todo := unshown.pop(name, None):
            yield name, depth
            stack += [(other, depth + 1) for other in reversed(todo.after)]
