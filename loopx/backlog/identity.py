"""Keep a todo's id while its plan is edited."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from loopx.backlog import labels, wording
from loopx.backlog.graph import hold_id
from loopx.backlog.items import Backlog, TodoItem
from loopx.backlog.matching import Item, Matcher
from loopx.backlog.report import ImportReport
from loopx.control_plane.model import values

TITLE_LENGTH = 160
_LONG_TEXT = 100  # characters; a shorter text may be a stock phrase, and proves nothing by staying the same


class SeenItem(NamedTuple):
    """What to store with a todo, to know it again in the next version of the plan."""

    todo_id: str
    position: int
    title: str
    label: str
    where: str  # a digest of its headings and its parent's title
    digest: str  # of the rest of its text; ticks do not change it


def remember(plan: Backlog) -> list[SeenItem]:
    seen = []
    for position, todo in enumerate(plan.todos):
        detail = plan.details[todo.todo_id]
        parent = plan.details[detail.parent].title[:TITLE_LENGTH] if detail.parent else ""
        where = values.fingerprint(parent, *(_unnumbered(section.title) for section in detail.headings))[:8]
        title, overflow = detail.title[:TITLE_LENGTH], detail.title[TITLE_LENGTH:]
        digest = wording.digest(overflow + detail.digest) if overflow else detail.digest
        seen.append(SeenItem(todo.todo_id, position, title, detail.label, where, digest))
    return seen


def follow(
    seen: Iterable[SeenItem], plan: Backlog, done: Container[str], is_taken: Callable[[str], bool]
) -> Backlog:
    """Give a newly read plan the ids that its items had in `seen`, which is `remember` of the last result.

    `done` holds the ids that are done in the goal. `is_taken` says whether the goal has ever used an id: a
    new item gets none of those, unless the file fixes its id. Statuses stay as the file has them.
    To let a removed item come back under its id, keep passing its `SeenItem`. Doubts join `not_carried`.
    """
    old, new = sorted(seen, key=lambda one: one.position), remember(plan)
    fixed = {todo_id for todo_id, detail in plan.details.items() if detail.has_fixed_id}
    free_old = [one for one in old if one.todo_id not in fixed]
    free_new = [one for one in new if one.todo_id not in fixed]
    if plan.format not in ("markdown", "ralph"):  # in a tracker, another id is another item
        free_old = []
    before = [_item(one)._replace(is_finished=one.todo_id in done) for one in free_old]
    matcher = Matcher(before, [_new_item(one, plan.todos[one.position]) for one in free_new], {})
    pairs = matcher.run()
    kept = {todo_id: todo_id for todo_id in fixed}
    kept |= {free_new[index].todo_id: free_old[other].todo_id for index, other in pairs.items()}
    known = {one.todo_id for one in old}
    names = complete(kept, plan, lambda todo_id: todo_id in known or is_taken(todo_id))
    report = ImportReport()
    for index, other in matcher.refused.items():
        if index not in pairs and other not in matcher.used:
            example = f"{names[free_new[index].todo_id]} for {free_old[other].todo_id}"
            report.add("Items that replace a finished one, read as new work (tick any that is not)", example)
    for index, other in pairs.items():
        was, now = matcher.old[other], matcher.new[index]
        if was.is_finished and not now.is_finished and was.words != now.words:
            report.add("Finished items that were reworded, and stay done", free_old[other].todo_id)
    return rename(plan, names)._replace(not_carried=[*plan.not_carried, *report.sentences()])


@lru_cache(maxsize=64)
def _unnumbered(heading: str) -> str:
    label = labels.parse(heading)
    return label.rest if label and label.rest else heading


def _item(seen: SeenItem) -> Item:
    return Item(wording.split(seen.title), seen.where, seen.digest, seen.label)


def _new_item(seen: SeenItem, todo: TodoItem) -> Item:
    has_long_text = len(todo.text) > len(seen.title) + _LONG_TEXT
    return _item(seen)._replace(is_finished=todo.status == "done", has_long_text=has_long_text)


def complete(kept: Mapping[str, str], plan: Backlog, is_taken: Callable[[str], bool]) -> dict[str, str]:
    """Add an unused id for each todo of the plan that has not kept one."""
    names, used = dict(kept), set(kept.values())
    for todo_id in (todo.todo_id for todo in plan.todos if todo.todo_id not in kept):
        name, count = todo_id, 1
        while name in used or is_taken(name) or (count > 1 and name in plan.details):
            count += 1
            name = f"{todo_id[:56]}-{count}"
        names[todo_id] = name
        used.add(name)
    return names


def rename(plan: Backlog, names: Mapping[str, str]) -> Backlog:
    """The plan with other ids, wherever they occur."""

    def renamed(ids: Sequence[str]) -> tuple[str, ...]:
        return tuple(names.get(todo_id, todo_id) for todo_id in ids)

    todos = [todo._replace(todo_id=names[todo.todo_id], after=renamed(todo.after)) for todo in plan.todos]
    details = {
        names[todo_id]: detail._replace(parent=names[detail.parent] if detail.parent else None)
        for todo_id, detail in plan.details.items()
    }
    held = {hold_id(todo_id): todo_id for todo_id in names}
    gates = []
    for gate in plan.gates:
        if todo_id := held.get(gate.gate_id):
            question = gate.question.replace(f" {todo_id} (", f" {names[todo_id]} (", 1)
            gate = gate._replace(gate_id=hold_id(names[todo_id]), question=question)
        gates.append(gate._replace(blocks=renamed(gate.blocks)))
    return plan._replace(todos=todos, details=details, gates=gates)
