"""What `gate`, `monitor` and `inbox` return."""

from typing import Literal, TypedDict

from loopx.control_plane.model.vocabulary import (
    AnswerDecision,
    Author,
    GateCause,
    GateDecision,
    MessageStatus,
    Observation,
)
from loopx.control_plane.shapes import Settlement
from loopx.runtime.results.base import Changed, ListPage, Ok


class GateView(TypedDict):
    gate_id: str
    question: str
    blocks: list[str]
    blocks_agents: list[str]
    is_global: bool
    cause: GateCause
    asked_at: str | None
    decision: GateDecision | None
    text: str


class GateAsked(Changed):
    gate_id: str
    added: bool


class GateAnswered(Changed):
    gate_id: str
    decision: AnswerDecision
    replayed: bool


class Gates(ListPage):
    gates: list[GateView]


class MonitorView(TypedDict):
    monitor_id: str
    text: str
    cadence: float
    due_at: str
    probe: str | None
    on_change: str | None
    expires_at: str | None
    watch_only: bool
    unchanged_limit: int | None
    result: str
    unchanged: int
    failures: int
    added_by: Author


class MonitorAdded(Changed):
    monitor_id: str
    added: bool


class Poll(TypedDict):
    observation: Observation | Literal["superseded"]
    changed: bool
    created: list[str]
    result: str | None


class Polled(Changed, Poll):
    monitor_id: str
    replayed: bool


class PollSettled(Settlement):
    monitor_id: str
    changed: bool


class PollPreview(Ok):
    monitor_id: str
    would_run: str


class Monitors(ListPage):
    monitors: list[MonitorView]


class MonitorRemoved(Changed):
    monitor_id: str
    removed: bool


class MessageView(TypedDict):
    message_id: str
    text: str
    sent_at: str
    status: MessageStatus
    reply: str


class MessageSent(Changed):
    message_id: str
    added: bool


class Messages(ListPage):
    messages: list[MessageView]
