"""Choose which headings and list items of a document are its todos."""

from collections import Counter
from collections.abc import Iterable, Sequence
from textwrap import indent

from loopx.backlog import doubts, numbering, words
from loopx.backlog.items import TICKS
from loopx.backlog.numbering import Unit
from loopx.backlog.outline import HEADING_BOX, Heading, ListEntry, Outline, with_ancestors
from loopx.backlog.report import ImportReport
from loopx.backlog.words import BACKGROUND, NOT_WORK

_MAX_LISTS = 3  # more of them, under headings that do not say "tasks", may be a design
_MAX_PROSE_LINES = 3  # in a file that is "only a list"


def choose(outline: Outline, name: str, report: ImportReport) -> list[Unit]:
    """The todos, in the order of the file. There are none if the document has no clear tasks."""
    numbering.mark_headings(outline, name)
    numbering.label_entries(outline.entries)
    if any(entry.export_comment for entry in outline.entries):
        return list(every_item(outline, report))
    work = _work([entry for entry in outline.entries if entry.tick is not None and entry.text])
    tasks = _tasks(outline, work, report)
    items = _items(_before_closing_checklists(outline, work, tasks), tasks)
    chosen: list[Unit] = [*tasks, *items]
    # Where only the tests have checkboxes, the work stands somewhere else.
    if all("tests" in entry.heading.roles for entry in items):
        chosen = _unmarked(outline, tasks, report) or chosen
    items = [unit for unit in chosen if isinstance(unit, ListEntry)]
    _absorb_notes(outline.entries, set(items))
    numbering.place_entries(items)
    doubts.report_rest(outline, {unit for unit in chosen if isinstance(unit, Heading)}, set(items), report)
    doubts.report_checklists(outline, items, report)
    return sorted(chosen, key=lambda unit: unit.line)


def every_item(outline: Outline, report: ImportReport) -> list[ListEntry]:
    """For files that loopx wrote: every checkbox is a todo, whatever its heading."""
    written = [entry for entry in outline.entries if entry.text]
    items = [entry for entry in written if entry.tick is not None] or written
    _absorb_notes(outline.entries, set(items))
    doubts.report_rest(outline, set(), set(items), report)
    return items


def _work(boxes: list[ListEntry]) -> list[ListEntry]:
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


def _series(headings: Iterable[Heading]) -> Counter[str]:
    return Counter(heading.place.series for heading in headings if heading.place)


def _tasks(outline: Outline, work: list[ListEntry], report: ImportReport) -> list[Heading]:
    """The headings that are one todo each: tasks, steps, and phases that have no smaller unit."""
    with_work = with_ancestors(entry.heading for entry in work)
    with_ids = with_ancestors(entry.heading for entry in work if entry.has_id)
    ticked, sizes = _series(with_work), _series(outline.headings)
    # A few checkboxes in the chapters of a design do not make its chapters the work.
    named = _series(one for one in with_work if one.label and one.label.kind != "other")
    mostly_ticked = {series for series in ticked if 2 * ticked[series] > sizes[series]}
    ticked_labels = {one.label.written for one in with_work if one.label and one.label.word}
    ticked_labels |= {written.partition(".")[0] for written in ticked_labels}  # "Phase 5.1" names "Phase 5"
    with_status_box = _with_status_box(work)
    kinds: dict[Heading | None, words.Kind] = {}
    for heading in outline.headings:
        label, parent = heading.label, heading.parent
        if heading in with_ids or heading.roles & NOT_WORK:
            continue
        if heading in with_status_box or (HEADING_BOX.search(heading.text) and not heading.children):
            kinds[heading] = "task"
        elif label and heading.place and parent:
            series, above = heading.place.series, parent.label if parent in kinds else None
            kind = "step" if above and label.number.startswith(f"{above.number}.") else label.kind
            if heading in with_work or label.kind == "task":
                counts = label.kind in ("task", "step")
            elif label.kind == "other":  # "2.1" under "Phase 2", or one section of many with checkboxes
                is_gap = series in mostly_ticked and not (with_ids or heading.roles & BACKGROUND)
                counts = kind == "step" or is_gap
            elif with_ids or named or mostly_ticked:  # other series, and a phase named again, are background
                is_gap = label.written not in ticked_labels
                counts = is_gap if series in ticked else bool(above and kind == "step")
            else:
                counts = sizes[series] > 1 and not heading.roles & BACKGROUND
            if counts:
                kinds[heading] = label.kind if label.kind != "other" else kind
    tasks = _without_overview(_outermost(outline.headings[0], kinds))
    for task in tasks if work else ():
        if kinds[task] != "task" and task not in with_work:
            report.add("Phases without checkboxes, read as one todo each", f"line {task.line}")
    return tasks


def _with_status_box(work: list[ListEntry]) -> set[Heading]:
    """Headings with ids, such as "F9.1", most of which have one checkbox: it says if the section is done."""
    boxes = Counter(entry.heading for entry in work)
    coded = [one for one in boxes if one.label and one.label.is_code and not one.children]
    single = [one for one in coded if boxes[one] == 1]
    return set(coded) if len(single) > 1 and 2 * len(single) > len(coded) else set()


def _without_overview(tasks: list[Heading]) -> list[Heading]:
    """Phases that end before a section of steps or tasks begins only describe the same work."""
    phases = [one for one in tasks if one.label and one.label.kind == "phase"]
    others = tasks[len(phases) :]
    is_announced = all(
        "work" in one.roles and not any(above.label for above in one.lineage() if above is not one)
        for one in others
    )
    is_overview = tasks[: len(phases)] == phases and not any("work" in one.roles for one in phases)
    return others if len(others) >= len(phases) and is_announced and is_overview else tasks


def _outermost(heading: Heading, kinds: dict[Heading | None, words.Kind]) -> list[Heading]:
    """A heading gives way to the tasks under it, and a phase also to its steps."""
    inner = [one for child in heading.children for one in _outermost(child, kinds)]
    smaller = ("task", "step") if kinds.get(heading) == "phase" else ("task",)
    return inner if heading not in kinds or any(kinds[one] in smaller for one in inner) else [heading]


def _before_closing_checklists(
    outline: Outline, work: list[ListEntry], tasks: list[Heading]
) -> list[ListEntry]:
    """A section called a checklist, after numbered phases and outside them, checks their work."""
    holders = with_ancestors([*tasks, *(entry.heading for entry in work)])
    phases = {one for one in holders if one.label and one.label.is_named}
    start = min((one.line for one in phases), default=len(outline.lines))
    closing = {
        one
        for one in holders - with_ancestors(phases)
        if one.line > start and phases.isdisjoint(one.lineage())
        if words.MAY_BE_CRITERIA.search(one.text) and not words.MENTIONS_WORK.search(one.text)
    }
    return [entry for entry in work if entry.has_id or closing.isdisjoint(entry.heading.lineage())]


def _items(work: list[ListEntry], tasks: list[Heading]) -> list[ListEntry]:
    """The checkboxes outside tasks. Beside tasks, or items with ids, a loose checklist is context."""
    inside, series = set(tasks), _series(tasks)
    free = [entry for entry in work if inside.isdisjoint(entry.heading.lineage())]
    with_ids = [entry for entry in free if entry.has_id]
    if not series and 2 * len(with_ids) <= len(free):
        return free
    kept = {entry.heading for entry in with_ids}
    phases = {  # beside tasks, "3. Checklist" is a chapter
        one
        for one in with_ancestors(entry.heading for entry in free)
        if one.label and one.place and (one.label.word or not series or one.place.series in series)
    }
    return [
        one
        for one in free
        if one.heading in kept or not phases.isdisjoint(one.heading.lineage()) or _is_finished_work(one)
    ]


def _is_finished_work(entry: ListEntry) -> bool:
    """Ticked under "Completed". With a number, it would only repeat a task."""
    return entry.tick in TICKS and not entry.label and "done" in words.roles(entry.heading.text)


def _unmarked(outline: Outline, tasks: list[Heading], report: ImportReport) -> list[Unit]:
    """Without checkboxes: the work that a heading announces, or else what fills most of the file."""
    main = max(map(_numbered, outline.headings), key=_length)
    if tasks:
        is_phases = all(one.label and one.label.kind == "phase" for one in tasks)
        is_larger = len(main) > len(tasks) and _length(main) > 3 * _length(tasks)
        if not (is_phases and is_larger and with_ancestors(tasks).isdisjoint(main)):
            return []
        report.add("Short phases read as a summary of the numbered sections", f"line {tasks[0].line}")
        return [*main]
    background = [one for one in (outline.title or outline.headings[0]).children if one.roles & BACKGROUND]
    found = _announced(outline.headings[0])
    found = [unit for unit in found if isinstance(unit, Heading) and unit.label] or found
    # A series with a word of its own, such as "Fix 2", outweighs a list of changes beside it.
    is_named = any(one.label and one.label.word and one not in found for one in main[:1])
    if (is_named or not found) and 2 * _length(main) > len(outline.lines) - _length(background):
        found = [*main]
    found = found or [*_few_lists(outline)]
    is_only_a_list = all(
        not one.blocks and (one.level == 0 or one is outline.title) for one in outline.headings
    )
    if found and not is_only_a_list:
        report.add("Tasks guessed from the layout, without checkboxes", f"from line {found[0].line}")
    return found


def _few_lists(outline: Outline) -> list[ListEntry]:
    """The one numbered list, or all items of a file that is little but lists."""
    blocks = [block for heading in outline.headings for block in heading.blocks if block.type != "html_block"]
    items = [entry for entry in outline.entries if entry.text and not entry.heading.roles & BACKGROUND]
    is_bare = sum(block.content.count("\n") + 1 for block in blocks) <= min(_MAX_PROSE_LINES, len(items))
    lists = len({entry.heading for entry in items})
    if lists > (_MAX_LISTS if is_bare else 1):
        return []
    numbered = [entry for entry in items if entry.number and not entry.parent]
    is_one_list = len(numbered) > 1 and all(int(one.number) == count for count, one in enumerate(numbered, 1))
    if is_one_list and not (is_bare and lists == 1):
        return numbered
    return items if is_bare else []


def _length(headings: Sequence[Heading]) -> int:
    return sum(heading.end - heading.line for heading in headings)


def _numbered(heading: Heading) -> list[Heading]:
    """Its numbered subheadings, or theirs in turn. An overview among them, or divisions, mark a design."""
    members = [one for one in heading.children if one.label and not one.roles & NOT_WORK]
    divided = [one for one in members if one.children and one.label and not one.label.word]
    is_design = heading.level < 2 and "work" not in heading.roles and 2 * len(divided) > len(members)
    if (
        len(members) < 2
        or is_design
        or heading.roles & BACKGROUND
        or any("context" in one.roles for one in members)
    ):
        return []
    return [inner for one in members for inner in _numbered(one) or [one]]


def _announced(heading: Heading) -> list[Unit]:
    """Under "Steps" or "To do", subheadings are todos if numbered or mostly prose; others group lists."""
    parts = [part for part in heading.children if not part.roles & BACKGROUND]
    if "work" not in heading.roles:
        return [unit for part in parts for unit in _announced(part)]
    items = [entry for entry in heading.entries if entry.text and not entry.parent]
    numbered: list[Unit] = [*_numbered(heading)] or [entry for entry in items if entry.number]
    if numbered:
        return numbered
    described = {part for part in parts if part.blocks and not _numbered(part)}
    others = sum(len(part.children) or 1 for part in parts if part not in described)
    todos = described if len(described) > max(others, 1) else set()
    found: list[Unit] = [*items]
    for part in parts:
        found += [part] if part in todos or (todos and not part.children) else _announced(part)
    return found


def _absorb_notes(entries: Sequence[ListEntry], items: set[ListEntry]) -> None:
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
