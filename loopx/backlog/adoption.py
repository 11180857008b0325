"""Carry on a goal that release 0.1 began from the same plan, where it made a todo of every list item."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopx.backlog import identity, labels, wording
from loopx.backlog.items import Backlog, Part
from loopx.backlog.matching import Item, Matcher
from loopx.control_plane.model.vocabulary import TodoStatus


class OldTodo(NamedTuple):
    todo_id: str
    text: str
    status: TodoStatus


class Adopted(NamedTuple):
    plan: Backlog  # with the goal's ids, and closed wherever the old todos were
    covers: dict[str, list[str]]  # for every todo of the plan, the old todos that it stands for


def adopt(todos: Sequence[OldTodo], plan: Backlog, is_taken: Callable[[str], bool]) -> Adopted:
    """Match a plan with the goal's todos, open and closed, in the order in which they were added.

    An item that was one todo keeps that todo's id. A task whose steps were todos gets a new id, and is closed
    if they all are. The caller cancels each old, open todo that is not in the plan.
    """
    kept = {key: key for key, detail in plan.details.items() if detail.has_fixed_id}
    old = [todo for todo in todos if todo.todo_id.startswith("md-") and todo.todo_id not in kept]
    parts = [(key, part) for key, detail in plan.details.items() if key not in kept for part in detail.parts]
    pairs = _match(old, [part for _, part in parts])
    ids = {todo.todo_id for todo in todos}
    covers = {key: [key] if key in kept and key in ids else [] for key in plan.details}
    statuses: dict[str, set[TodoStatus]] = {key: set() for key in plan.details}
    for index, (key, part) in enumerate(parts):
        if before := pairs.get(index):
            covers[key].append(before.todo_id)
            if part.is_whole:
                kept[key] = before.todo_id
            statuses[key].add(before.status if before.status != "open" else part.status or "open")
        elif part.status:
            statuses[key].add(part.status)
    settled = [
        todo._replace(status=_status(statuses[todo.todo_id]))
        if todo.status == "open" and covers[todo.todo_id] and statuses[todo.todo_id]
        else todo
        for todo in plan.todos
    ]
    names = identity.complete(kept, plan, lambda todo_id: todo_id in ids or is_taken(todo_id))
    return Adopted(
        identity.rename(plan._replace(todos=settled), names),
        {names[key]: found for key, found in covers.items()},
    )


def _match(old: Sequence[OldTodo], parts: Sequence[Part]) -> dict[int, OldTodo]:
    """By the id that 0.1 would give each part today, and where the file has changed since, by wording."""
    known = {todo.todo_id: index for index, todo in enumerate(old)}
    matcher = Matcher(
        [Item(_words(todo.text), is_finished=todo.status == "done") for todo in old],
        [Item(_words(part.title), is_finished=part.status == "done") for part in parts],
        {index: known[part.old_id] for index, part in enumerate(parts) if part.old_id in known},
    )
    return {index: old[other] for index, other in matcher.run().items()}


def _words(text: str) -> tuple[str, ...]:
    line = text.partition("\n")[0]
    label = labels.parse(line)
    if label and label.rest and (label.is_named or label.is_code or not label.word):
        line = label.rest
    return wording.split(line[: identity.TITLE_LENGTH])


def _status(steps: set[TodoStatus]) -> TodoStatus:
    if "open" in steps:
        return "open"
    return "done" if "done" in steps else "cancelled"
