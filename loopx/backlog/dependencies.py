"""The dependencies that a Markdown plan states in words: "(depends on T012, T013)"."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from loopx.backlog import labels, words
from loopx.backlog.labels import Label
from loopx.backlog.numbering import Unit
from loopx.backlog.outline import ListEntry
from loopx.backlog.report import ImportReport


class Stated(NamedTuple):
    after: list[str]
    is_complete: bool  # all of it was understood, so it can replace the plan's order


class Names:
    """Finds a todo by the number that its author gave it."""

    def __init__(self, ids: Mapping[Unit, str]) -> None:
        self._ids: dict[tuple[str, str], list[str]] = {}
        for unit, todo_id in ids.items():
            if unit.label:
                keys = {(unit.label.word, unit.label.number), ("*", unit.label.number)}
            else:
                keys = {("", unit.number), ("*", unit.number)} if isinstance(unit, ListEntry) else set()
            for key in keys:
                self._ids.setdefault(key, []).append(todo_id)

    def find(self, label: Label) -> str | None:
        """A bare "2" may mean "Task 2", and "task 2" an item that is numbered "2."."""
        found = self._ids.get((label.word, label.number), [])
        if not found and not label.word:
            found = self._ids.get(("*", label.number), [])
        if not found and label.is_named and label.kind != "phase":
            found = self._ids.get(("", label.number), [])
        return found[0] if len(found) == 1 else None


def stated(prose: Iterable[str], names: Names, where: str, report: ImportReport) -> Stated:
    after, is_understood = [], []
    for clause in (found[1] for text in prose for found in words.DEPENDS.finditer(text)):
        clause = clause.partition("(")[0].strip(" .*_")
        if words.NOTHING.fullmatch(clause):
            is_understood.append(True)
            continue
        for name in words.AND.split(clause):
            label = labels.parse(re.sub(r"(?i)^(task|step)s", r"\1", name.strip()) + " ")
            target = names.find(label) if label else None
            if target:
                after.append(target)
            if not (label and target) or label.rest.strip():
                report.add("Dependencies not understood in full, so the file's order holds too", where)
            is_understood.append(bool(label and target and not label.rest.strip()))
    return Stated(after, bool(is_understood) and all(is_understood))
