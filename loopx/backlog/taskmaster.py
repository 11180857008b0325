"""Task Master's tasks.json: `{"tasks": [...]}`, or one such object under each tag."""

from collections.abc import Iterator
from typing import Any, Literal

from loopx.backlog.graph import Node, link
from loopx.backlog.items import Backlog, TodoItem
from loopx.backlog.record import Record, source_id
from loopx.backlog.report import Report, invalid

_PRIORITIES = {"critical": "P0", "high": "P1", "medium": "P2", "low": "P3"}
_CLOSED: dict[str, Literal["done", "cancelled"]] = {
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
    report = Report()
    nodes: list[Node] = []
    if "tasks" in document and not isinstance(document["tasks"], dict):
        legacy = {"tasks": document["tasks"]}  # Task Master's own migration calls these "master"
        tags = [("master", legacy), *(pair for pair in document.items() if pair[0] != "tasks")]
    else:
        tags = list(document.items())
    for tag, content in tags:
        if isinstance(content, dict) and "tasks" in content:
            record = Record(content, f"tag {tag}")
            nodes += _tasks(record, f"{tag}-", f"{tag}-", None, report)
            record.finish(report, tag)
        else:
            report.add("Keys that hold no tasks, left out", tag)
    return Backlog("taskmaster", *link(nodes, report), not_carried=report.sentences())


def _tasks(holder: Record, tag: str, prefix: str, parent: TodoItem | None, report: Report) -> Iterator[Node]:
    noun = "subtask" if parent else "task"
    records = [
        Record(value, f"{holder.where}, {noun} number {number}")
        for number, value in enumerate(holder.take_list(f"{noun}s"), 1)
    ]
    if records and prefix.removeprefix(tag).count(".") > 32:
        raise invalid(f"{holder.where} is nested more than 32 deep")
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
        if parent and parent.status != "open":  # Task Master never offers these
            hold = f"left open under a {parent.status} task"
        assignee = record.take("assignee", "").strip()
        todo = TodoItem(
            todo_id,
            record.take_text(_SECTIONS),
            _CLOSED.get(status, "open"),
            _priority(record, parent.priority if parent else "P2", todo_id, report),
            after,
            claimed_by=report.name(assignee) if assignee else None,
        )
        yield Node(record.where, todo, [parent.todo_id] if parent else [], hold)
        yield from _tasks(record, tag, f"{prefix}{key}.", todo, report)
        record.finish(report, todo_id)


def _priority(record: Record, default: str, todo_id: str, report: Report) -> str:
    word = record.take("priority", "").strip().lower()
    if word.upper() in ("P0", "P1", "P2", "P3", "P4"):
        return word.upper()
    if word and word not in _PRIORITIES:
        report.add("Unknown priorities, left out", todo_id)
    return _PRIORITIES.get(word, default)
