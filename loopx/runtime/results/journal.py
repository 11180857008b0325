"""What `log`, `history` and `evidence` return."""

from typing import Literal, NotRequired, TypedDict

from loopx.control_plane.model.outcomes import Outcome
from loopx.control_plane.model.reasons import ReasonCode
from loopx.control_plane.model.vocabulary import GoalStatus
from loopx.control_plane.shapes import Check, Receipt
from loopx.runtime.results.base import AboutGoal, Ok


class HistoryEvent(TypedDict):
    """A commit's heading. The keys that follow it depend on the event."""

    revision: int
    at: str
    actor: str
    event: str
    subject: str | None
    title: NotRequired[str]
    turn: NotRequired[int | None]  # its number
    turn_instance_id: NotRequired[str]
    outcome: NotRequired[str]
    reason_code: NotRequired[ReasonCode]
    text: NotRequired[str]
    evidence: NotRequired[str]
    check: NotRequired[Check | Literal["passed", "failed"]]
    tokens: NotRequired[int]
    cost_usd: NotRequired[float | None]
    receipts: NotRequired[list[Receipt]]


class History(Ok):
    events: list[HistoryEvent]
    next_before: int | None


class EvidencePage(Ok):
    evidence: list[HistoryEvent]
    next_before: int | None


class TurnRow(TypedDict):
    number: int
    turn_instance_id: str
    began_at: str
    seconds: float  # until its report, or so far
    agent_id: str
    host: str | None
    subject: str
    title: str
    outcome: Outcome | None
    is_running: bool  # also for the moments in which an agent goes on after its report
    is_charged: bool
    stalled: bool
    voided: bool
    tokens: int
    cost_usd: float | None
    is_estimate: bool
    commit: str | None


class Log(AboutGoal):
    goal_status: GoalStatus
    branch: str | None
    turns: list[TurnRow]
    total: int
    next_before: int | None


ActionKind = Literal["said", "printed", "ran", "noted", "refused", "error", "check", "landing"]


class TurnAction(TypedDict):
    at: str
    kind: ActionKind
    text: str
    output: str
    failed: bool


class TurnShown(AboutGoal):
    turn: TurnRow
    actions: list[TurnAction]
    transcript: str | None  # the file
    note: str | None  # why there is no transcript
    evidence: str
    left_open: str | None
    created: list[str]  # the titles of the todos and questions that it left
