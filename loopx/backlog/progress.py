"""How far a Markdown plan says that a todo has come, and where it says so."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from loopx.backlog import words
from loopx.backlog.items import TICKS, LineMark, Status
from loopx.backlog.outline import BOX, HEADING_BOX, Entry, Heading, Outline
from loopx.backlog.report import Report

_QUESTIONS = ("?", "!")
_REQUIREMENTS = re.compile(r"[_*]+Requirements?:")


class State(NamedTuple):
    status: Status
    marks: Sequence[LineMark] = ()
    hold: str = ""


class Progress:
    def __init__(self, document: Outline, report: Report) -> None:
        self.lines, self.report = document.lines, report
        # Kiro writes [-] for work in progress. Its plans show by stars, requirements, or 1.1 under 1.
        self.dash_means_started = any(
            entry.is_starred
            or _REQUIREMENTS.match(entry.title)
            or (_is_bare(entry) and entry.parent and _is_bare(entry.parent))
            for entry in document.entries
        )

    def of_item(self, entry: Entry) -> State:
        where, tick = f"line {entry.line}", entry.tick
        if tick is None:
            return State(
                self._said("done" in entry.heading.roles or words.SAYS_DONE.search(entry.title), where)
            )
        marks = self._marks(entry.tick_line, tick)
        if tick in TICKS:
            return State("done", marks)
        if tick == "-" and not _is_bare(entry):
            return State("cancelled", marks)
        if tick == "-" and not self.dash_means_started:
            return State("open", marks, "marked [-], which may mean cancelled or begun,")
        if tick in _QUESTIONS:
            return State("open", marks, f"marked [{tick}]")
        if tick not in ("", "-"):
            self.report.add("Unknown marks in a checkbox, read as open", where)
        return State("open", marks)

    def of_task(self, task: Heading, entries: Sequence[Entry], prose: Sequence[str]) -> State:
        """A task is done when its own box is ticked, or if it has none, when its steps are."""
        steps = [self.of_item(entry) for entry in entries if entry.tick is not None and entry.text]
        live = [step for step in steps if step.status != "cancelled"]
        marks = [mark for step in live for mark in step.marks]
        hold = next((step.hold for step in live if step.hold), "")
        if box := HEADING_BOX.search(task.text):
            marks = [*self._marks(task.line, box[1].strip()), *marks]
            return State("done" if box[1] in TICKS else "open", marks, hold)
        if live:
            return State("done" if all(step.status == "done" for step in live) else "open", marks, hold)
        if steps:
            return State("cancelled")
        is_done = "done" in task.roles or any(map(words.STATUS_DONE.search, prose))
        return State(self._said(is_done, f"line {task.line}"))

    def _said(self, is_done: object, where: str) -> Status:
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


def box_status(entry: Entry) -> Status | None:
    if entry.tick is None or not entry.text:
        return None
    if entry.tick == "-":
        return "cancelled"
    return "done" if entry.tick in TICKS else "open"


def _is_bare(entry: Entry) -> bool:
    """Numbered "1." or "1.1" after its checkbox."""
    return entry.label is not None and not entry.label.word
