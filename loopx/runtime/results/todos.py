"""What `todo`, `task-lease`, `check` and `revert` return."""

from typing import NotRequired, TypedDict

from loopx.control_plane.model.records import Answer, Attempt
from loopx.control_plane.model.vocabulary import Author, Flag, Priority, ProofLevel, TodoStatus
from loopx.control_plane.shapes import Check, NextEffect, Receipted
from loopx.runtime.results.base import Changed, ListPage, MayFail, Ok
from loopx.runtime.results.plans import SourceView


class TodoView(TypedDict):
    todo_id: str
    text: str
    priority: Priority
    created_at: str
    status: TodoStatus
    added_by: Author
    owners_text: str | None  # if an agent has rewritten it
    after: list[str]
    cancelled_after: list[str]
    is_optional: bool
    verify: str | None
    verify_by_agent: bool
    required_capabilities: list[str]
    target_capabilities: list[str]
    granted_capabilities: list[str]
    write_scopes: list[str]
    claimed_by: str | None
    excluded_agents: list[str]
    not_before: str | None
    closed_at: str | None
    evidence: str
    proof: ProofLevel | None  # of a done todo
    flags: list[Flag]
    commit: str | None


class LeaseView(TypedDict):
    agent_id: str
    version: int
    expires_at: str
    write_scopes: list[str]
    turn_instance_id: str | None


class TodoAdded(Changed):
    todo_id: str
    added: bool


class TodoUpdated(Changed):
    todo_id: str
    todo: TodoView


class TodoMoved(Changed):
    todo_id: str
    status: TodoStatus


class TodoCompleted(TodoMoved):
    check: Check | None


class Reverted(TodoMoved):
    commit: str | None
    to_merge: str


class TodoShown(Ok):
    source: SourceView | None
    follows: str | None  # an open todo that the plan's order puts first
    todo_id: str
    todo: TodoView
    lease: LeaseView | None
    attempts: list[Attempt]
    gate_answers: list[Answer]


class TodoRow(TypedDict):
    todo_id: str
    priority: Priority
    status: TodoStatus
    text: str
    after: list[str]
    claimed_by: str | None
    held_by: str | None
    follows: str | None
    is_optional: bool
    depth: NotRequired[int]


class Todos(ListPage):
    todos: list[TodoRow]


class LeaseSettled(Receipted):
    goal_id: str
    next_effect: NextEffect
    todo_id: str
    version: int | None
    lease: LeaseView | None
    held: bool
    replayed: bool


class Checked(MayFail):
    checks: list[Check]
    note: NotRequired[str]
