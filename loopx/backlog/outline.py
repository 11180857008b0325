"""A Markdown text as a tree of headings and list items, with what each one says."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from markdown_it.token import Token

from loopx.backlog import labels, markdown, words
from loopx.backlog.items import Place
from loopx.backlog.labels import Label

BOX = re.compile(r"\[\s*+([xX]|[^\w\s\]]?)\ufe0f?\s*\](?!\()")
HEADING_BOX = re.compile(r"(?<!\S)\[([ xX])\](?!\S)")
CHECK_START = r"(?i:\bverify):(?=[*\s]*`)"
CHECK = re.compile(r"(?:\*\*)?" + CHECK_START + r"[*\s]*(`{1,3})(?!`)((?:(?!\1).)+)\1[).]{0,2}\Z", re.S)
PRIORITY = re.compile(r"(?<![^\s*])(\*\*)?\[(P[0-4])\](?(1)\*\*)(?!\():?[ \t]*", re.I)
_STAR = re.compile(r"\\?\*\s+")
# A code span is matched too, so that a comment quoted in one stays.
_COMMENT = re.compile(r"(`[^`\n]*`)|<!--((?:(?!<!--).)*?)-->", re.S)
_BOLD_LINE = re.compile(r"\*\*[^*\n]++\*\*:?")
_BOLD_LEVEL = 7


@dataclass(slots=True, eq=False)
class Heading:
    line: int
    level: int  # 0 for the file itself
    text: str
    parent: "Heading | None"
    start: int = 1  # the first line under it
    end: int = 0  # the first line that is not under it
    label: Label | None = None
    place: Place | None = None
    roles: frozenset[words.Role] = frozenset()  # its own, and those of the headings above
    blocks: list[Token] = field(default_factory=list)  # those outside lists and subheadings
    entries: list["ListEntry"] = field(default_factory=list)
    children: list["Heading"] = field(default_factory=list)

    def lineage(self) -> Iterator["Heading"]:
        """This heading, then those above it, up to the file itself."""
        heading: Heading | None = self
        while heading:
            yield heading
            heading = heading.parent


@dataclass(slots=True, eq=False)
class ListEntry:
    """A list item."""

    line: int
    end: int
    heading: Heading
    parent: "ListEntry | None"
    section: str  # the headings above it, as release 0.1 saw them
    number: str  # its marker in a numbered list
    list_lines: range  # of the outermost list that it is in
    lead: str  # the paragraph just before that list
    old_id: str = ""  # its id in release 0.1
    tick: str | None = None  # None for a plain bullet, "" for an empty box
    tick_line: int = 0
    is_starred: bool = False
    priority: str = "P2"
    title: str = ""  # its first paragraph
    text: str = ""
    notes: list[str] = field(default_factory=list)  # the plain bullets under it
    checks: list[str] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    blocks: list[Token] = field(default_factory=list)
    label: Label | None = None
    place: Place | None = None

    @property
    def full_text(self) -> str:
        return "\n".join([self.text, *self.notes])

    @property
    def has_id(self) -> bool:
        """Its own, or that of an item that it is nested in."""
        return any(one.label and one.label.is_id for one in self.lineage())

    @property
    def export_comment(self) -> str:
        return next((comment for comment in self.comments if comment.startswith("loopx todo_id=")), "")

    def lineage(self) -> Iterator["ListEntry"]:
        """This item, then those that it is nested in."""
        entry: ListEntry | None = self
        while entry:
            yield entry
            entry = entry.parent


class Outline(NamedTuple):
    lines: list[str]
    headings: list[Heading]  # the file itself comes first
    entries: list[ListEntry]
    title: Heading | None

    def text(self, start: int, end: int) -> str:
        return "\n".join(self.lines[start - 1 : end - 1]).strip("\n")


def with_ancestors(headings: Iterable[Heading | None]) -> set[Heading]:
    return {one for heading in set(headings) if heading for one in heading.lineage()}


def read(text: str, *, checks: bool) -> Outline:
    lines = text.split("\n")
    headings, entries = _tree(markdown.parse(text), len(lines) + 1)
    seen: Counter[str] = Counter()
    for entry in entries:
        _describe(entry, checks)
        place = entry.parent.old_id if entry.parent else entry.section
        key = labels.composed(f"{place}\0{' '.join(entry.title.split())}")
        seen[key] += 1
        digest = blake2b(f"{key}\0{seen[key]}".encode(), digest_size=8)
        entry.old_id = f"md-{digest.hexdigest()}"
        if entry.is_starred:
            entry.title, entry.text = _STAR.sub("", entry.title, count=1), _STAR.sub("", entry.text, count=1)
    return Outline(lines, headings, entries, _title(headings[1:]))


def _title(headings: list[Heading]) -> Heading | None:
    if not headings or headings[0].level != 1:
        return None
    is_alone = sum(heading.level == 1 for heading in headings) == 1
    return headings[0] if is_alone or not labels.parse(headings[0].text) else None


def _tree(tokens: list[Token], end: int) -> tuple[list[Heading], list[ListEntry]]:
    headings = [Heading(0, 0, "", None, end=end)]
    entries: list[ListEntry] = []
    current, section, list_lines, lead = None, "", range(0), ""
    for index, token in enumerate(tokens):
        lines, heading = markdown.span(token), headings[-1]
        if token.type == "list_item_open":
            current = ListEntry(
                lines.start, lines.stop, heading, current, section, token.info, list_lines, lead
            )
            entries.append(current)
            heading.entries.append(current)
        elif current and token.type == "list_item_close":
            current = current.parent
        elif current:
            if token.content:
                current.blocks.append(token)
        elif token.type.endswith("_list_open"):
            list_lines = lines
            is_led = index > 1 and tokens[index - 1].type == "paragraph_close"
            lead = tokens[index - 2].content.rpartition("\n")[2] if is_led else ""
        elif token.type == "inline" and (level := _level(token, tokens[index - 1])):
            headings.append(_heading(token.content, level, markdown.span(tokens[index - 1]), heading, end))
            above = [one.text for one in headings[-1].lineage() if 0 < one.level < _BOLD_LEVEL]
            section = "\n".join(reversed(above))
        elif token.content:
            heading.blocks.append(token)
    return headings, entries


def _level(inline: Token, opener: Token) -> int:
    """A heading's level, or 0. A bold line such as **Phase 2** serves as the lowest heading."""
    if opener.type == "heading_open":
        return int(opener.tag[1])
    label = labels.parse(inline.content) if _BOLD_LINE.fullmatch(inline.content) else None
    return _BOLD_LEVEL if label and label.is_named else 0


def _heading(text: str, level: int, lines: range, previous: Heading, end: int) -> Heading:
    parent = previous
    while parent.parent and parent.level >= level:
        parent.end = lines.start
        parent = parent.parent
    parent.children.append(
        Heading(lines.start, level, " ".join(text[:1000].split()), parent, lines.stop, end)
    )
    return parent.children[-1]


def _describe(entry: ListEntry, checks: bool) -> None:
    """Fill in what the entry's own blocks say."""
    parts = []
    entry.priority = entry.parent.priority if entry.parent else "P2"
    for block in entry.blocks:
        if block.type == "fence":
            parts.append(f"{block.markup}{block.info}\n{block.content}{block.markup}")
            continue
        entry.comments += [found[2].strip() for found in _COMMENT.finditer(block.content) if found[2]]
        part = _COMMENT.sub(lambda found: found[1] or "", block.content)
        part = "\n".join(line.strip() for line in part.strip().split("\n"))
        if part and not parts:
            if box := BOX.match(part):
                entry.tick, entry.tick_line = box[1], markdown.span(block).start
                entry.is_starred = bool(_STAR.match(part, box.end()))
                part = part[box.end() :].lstrip()
            if priority := PRIORITY.search(part):
                entry.priority = priority[2].upper()
                part = (part[: priority.start()] + part[priority.end() :]).strip()
        if checks and (check := CHECK.search(part)):
            entry.checks.append(check[2].replace("\n", " ").strip())
            part = part[: check.start()].rstrip(" \t\n(,;-\u2013\u2014")
        if part:
            parts.append(part)
    entry.title = parts[0] if parts else ""
    entry.text = "\n\n".join(parts)
