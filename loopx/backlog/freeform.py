"""Find the todos of a plan that marks them neither with checkboxes nor with words such as "Task 2"."""

from collections.abc import Sequence

from loopx.backlog.numbering import Unit
from loopx.backlog.outline import Entry, Heading, Outline
from loopx.backlog.report import Report
from loopx.backlog.words import BACKGROUND

_MAX_LISTS = 3  # more of them, under headings that do not say "tasks", may be a design
_MAX_PROSE_LINES = 3  # in a file that is "only a list"


def choose(outline: Outline, named: Sequence[Heading], has_boxes: bool, report: Report) -> Sequence[Unit]:
    """`named` are the tasks, steps or phases found so far. An empty answer leaves them as they are."""
    top = outline.title or outline.headings[0]
    main = max((_numbered(one) for one in outline.headings), key=_length)
    if named:
        is_phases = all(one.label and one.label.kind == "phase" for one in named)
        is_apart = set(main).isdisjoint(above for one in named for above in one.lineage())
        if is_phases and is_apart and len(main) > len(named) and _length(main) > 3 * _length(named):
            report.add("Short phases read as a summary of the numbered sections", f"line {named[0].line}")
            return main
        return []
    if announced := _announced(outline.headings[0]):
        if isinstance(announced[0], Entry) and _prose_lines(outline) > len(announced):
            report.add(
                "Lists read as the tasks, amid more prose than items", f"from line {announced[0].line}"
            )
        return announced
    background = [one for one in top.children if one.roles & BACKGROUND]
    if main and 2 * _length(main) > len(outline.lines) - _length(background):
        report.add("Numbered sections read as tasks, though no heading calls them so", f"line {main[0].line}")
        return main
    return [] if has_boxes else _bare_lists(outline, report)


def _length(headings: Sequence[Heading]) -> int:
    return sum(heading.end - heading.line for heading in headings)


def _prose_lines(outline: Outline) -> int:
    blocks = (block for heading in outline.headings for block in heading.blocks)
    return sum(block.content.count("\n") + 1 for block in blocks if block.type != "html_block")


def _parts(heading: Heading) -> list[Heading]:
    """Its subheadings that may hold work. One with a number of a series may be called "3. Tests"."""
    return [
        one for one in heading.children if not one.roles & BACKGROUND or (one.label and "tests" in one.roles)
    ]


def _numbered(heading: Heading) -> list[Heading]:
    """Its numbered subheadings, or theirs in turn. A design numbers its chapters too."""
    members = [one for one in _parts(heading) if one.label]
    is_design = any(one.label and "context" in one.roles for one in heading.children)
    if heading.level < 2 and "work" not in heading.roles:
        is_design |= 2 * sum(
            bool(one.children and one.label and not one.label.word) for one in members
        ) > len(members)
    if len(members) < 2 or is_design or heading.roles & BACKGROUND:
        return []
    return [inner for one in members for inner in _numbered(one) or [one]]


def _announced(heading: Heading) -> list[Unit]:
    """The work under each outermost heading such as "Steps" or "To do"."""
    if "work" in heading.roles:
        return _work_under(heading)
    return [unit for part in _parts(heading) for unit in _announced(part)]


def _work_under(heading: Heading) -> list[Unit]:
    """Subheadings are todos if they are numbered or mostly prose. Otherwise they only group lists."""
    if numbered := _numbered(heading):
        return [*numbered]
    items = [entry for entry in heading.entries if entry.text and not entry.parent]
    found: list[Unit] = [*([entry for entry in items if entry.number] or items)]
    parts = _parts(heading)
    described = {part for part in parts if len(part.blocks) >= len({one.list_lines for one in part.entries})}
    described = {part for part in described if part.blocks and not part.roles - heading.roles}
    are_todos = len(parts) > 1 and 2 * len(described) > len(parts)
    for part in parts:
        if are_todos and not _numbered(part) and (part.blocks or not part.children):
            found.append(part)
        else:
            found += _work_under(part) or ([part] if part in described and len(parts) > 1 else [])
    return found


def _bare_lists(outline: Outline, report: Report) -> list[Entry]:
    """With no heading to announce them: a file of a few lists, or the one numbered list."""
    items = [entry for entry in outline.entries if entry.text and not entry.heading.roles & BACKGROUND]
    is_only_lists = _prose_lines(outline) <= min(_MAX_PROSE_LINES, len(items))
    sections = len({entry.heading for entry in items})
    if is_only_lists and sections == 1:
        return items
    numbered = [entry for entry in items if entry.number and not entry.parent]
    is_one_list = all(int(entry.number) == count for count, entry in enumerate(numbered, 1))
    if len(numbered) > 1 and is_one_list and sections <= (_MAX_LISTS if is_only_lists else 1):
        report.add("The only numbered list, read as the tasks", f"from line {numbered[0].line}")
        return numbered
    if is_only_lists and 0 < sections <= _MAX_LISTS:
        report.add("Lists under several headings, all read as todos", f"from line {items[0].line}")
        return items
    return []
