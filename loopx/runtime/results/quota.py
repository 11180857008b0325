"""What `quota`, `scheduler` and `bind-agent-thread` return, beside packets and settlements."""

from typing import TypedDict

from loopx.control_plane.model.reasons import GoalState
from loopx.control_plane.shapes import Quota, Used
from loopx.runtime.results.base import AboutGoal, Changed, Ok


class QuotaShown(AboutGoal):
    state: GoalState
    reason: str | None
    quota: Quota
    used: Used


class RankedGoal(TypedDict):
    goal_id: str
    should_run: bool
    state: GoalState
    unused_share: float
    allowed_slots: int
    spent_slots: int


class RankedGoals(Ok):
    goals: list[RankedGoal]
    total: int


class Voided(Changed):
    turn_instance_id: str
    voided: bool
    replayed: bool


class CooldownSet(Changed):
    cooldown_until: str | None


class Scheduled(Changed):
    applied_rrule: str | None


class ThreadBound(Changed):
    thread_id: str
    agent_id: str
    bound: bool
