"""Backlog.md: one task in each file, with its id, title and status in front matter."""

import re
from collections.abc import Mapping

import yaml

from loopx.backlog import markdown
from loopx.backlog.graph import Node, link
from loopx.backlog.items import Backlog, Detail, LineMark, TodoItem
from loopx.backlog.report import ImportReport, invalid
from loopx.control_plane.model import values
from loopx.control_plane.model.vocabulary import TodoStatus

_PRIORITIES = {"high": "P1", "medium": "P2", "low": "P3"}
_CLOSED: dict[str, TodoStatus] = {"done": "done", "won't do": "cancelled", "cancelled": "cancelled"}
_RUNNABLE = ("to do", "todo", "in progress")
_NUMBER = r"(?:[A-Za-z]+-)?([0-9]{1,9}(?:\.[0-9]{1,9})*)"
_SIGNS = (rf"(?m)^id: +[\"']?{_NUMBER}[\"']?(?!\S)", "(?m)^title:", "(?m)^status:")
# Backlog.md accepts `assignee: @sam`, where YAML wants quotes.
_PEOPLE = re.compile(r"(?m)^(?:assignee|reporter):.*(?:\n[ \t-].*)*")
_STATUS = re.compile(r"(status:[ \t]*+[\"']?)(.*[^\s\"'])(.*)")
_MARKER = re.compile(r"(?m)^<!-- [A-Z_:]+ -->\n?")


def is_task(text: str) -> bool:
    """Told without parsing, so that a task with broken YAML is refused and does not pass for a plan."""
    return all(re.search(sign, _front_matter(text)) for sign in _SIGNS)


def read(files: Mapping[str, str], report: ImportReport) -> Backlog:
    """`files` maps a name to its text, for each of which `is_task` holds."""
    fields = {name: _fields(name, text) for name, text in files.items()}
    ids = {name: fields[name]["id"] for name in files}
    # Links ignore case, and outlive a change of the project's prefix.
    known = {_number(source): source for source in ids.values()} | {one.lower(): one for one in ids.values()}
    names = sorted(files, key=lambda name: [int(part) for part in _number(ids[name]).split(".")])
    nodes = []
    for name in names:
        with values.about(name if len(files) > 1 else "the task"):
            nodes.append(_task(name, files[name], fields[name], known, report))
    backlog = link("backlog.md", nodes, report)
    if len(nodes) == 1:
        return backlog._replace(title=backlog.details[nodes[0].todo.todo_id].title)
    return backlog


def _task(name: str, text: str, fields: dict[str, str], known: dict[str, str], report: ImportReport) -> Node:
    def links(key: str) -> list[str]:
        sources = re.findall(r"\w[\w.-]*", fields.get(key, ""))
        return [report.name(known.get(one.lower()) or known.get(_number(one), one)) for one in sources]

    markdown.parse(text)  # refuses a half-saved file
    body = _MARKER.sub("", text[len(_front_matter(text)) :]).strip()
    status = fields["status"].lower()
    todo = TodoItem(
        report.name(fields["id"]),
        f"{fields['title'] or name}\n\n{body}".strip(),
        _CLOSED.get(status, "open"),
        _PRIORITIES.get(fields.get("priority", "").lower(), "P2"),
        links("dependencies"),
    )
    used = ("id", "title", "status", "priority", "dependencies", "parent_task_id")
    report.unused((key for key in fields if key not in used and fields[key]), todo.todo_id)
    marks = [
        LineMark(number, found[1], found[3], "Done", "To Do")
        for number, line in enumerate(_front_matter(text).split("\n"), 1)
        if (found := _STATUS.fullmatch(line))
    ]
    detail = Detail(file=name, line=1, has_fixed_id=True, marks=marks)
    return Node(
        name, todo, links("parent_task_id"), "" if status in _RUNNABLE else f"marked {status}", detail=detail
    )


def _front_matter(text: str) -> str:
    front = markdown.FRONT_MATTER.match(text)
    return front[0] if front else ""


def _fields(name: str, text: str) -> dict[str, str]:
    """Each field on one line. The base loader keeps every value as text, so the id 2.10 is not 2.1."""
    source = _PEOPLE.sub(lambda found: found[0].replace("@", ""), _front_matter(text).rpartition("\n")[0])
    try:
        fields = yaml.load(source, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise invalid(f"the front matter of {name} is not valid YAML: {_flat(str(error))}") from None
    is_complete = isinstance(fields, dict) and {"id", "title", "status"} <= fields.keys()
    if not (is_complete and _number(_flat(fields["id"]))):
        raise invalid(f"the front matter of {name} needs an id, a title and a status")
    return {key: _flat(value) for key, value in fields.items()}


def _flat(value: object) -> str:
    parts = value if isinstance(value, list) else [value]
    return " ".join(word for part in parts if isinstance(part, str) for word in part.split())


def _number(source: str) -> str:
    found = re.fullmatch(_NUMBER, source)
    return found[1] if found else ""
