"""Tell a backlog file's format and hand it to its reader."""

import re
from itertools import islice
from typing import Any

import orjson

from loopx.backlog.items import Backlog
from loopx.backlog.report import invalid
from loopx.control_plane.model.values import MAX_OPEN_TODOS
from loopx.errors import LoopxError

_UTF8 = "Save the file as UTF-8 text and import it again."
_FORMATS = "Give a Markdown checklist, Task Master's tasks.json, beads' issues.jsonl or ACTIVE_GOAL_STATE.md."
_BULLET = rb"(?m)^[ \t>]*+(?:[-*+]|[0-9]++[.)])[ \t]"
_COUNTS = (
    ("open items", _BULLET + rb'\[ \]|"status": ?"(?:open|pending)"', MAX_OPEN_TODOS),
    ("items", _BULLET + rb'|"title":', 250_000),
)


def read(data: bytes, name: str) -> Backlog:
    """The items in a file. Whatever is wrong with it is a LoopxError."""
    _refuse_too_many(data, name)
    try:
        text = _decode(data)
        is_json = name.lower().endswith((".json", ".jsonl")) or re.match(r'\s*(\[\s*)?\{\s*"', text)
        backlog = _json(text) if is_json else _markdown(text, name)
        if not (backlog.todos or backlog.gates or backlog.monitors):
            raise invalid(" ".join(["the file holds no items.", *backlog.not_carried]), _FORMATS)
    except LoopxError as error:
        raise invalid(f"{name}: {error.message}", error.hint) from None
    return backlog


def _refuse_too_many(data: bytes, name: str) -> None:
    """A rough count, so that a file far past the limits is refused before it is parsed."""
    for what, pattern, limit in _COUNTS:
        if next(islice(re.finditer(pattern, data), limit, None), None):
            message = f"{name} has more than {limit:,} {what}"
            raise LoopxError("limit_exceeded", message, "Split the work across files and goals.")


def _decode(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise invalid(f"line {line} is not UTF-8", _UTF8) from None
    if "\0" in text:
        raise invalid("the file holds NUL bytes, so it is UTF-16 or not text", _UTF8)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _markdown(text: str, name: str) -> Backlog:
    marked = re.search(r"(?<!`)<!-- loopx:todo[ -]", text)
    named = name.endswith("ACTIVE_GOAL_STATE.md") or re.search(r"(?m)^# Active Goal State$", text)
    if (marked or named) and "<!-- loopx todo_id=" not in text:
        from loopx.backlog import original

        return original.read(text)
    from loopx.backlog import checklist

    return checklist.read(text)


def _json(text: str) -> Backlog:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    # A tasks.json is one value, which ends on its first line only if that is its only line.
    if len(lines) < 2 or not lines[0][1].rstrip().endswith("}"):
        document = _load(text, 1) if lines else {}
        if not isinstance(document, dict):
            raise invalid("the file is not a JSON object", _FORMATS)
        if "id" not in document:
            from loopx.backlog import taskmaster

            return taskmaster.read(document)
        records = [(lines[0][0], document)]
    else:
        records = [(number, _load(line, number)) for number, line in lines]
    from loopx.backlog import beads

    return beads.read(records)


def _load(text: str, first_line: int) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise invalid(f"line {first_line + error.lineno - 1} is not valid JSON: {error.msg}") from None
