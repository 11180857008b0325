"""How far a Markdown plan says that a todo has come, and where it says so."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from loopx.backlog import words
from loopx.backlog.items import TICKS, LineMark
from loopx.backlog.outline import BOX, HEADING_BOX, Heading, ListEntry, Outline
from loopx.backlog.report import ImportReport
from loopx.control_plane.model.vocabulary import TodoStatus

_QUESTIONS = ("?", "!")
_REQUIREMENTS = re.compile(r"[_*]+Requirements?:")


class ItemState(NamedTuple):
    status: TodoStatus
    marks: Sequence[LineMark] = ()
    hold: str = ""


class StateReader:
    def __init__(self, document: Outline, report: ImportReport) -> None:
        self.lines, self.report = document.lines, report
        # Kiro writes [-] for work in progress. Its plans show by stars, requirements, or 1.1 under 1.
        self.dash_means_started = any(
            entry.is_starred
            or _REQUIREMENTS.match(entry.title)
            or (_is_bare(entry) and entry.parent and _is_bare(entry.parent))
            for entry in document.entries
        )

    def of_item(self, entry: ListEntry) -> ItemState:
        where, tick = f"line {entry.line}", entry.tick
        if tick is None:
            is_done = "done" in entry.heading.roles or bool(words.SAYS_DONE.search(entry.title))
            return ItemState(self._without_box(is_done, where))
        marks = self._marks(entry.tick_line, tick)
        if tick in TICKS:
            return ItemState("done", marks)
        if tick == "-" and not _is_bare(entry):
            if not entry.export_comment:
                self.report.add(
                    "Items marked [-], read as cancelled (use [ ] for work that has begun)", where
                )
            return ItemState("cancelled", marks)
        if tick == "-" and not self.dash_means_started:
            return ItemState("open", marks, "marked [-], which may mean cancelled or begun,")
        if tick in _QUESTIONS:
            return ItemState("open", marks, f"marked [{tick}]")
        if tick not in ("", "-"):
            self.report.add("Unknown marks in a checkbox, read as open", where)
        return ItemState("open", marks)

    def of_task(self, task: Heading, entries: Sequence[ListEntry], prose: Sequence[str]) -> ItemState:
        """A task is done when its own box is ticked, or if it has none, when its steps are."""
        steps = [self.of_item(entry) for entry in entries if entry.tick is not None and entry.text]
        live = [step for step in steps if step.status != "cancelled"]
        marks = [mark for step in live for mark in step.marks]
        hold = next((step.hold for step in live if step.hold), "")
        if box := HEADING_BOX.search(task.text):
            marks = [*self._marks(task.line, box[1].strip()), *marks]
            return ItemState("done" if box[1] in TICKS else "open", marks, hold)
        if live:
            return ItemState("done" if all(step.status == "done" for step in live) else "open", marks, hold)
        if steps:
            return ItemState("cancelled")
        is_done = "done" in task.roles or any(map(words.STATUS_DONE.search, prose))
        return ItemState(self._without_box(is_done, f"line {task.line}"))

    def _without_box(self, is_done: bool, where: str) -> TodoStatus:
        if not is_done:
            return "open"
        self.report.add("Todos without a checkbox that are read as done", where)
        return "done"

    def _marks(self, number: int, tick: str) -> list[LineMark]:
        line = self.lines[number - 1]
        box = BOX.search(line)
        if not box or box[1] != tick or "<!--" in line[: box.start()]:
            return []
        return [LineMark(number, line[: box.start() + 1], line[box.end() - 1 :])]


def box_status(entry: ListEntry) -> TodoStatus | None:
    if entry.tick is None or not entry.text:
        return None
    if entry.tick == "-":
        return "cancelled"
    return "done" if entry.tick in TICKS else "open"


def _is_bare(entry: ListEntry) -> bool:
    """Numbered "1." or "1.1" after its checkbox."""
    return entry.label is not None and not entry.label.word
