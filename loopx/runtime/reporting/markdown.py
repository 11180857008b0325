"""The report as Markdown, for a pull request."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from loopx.control_plane.model.values import cut, inert
from loopx.runtime.brief.review import MEANINGS

if TYPE_CHECKING:
    from loopx.runtime.results.report import GoalReport, ReportedTodo

SECTION_CHARACTERS = 12_000  # GitHub takes 65,536 in all
# What has a meaning anywhere, what starts a list or a rule, and the colon of a link or an emoji.
MARKUP = r"[\\`*_\[\]<>|~&$#]|^[-+=]|(?<=\d)[.)](?=\s|$)|:(?=\S)"


def render(report: "GoalReport") -> str:
    look = [
        f"- {_text(todo['title'])}: {MEANINGS[flag]}" for todo in report["done"] for flag in todo["flags"]
    ]
    dropped = [
        f"- {_text(todo['title'])}: {_text(cut(todo['evidence'], 200)) or 'no reason given'}"
        for todo in report["dropped"]
    ]
    blocks = [
        f"# {_text(report['objective'])}",
        "\n".join(f"- {_text(line)}" for line in report["summary"]),
        *_section("Needs you", list(_needs(report))),
        *_section("Worth a look", look),
        *_done(report),
        *_section("Dropped", dropped),
        *_section("Still open", [f"- [ ] {_text(todo['title'])}" for todo in report["open"]]),
    ]
    if report["next_command"]:
        blocks.append(f"Next: {_code(report['next_command'])}")
    return "\n\n".join(blocks) + "\n"


def _flat(text: str) -> str:
    return " ".join(inert(text).split())


def _text(text: str) -> str:
    return re.sub(MARKUP, r"\\\g<0>", _flat(text))


def _code(text: str) -> str:
    if "`" not in text:
        return f"`{_flat(text)}`"
    fence = "`" * (1 + max(map(len, re.findall("`+", text))))
    return f"{fence} {_flat(text)} {fence}"


def _section(title: str, rows: Sequence[str], heading: Sequence[str] = ()) -> list[str]:
    shown, room = [], SECTION_CHARACTERS
    for row in rows:
        if (room := room - len(row) - 1) < 0:
            break
        shown.append(row)
    more = [f"And {len(rows) - len(shown):,} more, which `loopx report` lists."] if room < 0 else []
    return [f"## {title}", "\n".join([*heading, *shown]), *more] if rows else []


def _needs(report: "GoalReport") -> Iterator[str]:
    for need in report["needs_owner"]:
        yield f"- {_text(need['text'])} {_code(need['command']) if need['command'] else ''}".rstrip()
    if unlisted := report["needs_owner_total"] - len(report["needs_owner"]):
        yield f"- And {unlisted:,} more: `loopx gate list`"


def _done(report: "GoalReport") -> list[str]:
    columns = ["Todo", "Proof", "Commit"] if report["branch"] else ["Todo", "Proof"]
    rows = []
    for todo in report["done"]:
        cells = {"Todo": _text(todo["title"]), "Proof": _proof(todo), "Commit": (todo["commit"] or "")[:10]}
        rows.append(_row([cells[column] for column in columns]))
    heading = [_row(columns), _row(["---"] * len(columns))]
    return _section("Landed" if report["branch"] else "Done", rows, heading)


def _proof(todo: "ReportedTodo") -> str:
    if todo["proof"] != "checked":
        return "only claimed"
    # A table splits its cells even inside code.
    return "checked by " + _code(cut(todo["check"] or "", 200)).replace("|", "\\|")


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
