"""The decision table. Rows are in order of precedence: of all that apply, the first wins."""

from collections.abc import Sequence
from typing import NamedTuple

from loopx.control_plane.model.records import Gate

POLICY_VERSION = 1  # raise it whenever the same input could get another verdict


class Row(NamedTuple):
    decision: str
    effective_action: str
    state: str
    cadence: str


TABLE = {
    "goal_closed": Row("quiet", "terminal_no_followup", "terminal_no_followup", "stopped"),
    "goal_paused": Row("quiet", "skip", "paused", "stopped"),
    "turn_settled": Row("quiet", "skip", "eligible", "active"),
    "settlement_unfinished": Row("repair", "finish_settlement", "eligible", "active"),
    "turn_in_progress": Row("wait", "wait", "waiting", "peer"),
    "budget_exhausted": Row("gate", "ask_owner", "throttled", "owner"),
    "quota_wait": Row("wait", "wait", "throttled", "peer"),
    "inbox_message": Row("run", "inbox_reply", "eligible", "active"),
    "goal_gated": Row("gate", "ask_owner", "operator_gate", "owner"),
    "monitor_due": Row("run", "monitor_poll", "eligible", "active"),
    "todo_runnable": Row("run", "normal_run", "eligible", "active"),
    "capability_missing": Row("repair", "repair_bridge", "eligible", "active"),
    "plan_stuck": Row("run", "replan", "eligible", "active"),
    "owner_needed": Row("gate", "ask_owner", "operator_gate", "owner"),
    "work_waiting": Row("wait", "wait", "waiting", "peer"),
    "monitors_quiet": Row("quiet", "monitor_quiet_skip", "waiting", "monitor"),
    "plan_empty": Row("run", "replan", "eligible", "active"),
    # Outside the order: the answer when the caller asked for one todo and cannot have it.
    "todo_unavailable": Row("wait", "wait", "waiting", "active"),
}
RANK = {code: rank for rank, code in enumerate(TABLE)}
MODEL_WORK = frozenset({"inbox_reply", "monitor_poll", "normal_run", "repair_bridge", "replan"})


class Request(NamedTuple):
    agent_id: str | None  # None asks as the owner, who looks past claims
    capabilities: Sequence[str] = ()
    turn_instance_id: str | None = None
    todo_id: str | None = None
    slots: int = 1
    settled: bool = False  # the named turn is in the archive


class Verdict(NamedTuple):
    code: str
    reason: str
    subject: str | None = None
    until: float | None = None  # when time alone may change it
    gate: Gate | None = None
    concerns: Sequence[str] = ()  # missing capabilities, or the subjects that are stuck

    @property
    def row(self) -> Row:
        return TABLE[self.code]

    @property
    def should_run(self) -> bool:
        return self.row.effective_action in MODEL_WORK

    def summary(self) -> dict[str, str | None]:
        """What is recorded, and what replay compares."""
        decision, action, state, _ = self.row
        return {
            "reason_code": self.code,
            "decision": decision,
            "effective_action": action,
            "state": state,
            "subject": self.subject,
        }
