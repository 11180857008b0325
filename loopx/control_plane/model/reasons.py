"""The decision table. Rows are in order of precedence: of all that apply, the first wins."""

from typing import Literal, NamedTuple

ReasonCode = Literal[
    "goal_closed",
    "goal_paused",
    "turn_settled",
    "settlement_unfinished",
    "turn_in_progress",
    "goal_check_owed",
    "budget_exhausted",
    "quota_wait",
    "inbox_message",
    "goal_gated",
    "monitor_due",
    "todo_runnable",
    "capability_missing",
    "plan_stuck",
    "owner_needed",
    "work_waiting",
    "monitors_quiet",
    "review_due",
    "plan_empty",
    "todo_unavailable",
]
DecisionWord = Literal["run", "repair", "gate", "wait", "quiet"]
ModelAction = Literal["inbox_reply", "monitor_poll", "normal_run", "repair_bridge", "replan", "review"]
Action = Literal[
    ModelAction,
    "terminal_no_followup",
    "skip",
    "finish_settlement",
    "close_goal",
    "wait",
    "ask_owner",
    "monitor_quiet_skip",
]
GoalState = Literal["eligible", "waiting", "throttled", "operator_gate", "paused", "terminal_no_followup"]
Cadence = Literal["active", "monitor", "peer", "owner", "stopped"]
Lane = Literal["advancement_task", "continuous_monitor", "inbox", "control_plane_recovery"]
# Which steps carry the verdict out; see `packet/program.py`.
Program = Literal[
    "turn", "resume_turn", "spend", "close_goal", "ask_again", "raise_budget", "resume_goal", "answer_gates"
]


class ReasonRow(NamedTuple):
    decision: DecisionWord
    effective_action: Action
    state: GoalState
    cadence: Cadence
    advice: str
    program: Program = "answer_gates"
    lane: Lane = "advancement_task"
    attempts: int | None = None  # for work that no replan can help: stalls before the owner is asked
    pre_empts: bool = False  # it comes before a todo that the caller asked for
    ends_run: bool = False  # waiting will not change it


def _work(
    action: ModelAction,
    advice: str,
    lane: Lane = "advancement_task",
    *,
    attempts: int | None = None,
    pre_empts: bool = False,
) -> ReasonRow:
    decision: DecisionWord = "repair" if action == "repair_bridge" else "run"
    return ReasonRow(decision, action, "eligible", "active", advice, "turn", lane, attempts, pre_empts)


TABLE: dict[ReasonCode, ReasonRow] = {
    "goal_closed": ReasonRow(
        "quiet",
        "terminal_no_followup",
        "terminal_no_followup",
        "stopped",
        "Stop. The goal is finished.",
        ends_run=True,
    ),
    "goal_paused": ReasonRow(
        "quiet",
        "skip",
        "paused",
        "stopped",
        "Stop until the owner resumes the goal.",
        "resume_goal",
        ends_run=True,
    ),
    "turn_settled": ReasonRow(
        "quiet", "skip", "eligible", "active", "This turn is over. A new turn needs a new id.", "ask_again"
    ),
    "settlement_unfinished": ReasonRow(
        "repair",
        "finish_settlement",
        "eligible",
        "active",
        "Run the spend step. It needs no model.",
        "spend",
        "control_plane_recovery",
    ),
    "turn_in_progress": ReasonRow(
        "wait",
        "wait",
        "waiting",
        "peer",
        "If that turn is yours, resume or settle it. Otherwise wait.",
        "resume_turn",
    ),
    "goal_check_owed": ReasonRow(
        "repair",
        "close_goal",
        "eligible",
        "active",
        "Run the closing step. It needs no model.",
        "close_goal",
        "control_plane_recovery",
    ),
    "budget_exhausted": ReasonRow(
        "gate",
        "ask_owner",
        "throttled",
        "owner",
        "Do no work. The owner can raise the budget.",
        "raise_budget",
        ends_run=True,
    ),
    "quota_wait": ReasonRow("wait", "wait", "throttled", "peer", "Do no work until next_eligible_at."),
    "inbox_message": _work(
        "inbox_reply",
        "Act on the message, then settle done with your reply as the evidence.",
        "inbox",
        attempts=3,
        pre_empts=True,
    ),
    "goal_gated": ReasonRow(
        "gate", "ask_owner", "operator_gate", "owner", "Do no work until the owner answers."
    ),
    "monitor_due": _work(
        "monitor_poll",
        "Look, then report the result. Use the same words when nothing has changed.",
        "continuous_monitor",
        attempts=3,
        pre_empts=True,
    ),
    "todo_runnable": _work(
        "normal_run", "Work on the todo, then settle: done, progress, no-progress or blocked."
    ),
    "capability_missing": _work(
        "repair_bridge",
        "Make the missing capability work, not the todo. Settle done when it does.",
        "control_plane_recovery",
    ),
    "plan_stuck": _work(
        "replan",
        "Rewrite or split what is stuck, or ask the owner. Then settle done.",
        "control_plane_recovery",
    ),
    "owner_needed": ReasonRow(
        "gate", "ask_owner", "operator_gate", "owner", "Do no work until the owner answers."
    ),
    "work_waiting": ReasonRow("wait", "wait", "waiting", "peer", "Do no work until the next wake."),
    "monitors_quiet": ReasonRow(
        "quiet",
        "monitor_quiet_skip",
        "waiting",
        "monitor",
        "Do no work until the next wake.",
        lane="continuous_monitor",
    ),
    "review_due": _work(
        "review",
        "Compare the change with the plan. Settle done, with --next-todo for each finding.",
        attempts=2,
    ),
    "plan_empty": _work(
        "replan",
        "Settle done with --next-todo for more work, or --no-follow-up if the objective is met.",
        attempts=2,
    ),
    # Outside the order: the answer when the caller asked for one todo and cannot have it.
    "todo_unavailable": ReasonRow(
        "wait", "wait", "waiting", "active", "Ask again without --todo-id.", "ask_again"
    ),
}
RANK = {code: rank for rank, code in enumerate(TABLE)}
