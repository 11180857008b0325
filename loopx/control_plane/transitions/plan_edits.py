"""Carrying out the edits of a plan file, and holding those that wait for the owner."""

from collections.abc import Mapping, Sequence
from typing import Any

from loopx.control_plane.model.plan_records import ORDER, PlanEdit, PlanItem, item_key
from loopx.control_plane.model.records import PLAN, Gate
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, fingerprint, some
from loopx.control_plane.transitions import guard, todos

EDITS_NAMED = 12
_STATUS_WORDS = {"done": "tick", "cancelled": "drop", "open": "bring back"}


def apply(state: State, edits: Sequence[PlanEdit], now: float) -> None:
    """All at once, so that the cost is linear and only the result must be free of cycles."""
    if not edits:
        return
    statuses = {one.subject: one.fields.get("status") for one in edits if one.subject not in (PLAN, ORDER)}
    returning = (state.todos.require(name) for name, status in statuses.items() if status == "open")
    todos.reopen_all(state, [todo for todo in returning if todo.status == "cancelled"], now)
    for edit in edits:
        if edit.subject == PLAN:
            state.goal = state.goal._replace(**edit.fields)
        elif edit.subject == ORDER:
            for name in filter(state.todos.__contains__, edit.fields):
                state.todos[name] = state.todos[name]._replace(places=edit.fields[name])
        elif fields := {name: value for name, value in edit.fields.items() if name != "status"}:
            _set_fields(state, edit.subject, fields, now)
    ticked, dropped = (
        [state.todos[name] for name, status in statuses.items() if status == wanted and name in state.todos]
        for wanted in ("done", "cancelled")
    )
    todos.close_all(state, ticked, "done", "Ticked in the plan.", now)
    todos.withdraw_from_gates(state, {todo.todo_id for todo in ticked})
    todos.close_all(state, dropped, "cancelled", "Dropped from the plan.", now)
    todos.refuse_cycles(todos.dependency_graph(state))
    state.touch(now, plan=True)


def _set_fields(state: State, todo_id: str, fields: Mapping[str, Any], now: float) -> None:
    old = state.todos.require(todo_id)
    new = old._replace(**fields)
    if "verify" in fields:
        new = new._replace(verify_by_agent=False)
    if "claimed_by" in fields:
        new = new._replace(claimed_at=now if new.claimed_by else None)
    if old.status != "open":
        state.todos.archive(todo_id, new)
        return
    todos.link(state, new)
    if todo_id in state.guards and fields.keys() & {"text", "verify", "after"}:
        guard.clear(state, todo_id)
    if "text" in fields and (turn := state.turn_on(todo_id)):
        state.turns[turn.turn_instance_id] = turn._replace(is_outdated=True)


def sort_as_filed(state: State, items: Mapping[str, PlanItem]) -> bool:
    """Deal the open todos' serials out again, in the file's order. Returns whether any moved."""
    present = [
        state.todos[name] for name, item in items.items() if name in state.todos and not item.removed_at
    ]
    serials = sorted(todo.serial for todo in present)
    moved = [(todo, serial) for todo, serial in zip(present, serials, strict=True) if todo.serial != serial]
    for todo, serial in moved:
        state.todos[todo.todo_id] = todo._replace(serial=serial)
    return bool(moved)


def describe(edit: PlanEdit) -> str:
    """Ends the sentence "The plan was edited to ..."."""
    if edit.subject == ORDER:
        return f"change the order of {some(edit.blocks)}" if edit.blocks else "renumber"
    name = "the goal" if edit.subject == PLAN else edit.subject
    acts = []
    for field, value in edit.fields.items():
        if field == "status":
            acts.append(f"{_STATUS_WORDS[value]} {name}")
        elif field == "verify":  # whole, since approving it lets it run
            acts.append(f"check {name} with `{value}`" if value else f"take away the check of {name}")
        elif field == "text":
            acts.append(f"reword {name}")
        else:
            acts.append(f"set {field} of {name} to {cut(str(value), 80)}")
    return " and ".join(acts)


def open_gate(state: State) -> Gate | None:
    return next((gate for gate in state.gates.values() if gate.cause == "plan_edit"), None)


def hold(state: State, edits: Sequence[PlanEdit], earlier: Gate | None, now: float) -> Gate | None:
    """Make these the edits that wait, under one gate. Other edits get another gate than `earlier`."""
    state.held_edits.clear()
    state.held_edits.update({edit.subject: edit for edit in edits})
    name = f"plan-{fingerprint(*map(_essence, edits))[:8]}"
    if earlier and earlier.gate_id != name:
        state.gates.archive(earlier.gate_id, earlier._replace(decision="withdrawn"))
    if not edits:
        return None
    named = sorted(edits, key=lambda edit: "verify" not in edit.fields)[:EDITS_NAMED]
    acts = [describe(edit) for edit in named if edit.blocks or edit.subject != ORDER] or ["renumber"]
    if len(edits) > len(named):
        acts.append(f"{len(edits) - len(named)} more, which `loopx plan sync --dry-run` lists")
    question = (
        f"{state.goal.plan} was edited while an agent was at work, to: {'; '.join(acts)}. "
        "Take these edits (approve), or go on without them (reject)?"
    )
    blocks = list(
        dict.fromkeys(todo_id for edit in edits for todo_id in edit.blocks if todo_id in state.todos)
    )
    asked_at = earlier.asked_at if earlier and earlier.gate_id == name else now
    gate = state.gates[name] = Gate(name, question, blocks, cause="plan_edit", asked_at=asked_at)
    state.touch(now)
    return gate


def _essence(edit: PlanEdit) -> object:
    """Ranks shift with every new item, and that is no new question."""
    return list(edit.blocks) if edit.subject == ORDER else (edit.subject, edit.fields)


def decide(state: State, now: float, *, is_approved: bool) -> None:
    """The owner has answered. Rejected edits stay in the file, and are not asked about again."""
    edits = list(state.held_edits.values())
    state.held_edits.clear()
    if is_approved:
        apply(state, edits, now)
        found = ((name, state.plan_items.get(item_key(state.goal.plan, name))) for name in state.todos)
        items = [(name, item) for name, item in found if item]
        sort_as_filed(state, dict(sorted(items, key=lambda pair: pair[1].position)))
        return
    added = dict.fromkeys(name for edit in edits for name in edit.added if name in state.todos)
    todos.close_all(state, [state.todos[name] for name in added], "cancelled", "Rejected by the owner.", now)
