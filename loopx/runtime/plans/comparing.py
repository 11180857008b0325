"""What changed between two versions of a plan, as edits to the goal.

Only what the file changed is edited, so whatever was changed by command in the meantime stays.
"""

from collections.abc import Mapping
from typing import Any

from loopx.control_plane.model.plan_records import ORDER, PlanEdit, PlanItem
from loopx.control_plane.model.records import Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import order
from loopx.runtime.plans.recording import UNSAID, as_stored


def changed_fields(
    todo: Todo, before: Mapping[str, Any], after: Mapping[str, Any], text: str, held: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields to set, given what the file said and says, and an edit that is still held."""
    fields = dict(held)
    for name, unsaid in UNSAID.items() if before != after else ():
        old, new = before.get(name, unsaid), after.get(name, unsaid)
        if old == new:
            continue
        if isinstance(new, list):
            dropped = set(old) - set(new)
            kept = [one for one in fields.get(name, getattr(todo, name)) if one not in dropped]
            new = list(dict.fromkeys([*kept, *new]))
        fields[name] = text if name == "text" else new
    is_back = todo.status == "cancelled" and fields.get("status") == "open"
    if todo.status != "open" and not is_back:
        fields.pop("status", None)  # what is finished stays so
    return {name: value for name, value in fields.items() if value != as_stored(getattr(todo, name))}


def as_removed(item: PlanItem, now: float) -> PlanItem:
    if item.removed_at:
        return item
    return item._replace(says={**item.says, "status": "cancelled"}, sections=(), places={}, removed_at=now)


def order_edit(state: State, items: Mapping[str, PlanItem], added: list[str]) -> PlanEdit | None:
    """The open todos' new places. It blocks the new todos, and those that would wait for others than now."""
    present = [
        state.todos[name] for name, item in items.items() if name in state.todos and not item.removed_at
    ]
    places = {
        todo.todo_id: items[todo.todo_id].places
        for todo in present
        if todo.places != items[todo.todo_id].places
    }
    if not places:
        return None
    placed = [name for name in added if name in places]
    new = set(added)
    disturbed = order.disturbed([todo for todo in present if todo.todo_id not in new], places)
    moved = [] if state.goal.unordered else [todo.todo_id for todo in present if todo.todo_id in disturbed]
    return PlanEdit(ORDER, places, [*moved, *placed], placed)
