"""The message of a landed commit."""

import re
import textwrap

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, inert
from loopx.control_plane.transitions.subjects.kinds import text_of

WIDTH = 72
BODY_BYTES = 2000


def commit_message(state: State, turn: Turn, report: Report) -> str:
    """The work's title, and under it what the agent said of it."""
    todo, text = state.todos.get(turn.subject), text_of(state, turn.subject) or turn.subject
    if found := state.plan_item(turn.subject):
        _, item = found
        text = item.title
    if todo is None and report.evidence.strip():  # a message or a plan says nothing of the change
        text = report.evidence
    title = re.sub(r"\*\*|^#+ ", "", inert(text).strip().partition("\n")[0]).strip().removesuffix(".")
    subject = textwrap.shorten(title, WIDTH, placeholder="…")
    if subject == "…":  # one long word, as in Chinese
        subject = title[: WIDTH - 1] + "…"
    paragraphs = [title] if subject != title else []
    if todo and report.evidence.strip():
        paragraphs.append(cut(inert(report.evidence.strip()), BODY_BYTES))
    body = [
        "\n".join(textwrap.fill(line, WIDTH, break_long_words=False) for line in one.split("\n"))
        for one in paragraphs
    ]
    trailers = [f"Loopx-Todo: {todo.todo_id}"] if todo else []
    return "\n\n".join([subject, *body, *trailers])
