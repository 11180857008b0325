"""`todo import`."""

import os
from typing import Annotated, Any

from loopx.backlog import formats
from loopx.backlog.items import Backlog, TodoItem
from loopx.commands import todo as todo_commands
from loopx.control_plane.model import values
from loopx.control_plane.model.records import Gate, Monitor, Todo
from loopx.control_plane.transitions import goals, todos
from loopx.errors import LoopxError
from loopx.runtime.context import Context, Result, Transaction
from loopx.runtime.signature import command, parameters
from loopx.system import disk


@command
def import_(
    ctx: Context, file: Annotated[str, "The plan or backlog, as UTF-8.", values.system_text]
) -> Result:
    """Import a Markdown checklist, Task Master's tasks.json, beads' issues.jsonl or ACTIVE_GOAL_STATE.md.

    Example: loopx todo import PLAN.md
    """
    ctx.peek()  # a missing goal is reported before a long parse
    backlog = read(os.path.join(ctx.cwd, file))
    with ctx.write() as tx:
        goals.require_unclosed(tx.state)
        added, differing = _add_todos(tx, backlog)
        counts = {
            "added": added,
            "gates_added": _add_gates(tx, backlog),
            "monitors_added": _add_monitors(tx, backlog),
        }
        if tx.state.changes:
            tx.state.touch(tx.now, plan=True)
            tx.commit("todo.imported", text=os.path.basename(file), count=added)
        notes = list(backlog.not_carried)
        if differing:
            notes.append(
                f"{len(differing)} items differ from the todos imported before, which stay as they are: "
                + ", ".join(differing[:5])
            )
        known = len(backlog.todos) - added
        return tx.result(format=backlog.format, **counts, already_there=known, not_carried=notes)


def read(path: str) -> Backlog:
    with disk.typed_errors(path), open(path, "rb") as source:
        data = source.read(values.MAX_IMPORT_BYTES + 1)
    if len(data) > values.MAX_IMPORT_BYTES:
        raise LoopxError("limit_exceeded", f"{path} is larger than 64 MiB", "Split it into several files.")
    backlog = formats.read(data, os.path.basename(path))
    # Items pass the same checks as the arguments of `todo add`.
    checked = {todo_commands.field_name(one.name): one for one in parameters(todo_commands.add)}
    del checked["not_before"]
    for item in backlog.todos:
        with values.about(f"the item {values.cut(item.text, 60)!r}"):
            values.evidence(item.evidence)
            for name, parameter in checked.items():
                if value := getattr(item, name):
                    parameter.convert(value)
    for gate in backlog.gates:
        values.text(gate.question)
    for monitor in backlog.monitors:
        values.text(monitor.text)
    return backlog


def _draft(tx: Transaction, item: TodoItem, *, by_agent: bool) -> Todo:
    fields: dict[str, Any] = item._asdict()
    return todos.draft(now=tx.now, verify_by_agent=by_agent and bool(item.verify), **fields)


def _add_todos(tx: Transaction, backlog: Backlog) -> tuple[int, list[str]]:
    state, by_agent = tx.state, tx.ctx.is_agent(tx.state)
    known = {item.todo_id: state.todos.find(item.todo_id) for item in backlog.todos}
    new = [_draft(tx, item, by_agent=by_agent) for item in backlog.todos if known[item.todo_id] is None]
    new_ids, differing = {todo.todo_id for todo in new}, []
    if new:
        todos.insert(state, new, tx.now)
    for item in backlog.todos:
        if old := known[item.todo_id]:
            if old.status == "open" and (children := [name for name in item.after if name in new_ids]):
                todos.link(state, old._replace(after=[*old.after, *children]))
            ticked_since = old.status == "open" and item.status != "open"
            if ticked_since or (old.text, old.priority, old.verify) != (
                item.text,
                item.priority,
                item.verify,
            ):
                differing.append(item.todo_id)
    todos.refuse_cycles(todos.dependency_graph(state))
    return len(new), differing


def _add_gates(tx: Transaction, backlog: Backlog) -> int:
    state, added = tx.state, 0
    for item in backlog.gates:
        blocks = [name for name in item.blocks if name in state.todos]
        if state.gates.find(item.gate_id) is None and (blocks or not item.blocks):
            state.gates[item.gate_id] = Gate(*item, asked_at=tx.now)._replace(blocks=blocks)
            added += 1
    return added


def _add_monitors(tx: Transaction, backlog: Backlog) -> int:
    new = [item for item in backlog.monitors if tx.state.monitors.find(item.monitor_id) is None]
    for item in new:
        tx.state.monitors[item.monitor_id] = Monitor(**item._replace(due_at=item.due_at or tx.now)._asdict())
    return len(new)
