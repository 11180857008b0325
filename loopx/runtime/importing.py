"""Putting the items of a plan or backlog file into a goal."""

import os
from typing import TYPE_CHECKING

from loopx.backlog import formats
from loopx.backlog.items import Backlog, TodoItem
from loopx.control_plane.model import values
from loopx.control_plane.model.records import Gate, Monitor, Todo
from loopx.control_plane.transitions import goals, todos
from loopx.errors import LoopxError
from loopx.runtime.signature import options_in
from loopx.runtime.todo_options import TodoOptions, field_name
from loopx.runtime.transaction import Transaction
from loopx.system import disk, secrets

if TYPE_CHECKING:
    from loopx.runtime import results


def read(path: str) -> Backlog:
    with disk.typed_errors(path), open(path, "rb") as source:
        data = source.read(values.MAX_IMPORT_BYTES + 1)
    if len(data) > values.MAX_IMPORT_BYTES:
        raise LoopxError("limit_exceeded", f"{path} is larger than 64 MiB", "Split it into several files.")
    backlog = formats.read(data, os.path.basename(path))
    # Items pass the same checks as the arguments of `todo add`.
    checked = {field_name(name): one for name, one in options_in(TodoOptions).items() if name != "not_before"}
    for item in backlog.todos:
        with values.about(f"the item {values.cut(item.text, 60)!r}"):
            values.identifier(item.todo_id)
            values.text(item.text)
            values.evidence(item.evidence)
            for name, parameter in checked.items():
                if value := getattr(item, name):
                    parameter.convert(value)
    for gate in backlog.gates:
        values.text(gate.question)
    for monitor in backlog.monitors:
        values.text(monitor.text)
    return backlog


def import_backlog(tx: Transaction, backlog: Backlog, name: str) -> "results.Imported":
    goals.require_unclosed(tx.state)
    added, differing = _add_todos(tx, backlog)
    gates_added, monitors_added = _add_gates(tx, backlog), _add_monitors(tx, backlog)
    if added or gates_added or monitors_added:
        tx.state.touch(tx.now, plan=True)
    if tx.state.changes:
        tx.commit("todo.imported", text=name, count=added)
    notes = list(backlog.not_carried)
    if differing:
        notes.append(
            f"{len(differing)} items differ from the todos imported before, which stay as they are: "
            + ", ".join(differing[:5])
        )
    return {
        **tx.result(),
        "format": backlog.format,
        "added": added,
        "gates_added": gates_added,
        "monitors_added": monitors_added,
        "already_there": len(backlog.todos) - added,
        "not_carried": notes,
    }


def _draft(tx: Transaction, item: TodoItem) -> Todo:
    todo = todos.draft(item.text, tx.now)._replace(**item._asdict())
    if tx.actor.is_agent:  # only the owner's own words are kept unmasked
        todo = todo._replace(text=secrets.mask(todo.text), verify=todo.verify and secrets.mask(todo.verify))
    return todo


def _add_todos(tx: Transaction, backlog: Backlog) -> tuple[int, list[str]]:
    state = tx.state
    known = {item.todo_id: state.todos.find(item.todo_id) for item in backlog.todos}
    new = [_draft(tx, item) for item in backlog.todos if known[item.todo_id] is None]
    new_ids, differing = {todo.todo_id for todo in new}, []
    if new:
        todos.insert(state, new, tx.now)
    for item in backlog.todos:
        if old := known[item.todo_id]:
            if old.status == "open" and (children := [name for name in item.after if name in new_ids]):
                todos.link(state, old._replace(after=[*old.after, *children]))
            ticked_since = old.status == "open" and item.status != "open"
            is_edited = (old.text, old.priority, old.verify) != (item.text, item.priority, item.verify)
            if ticked_since or is_edited:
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
