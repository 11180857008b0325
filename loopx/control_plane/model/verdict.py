"""What a decision is asked, and what it answers."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from loopx.control_plane.model.reasons import TABLE, Action, DecisionWord, GoalState, ReasonCode, ReasonRow
from loopx.control_plane.model.records import Gate

POLICY_VERSION = 2  # raise it whenever the same input could get another verdict


class Request(NamedTuple):
    """The journal stores this as a list, so new fields go at the end."""

    agent_id: str | None  # None asks as the owner, who looks past claims
    capabilities: Sequence[str] = ()
    turn_instance_id: str | None = None
    todo_id: str | None = None
    slots: int = 1
    settled: bool = False  # the named turn is in the archive
    closes_goal: bool = False  # the host closes a finished goal itself, with no planning turn
    hosts: Sequence[str] = ()  # the agent programs that could take the turn, best first


class VerdictSummary(TypedDict):
    reason_code: ReasonCode
    decision: DecisionWord
    effective_action: Action
    state: GoalState
    subject: str | None


class Verdict(NamedTuple):
    code: ReasonCode
    reason: str
    subject: str | None = None
    until: float | None = None  # when time alone may change it
    gate: Gate | None = None
    missing: Sequence[str] = ()  # the capabilities that the subject lacks
    stuck: Sequence[str] = ()  # the subjects that a replan is for
    can_only_settle: bool = False  # the agent's open turn must not be resumed

    @property
    def row(self) -> ReasonRow:
        return TABLE[self.code]

    @property
    def should_run(self) -> bool:
        return self.row.program == "turn"

    def summary(self) -> VerdictSummary:
        """What is recorded, and what replay compares."""
        return {
            "reason_code": self.code,
            "decision": self.row.decision,
            "effective_action": self.row.effective_action,
            "state": self.row.state,
            "subject": self.subject,
        }
