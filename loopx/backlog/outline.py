"""The list items of a Markdown text, each with its tick, priority, check, details and stable id."""

import re
from collections import Counter
from dataclasses import dataclass, field
from hashlib import blake2b
from textwrap import indent
from unicodedata import normalize

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, blockquote
from markdown_it.token import Token

from loopx.backlog.report import Report, invalid

_MAX_DEPTH = 32
_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+)[ \t]*\n(?=[\w#\"]).*?\n(?:\1|\.\.\.)[ \t]*$", re.S | re.M)
_TICK = re.compile(r"\[\s*+([xX]|[^\w\s\]]?)\ufe0f?\s*\](?!\()\s*")
_PRIORITY = re.compile(r"(?<![^\s*])(\*\*)?\[(P[0-4])\](?(1)\*\*)(?!\():?[ \t]*", re.I)
CHECK_START = r"(?i:\bverify):(?=[*\s]*`)"
_CHECK = re.compile(r"(?:\*\*)?" + CHECK_START + r"[*\s]*(`{1,3})(?!`)((?:(?!\1).)+)\1[).]{0,2}\Z", re.S)
# A code span is matched too, so that a comment quoted in one stays.
_COMMENT = re.compile(r"(`[^`\n]*`)|<!--((?:(?!<!--).)*?)-->", re.S)
_LOOKS_TICKABLE = re.compile(r"(?:\s*\|.*|.*(?<!\\)[-*+]\s|[\s>*+#•\u2013\d.)-]*)(?:\[[ xX-]?\](?!\()|[☐☑☒])")


@dataclass(slots=True, eq=False)
class Entry:
    line: int
    section: str  # the headings above it
    parent: "Entry | None"
    todo_id: str = ""
    tick: str | None = None  # None for a plain bullet, "" for an empty box
    priority: str = "P2"
    text: str = ""
    checks: list[str] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    blocks: list[Token] = field(default_factory=list)
    owner: "Entry | None" = None  # the nearest todo that it is nested in


def read(text: str, report: Report, *, checks: bool) -> list[Entry]:
    """The entries that are todos, in the order of the file."""
    entries = _entries(text)
    seen: Counter[str] = Counter()
    for entry in entries:
        place = entry.parent.todo_id if entry.parent else entry.section
        title = " ".join(_describe(entry, checks).split())  # rewrapping a line must not make a new todo
        key = _composed(f"{place}\0{title}")
        seen[key] += 1
        digest = blake2b(f"{key}\0{seen[key]}".encode(), digest_size=8)
        entry.todo_id = f"md-{digest.hexdigest()}"
    boxes = {entry.line for entry in entries if entry.tick is not None}
    for number, line in enumerate(text.split("\n"), 1):
        if number not in boxes and _LOOKS_TICKABLE.match(line):
            report.add(
                "Checkboxes in code or HTML, or with a wrong bullet or indent, not todos", f"line {number}"
            )
    return _todos(entries, bool(boxes), report)


def _composed(text: str) -> str:
    """In pieces, because sorting a long run of accents takes quadratic time."""
    return "".join(normalize("NFC", text[start : start + 1000]) for start in range(0, len(text), 1000))


def _entries(text: str) -> list[Entry]:
    if front := _FRONT_MATTER.match(text):
        text = "\n" * front[0].count("\n") + text[front.end() :]
    # Pasted lists often have no-break spaces around the bullet, where Markdown wants plain ones.
    text = re.sub(r"(?m)^[ \t\xa0>]*+(?:[-*+]|[0-9]+[.)])[ \xa0]", lambda m: m[0].replace("\xa0", " "), text)
    # Without these rules an indented list is still a list, and `- [x]: y` is no link definition.
    parser = MarkdownIt("commonmark", {"maxNesting": 2 * _MAX_DEPTH + 2})
    parser.block.ruler.at("blockquote", _quote, {"alt": ["paragraph", "blockquote", "list"]})
    tokens = parser.disable(["code", "reference", "inline", "text_join"]).parse(text)
    entries: list[Entry] = []
    headings: dict[str, str] = {}
    section, current = "", None
    for index, token in enumerate(tokens):
        line = token.map[0] + 1 if token.map else 0
        # Past its own limit the parser skips the rest without a word.
        if token.level >= 2 * _MAX_DEPTH and token.type in ("list_item_open", "blockquote_open"):
            raise invalid(f"line {line} is nested more than {_MAX_DEPTH} deep", "Flatten the list.")
        if token.type == "list_item_open":
            current = Entry(line, section, current)
            entries.append(current)
        elif current and token.type == "list_item_close":
            current = current.parent
        elif current and token.content:
            current.blocks.append(token)
        elif not current and token.type == "heading_open":
            headings = {tag: title for tag, title in headings.items() if tag < token.tag}
            headings[token.tag] = " ".join(tokens[index + 1].content[:1000].split())
            section = "\n".join(headings.values())
    return entries


def _quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The library's rule, shown one line past the quote. Otherwise each quote scans all later ones."""
    line = start
    while not silent and line < end and state.src.startswith(">", state.bMarks[line] + state.tShift[line]):
        line += 1
    return blockquote(state, start, min(line + 1, end), silent)


def _describe(entry: Entry, checks: bool) -> str:
    """Fill in what the entry's own blocks say, and return its first paragraph."""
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
            if tick := _TICK.match(part):
                entry.tick, part = tick[1], part[tick.end() :]
            if priority := _PRIORITY.search(part):
                entry.priority = priority[2].upper()
                part = (part[: priority.start()] + part[priority.end() :]).strip()
        if checks and (check := _CHECK.search(part)):
            entry.checks.append(check[2].replace("\n", " ").strip())
            part = part[: check.start()].rstrip(" \t\n(,;-\u2013\u2014")
        if part:
            parts.append(part)
    entry.text = "\n\n".join(parts)
    return parts[0] if parts else ""


def _todos(entries: list[Entry], has_boxes: bool, report: Report) -> list[Entry]:
    details: dict[Entry, list[str]] = {}
    margins: dict[Entry | None, str] = {}
    for entry in entries:
        if entry.parent:
            entry.owner = entry.parent if entry.parent in details else entry.parent.owner
        if entry.text and (entry.tick is not None or not has_boxes):
            details[entry] = [entry.text]
        elif entry.owner and entry.tick is None:
            entry.owner.checks += entry.checks
            entry.owner.comments += entry.comments
            margin = margins.get(entry.parent, "")
            margins[entry] = margin + "  "
            if entry.text:
                details[entry.owner].append(f"{margin}- {indent(entry.text, margins[entry]).lstrip()}")
        else:
            kind = "Bullets without a checkbox" if entry.text else "Items without text"
            report.add(f"{kind}, not todos", f"line {entry.line}")
    for entry, lines in details.items():
        entry.text = "\n".join(lines)
    return list(details)
