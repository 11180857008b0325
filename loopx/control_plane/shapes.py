"""The JSON that callers rely on, as types. `loopx schema` is derived from these."""

from typing import Literal, NotRequired, TypedDict

from loopx.control_plane.model.outcomes import Outcome
from loopx.control_plane.model.reasons import Action, Cadence, DecisionWord, GoalState, Lane, ReasonCode
from loopx.control_plane.model.records import Answer, Attempt
from loopx.control_plane.model.vocabulary import (
    EffectKind,
    FailureKind,
    Flag,
    GoalStatus,
    Observation,
    Priority,
    ProofLevel,
    StepKind,
    StepOwner,
    SubjectKind,
)
from loopx.errors import Error


class Step(TypedDict):
    kind: EffectKind
    owner: StepOwner
    command: str | None
    needs: list[str]
    on_failure: str


class NextEffect(TypedDict):
    execution_mode: Literal["serial", "none"]
    ordered_steps: list[Step]


class ErrorResult(TypedDict):
    ok: Literal[False]
    error: Error


class OpenTurn(TypedDict):
    turn_instance_id: str
    effect_id: str
    expires_at: str


class Work(TypedDict):
    text: str
    text_bytes: NotRequired[int]
    more: NotRequired[str]
    gate_answers: list[Answer]
    gate_answers_total: NotRequired[int]
    more_answers: NotRequired[str]
    attempts: list[Attempt]


class SelectedTodo(Work):
    todo_id: str
    priority: Priority
    verify: str | None


class Subject(Work):
    kind: SubjectKind
    id: str
    verify: NotRequired[str | None]
    stuck: NotRequired[list[str]]
    last_result: NotRequired[str]


class Quota(TypedDict):
    compute: float
    window_hours: float
    allowed_slots: int
    spent_slots: int
    reserved_slots: int
    next_eligible_at: str | None
    turns_left: int | None
    tokens_left: int | None
    cost_usd_left: float | None
    deadline: str | None


class Used(TypedDict):
    turns: int
    tokens: int
    cost_usd: float


class BlockedCandidate(TypedDict):
    todo_id: str
    missing: list[str]


class CapabilityGate(TypedDict):
    action: Literal["run", "repair_bridge", "ask_owner", "skip"]
    required: list[str]
    missing: list[str]
    blocked_candidates: list[BlockedCandidate]
    blocked_total: int


class WorkLaneContract(TypedDict):
    lane: Lane
    obligation: Action | Literal["none"]
    must_attempt_work: bool


class OwnerAction(TypedDict):
    id: str
    text: str


class UserChannel(TypedDict):
    action_required: bool
    notify: Literal["NOTIFY", "DONT_NOTIFY"]
    actions: list[OwnerAction]
    total: int


class AgentChannel(TypedDict):
    must_attempt: bool
    delivery_allowed: bool
    quiet_noop_allowed: bool


class InteractionContract(TypedDict):
    mode: Literal["deliver", "user_gate", "quiet"]
    user_channel: UserChannel
    agent_channel: AgentChannel


class UnchangedPoll(TypedDict):
    count: int
    limit: int


class CodexApp(TypedDict):
    recommended_rrule: str | None
    apply_needed: bool


class SchedulerHint(TypedDict):
    action: Literal["run_now", "backoff", "stop"]
    cadence_class: Cadence
    next_wake_at: str | None
    reset_token: str
    unchanged_poll: UnchangedPoll
    codex_app: NotRequired[CodexApp]


class LoopSignal(TypedDict):
    kind: str
    message: str


class EpisodeFacts(TypedDict):
    since_progress: int
    stalls: int
    signals: list[LoopSignal]
    avoid: list[str]
    memory: dict[str, float]


class Receipt(TypedDict):
    step_kind: StepKind
    effect_id: str
    status: Literal["committed"]


class Packet(TypedDict):
    ok: Literal[True]
    should_run: bool
    decision: DecisionWord
    effective_action: Action
    state: GoalState
    turn: OpenTurn | None
    reason_code: ReasonCode
    reason: str
    recommended_action: str
    goal_id: str
    agent_id: str
    objective: str
    schema_version: int
    selected_todo: SelectedTodo | None
    subject: Subject | None
    quota: Quota
    capability_gate: CapabilityGate
    work_lane_contract: WorkLaneContract
    interaction_contract: InteractionContract
    scheduler_hint: SchedulerHint
    episode: EpisodeFacts
    next_effect: NextEffect
    receipts: NotRequired[list[Receipt]]
    dry_run: NotRequired[bool]


class Failure(TypedDict):
    kind: FailureKind
    step_kind: StepKind
    reason: str


class Check(TypedDict):
    command: str
    passed: bool
    exit_code: int | None
    output: str


class Receipted(TypedDict):
    """The part of a result that is the same for every adapter of the settlement algebra."""

    ok: bool
    receipts: list[Receipt]
    failure: Failure | None
    error: NotRequired[Error]


class Settlement(Receipted):
    replayed: bool
    turn_instance_id: str | None
    effect_id: str | None
    outcome: Outcome | None
    spent_slots: int
    created: list[str]
    goal_status: GoalStatus
    next_effect: NextEffect
    check: NotRequired[Check]
    commit: NotRequired[str]
    proof: NotRequired[ProofLevel]
    flags: NotRequired[list[Flag]]
    stalled: NotRequired[str]
    left_open: NotRequired[str]
    observation: NotRequired[Observation]
    packet: NotRequired[Packet]
    dry_run: NotRequired[bool]
