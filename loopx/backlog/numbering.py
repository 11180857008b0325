"""Which numbers in a document count, and the series that they form."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass

from loopx.backlog import labels, words
from loopx.backlog.items import Place
from loopx.backlog.labels import Label
from loopx.backlog.outline import Heading, ListEntry, Outline
from loopx.backlog.report import ImportReport
from loopx.control_plane.model import values

Unit = Heading | ListEntry
_MARKS = re.compile(r"[\[(]P[0-4]?[\])]|\*\*|^\[[ xX]\] ")


@dataclass(slots=True)
class _Series:
    name: str
    first_number: str
    rank: int = 0
    under: Heading | None = None  # the heading above its latest member
    is_in_parallel_run: bool = False


def mark_headings(outline: Outline, name: str) -> None:
    """Give each heading its label, roles and place. A file called "TODO" is all under that heading."""
    title = outline.title or outline.headings[0]
    if words.TODO_LIST.search(name.replace("_", " ")) or words.TODO_LIST.search(title.text):
        outline.headings[0].roles = frozenset({"work"})
    headings = [heading for heading in outline.headings[1:] if heading is not outline.title]
    found = {heading: label for heading in headings if (label := labels.parse(heading.text))}
    for heading, label in found.items():
        if not label.word and (inner := labels.parse(label.rest)) and inner.is_named:
            found[heading] = inner  # "3.1 Phase 1" is a phase
    # An unknown word numbers a series only if it comes again, with another number.
    numbers = defaultdict(set)
    for heading, label in found.items():
        numbers[heading.parent, label.word].add(label.number)
    for heading, label in found.items():
        above = heading.parent.label if heading.parent else None
        is_part = above is not None and label.written.startswith(f"{above.number}.")  # 4.1 in Phase 4
        if label.kind != "other" or is_part or len(numbers[heading.parent, label.word]) > 1:
            heading.label = label
    for heading in outline.headings[1:]:
        own = heading.label
        if own and own.word:
            heading.roles = words.roles(heading.text, is_numbered=True)
        elif heading is not title:
            heading.roles = words.roles(own.rest if own else heading.text)
        if words.SAYS_DONE.search(heading.text) and (own or not heading.text.startswith("✅")):
            heading.roles |= {"done"}
        inherited = heading.parent.roles if heading.parent else frozenset()
        if own and own.kind == "task":  # it is one even where it slipped under "Success criteria"
            inherited &= {"later", "optional", "done"}
        heading.roles |= inherited - {"commands"} if own and own.is_named else inherited
    _place(headings)


def label_entries(entries: Sequence[ListEntry]) -> None:
    found = {entry: label for entry in entries if (label := labels.parse(entry.title))}
    numbers = defaultdict(set)
    for label in found.values():
        numbers[label.word].add(label.number)
    for entry, label in found.items():
        if label.is_code:  # "S3 bucket" and "UTF-8 support" stand alone
            counts = label.word == "t" or len(numbers[label.word]) > 1
        elif label.word:
            counts = label.is_named
        else:  # not "3 more tests"
            counts = label.is_id or bool(re.search(re.escape(label.written) + "[.):、]", entry.title[:40]))
        if counts and not entry.export_comment:
            entry.label = label


def place_entries(todos: Sequence[ListEntry]) -> None:
    """Nest an unindented 1.1 under 1, then place the todos and the items that they are nested in."""
    numbered: dict[tuple[Heading, str, str], ListEntry] = {}
    for entry in todos:
        if label := _label(entry):
            above = numbered.get((entry.heading, label.word, label.number.rpartition(".")[0]))
            if above and not entry.parent:
                entry.parent = above
            if entry.parent is None or entry.parent is above:
                numbered[entry.heading, label.word, label.number] = entry
    _place(list(dict.fromkeys(one for entry in todos for one in reversed(list(entry.lineage())))))


def _label(unit: Unit) -> Label | None:
    if isinstance(unit, ListEntry) and unit.number and not unit.label:
        return Label(unit.number, "", unit.number, unit.title)
    return unit.label


def title(unit: Unit) -> str:
    """Its own words on one line, without number or marks."""
    text = unit.text if isinstance(unit, Heading) else unit.title
    rest = unit.label.rest if unit.label else text
    return " ".join(_MARKS.sub("", rest).split()) or " ".join(text.split())


def _place(units: Sequence[Unit]) -> None:
    """A series runs on across headings, until its first number comes again under another one."""
    current: dict[Hashable, _Series] = {}
    names: Counter[str] = Counter()
    for unit in units:
        label = _label(unit)
        if not label or label.word == "#":  # issue numbers say nothing of order
            continue
        scope: ListEntry | int | None
        if isinstance(unit, ListEntry):
            under, scope, text = unit.heading, unit.parent, unit.title
        else:
            under, text = unit.parent or unit, unit.text
            scope = sum(bool(one.label and one.label.word == label.word) for one in unit.lineage())
        series = current.get((scope, label.word))
        if series is None or (label.number == series.first_number and under is not series.under):
            is_local = series is not None or not (label.word or label.is_id)
            name = _name(label, scope, under if is_local else None)
            names[name] += 1
            name = name if names[name] == 1 else f"{name}-{names[name]}"
            series = current[scope, label.word] = _Series(name, label.number)
        is_parallel = bool(labels.PARALLEL.search(text))
        if not (is_parallel and series.is_in_parallel_run and under is series.under):
            series.rank += 1
        series.under, series.is_in_parallel_run = under, is_parallel
        unit.place = Place(series.name, series.rank)


def _name(label: Label, scope: ListEntry | int | None, under: Heading | None) -> str:
    owner = title(scope) if isinstance(scope, ListEntry) else scope
    return values.fingerprint(label.word, owner, title(under) if under else "")[:8]


def report_doubts(headings: Sequence[Heading], todos: Container[Unit], report: ImportReport) -> None:
    """`headings` are the tasks, and the headings above any todo."""
    latest: dict[str, str] = {}
    outermost = []
    for heading in headings:
        label, where = heading.label, f"line {heading.line}"
        if not (label and heading.place):
            continue
        previous = latest.get(heading.place.series, "")
        latest[heading.place.series] = label.number
        # A gap may be a heading that a stray code fence has swallowed.
        if previous.isdecimal() and label.number.isdecimal() and int(label.number) != int(previous) + 1:
            report.add("Headings numbered out of sequence, taken in the file's order", where)
        if not previous and sum(one.place is not None for one in heading.lineage()) == 1:
            outermost.append(where)
        if not previous and label.word and label.kind == "other" and heading not in todos:
            report.add('Numbered headings read as phases; name one "Task 1" to make it one todo', where)
    for where in outermost[1:]:
        report.add("Further numbered series, which do not wait for the first", where)
