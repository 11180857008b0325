"""The original LoopX's ACTIVE_GOAL_STATE.md: a checklist with percent-encoded fields in comments."""

import re
from urllib.parse import unquote

from loopx.backlog import outline, units
from loopx.backlog.graph import Node, link
from loopx.backlog.items import Backlog, Detail, MonitorItem, TodoItem
from loopx.backlog.record import SourceRecord
from loopx.backlog.report import ImportReport, invalid, parsed
from loopx.control_plane.model import values
from loopx.control_plane.model.vocabulary import TodoStatus
from loopx.errors import LoopxError

_CLOSED: dict[str, TodoStatus] = {"done": "done", "cancelled": "cancelled", "superseded": "cancelled"}


def read(text: str) -> Backlog:
    report = ImportReport()
    report.add("The goal's objective, settings and notes, left out", "all but its todos")
    items: list[tuple[Node, SourceRecord]] = []
    monitors: dict[str, MonitorItem] = {}
    document = outline.read(text, checks=False)  # agents wrote these texts: none is a command
    for entry in units.every_item(document, report):
        record = _record(entry)
        if not record.fields and "todo" not in entry.section.lower():
            report.add("Items outside the todo sections, left out", record.where)
            continue
        kind = record.take("task_class", "")
        node = _node(entry, record, kind, report)
        if kind != "continuous_monitor" or node.todo.status != "open":
            items.append((node, record))
        elif node.hold or node.todo.after:
            report.add("Monitors that are not active, left out", node.todo.todo_id)
        elif node.todo.todo_id in monitors:
            raise invalid(f"{record.where} repeats the id {node.todo.todo_id}")
        else:
            monitors[node.todo.todo_id] = _monitor(node.todo, record, report)
    backlog = link("original-loopx", _connect(items), report)
    gates = list(backlog.gates)
    records = {node.todo.todo_id: record for node, record in items}
    for index, gate in enumerate(gates):
        if fields := records.get(gate.gate_id):
            agents, is_global = _names(fields, "blocks_agent", report), _flag(fields, "global_gate")
            gates[index] = gate._replace(blocks_agents=agents, is_global=is_global)
    for key, record in records.items():
        record.finish(report, key)
    return backlog._replace(gates=gates, monitors=list(monitors.values()), not_carried=report.sentences())


def _record(entry: outline.ListEntry) -> SourceRecord:
    words = [word for text in entry.comments if re.match(r"loopx:todo\s", text) for word in text.split()[1:]]
    pairs = [word.partition("=") for word in words]
    try:
        fields = {key: unquote(value, errors="strict") for key, _, value in pairs}
    except UnicodeDecodeError:
        raise invalid(f"line {entry.line}: a percent-encoded value is not UTF-8") from None
    if len(fields) < len(pairs):
        raise invalid(f"line {entry.line}: the item has a field twice, or two loopx:todo comments")
    return SourceRecord(fields, f"line {entry.line}")


def _node(entry: outline.ListEntry, record: SourceRecord, kind: str, report: ImportReport) -> Node:
    todo_id = report.name(record.take("todo_id", "") or entry.old_id)
    status = record.take("status", "open").lower()
    if status == "open":  # a tick made by hand leaves the comment behind
        status = {"x": "done", "X": "done", "-": "deferred"}.get(entry.tick or "", status)
    when = record.take("resume_when", "")
    condition, _, argument = when.partition(":")
    if when and condition not in ("todo_done", "resume_at"):
        hold = f"waiting for {when}"
    elif status == "open" or (status == "deferred" and argument):
        hold = "a blocker" if kind == "blocker" else ""
    else:
        hold = f"marked {status}"
    priority = record.take("priority", "").upper()
    notes = [f"{key.title()}: {note}" for key in ("note", "reason") if (note := record.take(key, ""))]
    todo = TodoItem(
        todo_id,
        "\n\n".join([entry.full_text, *notes]),
        _CLOSED.get(status, "open"),
        priority if re.fullmatch("P[0-4]", priority) else entry.priority,
        [report.name(argument)] if condition == "todo_done" else [],
        required_capabilities=_names(record, "required_capabilities", report),
        target_capabilities=_names(record, "target_capabilities", report),
        write_scopes=_words(record, "required_write_scopes"),
        claimed_by=report.name(agent) if (agent := record.take("claimed_by", "")) else None,
        excluded_agents=_names(record, "excluded_agents", report),
        not_before=parsed(values.instant, argument, record.where) if condition == "resume_at" else None,
        evidence=report.fit(record.take("evidence", ""), todo_id, values.MAX_EVIDENCE_BYTES),
    )
    for_owner = re.search(r"(?im)^(user todo|owner review)", entry.section)
    is_gate = record.take("role", "") == "user" or kind.startswith("user_") or bool(for_owner)
    return Node(
        record.where, todo, hold=hold, is_gate=is_gate, detail=Detail(line=entry.line, has_fixed_id=True)
    )


def _connect(items: list[tuple[Node, SourceRecord]]) -> list[Node]:
    """Add the waits that other items declare: by naming a todo, or a decision that it requires."""
    status = {node.todo.todo_id: node.todo.status for node, _ in items}
    unblockers: dict[str, list[str]] = {}
    deciders: dict[str, list[str]] = {}
    approved: dict[str, bool] = {}
    for node, record in items:
        if status.get(record.fields.get("unblocks_todo_id", "")) == "open":
            unblockers.setdefault(record.take("unblocks_todo_id", ""), []).append(node.todo.todo_id)
        scope, outcome = record.take("decision_scope", ""), record.fields.get("decision_outcome")
        if node.todo.status == "open":
            deciders.setdefault(scope, []).append(node.todo.todo_id)
        else:
            approved[scope] = approved.get(scope, True) and outcome == "approve"
    nodes = []
    for node, record in items:
        after, hold = [*node.todo.after, *unblockers.get(node.todo.todo_id, ())], node.hold
        for scope in _words(record, "required_decision_scopes"):
            after += deciders.get(scope, ())
            if scope not in deciders and not approved.get(scope):
                hold = f"waiting for a decision on {scope}"
        for missing in (target for target in after if target not in status):
            hold = f"waiting for {missing}, which is not a todo in the file,"
        nodes.append(node._replace(todo=node.todo._replace(after=after), hold=hold))
    return nodes


def _monitor(todo: TodoItem, record: SourceRecord, report: ImportReport) -> MonitorItem:
    try:
        cadence = values.duration(record.take("cadence", ""))
    except LoopxError:
        cadence = values.HOUR
        report.add("Monitors without a readable cadence, set to 1h", todo.todo_id)
    due, end = (
        parsed(values.instant, record.take(key, ""), record.where) for key in ("next_due_at", "expires_at")
    )
    text, watch_only = report.fit(todo.text, todo.todo_id), _flag(record, "watch_only")
    todo_only = [
        key for key, default in TodoItem._field_defaults.items() if getattr(todo, key) not in (default, [])
    ]
    report.unused((f"a monitor's {key}" for key in todo_only), todo.todo_id)
    record.finish(report, todo.todo_id)
    return MonitorItem(todo.todo_id, text, cadence, watch_only, due, end)


def _flag(record: SourceRecord, key: str) -> bool:
    return record.take(key, "").lower() == "true"


def _words(record: SourceRecord, key: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, record.take(key, "").split(","))))


def _names(record: SourceRecord, key: str, report: ImportReport) -> tuple[str, ...]:
    check = values.capability if key.endswith("capabilities") else values.identifier
    return tuple(report.name(word, check) for word in _words(record, key))
