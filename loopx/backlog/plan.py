"""A Markdown plan: its todos with their ids, order and surroundings."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from unicodedata import normalize

from loopx.backlog import (
    checklist,
    checks,
    context,
    dependencies,
    labels,
    numbering,
    order,
    outline,
    progress,
    units,
    wording,
    words,
)
from loopx.backlog.graph import Node, link
from loopx.backlog.items import Backlog, Detail, Part, TodoItem
from loopx.backlog.numbering import Unit
from loopx.backlog.outline import Heading, ListEntry, Outline
from loopx.backlog.report import ImportReport, NoTasks, invalid
from loopx.control_plane.model import values

_MAX_SLUG = 20
_LOOSE_CHECKS = "Checks that do not end their paragraph, kept as text only"


class _Content(NamedTuple):
    """What belongs to one todo."""

    entries: list[ListEntry]  # the item itself, then its notes; or a task's steps and notes
    headings: list[Heading]  # a task's own, and its subheadings


def read(text: str, name: str) -> Backlog:
    report = ImportReport()
    document = outline.read(text, checks=True)
    chosen = units.choose(document, name, report)
    title = document.title.text if document.title else ""
    if not chosen:
        raise NoTasks(
            " ".join(["the file holds no items that are clearly tasks.", *report.sentences()]), title, text
        )
    around = context.divide(document, chosen)
    numbering.report_doubts(around.holders, set(chosen), report)
    verify = checks.goal_check(around.free_headings, report)
    ids = _ids(chosen)
    reader = _Reader(document, ids, around, report)
    nodes = [reader.node(unit, content) for unit, content in _contents(document, chosen).items()]
    if any(heading.place for heading in around.holders):
        for node in nodes:
            if node.todo.status == "open" and not node.detail.places:
                report.add("Todos outside the numbered sections, which may start at once", node.where)
    backlog = order.untangle(_link(nodes, chosen, report), report)
    return backlog._replace(title=title, preamble=around.preamble, context=around.context, verify=verify)


def _link(nodes: list[Node], chosen: Sequence[Unit], report: ImportReport) -> Backlog:
    """An exported todo keeps its `after` as it is, since it may name todos that only the goal has."""
    exported = {}
    for index, unit in enumerate(chosen):
        if isinstance(unit, ListEntry) and unit.export_comment:
            todo = nodes[index].todo
            exported[todo.todo_id] = todo
            nodes[index] = nodes[index]._replace(todo=todo._replace(after=(), not_before=None))
    backlog = link("markdown", nodes, report)
    todos = list(backlog.todos)
    for index, todo in enumerate(todos):
        if own := exported.get(todo.todo_id):
            after = (*own.after, *(child for child in todo.after if child not in own.after))
            todos[index] = todo._replace(after=after, not_before=own.not_before)
    return backlog._replace(todos=todos)


def _contents(document: Outline, chosen: Sequence[Unit]) -> dict[Unit, _Content]:
    contents = {unit: _Content([], []) for unit in chosen}
    for heading in document.headings:
        task = next((one for one in heading.lineage() if one in contents), None)
        if task:
            contents[task].headings.append(heading)
        for entry in heading.entries:
            if owner := task or next((one for one in entry.lineage() if one in contents), None):
                contents[owner].entries.append(entry)
    return contents


def _ids(chosen: Sequence[Unit]) -> dict[Unit, str]:
    ids: dict[Unit, str] = {}
    lines: dict[str, int] = {}
    for unit in chosen:
        if isinstance(unit, ListEntry) and unit.export_comment:
            ids[unit] = checklist.restore(TodoItem("", ""), unit).todo_id
            if (first := lines.setdefault(ids[unit], unit.line)) != unit.line:
                raise invalid(
                    f"lines {first} and {unit.line} both have the id {ids[unit]}",
                    "Delete the <!-- loopx ... --> comment from the copy.",
                )
    own = {unit: _authors_id(unit.label) for unit in chosen if unit.label}
    uses, repeats = Counter(own.values()), Counter[str]()
    for unit in chosen:
        if unit not in ids:
            name = own[unit] if own.get(unit) and uses[own[unit]] == 1 else _made_id(unit)
            todo_id = name
            while todo_id in lines:
                repeats[name] += 1
                todo_id = f"{name}-{repeats[name] + 1}"
            ids[unit], lines[todo_id] = todo_id, unit.line
    return ids


def _authors_id(label: labels.Label) -> str:
    if not label.number.isascii():
        return ""
    if label.is_code or not label.word:
        return label.written.lstrip("#") if label.written.isascii() else ""
    return f"{_slug(label.word) or label.kind}-{label.number}"


def _made_id(unit: Unit) -> str:
    """Its first words, and a few digits that tell it from others which begin alike."""
    above = [one.title if isinstance(one, ListEntry) else one.text for one in _above(unit)[1:]]
    titles = [numbering.title(unit), *(text[:200] for text in above)]
    digits = values.fingerprint(labels.composed("\0".join(titles)))
    slug = _slug(titles[0])
    return f"{slug}-{digits[:4]}" if slug else f"todo-{digits[:6]}"


def _slug(text: str) -> str:
    folded = re.sub("[\u0300-\u036f]", "", normalize("NFKD", text[:80].casefold()))
    slug = "-".join(re.findall("[a-z0-9]+", folded))
    return slug if len(slug) <= _MAX_SLUG else slug[: _MAX_SLUG + 1].rsplit("-", 1)[0]


class _Reader:
    def __init__(
        self, document: Outline, ids: dict[Unit, str], around: context.DividedText, report: ImportReport
    ) -> None:
        self.document, self.ids, self.around, self.report = document, ids, around, report
        self.names = dependencies.Names(ids)
        self.states = progress.StateReader(document, report)

    def node(self, unit: Unit, content: _Content) -> Node:
        where = f"line {unit.line}"
        is_exported = isinstance(unit, ListEntry) and bool(unit.export_comment)
        blocks = [block for part in content.headings for block in part.blocks]
        blocks += [block for entry in content.entries for block in entry.blocks]
        prose = [block.content for block in blocks if block.type == "inline"]
        todo, state, body = (
            self._task(unit, content, prose) if isinstance(unit, Heading) else self._item(unit)
        )
        prose += [heading.text for heading in content.headings]
        stated = dependencies.stated([] if is_exported else prose, self.names, where, self.report)
        above = _above(unit)
        parents = [self.ids[one] for one in above[1:] if one in self.ids][:1]
        detail = Detail(
            title=numbering.title(unit),
            line=unit.line,
            label=unit.label.written if unit.label else "",
            headings=[self.around.sections[one] for one in reversed(above) if one in self.around.sections],
            places=[one.place for one in reversed(above) if one.place],
            waits=not stated.is_complete,
            is_optional=any(map(_is_optional, above)),
            has_fixed_id=is_exported,
            digest=wording.digest(body),
            marks=state.marks,
            parts=[
                Part(one.old_id, one.title, one is unit, progress.box_status(one)) for one in content.entries
            ],
        )
        if isinstance(unit, ListEntry) and is_exported:
            detail = checklist.restore_order(detail, unit)
        todo = todo._replace(status=state.status, after=todo.after or stated.after)
        return Node(where, todo, parents, state.hold, detail=detail)

    def _task(
        self, task: Heading, content: _Content, prose: list[str]
    ) -> tuple[TodoItem, progress.ItemState, str]:
        body = self.document.text(task.start, task.end).rstrip()
        found = [check for entry in content.entries for check in entry.checks]
        for block in (block for heading in content.headings for block in heading.blocks):
            if block.type == "inline" and (check := outline.CHECK.search(block.content)):
                found.append(check[2].replace("\n", " ").strip())
        if sum(len(re.findall(outline.CHECK_START, text)) for text in prose) > len(found):
            self.report.add(_LOOSE_CHECKS, f"line {task.line}")
        priority = outline.PRIORITY.search(task.text)
        text = f"{task.text}\n\n{body}".strip()
        todo = TodoItem(self.ids[task], text, priority=priority[2].upper() if priority else "P2")
        state = self.states.of_task(task, content.entries, prose)
        return todo._replace(verify=checks.combine(found)), state, body

    def _item(self, entry: ListEntry) -> tuple[TodoItem, progress.ItemState, str]:
        text = entry.full_text
        if re.search(outline.CHECK_START, text):
            self.report.add(_LOOSE_CHECKS, f"line {entry.line}")
        if following := self.around.following.get(entry):
            text += f"\n\n{following}"
        todo = TodoItem(self.ids[entry], text, priority=entry.priority, verify=checks.combine(entry.checks))
        if entry.export_comment:
            todo = checklist.restore(todo, entry)
        return todo, self.states.of_item(entry), text.removeprefix(entry.title)


def _above(unit: Unit) -> list[Unit]:
    """The unit, then the items and headings that it stands under."""
    return [*unit.lineage(), *unit.heading.lineage()] if isinstance(unit, ListEntry) else [*unit.lineage()]


def _is_optional(unit: Unit) -> bool:
    if isinstance(unit, Heading):
        return "optional" in unit.roles
    return unit.is_starred or bool(words.SAYS_OPTIONAL.search(numbering.title(unit)))
