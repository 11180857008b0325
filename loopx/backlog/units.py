"""Choose which headings and list items of a document are its todos."""

from collections import Counter
from collections.abc import Iterable, Sequence
from textwrap import indent

from loopx.backlog import doubts, freeform, numbering, words
from loopx.backlog.numbering import Unit
from loopx.backlog.outline import Entry, Heading, Outline, with_ancestors
from loopx.backlog.report import Report
from loopx.backlog.words import BACKGROUND, NOT_WORK


def choose(outline: Outline, name: str, report: Report) -> list[Unit]:
    """The todos, in the order of the file. There are none if the document has no clear tasks."""
    numbering.mark_headings(outline, name)
    numbering.label_entries(outline.entries)
    boxes = [entry for entry in outline.entries if entry.tick is not None and entry.text]
    if any(entry.export_comment for entry in outline.entries):
        return list(every_item(outline, report))
    work = _work(boxes)
    tasks = _tasks(outline, work, report)
    items = _items(work, tasks)
    # Where only the tests have checkboxes, the work stands somewhere else.
    if all("tests" in entry.heading.roles for entry in items):
        if found := freeform.choose(outline, tasks, bool(boxes), report):
            tasks = [unit for unit in found if isinstance(unit, Heading)]
            items = [unit for unit in found if isinstance(unit, Entry)]
    _absorb_notes(outline.entries, set(items))
    numbering.place_entries(items)
    doubts.report_rest(outline, set(tasks), set(items), report)
    chosen: list[Unit] = [*tasks, *items]
    return sorted(chosen, key=lambda unit: unit.line)


def every_item(outline: Outline, report: Report) -> list[Entry]:
    """For files that loopx wrote: every checkbox is a todo, whatever its heading."""
    written = [entry for entry in outline.entries if entry.text]
    items = [entry for entry in written if entry.tick is not None] or written
    _absorb_notes(outline.entries, set(items))
    doubts.report_rest(outline, set(), set(items), report)
    return items


def _work(boxes: list[Entry]) -> list[Entry]:
    """The checkboxes that are not criteria. One that carries on the ids of the work is work too."""
    leads = {lead: words.roles(lead) for lead in {box.lead for box in boxes} if len(lead) < 60}
    aside = {box: (box.heading.roles | leads.get(box.lead, set())) & NOT_WORK for box in boxes}
    id_words = {box.label.word for box in boxes if box.label and box.label.is_id and not aside[box]}
    return [
        box
        for box in boxes
        if not aside[box]
        or (aside[box] == {"criteria"} and box.label and box.label.is_id and box.label.word in id_words)
    ]


def _has_id(entry: Entry) -> bool:
    return any(one.label and one.label.is_id for one in entry.lineage())


def _series(headings: Iterable[Heading]) -> Counter[str]:
    return Counter(heading.place.series for heading in headings if heading.place)


def _candidates(outline: Outline, work: list[Entry]) -> dict[Heading, words.Kind]:
    """The headings that could be one todo each."""
    with_work = with_ancestors(entry.heading for entry in work)
    with_ids = with_ancestors(entry.heading for entry in work if _has_id(entry))
    ticked_series, sizes = _series(with_work), _series(outline.headings)
    candidates: dict[Heading, words.Kind] = {}
    for heading in outline.headings:
        if not (heading.label and heading.place) or heading in with_ids or heading.roles & NOT_WORK:
            continue
        kind, series, parent = heading.label.kind, heading.place.series, heading.parent
        if parent in candidates and kind == "other" and _carries_on_number(heading):
            candidates[heading] = "step"
            continue
        if heading in with_work:
            counts = kind in ("task", "step")
        elif series in ticked_series or kind == "task":
            counts = kind != "other"
        elif with_ids or ticked_series:  # beside numbered work with checkboxes, other series are background
            counts = kind == "step" and parent in candidates
        else:
            counts = kind != "other" and sizes[series] > 1 and not heading.roles & BACKGROUND
        if counts:
            candidates[heading] = kind
    return candidates


def _carries_on_number(heading: Heading) -> bool:
    """As "2.1" does under "Phase 2"."""
    above = heading.parent.label if heading.parent else None
    return bool(above and heading.label and heading.label.number.startswith(f"{above.number}."))


def _tasks(outline: Outline, work: list[Entry], report: Report) -> list[Heading]:
    """The headings that are one todo each: tasks, steps, and phases that have no smaller unit."""
    candidates = _candidates(outline, work)
    with_tasks = with_ancestors(heading.parent for heading, kind in candidates.items() if kind == "task")
    with_steps = with_ancestors(heading.parent for heading, kind in candidates.items() if kind == "step")
    tasks: dict[Heading, None] = {}
    for heading, kind in candidates.items():
        is_split = heading in with_tasks or (kind == "phase" and heading in with_steps)
        if not is_split and not any(one in tasks for one in heading.lineage()):
            tasks[heading] = None
            if kind == "phase" and work:
                report.add("Phases without checkboxes, read as one todo each", f"line {heading.line}")
    return list(tasks)


def _items(work: list[Entry], tasks: list[Heading]) -> list[Entry]:
    """The checkboxes outside tasks. Beside tasks, or items with ids, a loose checklist is context."""
    inside = set(tasks)
    free = [entry for entry in work if inside.isdisjoint(entry.heading.lineage())]
    with_ids = [entry for entry in free if _has_id(entry)]
    if not tasks and 2 * len(with_ids) <= len(free):
        return free
    kept = {entry.heading for entry in with_ids}
    phases = {one for one in with_ancestors(entry.heading for entry in free) if one.label}
    if tasks:  # "3. Checklist" is then a chapter, and no phase
        phases = {one for one in phases if one.label and one.label.word}
    return [
        entry for entry in free if entry.heading in kept or not phases.isdisjoint(entry.heading.lineage())
    ]


def _absorb_notes(entries: Sequence[Entry], items: set[Entry]) -> None:
    """What is nested in a todo, and is not one, becomes part of it."""
    for entry in entries:
        margin = ""
        for owner in entry.lineage() if entry not in items else ():
            if owner in items:
                owner.checks += entry.checks
                owner.comments += entry.comments
                if entry.text:
                    owner.notes.append(f"{margin[2:]}- {indent(entry.text, margin).lstrip()}")
                break
            margin += "  "
