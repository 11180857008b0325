"""A plan that was read, as the records that the next version of it is compared with."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from loopx.backlog import identity
from loopx.backlog.items import Backlog, Detail, Section, TodoItem
from loopx.control_plane.model.plan_records import PlanDocument, PlanItem, item_key
from loopx.control_plane.model.state import State, Table
from loopx.control_plane.model.values import MAX_EVIDENCE_BYTES, cut, fingerprint
from loopx.runtime.plans import ticking
from loopx.system import secrets

Row = TypeVar("Row")
KEPT_REMOVED = 1000
LONGEST_TEXT = MAX_EVIDENCE_BYTES  # the file has the rest
# What a file can say about a todo, and what it means by saying nothing.
UNSAID: dict[str, Any] = {
    "text": "",
    "status": "open",
    "priority": "P2",
    "after": [],
    "verify": None,
    "required_capabilities": [],
    "target_capabilities": [],
    "write_scopes": [],
    "claimed_by": None,
    "excluded_agents": [],
    "not_before": None,
    "waits": True,
    "is_optional": False,
}


class Recorded(NamedTuple):
    document: PlanDocument
    items: dict[str, PlanItem]


def masked(plan: Backlog, *, is_agents: bool) -> Backlog:
    """Only the owner's own todos and checks are kept with any secrets in them."""
    known = secrets.known_secrets()
    details = {
        name: detail._replace(title=secrets.mask(detail.title, known))
        for name, detail in plan.details.items()
    }
    # An id may be made of its title's first words.
    names = {
        name: f"todo-{fingerprint(name)[:6]}"
        for name, one in details.items()
        if one.title != plan.details[name].title and not (one.label or one.has_fixed_id)
    }
    plan = plan._replace(details=details)
    if names:
        plan = identity.rename(plan, {name: names.get(name, name) for name in details})
    if not is_agents:
        return plan

    def mask(text: str | None) -> Any:
        return text and secrets.mask(text, known)

    todos = [
        item._replace(text=mask(item.text), verify=mask(item.verify), evidence=mask(item.evidence))
        for item in plan.todos
    ]
    gates = [gate._replace(question=mask(gate.question)) for gate in plan.gates]
    monitors = [monitor._replace(text=mask(monitor.text)) for monitor in plan.monitors]
    return plan._replace(todos=todos, gates=gates, monitors=monitors, verify=mask(plan.verify))


def record(plan: Backlog, source: str) -> Recorded:
    known = secrets.known_secrets()

    def kept(text: str) -> str:
        return cut(secrets.mask(text, known), LONGEST_TEXT)

    sections: dict[Section, int] = {}
    items, series = {}, _series_names(plan, source)
    for seen, todo in zip(identity.remember(plan), plan.todos, strict=True):
        detail = plan.details[todo.todo_id]
        items[todo.todo_id] = PlanItem(
            seen.position,
            seen.title,
            seen.where,
            _says(todo, detail, plan.details, fingerprint(seen.title, seen.digest)),
            seen.label,
            seen.digest,
            detail.line,
            "" if source.endswith(detail.file) else detail.file,
            [sections.setdefault(section, len(sections)) for section in detail.headings] or (),
            {series[place.series]: place.rank for place in detail.places},
            kept(detail.text) if todo.text.endswith("…") and len(detail.text) > len(todo.text) else "",
        )
    document = PlanDocument(
        kept(plan.title),
        kept(plan.preamble),
        [[kept(section.title), kept(section.text)] for section in sections] or (),
        [[kept(section.title), kept(section.text)] for section in plan.context] or (),
        plan.verify,
        fingerprint(*((name, item.places) for name, item in items.items() if item.places)),
        [gate.gate_id for gate in plan.gates] or (),
    )
    return Recorded(document, items)


def _series_names(plan: Backlog, source: str) -> dict[str, str]:
    """Names that survive a reworded heading, and that no other file has."""
    found = dict.fromkeys(place.series for detail in plan.details.values() for place in detail.places)
    return {series: f"{fingerprint(source)[:6]}.{number}" for number, series in enumerate(found)}


def _says(todo: TodoItem, detail: Detail, details: Mapping[str, Detail], words: str) -> dict[str, Any]:
    """`words` stands for the text, and unlike it stays the same through ticks and renumbering."""
    fields = {
        **todo._asdict(),
        "text": words,
        "after": awaited(todo, details),
        "waits": detail.waits,
        "is_optional": detail.is_optional,
    }
    plain = ((name, as_stored(fields[name])) for name in UNSAID)
    return {name: value for name, value in plain if value != UNSAID[name]}


def awaited(todo: TodoItem, details: Mapping[str, Detail]) -> list[str]:
    """Its `after`, less its optional children."""
    others = ((name, details.get(name)) for name in todo.after)
    return [
        name for name, other in others if not (other and other.is_optional and other.parent == todo.todo_id)
    ]


def as_stored(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def store(state: State, source: str, recorded: Recorded) -> None:
    closed = ((name, item) for name, item in recorded.items.items() if name not in state.todos)
    removed = [(item.removed_at, name) for name, item in closed if item.removed_at]
    forgotten = {name for _, name in sorted(removed, reverse=True)[KEPT_REMOVED:]}
    for name, item in recorded.items.items():
        if name in forgotten:
            state.plan_items.pop(item_key(source, name), None)
        else:
            _put(state.plan_items, item_key(source, name), item)
    _put(state.plan_documents, source, recorded.document)


def store_marks(state: State, plan: Backlog, *, is_folder: bool) -> None:
    marked = {name: detail for name, detail in plan.details.items() if detail.marks}
    for name in [name for name in state.plan_marks if name not in marked]:
        del state.plan_marks[name]
    for name, detail in marked.items():
        _put(state.plan_marks, name, ticking.pack(detail.file if is_folder else "", detail.marks))


def _put(table: Table[Row], key: str, row: Row) -> None:
    """Leave an equal row alone, so that a small edit makes a small commit."""
    if table.get(key) != row:
        table[key] = row
