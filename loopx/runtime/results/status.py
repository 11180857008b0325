"""What `status` returns."""

from typing import TypedDict

from loopx.control_plane.model.outcomes import Outcome
from loopx.control_plane.model.reasons import GoalState
from loopx.control_plane.model.vocabulary import GoalStatus
from loopx.control_plane.shapes import Quota, Used
from loopx.runtime.results.base import Ok
from loopx.runtime.results.goals import TodoCounts
from loopx.runtime.results.notices import NoticeView


class Holder(TypedDict):
    agent_id: str
    subject: str
    title: str
    turn: int | None  # its number; a task lease has none
    text: str
    expires_at: str


class BudgetLimits(TypedDict):
    turns: int | None
    tokens: int | None
    cost_usd: float | None


class CostFacts(TypedDict):
    """How far `used.cost_usd` can be trusted."""

    unknown_turns: int
    is_estimate: bool


class LatestTurn(TypedDict):
    number: int | None
    at: str
    agent_id: str
    subject: str
    title: str
    outcome: Outcome
    stalled: bool
    evidence: str


class SubjectSignal(TypedDict):
    subject: str
    title: str
    kind: str
    message: str


class GoalStatusView(TypedDict):
    goal_id: str
    objective: str
    status: GoalStatus
    branch: str | None
    now: str
    state: GoalState
    should_run: bool
    reason: str
    next: str | None
    until: str | None
    todos: TodoCounts
    holders: list[Holder]
    holders_total: int
    monitors: int
    unanswered_messages: int
    quota: Quota
    used: Used
    cost: CostFacts
    limits: BudgetLimits
    recent_outcomes: str
    latest_turns: list[LatestTurn]
    signals: list[SubjectSignal]
    needs_owner: list[NoticeView]
    needs_owner_total: int
    news: list[str]
    news_total: int
    refused: list[str]


class StatusShown(Ok):
    goals: list[GoalStatusView]
    total: int
