"""What `plan` and `todo import` return, and how other results show a plan."""

from typing import NotRequired, TypedDict

from loopx.control_plane.model.vocabulary import TodoStatus
from loopx.runtime.results.base import Changed, ListPage, Ok


class SectionView(TypedDict):
    title: str
    text: str


class PlanView(TypedDict):
    file: str
    title: str
    preamble: str
    context: list[SectionView]


class SourceView(TypedDict):
    file: str
    line: int | None
    headings: list[SectionView]
    whole_text: str | None  # if the todo could not hold all of it


class Imported(Changed):
    format: str
    added: int
    gates_added: int
    monitors_added: int
    already_there: int
    not_carried: list[str]


class PlanRow(TypedDict):
    todo_id: str
    title: str
    status: TodoStatus
    priority: str
    line: int
    headings: list[str]
    steps: int
    after: list[str]
    follows: list[str]  # the items just before it in the numbered order
    verify: str | None
    is_optional: bool


class PlanShown(ListPage):
    format: str
    title: str
    verify: str | None
    todos: list[PlanRow]
    open: int
    rounds: int
    widest: int
    preamble: str
    context: list[SectionView]
    gates: list[str]
    not_carried: list[str]


class PlanSynced(Changed):
    plan: str
    added: list[str]
    removed: list[str]
    ticked: list[str]
    restored: list[str]
    changed: list[str]
    edits: list[str]
    held: list[str]
    gate_id: str | None
    not_carried: list[str]


class PlanDrafted(Ok):
    file: str
    todos: int
    checked: int  # those with a check of their own
    cost_usd: float | None
    next: NotRequired[str]
