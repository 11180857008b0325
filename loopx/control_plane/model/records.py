"""What a goal remembers. Times are seconds since the epoch; a field at its default is not stored.

NamedTuples, because they are several times cheaper to define than dataclasses and every call pays.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

PLAN = "@plan"  # the subject of a replanning turn; no todo id can look like it or the two below
MESSAGE, MONITOR = "message/", "monitor/"
ASSUMED_CAPABILITIES = frozenset({"shell", "filesystem_read", "filesystem_write"})
OWNER_CAPABILITIES = frozenset({"credentials", "production_access"})

Priority = Literal["P0", "P1", "P2", "P3", "P4"]
Outcome = Literal["done", "progress", "no-progress", "blocked", "rate-limited", "cancelled"]


class Goal(NamedTuple):
    goal_id: str
    objective: str
    created_at: float
    status: str = "active"  # or paused, closed
    root: str = ""  # empty: the project that holds the state, wherever it has moved
    compute: float = 1
    window_hours: float = 24
    max_turns: int | None = 200
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    deadline: float | None = None
    verify: str | None = None
    check_timeout: float = 600
    repeat_limit: int = 4
    tool_repeat_limit: int = 3
    stall_limit: int = 4
    goal_stall_limit: int = 15
    todo_turn_limit: int = 20
    unchanged_limit: int = 12


class Totals(NamedTuple):
    """Running sums, so that no question about the present reads history."""

    turns: int = 0
    tokens: int = 0
    cost_usd: float = 0
    done: int = 0
    cancelled: int = 0
    serial: int = 0  # orders todos and messages by age
    todo_ids: int = 0
    gate_ids: int = 0
    monitor_ids: int = 0
    message_ids: int = 0
    messages: int = 0
    lease_version: int = 0
    plan_version: int = 0
    changes: int = 0
    changed_at: float = 0
    answers: int = 0
    stalls: int = 0  # turns in a row, on any subject, without progress
    rate_limits: int = 0
    cooldown_until: float = 0
    last_action: str = ""
    reports: int = 0
    recent: str = ""  # the first letter of each of the latest outcomes, or s for a stall


class Todo(NamedTuple):
    priority: str  # priority and serial come first: todos sort into the order they are offered
    serial: int
    todo_id: str
    text: str
    created_at: float
    status: str = "open"  # or done, cancelled
    after: Sequence[str] = ()
    cancelled_after: Sequence[str] = ()
    verify: str | None = None
    verify_by_agent: bool = False
    required_capabilities: Sequence[str] = ()
    target_capabilities: Sequence[str] = ()
    granted_capabilities: Sequence[str] = ()
    write_scopes: Sequence[str] = ()
    claimed_by: str | None = None
    claimed_at: float | None = None
    excluded_agents: Sequence[str] = ()
    not_before: float | None = None
    closed_at: float | None = None
    evidence: str = ""


class Turn(NamedTuple):
    turn_instance_id: str
    agent_id: str
    subject: str
    reason_code: str
    reason: str
    began_at: float
    plan_version: int = 0
    answers_seen: int = 0
    slots: int = 1
    capabilities: Sequence[str] = ()
    concerns: Sequence[str] = ()  # a repair's capabilities, or a replan's stuck subjects
    worktree: str = ""
    codex_app: bool = False
    expires_at: float = 0  # set at writeback; until then the lease says
    task_lease_until: float = 0
    is_outdated: bool = False  # someone else has rewritten its todo
    has_delivered: bool = False  # its agent completed a todo, so it is charged however it ends
    steps: Sequence[str] = ()  # the settlement steps committed so far: its receipts
    outcome: str | None = None
    report: str = ""  # fingerprint of the report that the writeback bound
    counted: bool = False  # toward max_turns
    spent_slots: int = 0
    spend_key: str = ""
    tokens: int = 0
    cost_usd: float = 0
    created: Sequence[str] = ()  # ids of the successors or the gate
    stalled: bool = False
    left_open: str | None = None  # why `done` did not close the todo
    observation: str | None = None  # what a monitor turn saw
    voided: bool = False


class Lease(NamedTuple):
    subject: str
    agent_id: str
    version: int
    expires_at: float
    write_scopes: Sequence[str] = ()
    turn_instance_id: str | None = None


class Guard(NamedTuple):
    """How work on one subject has gone."""

    turns: int = 0
    stalls: int = 0
    cancels: int = 0
    replans: int = 0
    failed_repairs: int = 0
    closed_until: float = 0
    approvals: int = 0
    seen: int = 0  # the episode's event count at the last settlement
    evidence: Sequence[str] = ()  # fingerprints of what already passed as progress
    attempts: Sequence[Sequence[str]] = ()  # outcome and evidence of the latest turns
    answers: Sequence[Sequence[str]] = ()  # question, decision and text of the latest answers


class Gate(NamedTuple):
    gate_id: str
    question: str
    blocks: Sequence[str] = ()
    blocks_agents: Sequence[str] = ()
    is_global: bool = False
    cause: str = "asked"  # anything else: loopx raised it itself
    asked_at: float | None = None
    decision: str | None = None
    text: str = ""
    answer_number: int = 0


class Monitor(NamedTuple):
    monitor_id: str
    text: str
    cadence: float
    due_at: float
    probe: str | None = None
    on_change: str | None = None
    expires_at: float | None = None
    watch_only: bool = False
    unchanged_limit: int | None = None
    digest: str | None = None
    result: str = ""
    unchanged: int = 0
    failures: int = 0


class Message(NamedTuple):
    serial: int
    message_id: str
    text: str
    sent_at: float
    status: str = "unanswered"  # or answered, withdrawn
    reply: str = ""


class Agent(NamedTuple):
    seen_at: float = 0
    last_turn: str | None = None
    must_name_turn: bool = False
    answers_seen: int = 0
    refusal: str = ""  # the last recorded "do not run", so that a repeat is not recorded
    applied_rrule: str | None = None
    failed_proposal: Sequence[str] = ()  # reset token, and the rule if the host named it


class Thread(NamedTuple):
    agent_id: str
    capabilities: Sequence[str] = ()
    continuations: int = 0
    continued_after: str | None = None  # the agent's last settled turn when the count began
    continued_at: float = 0
