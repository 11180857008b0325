"""What `replay`, `explain`, `doctor`, `export`, `restore` and `schema` return."""

from typing import Any, NotRequired, TypedDict

from loopx.control_plane.model.reasons import ReasonCode
from loopx.control_plane.model.verdict import VerdictSummary
from loopx.runtime.results.base import AboutGoal, Changed, MayFail, Ok


class Mismatch(TypedDict):
    revision: int
    recorded: object
    replayed: object


class Replayed(MayFail):
    replayed: int
    total: int
    mismatches: list[Mismatch]
    other_policy: int


class LayerTrace(TypedDict):
    layer: str
    saw: object
    did: str


class CandidateView(TypedDict):
    subject: str | None
    reason_code: ReasonCode
    reason: str


class WhyNot(TypedDict):
    todo_id: str
    chosen: bool
    reason: str


class Explained(Ok, VerdictSummary):
    at: str
    should_run: bool
    reason: str
    layers: list[LayerTrace]
    candidates: list[CandidateView]
    todo: WhyNot | None


class PastExplained(Explained):
    recorded: VerdictSummary
    other_policy: bool


class Problem(TypedDict):
    goal_id: str | None
    check: str
    problem: str


class Examined(MayFail):
    goals: int
    revisions: int
    problems: list[Problem]
    repairs: list[str]


class Exported(AboutGoal):
    output: str
    revisions: int


class Restored(Changed):
    revisions: int


class Schemas(Ok):
    schema: NotRequired[dict[str, Any]]
    schemas: NotRequired[dict[str, dict[str, Any]]]
