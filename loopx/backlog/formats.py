"""Read a plan: tell its format and hand it to its reader."""

import os
import re
from itertools import islice
from typing import Any

import orjson

from loopx.backlog import backlog_md, beads, github, markdown, original, plan, ralph, taskmaster
from loopx.backlog.items import Backlog
from loopx.backlog.report import ImportReport, NoTasks, invalid
from loopx.control_plane.model.values import MAX_IMPORT_BYTES, MAX_OPEN_TODOS, about
from loopx.errors import LoopxError
from loopx.system import disk

_UTF8 = "Save the file as UTF-8 text and import it again."
_FORMATS = (
    "Give a Markdown plan, a Backlog.md task or folder, Task Master's tasks.json, beads' issues.jsonl, "
    "Ralph's prd.json, the output of `gh issue list --json`, or ACTIVE_GOAL_STATE.md."
)
_BULLET = rb"(?m)^[ \t>]*+(?:[-*+]|[0-9]++[.)])[ \t]"
_COUNTS = (
    ("open items", _BULLET + rb'\[ \]|"status": ?"(?:open|pending)"', MAX_OPEN_TODOS),
    ("items", _BULLET + rb'|"title":', 250_000),
)


def read_path(path: str) -> Backlog:
    """The plan in a file, or in a folder of Backlog.md tasks. It fails as `read`, or as `storage_error`."""
    if not os.path.isdir(path):
        return read(_load_file(path, MAX_IMPORT_BYTES), os.path.basename(path))
    report, files, room = ImportReport(), {}, MAX_IMPORT_BYTES
    for name in _task_files(path):
        data = _load_file(os.path.join(path, name), room)
        room -= len(data)
        with about(name):
            text = _decode(data)
            if backlog_md.is_task(text):
                files[name] = text
            else:
                markdown.parse(text)  # a half-saved task must not pass for a deleted one
                report.add("Files that are not tasks, left out", name)
    if not files:
        raise invalid(f"{path} holds no Backlog.md tasks", "Name the plan's file instead of its folder.")
    return backlog_md.read(files, report)


def read(data: bytes, name: str) -> Backlog:
    """The plan in a file's bytes.

    A sound document without clear tasks raises `NoTasks`. Any other LoopxError means that the file is broken,
    half saved or too large, and that nothing should be concluded from it.
    """
    _refuse_too_many(data, name)
    try:
        text = _decode(data)
        is_json = name.lower().endswith((".json", ".jsonl")) or re.match(r'\s*+(\[\s*+)?\{\s*"', text)
        backlog = _json(text) if is_json else _markdown(text, name)
        if not (backlog.todos or backlog.gates or backlog.monitors):
            raise invalid(" ".join(["the file holds no items.", *backlog.not_carried]), _FORMATS)
    except NoTasks as error:
        raise NoTasks(f"{name}: {error.message}", error.title, error.text) from None
    except LoopxError as error:
        raise invalid(f"{name}: {error.message}", error.hint) from None
    return backlog._replace(details={key: one._replace(file=name) for key, one in backlog.details.items()})


def _task_files(folder: str) -> list[str]:
    """The Markdown files of a folder, or in Backlog.md's own folder those of `tasks` and `completed`."""
    inner = [name for name in ("tasks", "completed") if os.path.isdir(os.path.join(folder, name))]
    names = []
    for part in inner if "tasks" in inner else [""]:
        with disk.typed_errors(folder):
            names += [os.path.join(part, name) for name in os.listdir(os.path.join(folder, part))]
    return sorted(
        name for name in names if name.endswith(".md") and not os.path.basename(name).startswith(".")
    )


def _load_file(path: str, room: int) -> bytes:
    with disk.typed_errors(path), open(path, "rb") as source:
        data = source.read(room + 1)
    if len(data) > room:
        raise LoopxError("limit_exceeded", f"{path} makes the plan larger than 64 MiB", "Split the plan.")
    return data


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
    if not text.strip():
        raise invalid("the file is empty, so it holds no items", "Write the plan, or save it again.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _markdown(text: str, name: str) -> Backlog:
    marked = re.search(r"(?<!`)<!-- loopx:todo[ -]", text)
    named = name.endswith("ACTIVE_GOAL_STATE.md") or re.search(r"(?m)^# Active Goal State$", text)
    if (marked or named) and "<!-- loopx todo_id=" not in text:
        return original.read(text)
    return (
        backlog_md.read({name: text}, ImportReport()) if backlog_md.is_task(text) else plan.read(text, name)
    )


def _json(text: str) -> Backlog:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    # One JSON value ends on its first line only if that is its only line.
    if len(lines) > 1 and re.fullmatch(r"\{.*\}", lines[0][1].strip()):
        return beads.read([(number, _load(line, number)) for number, line in lines])
    document = _load(text, 1)
    if isinstance(document, list):
        if any(isinstance(one, dict) and ("number" in one or "id" not in one) for one in document[:1]):
            return github.read(document)
        return beads.read([(0, issue) for issue in document])
    if not isinstance(document, dict):
        raise invalid("the file is not a JSON object", _FORMATS)
    if "userStories" in document:
        return ralph.read(document)
    if "number" in document:
        return github.read([document])
    return beads.read([(lines[0][0], document)]) if "id" in document else taskmaster.read(document)


def _load(text: str, first_line: int) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise invalid(f"line {first_line + error.lineno - 1} is not valid JSON: {error.msg}") from None
