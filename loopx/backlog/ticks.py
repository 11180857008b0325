"""Tick a todo in its file, or untick it, and change no other byte."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable

import orjson

from loopx.backlog.items import TICKS, JsonMark, LineMark
from loopx.errors import LoopxError

_JSON_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"|[{}\[\],:]|[^\s{}\[\],:"]++')


def tick(data: bytes, marks: Iterable[LineMark | JsonMark], *, done: bool = True) -> bytes:
    """The file with the `Detail.marks` of one or more todos set, or with `done=False` cleared.

    Marks stay good through other ticks. If an edit has moved or changed one, the error is `conflict`: read
    the file again. A todo without marks, such as a heading without a checkbox, changes nothing.
    """
    bom = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
    lines = data[len(bom) :].splitlines(keepends=True)
    fields = []
    for mark in marks:
        if isinstance(mark, JsonMark):
            fields.append(mark)
        elif mark.line > len(lines):
            raise _changed()
        else:
            lines[mark.line - 1] = _set_line(lines[mark.line - 1], mark, done)
    body = b"".join(lines)
    return bom + (_set_fields(body, fields, done) if fields else body)


def _set_line(line: bytes, mark: LineMark, done: bool) -> bytes:
    text = line.rstrip(b"\r\n")
    before, after = mark.before.encode(), mark.after.encode()
    value = text[len(before) : len(text) - len(after)]
    if before + value + after != text or b"]" in value:
        raise _changed()
    shown = value.decode(errors="replace").strip().removesuffix("\ufe0f")
    if done == (shown in TICKS or shown.casefold() == mark.done.casefold()):
        return line
    return before + (mark.done if done else mark.open).encode() + after + line[len(text) :]


def _set_fields(data: bytes, marks: list[JsonMark], done: bool) -> bytes:
    wanted = {(*mark.path, key) for mark in marks for key in ("title", mark.field)}
    spans = _find(data, wanted)
    edits = {}
    for mark in marks:
        title = spans.get((*mark.path, "title"))
        if (orjson.loads(title[0]) if title else "") != mark.title:
            raise _changed()
        if value := spans.get((*mark.path, mark.field)):
            edits[value.span()] = mark.done if done else mark.open
    pieces, position = [], 0
    for (start, end), text in sorted(edits.items()):
        pieces += [data[position:start], text.encode()]
        position = end
    return b"".join([*pieces, data[position:]])


def _find(data: bytes, wanted: set[tuple[str | int, ...]]) -> dict[tuple[str | int, ...], re.Match[bytes]]:
    """Where the plain values at these paths stand in a JSON text."""
    try:
        orjson.loads(data)
    except orjson.JSONDecodeError:
        raise _changed() from None
    path: list[str | int] = []
    found, previous = {}, b""
    for match in _JSON_TOKEN.finditer(data):
        token = match[0]
        if token in (b"{", b"["):
            path.append("" if token == b"{" else 0)
        elif token in (b"}", b"]"):
            path.pop()
        elif token == b":":
            path[-1] = orjson.loads(previous)
        elif token == b"," and isinstance(path[-1], int):
            path[-1] += 1
        elif previous == b":" and tuple(path) in wanted:
            found[tuple(path)] = match
        previous = token
    return found


def _changed() -> LoopxError:
    return LoopxError(
        "conflict", "the plan has changed since it was read", "Read it again, then tick the item."
    )
