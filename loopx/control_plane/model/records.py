"""What a goal remembers. Times are seconds since the epoch; a field at its default is not stored.

NamedTuples, because they are several times cheaper to define than dataclasses and every call pays.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from loopx.control_plane.model.outcomes import Outcome
from loopx.control_plane.model.reasons import ReasonCode
from loopx.control_plane.model.vocabulary import (
    AnswerDecision,
    Author,
    CostKind,
    Flag,
    GateCause,
    GateDecision,
    GoalStatus,
    MessageStatus,
    Observation,
    Priority,
    ProofLevel,
    StepKind,
    TodoStatus,
)

PLAN, REVIEW = "@plan", "@review"  # the subjects of those turns; no todo id can look like these four
MESSAGE, MONITOR = "message/", "monitor/"
ASSUMED_CAPABILITIES = frozenset({"shell", "filesystem_read", "filesystem_write"})
OWNER_CAPABILITIES = frozenset({"credentials", "production_access"})


class Goal(NamedTuple):
    goal_id: str
    objective: str
    created_at: float
    status: GoalStatus = "active"
    root: str = ""  # empty: the project that holds the state, wherever it has moved
    origin: str = ""  # the project in which it was made, which counts once the goal is found elsewhere
    repository: str = ""  # that project's first commit, by which another clone is known
    plan: str = ""  # the plan file, from the project's root
    unordered: bool = False  # the plan's numbers do not make its todos wait
    branch: str = ""  # on which runs land its work
    remote: str = ""  # to which the latest run pushed that branch
    works_in_tree: bool = False  # its work so far is in the owner's tree, so a run goes on there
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
    agent_work_limit: int = 20


# The totals that only ever step up or down.
Counter = Literal[
    "turns",
    "voided",
    "done",
    "cancelled",
    "serial",
    "todo_ids",
    "gate_ids",
    "monitor_ids",
    "message_ids",
    "lesson_ids",
    "messages",
    "lease_version",
    "answers",
    "stalls",
    "rate_limits",
    "reports",
    "agent_work_turns",
    "deliveries",
]


class Totals(NamedTuple):
    """Running sums, so that no question about the present reads history."""

    turns: int = 0
    voided: int = 0
    tokens: int = 0
    cost_usd: float = 0
    priced_turns: int = 0  # those whose cost is known
    has_estimates: bool = False
    done: int = 0
    cancelled: int = 0
    serial: int = 0  # orders todos and messages by age
    todo_ids: int = 0
    gate_ids: int = 0
    monitor_ids: int = 0
    message_ids: int = 0
    lesson_ids: int = 0
    messages: int = 0
    lease_version: int = 0
    plan_version: int = 0
    changes: int = 0
    changed_at: float = 0
    answers: int = 0
    stalls: int = 0  # turns in a row, on any subject, without progress
    rate_limits: int = 0
    cooldown_until: float = 0
    cooldown_since: float = 0  # when the present run of cooldowns began, unless the owner set it
    hosts: Sequence[str] = ()  # those of the latest run
    agent_work_turns: int = 0  # turns on work that agents added, since the owner last approved of it
    last_action: ReasonCode | Literal[""] = ""
    reports: int = 0
    recent: str = ""  # the marks of the latest outcomes
    deliveries: int = 0  # how often all that was due has been told
    is_paused_from_chat: bool = False  # a run then waits for the word to go on
    green_check: str = ""  # the goal's check, if it passed when last run in the owner's tree
    review: Literal["none", "due", "passed"] = "none"  # of the work as it is now
    review_rounds: int = 0


class Todo(NamedTuple):
    priority: Priority  # priority and serial come first: todos sort into the order they are offered
    serial: int
    todo_id: str
    text: str
    created_at: float
    status: TodoStatus = "open"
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
    added_by: Author = "owner"
    owner_terms: Mapping[str, Any] = {}  # what the owner had set, of the fields that an agent has changed
    monitor_id: str | None = None  # the monitor whose change it follows up
    places: Mapping[str, int] = {}  # its rank in each numbered series of its plan
    waits: bool = True  # for lower ranks; not so if the plan states its dependencies
    is_optional: bool = False  # nothing waits for it by its place, and an agent may drop it
    catches_up: bool = False  # it is the merge of the starting branch into the goal's
    proof: ProofLevel = "claimed"  # this and the two below are set when it is done
    flags: Sequence[Flag] = ()
    commit: str | None = None


class Landed(NamedTuple):
    """What came of a turn's work once it was proved."""

    commit: str | None
    flags: Sequence[Flag]


class Regression(NamedTuple):
    """A done todo whose check has stopped passing."""

    output: str
    is_judged: bool = False


class Turn(NamedTuple):
    turn_instance_id: str
    agent_id: str
    subject: str
    reason_code: ReasonCode
    reason: str
    began_at: float
    number: int = 0  # its place among the goal's turns; release 0.1 stored none
    plan_version: int = 0
    answers_seen: int = 0
    slots: int = 1
    capabilities: Sequence[str] = ()
    concerns: Sequence[str] = ()  # read it as `missing` or `stuck`
    worktree: str = ""
    machine: str = ""  # where it began, if its agent id could also be another machine's
    codex_app: bool = False
    closes_goal: bool = False
    host: str = ""  # the agent program that a run gave it to
    ttl: str = ""  # as it was asked for, unless that was the default
    expires_at: float = 0  # set at writeback; until then the lease says
    task_lease_until: float = 0
    is_outdated: bool = False  # someone else has rewritten its todo
    has_delivered: bool = False  # its agent closed a todo, so it is charged however it ends
    steps: Sequence[StepKind] = ()  # the settlement steps committed so far: its receipts
    outcome: Outcome | None = None
    report: str = ""  # fingerprint of the report that the writeback bound
    counted: bool = False  # toward max_turns
    spent_slots: int = 0
    spend_key: str = ""
    tokens: int = 0
    cost_usd: float = 0
    cost_kind: CostKind = "unknown"
    created: Sequence[str] = ()  # ids of the successors or the gate
    stalled: bool = False
    left_open: str | None = None  # why `done` did not close the todo
    observation: Observation | None = None  # what a monitor turn saw
    commit: str | None = None  # what it landed
    voided: bool = False

    @property
    def is_written_back(self) -> bool:
        return "durable_writeback" in self.steps

    @property
    def is_spent(self) -> bool:
        return "quota_spend" in self.steps

    @property
    def is_repair(self) -> bool:
        return self.reason_code == "capability_missing"

    @property
    def is_first_plan(self) -> bool:
        return self.subject == PLAN and self.plan_version == 0

    @property
    def missing(self) -> Sequence[str]:
        """The capabilities that a repair is for."""
        return self.concerns if self.is_repair else ()

    @property
    def stuck(self) -> Sequence[str]:
        """The subjects that a replan is for."""
        return () if self.is_repair else self.concerns


class RecentTurn(NamedTuple):
    """One of the latest few reports, for `status`."""

    at: float
    agent_id: str
    subject: str
    outcome: Outcome
    evidence: str
    stalled: bool = False
    number: int = 0


class Lease(NamedTuple):
    subject: str
    agent_id: str
    version: int
    expires_at: float
    write_scopes: Sequence[str] = ()
    turn_instance_id: str | None = None


class Attempt(TypedDict):
    outcome: Outcome | Literal["check-failed"]
    evidence: str
    ran: NotRequired[list[str]]  # its first and last tool calls
    changed: NotRequired[list[str]]  # paths


class Answer(TypedDict):
    question: str
    decision: AnswerDecision
    text: str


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
    attempts: Sequence[Attempt] = ()  # the latest few
    answers: Sequence[Answer] = ()
    repeats: Sequence[Sequence[str]] = ()  # kind and key of the episode's most repeated events
    failing_check: str = ""  # the check that failed before an agent worked on the todo
    failing_files: str = ""  # and a fingerprint of the files on which it failed
    idle_passes: int = 0  # turns in a row that reported nothing while the check passed throughout
    reported: int = 0  # `Totals.reports` after its latest turn, where the goal follows a plan


class GoalCheck(NamedTuple):
    """The latest run of the goal's own check."""

    command: str
    passed: bool
    output: str
    changes: int  # `Totals.changes` when it began
    turn_instance_id: str | None = None  # the turn whose closeout ran it


class Gate(NamedTuple):
    gate_id: str
    question: str
    blocks: Sequence[str] = ()
    blocks_agents: Sequence[str] = ()
    is_global: bool = False
    cause: GateCause = "asked"
    asked_at: float | None = None
    decision: GateDecision | None = None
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
    added_by: Author = "owner"
    added_at: float = 0
    follow_up: str | None = None  # the todo of its latest change


class Message(NamedTuple):
    serial: int
    message_id: str
    text: str
    sent_at: float
    status: MessageStatus = "unanswered"
    reply: str = ""


class Agent(NamedTuple):
    seen_at: float = 0
    last_turn: str | None = None
    must_name_turn: bool = False
    answers_seen: int = 0
    refusal: str = ""  # the last recorded "do not run", so that a repeat is not recorded
    applied_rrule: str | None = None
    failed_proposal: Sequence[str] = ()  # reset token, and the rule if the host named it


class Host(NamedTuple):
    """How an agent program has fared."""

    limits: int = 0  # limits and outages in a row
    cooldown_since: float = 0
    cooldown_until: float = 0
    has_worked: bool = False


class Thread(NamedTuple):
    agent_id: str
    capabilities: Sequence[str] = ()
    continuations: int = 0
    continued_after: str | None = None  # the agent's last settled turn when the count began
    continued_at: float = 0
    knows_its_id: bool = False  # its host tells its shell which thread that is


class Lesson(NamedTuple):
    lesson_id: str
    text: str
    added_at: float
    added_by: Author = "owner"


class Alert(NamedTuple):
    """Something that stopped a run or holds up a plan, and that only the owner can mend."""

    text: str
    command: str | None = None


class Retry(NamedTuple):
    """What a command with an idempotency key did, for a repeat to return."""

    request: str  # a fingerprint of its arguments
    result: Any
