"""The output of `gh issue list --json`. Anyone can write an issue, so its text never supplies a check."""

from collections.abc import Sequence

from loopx.backlog.graph import Node, link
from loopx.backlog.items import Backlog, TodoItem
from loopx.backlog.record import SourceRecord
from loopx.backlog.report import ImportReport, invalid
from loopx.control_plane.model.vocabulary import TodoStatus


def read(issues: Sequence[object]) -> Backlog:
    report = ImportReport()
    nodes = {}
    for index, value in enumerate(issues):
        record = SourceRecord(value, f"entry {index + 1}")
        number = record.take("number", 0)
        if number < 1:
            raise invalid(
                f"{record.where} has no number", "Use `gh issue list --json number,title,body,state`."
            )
        nodes[number, index] = _issue(record, f"issue-{number}", report)
    return link("github", [nodes[key] for key in sorted(nodes)], report)  # gh lists the newest first


def _issue(record: SourceRecord, todo_id: str, report: ImportReport) -> Node:
    status: TodoStatus = "open"
    is_closed, reason = record.take("closed", False), record.take("stateReason", "").upper()
    if record.take("state", "").upper() == "CLOSED" or is_closed:
        status = "cancelled" if reason in ("NOT_PLANNED", "DUPLICATE") else "done"
    comments = [comment.take("body", "") for comment in record.take_records("comments", "comment")]
    text = "\n\nComment:\n".join([record.take_text({"body": "", "url": "Address"}), *filter(None, comments)])
    assignees = [assignee.take("login", "") for assignee in record.take_records("assignees", "assignee")]
    record.finish(report, todo_id)
    hold = f"assigned to {', '.join(assignees)}" if assignees else ""
    return Node(record.where, TodoItem(todo_id, text.replace("\r\n", "\n"), status), hold=hold)
