"""The words that are stored and printed, as types, so that a misspelt one fails the type check.

Outcomes and reason codes stand beside their tables, in `outcomes.py` and `reasons.py`.
"""

from typing import Literal

Priority = Literal["P0", "P1", "P2", "P3", "P4"]
GoalStatus = Literal["active", "paused", "closed"]
TodoStatus = Literal["open", "done", "cancelled"]
MessageStatus = Literal["unanswered", "answered", "withdrawn"]
SubjectKind = Literal["todo", "message", "monitor", "plan", "review"]
Observation = Literal["baseline", "changed", "unchanged", "failed"]
CostKind = Literal["reported", "estimated", "unknown"]
ProofLevel = Literal["checked", "claimed"]
# What deserves a look in a done todo.
Flag = Literal["no_change", "tests_changed", "red", "flaky", "regressed", "rewritten"]
# The planner is the agent that made the first plan of a goal, which is what the owner asked it for.
Author = Literal["owner", "planner", "agent"]

AnswerDecision = Literal["approved", "rejected", "answered"]
GateDecision = Literal[AnswerDecision, "withdrawn"]
# Someone asked, or else why loopx did.
GateCause = Literal[
    "asked",
    "capability",
    "repair_failed",
    "absent_agent",
    "stuck",
    "stalled",
    "turn_limit",
    "goal_stalled",
    "long_wait",
    "agent_work",
    "check_passes",
    "plan_edit",
    "regressed",
    "review_limit",
]

# The steps of a settlement, in their order.
StepKind = Literal["validation", "durable_writeback", "quota_spend", "terminal_closeout"]
FailureKind = Literal[
    "identity_mismatch",
    "permission_denied",
    "budget_rejected",
    "validation_failed",
    "writeback_missing",
    "writeback_rejected",
    "quota_spend_rejected",
    "terminal_closeout_rejected",
    "cancelled",
]
# The steps of a packet's `next_effect`, and who takes each.
EffectKind = Literal[
    "should_run",
    "begin_turn",
    "resume_turn",
    "work",
    "settle",
    "monitor_poll",
    "quota_spend",
    "close_goal",
    "notify",
    "scheduler_ack",
    "answer_gate",
    "raise_budget",
    "resume_goal",
]
StepOwner = Literal["agent", "host", "user"]
