"""Task Master's tasks.json: `{"tasks": [...]}`, or one such object, or a bare list, under each tag."""

from collections.abc import Iterator
from typing import Any

from loopx.backlog.graph import Node, link
from loopx.backlog.items import Backlog, Detail, JsonMark, TodoItem
from loopx.backlog.record import SourceRecord, source_id
from loopx.backlog.report import ImportReport, invalid
from loopx.control_plane.model.vocabulary import TodoStatus

_PRIORITIES = {"critical": "P0", "high": "P1", "medium": "P2", "low": "P3"}
_CLOSED: dict[str, TodoStatus] = {
    "done": "done",
    "completed": "done",
    "cancelled": "cancelled",
    "canceled": "cancelled",
}
_RUNNABLE = {"", "pending", "todo", "in-progress", "in_progress"}
_SECTIONS = {
    "details": "Details",
    "acceptanceCriteria": "Acceptance criteria",
    "testStrategy": "Test strategy",
}


def read(document: dict[str, Any]) -> Backlog:
    report = ImportReport()
    nodes: list[Node] = []
    for key, content in document.items():
        if isinstance(content, dict) and "tasks" in content:
            tag, record = key, SourceRecord(content, f"tag {key}", (key,))
            tasks = record.take_records("tasks", "task")
        elif key == "tasks" or _is_task_list(content):
            tag = "master" if key == "tasks" else key  # as Task Master's own migration does
            record = SourceRecord({key: content}, f"tag {tag}")
            tasks = record.take_records(key, "task")
        else:
            report.add("Keys that hold no tasks, left out", key)
            continue
        nodes += _tasks(tasks, f"{tag}-", f"{tag}-", None, report)
        record.finish(report, tag)
    return link("taskmaster", nodes, report)


def _is_task_list(content: object) -> bool:
    return isinstance(content, list) and any(
        isinstance(task, dict) and {"id", "title"} <= task.keys() for task in content
    )


def _tasks(
    records: list[SourceRecord], tag: str, prefix: str, parent: TodoItem | None, report: ImportReport
) -> Iterator[Node]:
    if records and prefix.removeprefix(tag).count(".") > 32:
        raise invalid(f"{records[0].where} is nested more than 32 deep")
    # Some files spell a subtask's id in full, as "3.2".
    ids = [record.take_id("id").removeprefix(prefix.removeprefix(tag)) for record in records]
    siblings = set(ids)
    for key, record in zip(ids, records, strict=True):
        todo_id = report.name(prefix + key)
        # A subtask's bare number names a sibling; where there is no such sibling, a task.
        needs = [
            source_id(value, f"{record.where}, dependencies") for value in record.take_list("dependencies")
        ]
        after = [report.name((prefix if need in siblings and need != key else tag) + need) for need in needs]
        if parent and parent.todo_id in after:  # the parent is finished last, so this could never be met
            after = [need for need in after if need != parent.todo_id]
            report.add("Dependencies of subtasks on their own task, left out", todo_id)
        status = record.take("status", "").strip().lower()
        hold = "" if status in _RUNNABLE else f"marked {status}"
        if assignee := record.take("assignee", "").strip():
            hold = hold or f"assigned to {assignee}"
        if parent and parent.status != "open":  # Task Master never offers these
            hold = f"left open under a {parent.status} task"
        mark = JsonMark(record.path, record.fields.get("title", ""), "status", '"done"', '"pending"')
        todo = TodoItem(
            todo_id,
            record.take_text(_SECTIONS),
            _CLOSED.get(status, "open"),
            _priority(record, parent.priority if parent else "P2", todo_id, report),
            after,
        )
        detail = Detail(has_fixed_id=True, marks=[mark])
        yield Node(record.where, todo, [parent.todo_id] if parent else [], hold, detail=detail)
        yield from _tasks(record.take_records("subtasks", "subtask"), tag, f"{prefix}{key}.", todo, report)
        record.finish(report, todo_id)


def _priority(record: SourceRecord, default: str, todo_id: str, report: ImportReport) -> str:
    word = record.take("priority", "").strip().lower()
    if word.upper() in ("P0", "P1", "P2", "P3", "P4"):
        return word.upper()
    if word and word not in _PRIORITIES:
        report.add("Unknown priorities, left out", todo_id)
    return _PRIORITIES.get(word, default)
