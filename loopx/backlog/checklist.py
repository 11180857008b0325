"""Our own Markdown checklist, which reads back exactly."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from loopx.backlog import outline
from loopx.backlog.items import Detail, Place, TodoItem
from loopx.backlog.report import invalid
from loopx.control_plane.model import values
from loopx.errors import LoopxError

_TICKS = {"open": " ", "done": "x", "cancelled": "-"}
# What the trailing comment may hold, and the check on each value.
_FIELDS: dict[str, Callable[[Any], None]] = {
    "todo_id": values.identifier,
    "after": values.identifier,
    "verify": values.system_text,
    "required_capabilities": values.capability,
    "target_capabilities": values.capability,
    "write_scopes": values.system_text,
    "claimed_by": values.identifier,
    "excluded_agents": values.identifier,
    "not_before": values.between(0),
    "evidence": values.evidence,
}
# A todo's place in a numbered plan has fields of its own in the comment.
_ORDER = re.compile(r" (?:place=(?P<series>[\w.]+):(?P<rank>[0-9]{1,9})|(?P<word>optional|never-waits))(?= )")
_DEFAULTS = TodoItem._field_defaults
_ESCAPES = (
    (re.compile(r"\\|&(?=#)|(?<=<)!(?=--)"), lambda found: "\\" + found[0]),
    (re.compile(outline.CHECK_START), lambda found: found[0][:-1] + "\\:"),
    # Markdown drops control characters, white space at a line's ends and runs of blank lines.
    (
        re.compile(r"(?m)[\0-\t\v-\x1f\x7f-\x9f\u2028\u2029]|^[^\S\n]|[^\S\n]$|\A\n|\n\Z|(?<=\n\n)\n"),
        lambda found: f"&#{ord(found[0])};",
    ),
    # A later line must not start a list, a heading or any other block.
    (
        re.compile(r"(?m)\n(?:[0-9]+(?=[.)])|(?=[-+*](?:\s|$)|[-*_= ]+$|[#><|\[]|```|~~~))"),
        lambda found: found[0] + "\\",
    ),
)
_ESCAPED = re.compile(r"\\([!-/:-@\[-`{-~])|&#([1-4]?[0-9]{1,4});")  # stops short of the surrogates


def restore(todo: TodoItem, entry: outline.ListEntry) -> TodoItem:
    """The todo as it was exported: its text unescaped, with the fields of its comment."""
    fields = _fields(entry)
    if todo.verify:
        fields["verify"] = todo.verify
    return todo._replace(text=_ESCAPED.sub(lambda found: found[1] or chr(int(found[2])), todo.text), **fields)


def restore_order(detail: Detail, entry: outline.ListEntry) -> Detail:
    found = list(_ORDER.finditer(f"{entry.export_comment} "))
    places = [Place(one["series"], int(one["rank"])) for one in found if one["series"]]
    words = {one["word"] for one in found}
    return detail._replace(
        places=[*detail.places, *places],
        waits="never-waits" not in words,
        is_optional=detail.is_optional or "optional" in words,
    )


def _fields(entry: outline.ListEntry) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for pair in _ORDER.sub("", f"{entry.export_comment} ").split()[1:]:
        key, _, value = pair.partition("=")
        try:
            many = _DEFAULTS.get(key) == ()
            words = [unquote(word, errors="strict") for word in (value.split(",") if many else [value])]
            found = tuple(float(word) if key == "not_before" else word for word in words)
            for one in found:
                _FIELDS[key](one)
        except (KeyError, ValueError, LoopxError):
            raise invalid(f"line {entry.line}: the comment cannot hold {values.cut(pair, 80)}") from None
        fields[key] = found if many else found[0]
    return fields


def write(title: str, todos: Iterable[TodoItem], details: Mapping[str, Detail]) -> str:
    """A checklist that reads back as the same todos. What it shows is stored once, so edits count."""
    items = (_item(todo, details.get(todo.todo_id, Detail())) for todo in todos)
    return f"# {_escape(' '.join(title.split()))}\n\n" + "".join(items)


def _item(todo: TodoItem, detail: Detail) -> str:
    fields = {key: getattr(todo, key) for key in _FIELDS}
    check = ""
    verify = todo.verify
    if verify and verify.isprintable() and verify == verify.strip() and not re.search("`|<!--", verify):
        check = f"  - verify: `{fields.pop('verify')}`\n"
    pairs = []
    for key, value in fields.items():
        words = value if _DEFAULTS.get(key) == () else [value]
        if words and value != _DEFAULTS.get(key):
            pairs.append(f"{key}={','.join(quote(str(word), safe='/:*') for word in words)}")
    pairs += [f"place={place.series}:{place.rank}" for place in detail.places]
    if detail.places and not detail.waits:
        pairs.append("never-waits")
    if detail.is_optional:
        pairs.append("optional")
    text = re.sub(r"\n(?!\n)", "\n  ", _escape(todo.text))
    return f"- [{_TICKS[todo.status]}] [{todo.priority}] {text} <!-- loopx {' '.join(pairs)} -->\n{check}"


def _escape(text: str) -> str:
    for pattern, replace in _ESCAPES:
        text = pattern.sub(replace, text)
    return text
