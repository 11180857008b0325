"""The report as one HTML page, which loads nothing and runs no script."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jinja2

from loopx.control_plane.model.values import inert
from loopx.errors import LoopxError
from loopx.runtime.brief.review import MEANINGS
from loopx.runtime.reporting import actions, branch, charts, patch_lines, words
from loopx.runtime.reporting.turn_log import Story, TurnLog
from loopx.system import disk

if TYPE_CHECKING:
    from loopx.runtime.results.report import GoalReport

# Each is shared out evenly, so that the page of a long goal still opens on a phone.
TRANSCRIPT_CHARACTERS, PATCH_CHARACTERS = 8_000_000, 4_000_000
MOST_EACH = 400_000


class Patch(NamedTuple):
    stretches: list[patch_lines.Stretch]
    added: int
    removed: int
    is_cut: bool


def require_writable(path: str) -> None:
    if os.path.lexists(path) and not (os.path.isfile(path) and path.lower().endswith((".html", ".htm"))):
        raise LoopxError("conflict", f"{path} exists, and is no HTML file", "Give --html another name.")


def write(path: str, page: str) -> None:
    with disk.typed_errors(path):
        disk.replace(path, [page.encode()])


def render(log: TurnLog, stories: Sequence[Story], report: "GoalReport") -> str:
    share = _share(TRANSCRIPT_CHARACTERS, len(stories))
    turns = {one.turn.number: actions.shown(log, one, full=True, most_characters=share) for one in stories}
    todos = [*report["done"], *report["dropped"], *report["open"]]
    on_todos = {number for todo in todos for number in todo["turns"]}
    commits = [turn["commit"] for turn in report["turns"] if turn["commit"]]
    patches = branch.patches(log.tx.ctx, log.tx.state.goal, commits)
    share = _share(PATCH_CHARACTERS, len(patches))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(os.path.dirname(__file__)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        report=report,
        turns=turns,
        other_turns=[number for number in turns if number not in on_todos],
        patches={commit: _patch(log.titles.mask(text), share) for commit, text in patches.items()},
        charts=charts.lay_out(report["turns"], report["limits"]["cost_usd"]) if turns else None,
        words=words,
        meanings=MEANINGS,
    )
    return inert(page)  # escaping leaves direction overrides alone, which can make code read as other code


def _share(characters: int, among: int) -> int:
    return min(MOST_EACH, characters // max(1, among))


def _patch(text: str, share: int) -> Patch:
    whole = list(patch_lines.stretches(text))
    return Patch(
        whole if len(text) <= share else list(patch_lines.stretches(text[:share])),
        sum(len(one.lines) for one in whole if one.kind == "added"),
        sum(len(one.lines) for one in whole if one.kind == "removed"),
        len(text) > share,
    )
