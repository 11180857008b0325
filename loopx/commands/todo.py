"""`todo`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Annotated, Any, Literal

from loopx.control_plane.model import values
from loopx.control_plane.model.records import OWNER_CAPABILITIES, Priority, Todo, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import goals, leases, todos, turns
from loopx.errors import usage
from loopx.runtime import checks
from loopx.runtime.context import Context, Result, Transaction
from loopx.runtime.options import MOST_CAPABILITIES, Evidence, Limit, Offset, TodoId
from loopx.runtime.signature import AtMost, command
from loopx.runtime.views import archived, brief, view

After = Annotated[Sequence[str], "A todo that must be done first.", values.identifier]
Verify = Annotated[str | None, "A shell command that must pass for it to be done.", values.system_text]
Required = Annotated[
    Sequence[str], "A capability that it needs.", values.capability, AtMost(MOST_CAPABILITIES)
]
Target = Annotated[
    Sequence[str], "A capability that it provides.", values.capability, AtMost(MOST_CAPABILITIES)
]
Scopes = Annotated[Sequence[str], "A path or glob that it writes.", leases.write_scope, AtMost(100)]
ClaimedBy = Annotated[str | None, "The only agent that may take it.", values.identifier]
Excluded = Annotated[Sequence[str], "An agent that may not take it.", values.identifier]
NotBefore = Annotated[str | None, "The earliest time to offer it.", values.instant]
Clearable = Literal[
    "after",
    "verify",
    "required-capability",
    "target-capability",
    "write-scope",
    "claimed-by",
    "excluded-agent",
    "not-before",
]
_PLURALS = {
    "required_capability": "required_capabilities",
    "target_capability": "target_capabilities",
    "write_scope": "write_scopes",
    "excluded_agent": "excluded_agents",
}


def field_name(parameter: str) -> str:
    return _PLURALS.get(parameter, parameter)


def _fields(arguments: dict[str, Any]) -> dict[str, Any]:
    """The todo's fields among the arguments that were given, as they are stored."""
    named = ((field_name(name), value) for name, value in arguments.items() if value)
    fields: dict[str, Any] = {
        name: list(dict.fromkeys(value)) if isinstance(value, list) else value
        for name, value in named
        if name in todos.AUTHORED
    }
    if "not_before" in fields:
        fields["not_before"] = values.instant(fields["not_before"])
    return fields


def _view(todo: Todo) -> Result:
    return {"todo_id": todo.todo_id, "text": todo.text} | view(todo, "serial", "claimed_at")


def _turn_on(state: State, todo_id: str) -> Turn | None:
    return next((turn for turn in state.turns.values() if turn.subject == todo_id and not turn.steps), None)


def _needs_grant(todo: Todo) -> set[str]:
    return set(OWNER_CAPABILITIES.intersection(todo.required_capabilities)).difference(
        todo.granted_capabilities, todo.target_capabilities
    )


def _author_of_check(ctx: Context, state: State) -> dict[str, bool]:
    if not ctx.runs_agents_checks:
        ctx.require_owner("add a check from here", state)
    return {"verify_by_agent": ctx.is_agent(state)}


@command
def add(
    ctx: Context,
    text: Annotated[str, "What is to be done.", values.text],
    *,
    todo_id: Annotated[
        str | None, "Its id. Default: the next of todo-1, todo-2, ...", values.identifier
    ] = None,
    priority: Annotated[Priority, "P0 is offered first."] = "P2",
    after: After = (),
    verify: Verify = None,
    required_capability: Required = (),
    target_capability: Target = (),
    write_scope: Scopes = (),
    claimed_by: ClaimedBy = None,
    excluded_agent: Excluded = (),
    not_before: NotBefore = None,
) -> Result:
    """Add a todo. Adding the same one again returns the first.

    Example: loopx todo add "Write the tokenizer" --verify "pytest -q tests/test_tokenizer.py"
    """
    fields = _fields(locals())
    with ctx.write() as tx:
        goals.require_unclosed(tx.state)
        fields |= _author_of_check(ctx, tx.state) if verify else {}
        todo, added = todos.add(tx.state, todos.draft(now=tx.now, todo_id=todo_id or "", **fields), tx.now)
        if added:
            tx.commit("todo.added", todo.todo_id, text=brief(text))
        return tx.result(todo_id=todo.todo_id, added=added)


@command
def update(
    ctx: Context,
    todo_id: TodoId,
    *,
    text: Annotated[str | None, "What is to be done.", values.text] = None,
    priority: Annotated[Priority | None, "P0 is offered first."] = None,
    after: After = (),
    verify: Verify = None,
    required_capability: Required = (),
    target_capability: Target = (),
    write_scope: Scopes = (),
    claimed_by: ClaimedBy = None,
    excluded_agent: Excluded = (),
    not_before: NotBefore = None,
    clear: Annotated[Sequence[Clearable], "A setting to remove."] = (),
) -> Result:
    """Change an open todo. A list that is given replaces the old one.

    Example: loopx todo update todo-1 --priority P0 --clear claimed-by
    """
    fields = _fields(locals())
    for flag in clear:
        name = field_name(flag.replace("-", "_"))
        if fields.get(name):
            raise usage(f"--{flag} is both given and cleared")
        fields[name] = Todo._field_defaults[name]
    if not fields:
        raise usage("nothing to change")
    with ctx.write() as tx:
        old = todos.require_open(tx.state, todo_id)
        if fields.get("verify", old.verify) != old.verify:
            if old.verify:
                ctx.require_owner("change a check", tx.state)
            fields |= _author_of_check(ctx, tx.state)
        new, turn = old._replace(**fields), _turn_on(tx.state, todo_id)
        if _needs_grant(old) - _needs_grant(new):
            ctx.require_owner("drop a capability that only the owner grants", tx.state)
        if old.claimed_by not in (None, tx.agent_id, new.claimed_by):
            ctx.require_owner(f"take away {old.claimed_by}'s claim", tx.state)
        if turn and new.text != old.text and not tx.is_by(turn):
            turns.store(tx.state, turn._replace(is_outdated=True))
        if todos.update(tx.state, old, new, tx.now):
            tx.commit("todo.updated", todo_id, changed=sorted(fields))
        return tx.result(todo_id=todo_id, todo=_view(tx.state.todos[todo_id]))


@command
def complete(ctx: Context, todo_id: TodoId, *, evidence: Evidence = "") -> Result:
    """Run a todo's check and close it as done, outside any turn.

    Example: loopx todo complete todo-1 --evidence "did it by hand"
    """
    with ctx.read() as tx:
        before, root = _completable(tx, todo_id), ctx.work_root(tx.state.goal)
    check = before and checks.require(ctx, before, root)
    with ctx.write() as tx:
        if todo := _completable(tx, todo_id):
            checks.require_unchanged(before, todo)
            todos.close(tx.state, todo, "done", evidence, tx.now)
            if (turn := tx.state.turn_of(tx.agent_id)) and not turn.steps and tx.is_by(turn):
                turns.store(tx.state, turn._replace(has_delivered=True))
            tx.commit("todo.completed", todo_id, evidence=evidence, check=check)
        return tx.result(todo_id=todo_id, status="done", check=check)


def _completable(tx: Transaction, todo_id: str) -> Todo | None:
    """The todo, or None if it is done already."""
    state = tx.state
    if state.todos.require(todo_id).status == "done":
        return None
    todo, lease = todos.require_open(state, todo_id), state.leases.get(todo_id)
    turn = _turn_on(state, todo_id)
    if state.is_gated(todo_id) or _needs_grant(todo).difference(turn.capabilities if turn else ()):
        tx.ctx.require_owner("complete a gated todo", state)
    if todo.cancelled_after or any(other in state.todos for other in todo.after):
        tx.ctx.require_owner("complete a todo ahead of its prerequisites", state)
    if lease and lease.agent_id != tx.agent_id and lease.expires_at > tx.now:
        tx.ctx.require_owner(f"complete a todo that {lease.agent_id} holds", state)
    return todo


@command
def cancel(ctx: Context, todo_id: TodoId, *, reason: Annotated[str, "Why.", values.evidence] = "") -> Result:
    """Drop a todo. Those that wait for it will need a replan.

    Example: loopx todo cancel todo-1 --reason "no longer needed"
    """
    with ctx.write() as tx:
        if tx.state.todos.require(todo_id).status != "cancelled":
            todo = todos.require_open(tx.state, todo_id)
            if todo.verify or tx.state.is_gated(todo_id):
                ctx.require_owner("cancel a todo that has a check or a gate", tx.state)
            todos.close(tx.state, todo, "cancelled", reason, tx.now)
            tx.commit("todo.cancelled", todo_id, evidence=reason or None)
        return tx.result(todo_id=todo_id, status="cancelled")


@command
def reopen(ctx: Context, todo_id: TodoId) -> Result:
    """Put a done or cancelled todo back in the plan.

    Example: loopx todo reopen todo-1
    """
    with ctx.write() as tx:
        ctx.require_owner("reopen a todo", tx.state)
        goals.require_unclosed(tx.state)
        if (todo := tx.state.todos.require(todo_id)).status != "open":
            todos.reopen(tx.state, todo, tx.now)
            tx.commit("todo.reopened", todo_id)
        return tx.result(todo_id=todo_id, status="open")


@command
def show(ctx: Context, todo_id: TodoId) -> Result:
    """Show one todo whole, open or closed.

    Example: loopx todo show todo-1
    """
    with ctx.read() as tx:
        todo, guard, lease = (
            tx.state.todos.require(todo_id),
            tx.state.guard(todo_id),
            tx.state.leases.get(todo_id),
        )
        return {
            "ok": True,
            "todo_id": todo_id,
            "todo": _view(todo),
            "lease": lease and view(lease, "subject"),
            "attempts": [{"outcome": outcome, "evidence": evidence} for outcome, evidence in guard.attempts],
            "gate_answers": [
                dict(zip(("question", "decision", "text"), a, strict=True)) for a in guard.answers
            ],
        }


@command
def list_(
    ctx: Context,
    *,
    status: Annotated[Literal["open", "done", "cancelled", "all"], "Which todos."] = "open",
    search: Annotated[
        str | None, "Only those whose text or id holds this, in any case.", values.label
    ] = None,
    tree: Annotated[bool, "Show open todos under the ones that wait for them."] = False,
    limit: Limit = 20,
    offset: Offset = 0,
) -> Result:
    """List todos: open ones in the order they are offered, then closed ones, latest first.

    Example: loopx todo list --search parser --tree
    """
    if tree and status != "open":
        raise usage("--tree shows open todos only")
    with ctx.read() as tx:
        state = tx.state
        counts = {"open": len(state.todos), "done": state.totals.done, "cancelled": state.totals.cancelled}
        total = counts.get(status, sum(counts.values()))
        live = sorted(state.todos.values()) if status in ("open", "all") else []
        closed = (todo for todo in archived(tx, "todo") if status in (todo.status, "all"))
        rows: Iterable[tuple[Todo, int]] = (
            _tree(live) if tree else ((todo, 0) for todo in chain(live, islice(closed, total - len(live))))
        )
        if search:
            rows = [row for row in rows if search.casefold() in f"{row[0].todo_id} {row[0].text}".casefold()]
            total = len(rows)
        page = [_row(state, *row, tree=tree) for row in islice(rows, offset, offset + limit)]
    return {"ok": True, "todos": page, "total": total, "offset": offset}


def _row(state: State, todo: Todo, depth: int, *, tree: bool) -> Result:
    lease = state.leases.get(todo.todo_id)
    return {
        "todo_id": todo.todo_id,
        "priority": todo.priority,
        "status": todo.status,
        "text": brief(todo.text),
        "after": list(todo.after[:20]),
        "claimed_by": todo.claimed_by,
        "held_by": lease and lease.agent_id,
        **({"depth": depth} if tree else {}),
    }


def _tree(ordered: list[Todo]) -> Iterator[tuple[Todo, int]]:
    """Each todo once, below the first one that waits for it."""
    unshown = {todo.todo_id: todo for todo in ordered}
    awaited = {name for todo in ordered for name in todo.after}
    stack = [(todo.todo_id, 0) for todo in reversed(ordered) if todo.todo_id not in awaited]
    while stack:
        name, depth = stack.pop()
        if todo := unshown.pop(name, None):
            yield todo, depth
            stack += [(other, depth + 1) for other in reversed(todo.after)]
