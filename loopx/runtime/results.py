"""What each command returns, as types. `Packet` and `Settlement` are in `loopx.control_plane.shapes`.

Commands import this for the type checker only, so that no call pays for defining these.
"""

from typing import Any, Literal, NotRequired, TypedDict

from loopx.control_plane.model.outcomes import Outcome
from loopx.control_plane.model.reasons import GoalState, ReasonCode
from loopx.control_plane.model.records import Answer, Attempt
from loopx.control_plane.model.verdict import VerdictSummary
from loopx.control_plane.model.vocabulary import (
    AnswerDecision,
    Author,
    Flag,
    GateCause,
    GateDecision,
    GoalStatus,
    MessageStatus,
    Observation,
    Priority,
    ProofLevel,
    TodoStatus,
)
from loopx.control_plane.packet.notices import NoticeKind
from loopx.control_plane.shapes import (
    Check,
    EpisodeFacts,
    NextEffect,
    Quota,
    Receipt,
    Receipted,
    Settlement,
    Step,
    Used,
)
from loopx.errors import Error


class Ok(TypedDict):
    ok: bool


class MayFail(Ok):
    error: NotRequired[Error]


class AboutGoal(Ok):
    goal_id: str


class Changed(AboutGoal):
    next_effect: NextEffect


class Page(Ok):
    total: int
    offset: int


class Text(Ok):
    text: str


# Goals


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


class SectionView(TypedDict):
    title: str
    text: str


class PlanView(TypedDict):
    file: str
    title: str
    preamble: str
    context: list[SectionView]


class GoalShown(AboutGoal):
    plans: list[PlanView]
    goal: GoalView
    used: Used
    todos: TodoCounts


class StatusChanged(Changed):
    status: GoalStatus


class GoalClosed(StatusChanged):
    left_open: int


# Todos and leases


class TodoView(TypedDict):
    todo_id: str
    text: str
    priority: Priority
    created_at: str
    status: TodoStatus
    added_by: Author
    owners_text: str | None  # if an agent has rewritten it
    after: list[str]
    cancelled_after: list[str]
    is_optional: bool
    verify: str | None
    verify_by_agent: bool
    required_capabilities: list[str]
    target_capabilities: list[str]
    granted_capabilities: list[str]
    write_scopes: list[str]
    claimed_by: str | None
    excluded_agents: list[str]
    not_before: str | None
    closed_at: str | None
    evidence: str
    proof: ProofLevel | None  # of a done todo
    flags: list[Flag]
    commit: str | None


class LeaseView(TypedDict):
    agent_id: str
    version: int
    expires_at: str
    write_scopes: list[str]
    turn_instance_id: str | None


class TodoAdded(Changed):
    todo_id: str
    added: bool


class TodoUpdated(Changed):
    todo_id: str
    todo: TodoView


class TodoMoved(Changed):
    todo_id: str
    status: TodoStatus


class TodoCompleted(TodoMoved):
    check: Check | None


class SourceView(TypedDict):
    file: str
    line: int | None
    headings: list[SectionView]
    whole_text: str | None  # if the todo could not hold all of it


class TodoShown(Ok):
    source: SourceView | None
    follows: str | None  # an open todo that the plan's order puts first
    todo_id: str
    todo: TodoView
    lease: LeaseView | None
    attempts: list[Attempt]
    gate_answers: list[Answer]


class TodoRow(TypedDict):
    todo_id: str
    priority: Priority
    status: TodoStatus
    text: str
    after: list[str]
    claimed_by: str | None
    held_by: str | None
    follows: str | None
    is_optional: bool
    depth: NotRequired[int]


class Todos(Page):
    todos: list[TodoRow]


class Imported(Changed):
    format: str
    added: int
    gates_added: int
    monitors_added: int
    already_there: int
    not_carried: list[str]


class PlanRow(TypedDict):
    todo_id: str
    title: str
    status: TodoStatus
    priority: str
    line: int
    headings: list[str]
    steps: int
    after: list[str]
    follows: list[str]  # the items just before it in the numbered order
    verify: str | None
    is_optional: bool


class PlanShown(Page):
    format: str
    title: str
    verify: str | None
    todos: list[PlanRow]
    open: int
    rounds: int
    widest: int
    preamble: str
    context: list[SectionView]
    gates: list[str]
    not_carried: list[str]


class PlanSynced(Changed):
    plan: str
    added: list[str]
    removed: list[str]
    ticked: list[str]
    restored: list[str]
    changed: list[str]
    edits: list[str]
    held: list[str]
    gate_id: str | None
    not_carried: list[str]


class LessonView(TypedDict):
    lesson_id: str
    text: str
    added_at: str
    added_by: Author


class LessonAdded(Changed):
    lesson_id: str
    added: bool


class Lessons(Ok):
    lessons: list[LessonView]
    total: int


class LessonRemoved(Changed):
    lesson_id: str
    removed: bool


class LeaseSettled(Receipted):
    goal_id: str
    next_effect: NextEffect
    todo_id: str
    version: int | None
    lease: LeaseView | None
    held: bool
    replayed: bool


# Quota and the scheduler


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


class Cooldown(Changed):
    cooldown_until: str | None


class Scheduled(Changed):
    applied_rrule: str | None


class ThreadBound(Changed):
    thread_id: str
    agent_id: str
    bound: bool


# Gates, monitors and messages


class GateView(TypedDict):
    gate_id: str
    question: str
    blocks: list[str]
    blocks_agents: list[str]
    is_global: bool
    cause: GateCause
    asked_at: str | None
    decision: GateDecision | None
    text: str


class GateAsked(Changed):
    gate_id: str
    added: bool


class GateAnswered(Changed):
    gate_id: str
    decision: AnswerDecision
    replayed: bool


class Gates(Page):
    gates: list[GateView]


class MonitorView(TypedDict):
    monitor_id: str
    text: str
    cadence: float
    due_at: str
    probe: str | None
    on_change: str | None
    expires_at: str | None
    watch_only: bool
    unchanged_limit: int | None
    result: str
    unchanged: int
    failures: int
    added_by: Author


class MonitorAdded(Changed):
    monitor_id: str
    added: bool


class Poll(TypedDict):
    observation: Observation | Literal["superseded"]
    changed: bool
    created: list[str]
    result: str | None


class Polled(Changed, Poll):
    monitor_id: str
    replayed: bool


class PollSettled(Settlement):
    monitor_id: str
    changed: bool


class PollPreview(Ok):
    monitor_id: str
    would_run: str


class Monitors(Page):
    monitors: list[MonitorView]


class MonitorRemoved(Changed):
    monitor_id: str
    removed: bool


class MessageView(TypedDict):
    message_id: str
    text: str
    sent_at: str
    status: MessageStatus
    reply: str


class MessageSent(Changed):
    message_id: str
    added: bool


class Messages(Page):
    messages: list[MessageView]


# The owner's view


class NoticeView(TypedDict):
    key: str
    kind: NoticeKind
    text: str
    command: str | None


class Notified(Changed):
    channel: Literal["apprise", "chat", "print"]
    delivered: int
    notices: list[NoticeView]


class IgnoredSender(TypedDict):
    sender: str
    chat_id: str


class ChatSynced(Ok):
    goals: list[str]
    polled: bool
    received: int
    sent: int
    ignored: list[IgnoredSender]


class Holder(TypedDict):
    agent_id: str
    subject: str
    title: str
    turn: int | None  # its number; a task lease has none
    text: str
    expires_at: str


class Limits(TypedDict):
    turns: int | None
    tokens: int | None
    cost_usd: float | None


class CostFacts(TypedDict):
    """How far `used.cost_usd` can be trusted."""

    unknown_turns: int
    is_estimate: bool


class LatestTurn(TypedDict):
    number: int | None
    at: str
    agent_id: str
    subject: str
    title: str
    outcome: Outcome
    stalled: bool
    evidence: str


class SubjectSignal(TypedDict):
    subject: str
    title: str
    kind: str
    message: str


class GoalStatusView(TypedDict):
    goal_id: str
    objective: str
    status: GoalStatus
    branch: str | None
    now: str
    state: GoalState
    should_run: bool
    reason: str
    next: str | None
    until: str | None
    todos: TodoCounts
    holders: list[Holder]
    holders_total: int
    monitors: int
    unanswered_messages: int
    quota: Quota
    used: Used
    cost: CostFacts
    limits: Limits
    recent_outcomes: str
    latest_turns: list[LatestTurn]
    signals: list[SubjectSignal]
    needs_owner: list[NoticeView]
    needs_owner_total: int
    news: list[str]
    news_total: int
    refused: list[str]


class Status(Ok):
    goals: list[GoalStatusView]
    total: int


class Event(TypedDict):
    """A commit's heading. The keys that follow it depend on the event."""

    revision: int
    at: str
    actor: str
    event: str
    subject: str | None
    title: NotRequired[str]
    turn: NotRequired[int | None]  # its number
    turn_instance_id: NotRequired[str]
    outcome: NotRequired[str]
    reason_code: NotRequired[ReasonCode]
    text: NotRequired[str]
    evidence: NotRequired[str]
    check: NotRequired[Check | Literal["passed", "failed"]]
    tokens: NotRequired[int]
    cost_usd: NotRequired[float | None]
    receipts: NotRequired[list[Receipt]]


class History(Ok):
    events: list[Event]
    next_before: int | None


class EvidencePage(Ok):
    evidence: list[Event]
    next_before: int | None


class TurnRow(TypedDict):
    number: int
    turn_instance_id: str
    began_at: str
    seconds: float  # until its report, or so far
    agent_id: str
    host: str | None
    subject: str
    title: str
    outcome: Outcome | None
    is_running: bool  # also for the moments in which an agent goes on after its report
    is_charged: bool
    stalled: bool
    voided: bool
    tokens: int
    cost_usd: float | None
    is_estimate: bool
    commit: str | None


class Log(AboutGoal):
    goal_status: GoalStatus
    branch: str | None
    turns: list[TurnRow]
    total: int
    next_before: int | None


ActionKind = Literal["said", "printed", "ran", "noted", "refused", "error", "check", "landing"]


class Action(TypedDict):
    at: str
    kind: ActionKind
    text: str
    output: str
    failed: bool


class TurnShown(AboutGoal):
    turn: TurnRow
    actions: list[Action]
    transcript: str | None  # the file
    note: str | None  # why there is no transcript
    evidence: str
    left_open: str | None
    created: list[str]  # the titles of the todos and questions that it left


class ReportedTodo(TypedDict):
    todo_id: str
    title: str
    proof: ProofLevel | None
    check: str | None  # the owner's
    flags: list[Flag]
    commit: str | None
    evidence: str
    turns: list[int]


class BranchView(TypedDict):
    name: str
    state: Literal["unmerged", "conflicts", "merged", "missing"]  # as seen from the owner's checkout
    command: str | None  # that merges it


class GoalCheckView(TypedDict):
    command: str
    passed: bool | None  # None unless it has run on the finished work


class Report(AboutGoal):
    objective: str
    status: GoalStatus
    now: str
    summary: list[str]
    needs_owner: list[NoticeView]
    needs_owner_total: int
    next_command: str | None
    branch: BranchView | None
    check: GoalCheckView | None
    used: Used
    cost: CostFacts
    limits: Limits
    done: list[ReportedTodo]
    dropped: list[ReportedTodo]
    open: list[ReportedTodo]
    turns: list[TurnRow]
    refused: list[str]


class PageWritten(AboutGoal):
    html: str


# Episodes and memory


class EpisodeChanged(Changed, EpisodeFacts):
    subject: str
    way_out: str | None


class Noted(EpisodeChanged):
    count: int


class FactSet(EpisodeChanged):
    name: str
    value: Any


class Chosen(EpisodeChanged):
    action: str | None
    option: str | None
    who: Literal["model", "rule", "only", "abstain"]
    tried: list[Any]


class EpisodeShown(Ok, EpisodeFacts):
    subject: str
    snapshot: dict[str, Any]


class Recorded(Changed):
    context: str
    key: str
    score: float


class MemoryItem(TypedDict):
    key: str
    score: float
    n: int
    last: str | None
    why: str


class Memory(Ok):
    context: str
    scores: dict[str, float]
    items: list[MemoryItem]
    total: int


class Forgotten(Changed):
    context: str
    forgotten: int


# Audit and upkeep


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


# Hosts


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


class Reverted(TodoMoved):
    commit: str | None
    to_merge: str


class Setting(TypedDict):
    key: str
    value: object
    source: str


class Settings(Ok):
    settings: list[Setting]
    held: str | None


class Checked(MayFail):
    checks: list[Check]
    note: NotRequired[str]


class RunPreview(Ok):
    would_do: str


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


class PlanDrafted(Ok):
    file: str
    todos: int
    checked: int  # those with a check of their own
    cost_usd: float | None
    next: NotRequired[str]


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
