"""beads' issues.jsonl: one issue on each line, or all in one array."""

import math
from collections.abc import Iterable

from loopx.backlog.graph import Node, link
from loopx.backlog.items import Backlog, Detail, TodoItem
from loopx.backlog.record import SourceRecord
from loopx.backlog.report import ImportReport, invalid, parsed
from loopx.control_plane.model import values
from loopx.errors import LoopxError

_RUNNABLE = {"", "open", "in_progress", "hooked"}
_BLOCKING = {"", "blocks", "waits-for", "conditional-blocks"}
_SECTIONS = {"design": "Design", "acceptance_criteria": "Acceptance criteria", "notes": "Notes"}


def read(issues: Iterable[tuple[int, object]]) -> Backlog:
    """Each issue comes with its line, or with 0 if it has none of its own."""
    report = ImportReport()
    records = [
        (SourceRecord(value, f"line {line}" if line else f"issue number {number}"), line)
        for number, (line, value) in enumerate(issues, 1)
    ]
    records.sort(key=lambda pair: _created(pair[0]))  # beads sorts the file by id, which is a hash
    nodes = [_issue(record, line, report) for record, line in records]
    return link("beads", [node for node in nodes if node], report)


def _created(record: SourceRecord) -> float:
    try:
        return values.instant(record.take("created_at", ""))
    except LoopxError:
        return math.inf


def _priority(record: SourceRecord, todo_id: str, report: ImportReport) -> str:
    value = record.fields.pop("priority", None)
    if value is None:
        report.add("Issues without a priority, read as P0 as beads does", todo_id)
        return "P0"
    digit = str(value).strip().upper().removeprefix("P")
    if digit not in ("0", "1", "2", "3", "4"):
        raise invalid(f"{record.where}: priority must be from 0 to 4")
    return f"P{digit}"


def _issue(record: SourceRecord, line: int, report: ImportReport) -> Node | None:
    where = record.where
    if record.take("_type", "issue") != "issue" or "_schema" in record.fields:
        report.add("Records that are not issues, left out", where)
        return None
    todo_id = report.name(record.take_id("id"))
    status, kind = record.take("status", "").strip().lower(), record.take("issue_type", "")
    if status == "tombstone" or kind in ("message", "event") or record.take("is_template", False):
        report.add("Deleted issues, messages, events and templates, left out", todo_id)
        return None
    not_before = parsed(values.instant, record.take("defer_until", ""), where)
    hold = "" if status in _RUNNABLE or (status == "deferred" and not_before) else f"marked {status}"
    if record.take("pinned", False):
        hold = "pinned"
    after, parents = [], []
    for value in record.take_list("dependencies"):
        dependency = SourceRecord(value, f"{where}, dependencies")
        target, relation = report.name(dependency.take_id("depends_on_id")), dependency.take("type", "")
        if relation == "parent-child":
            parents.append(target)
        elif relation in _BLOCKING:
            after.append(target)
        else:
            report.add("Links that block nothing, left out", f"{todo_id} {relation} {target}")
        if relation == "conditional-blocks":
            hold = f"meant to run only if {target} fails"
    comments = [
        SourceRecord(value, f"{where}, comments").take("text", "") for value in record.take_list("comments")
    ]
    assignee = record.take("assignee", "").strip()
    todo = TodoItem(
        todo_id,
        "\n\nComment:\n".join([record.take_text(_SECTIONS), *filter(None, comments)]),
        "done" if status == "closed" else "open",
        _priority(record, todo_id, report),
        after,
        claimed_by=report.name(assignee) if assignee else None,
        not_before=not_before,
        evidence=report.fit(record.take("close_reason", ""), todo_id, values.MAX_EVIDENCE_BYTES),
    )
    if kind not in ("", "task", "gate"):
        report.unused(["issue_type"], todo_id)
    record.finish(report, todo_id)
    return Node(
        where, todo, parents, hold, is_gate=kind == "gate", detail=Detail(line=line, has_fixed_id=True)
    )
