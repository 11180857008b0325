"""Ticking done todos in the plan file, from stored marks and without parsing it again."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from loopx import json_bytes
from loopx.backlog import ticks
from loopx.backlog.items import JsonMark, LineMark
from loopx.control_plane.model.plan_records import item_key
from loopx.control_plane.model.state import State
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.plans import files
from loopx.system import secrets


def pack(file: str, marks: Sequence[LineMark | JsonMark]) -> str:
    """One string a todo, which is quick to load. A line's words stay in the file: its digest is known."""
    packed = [
        mark._replace(title=secrets.mask(mark.title))._asdict()
        if isinstance(mark, JsonMark)
        else [mark.line, len(mark.before.encode()), len(mark.after.encode()), mark.done, mark.open]
        for mark in marks
    ]
    return json_bytes.dumps([file, packed]).decode()


def _unpack(packed: Any, lines: list[bytes]) -> LineMark | JsonMark:
    if isinstance(packed, dict):
        return JsonMark(**{**packed, "path": tuple(packed["path"])})
    number, before, after, done, cleared = packed
    line = lines[number - 1]
    return LineMark(number, line[:before].decode(), line[len(line) - after :].decode(), done, cleared)


def write_ticks(state: State, path: str) -> list[str]:
    """Write the ticks that are owed, if the file is as last seen. The caller holds the lock, and commits.

    Returns a sentence if that could not be done.
    """
    contents, seen = files.load(path), state.plan_file
    if seen is None or contents.digest != seen.digest:
        return []  # they stay owed until its changes are merged
    marks: dict[tuple[str, bool], list[Any]] = {}
    for todo_id, is_done in state.owed_ticks.items():
        if packed := state.plan_marks.get(todo_id):
            name, found = json_bytes.loads(packed.encode())
            marks.setdefault((name, is_done), []).extend(found)
    written, notes = dict(contents.files), []
    for (name, is_done), found in marks.items():
        old = written[name]
        lines = old.removeprefix(BOM_UTF8).splitlines()
        try:
            new = ticks.tick(old, [_unpack(one, lines) for one in found], done=is_done)
            if new != old and not files.rewrite(files.within(path, name), old, new):
                return []
            written[name] = new
        except LoopxError as error:
            notes.append(f"The plan was not ticked: {error.message}.")
    _note_cleared(state)
    state.owed_ticks.clear()
    state.plan_file = seen._replace(digest=files.digest_of(written))
    return notes


def _note_cleared(state: State) -> None:
    """So that a later tick by the owner is seen as a change."""
    for todo_id in [name for name, is_done in state.owed_ticks.items() if not is_done]:
        key = item_key(state.goal.plan, todo_id)
        if todo_id in state.plan_marks and (item := state.plan_items.get(key)):
            says = {name: value for name, value in item.says.items() if name != "status"}
            state.plan_items[key] = item._replace(says=says)


def write_ticks_now(ctx: Context) -> None:
    """After a command that closed or reopened a todo. What fails here is left to the next sync."""
    with suppress(LoopxError), ctx.write() as tx:
        if not write_ticks(tx.state, files.linked_path(ctx, tx.state)):
            tx.commit("plan.ticked")
