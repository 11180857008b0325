"""What `init` and `goal` return."""

from typing import TypedDict

from loopx.control_plane.model.vocabulary import GoalStatus
from loopx.control_plane.shapes import Step, Used
from loopx.runtime.results.base import AboutGoal, Changed, Ok
from loopx.runtime.results.plans import PlanView


class GoalView(TypedDict):
    goal_id: str
    objective: str
    created_at: str
    status: GoalStatus
    root: str
    plan: str | None
    unordered: bool
    branch: str | None
    compute: float
    window_hours: float
    allowed_slots: int
    max_turns: int | None
    max_tokens: int | None
    max_cost_usd: float | None
    deadline: str | None
    verify: str | None
    check_timeout: float
    repeat_limit: int
    tool_repeat_limit: int
    stall_limit: int
    goal_stall_limit: int
    todo_turn_limit: int
    unchanged_limit: int
    agent_work_limit: int


class GoalChanged(Changed):
    goal: GoalView


class GoalCreated(GoalChanged):
    created: bool
    state_dir: str
    ordered_steps: list[Step]


class GoalRow(TypedDict):
    goal_id: str
    status: GoalStatus
    objective: str


class Goals(Ok):
    goals: list[GoalRow]
    total: int


class TodoCounts(TypedDict):
    open: int
    done: int
    cancelled: int


class GoalShown(AboutGoal):
    plans: list[PlanView]
    goal: GoalView
    used: Used
    todos: TodoCounts


class StatusChanged(Changed):
    status: GoalStatus


class GoalClosed(StatusChanged):
    left_open: int
