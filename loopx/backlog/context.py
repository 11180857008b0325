"""Share out the text of a plan that is not a todo's own, so that none of it is lost."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from loopx.backlog.items import Section
from loopx.backlog.numbering import Unit
from loopx.backlog.outline import Heading, ListEntry, Outline


class DividedText(NamedTuple):
    preamble: str
    context: list[Section]
    sections: dict[Unit, Section]  # for each heading with todos under it
    following: dict[ListEntry, str]  # the prose after an item that stands alone
    holders: list[Heading]  # the tasks, and the headings above any todo
    free_headings: list[Heading]  # those that are not part of a task or a phase


def divide(document: Outline, chosen: Sequence[Unit]) -> DividedText:
    next_lines = [heading.line for heading in document.headings[1:]] + [len(document.lines) + 1]
    ends = dict(zip(document.headings, next_lines, strict=True))
    following = _following([unit for unit in chosen if isinstance(unit, ListEntry)], ends)
    taken = {line for unit in chosen for line in range(unit.line, unit.end)}
    taken.update(line for lines in following.values() for line in lines)
    homes = {unit if isinstance(unit, Heading) else unit.heading for unit in chosen}
    holders = {one for home in homes for one in home.lineage()}
    top = {document.headings[0], document.title}
    owned: dict[Heading, list[str]] = {}
    free, tasks = [], set(chosen)
    for heading, end in ends.items():
        owner = _owner(heading, holders, top, is_early=heading.line < chosen[0].line) or document.headings[0]
        start = heading.start if owner is heading or heading is document.title else heading.line
        owned.setdefault(owner, []).extend(
            document.lines[line - 1] for line in range(start, end) if line not in taken
        )
        if not any(one in tasks or (one.label and one in holders) for one in heading.lineage()):
            free.append(heading)
    sections = {
        heading: Section(heading.text, heading.line, "\n".join(lines).strip())
        for heading, lines in owned.items()
    }
    preamble = sections.pop(document.headings[0]).text
    return DividedText(
        preamble,
        [section for heading, section in sections.items() if heading not in holders],
        {
            heading: section
            for heading, section in sections.items()
            if heading in holders and heading not in tasks
        },
        {entry: document.text(lines.start, lines.stop).strip() for entry, lines in following.items()},
        [heading for heading in document.headings if heading in holders],
        free,
    )


def _owner(
    heading: Heading, holders: set[Heading], top: set[Heading | None], is_early: bool
) -> Heading | None:
    """The heading whose section gets this one's text; None for the preamble."""
    outermost = None
    for one in heading.lineage():
        if one in top:
            break
        if one in holders:
            return one
        outermost = one
    return None if is_early else outermost


def _following(items: Sequence[ListEntry], ends: dict[Heading, int]) -> dict[ListEntry, range]:
    """An item that is a list by itself owns what follows, up to the next heading or list of todos."""
    firsts = list({entry.list_lines: entry for entry in reversed(items)}.values())[::-1]
    following = {}
    for entry, later in zip_longest(firsts, firsts[1:]):
        if range(entry.line, entry.end) != entry.list_lines or entry.export_comment:
            continue
        end = ends[entry.heading]
        if later and later.heading is entry.heading:
            end = later.list_lines.start
            if later.lead.endswith((":", "**")):  # it names the next list
                end = entry.end
        following[entry] = range(entry.end, end)
    return following
