"""What `run`, `settings`, `install`, `hook` and `demo` return."""

from typing import Literal, TypedDict

from loopx.control_plane.model.outcomes import Outcome
from loopx.control_plane.model.vocabulary import GoalStatus
from loopx.runtime.results.base import MayFail, Ok
from loopx.runtime.results.notices import NoticeView


class RunSummary(MayFail):
    goal_id: str
    stopped: str
    reason: str
    turns: int
    outcomes: dict[Outcome, int]
    tokens: int
    cost_usd: float | None
    seconds: float
    logs: str | None
    branch: str | None
    summary: list[str]  # where the goal stands, in sentences
    needs_owner: list[NoticeView]
    needs_owner_total: int
    next_command: str | None


class RunPreview(Ok):
    would_do: str


class Setting(TypedDict):
    key: str
    value: object
    source: str


class Settings(Ok):
    settings: list[Setting]
    held: str | None


class Uninstalled(Ok):
    host: str
    changed: list[str]


class Installed(Uninstalled):
    trust: str
    then: str


class HookContext(TypedDict):
    hookEventName: str
    additionalContext: str


class HookAnswer(TypedDict, total=False):
    decision: Literal["block"]
    reason: str
    hookSpecificOutput: HookContext


class StoryLine(TypedDict):
    command: str | None
    says: str


class Demonstrated(Ok):
    goal_status: GoalStatus
    todos_done: int
    turns: int
    failed_checks: int
    conflicts: int
    replays: int
    branch: str
    story: list[StoryLine]
