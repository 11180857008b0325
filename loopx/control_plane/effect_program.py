"""A read lens over packets, and the settlement algebra.

The lens gives names to a packet's parts and grants no right to run them. The algebra is what the
three settlement adapters (commands, the turn driver, task leases) share; each has its own executor.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, get_args

from loopx.control_plane.effect_records import EffectStep as EffectStep
from loopx.control_plane.effect_records import SettlementIdentity as SettlementIdentity
from loopx.control_plane.effect_records import SettlementReceipt as SettlementReceipt
from loopx.control_plane.model.reasons import Action, Cadence, DecisionWord, Lane
from loopx.control_plane.model.vocabulary import FailureKind, StepKind, StepOwner
from loopx.errors import LoopxError

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Receipted

Value = TypeVar("Value")
Next = TypeVar("Next")

STEP_ORDER: tuple[StepKind, ...] = get_args(StepKind)
_KIND_OF_ERROR: dict[str, FailureKind] = {
    "identity_mismatch": "identity_mismatch",
    "no_open_turn": "identity_mismatch",
    "turn_not_found": "identity_mismatch",
    "permission_denied": "permission_denied",
    "budget_rejected": "budget_rejected",
    "writeback_missing": "writeback_missing",
    "cancelled": "cancelled",
}
_KIND_OF_STEP: dict[StepKind, FailureKind] = {
    "validation": "validation_failed",
    "durable_writeback": "writeback_rejected",
    "quota_spend": "quota_spend_rejected",
    "terminal_closeout": "terminal_closeout_rejected",
}


class EffectProgram(NamedTuple):
    execution_mode: str
    ordered_steps: Sequence[EffectStep]

    @classmethod
    def from_packet(cls, packet: Mapping[str, Any]) -> "EffectProgram":
        """Read the steps of any command's result. One that only reads, or was refused, may have none."""
        effect = packet.get("next_effect") or {"execution_mode": "none", "ordered_steps": []}
        return cls(effect["execution_mode"], [EffectStep(**step) for step in effect["ordered_steps"]])


class EffectRequest(NamedTuple):
    goal_id: str
    agent_id: str
    turn_instance_id: str | None


class EffectInterpretation(NamedTuple):
    lane: Lane
    obligation: str
    interaction_mode: str
    capability_action: str
    cadence_class: Cadence


class EffectObservation(NamedTuple):
    should_run: bool
    decision: DecisionWord
    effective_action: Action
    recommended_action: str


class EffectNext(NamedTuple):
    program: EffectProgram
    next_wake_at: str | None


class EffectTurn(NamedTuple):
    request: EffectRequest
    interpretation: EffectInterpretation
    observation: EffectObservation
    next_effect: EffectNext

    @classmethod
    def from_packet(cls, packet: Mapping[str, Any]) -> "EffectTurn":
        """Read a `quota should-run` packet."""
        lane, hint, turn = packet["work_lane_contract"], packet["scheduler_hint"], packet["turn"]
        return cls(
            EffectRequest(packet["goal_id"], packet["agent_id"], turn["turn_instance_id"] if turn else None),
            EffectInterpretation(
                lane["lane"],
                lane["obligation"],
                packet["interaction_contract"]["mode"],
                packet["capability_gate"]["action"],
                hint["cadence_class"],
            ),
            EffectObservation(*(packet[field] for field in EffectObservation._fields)),
            EffectNext(EffectProgram.from_packet(packet), hint["next_wake_at"]),
        )


class SettlementStep(NamedTuple):
    kind: StepKind
    owner: StepOwner
    precondition: StepKind | None
    idempotency_key: str
    expected_receipt: StepKind


class SettlementFailure(NamedTuple):
    kind: FailureKind
    step_kind: StepKind
    reason: str
    hint: str = ""
    code: str = ""  # the underlying error's, where that says more than `kind`

    @classmethod
    def of(cls, error: LoopxError, step_kind: StepKind) -> "SettlementFailure":
        kind = _KIND_OF_ERROR.get(error.code) or _KIND_OF_STEP[step_kind]
        return cls(kind, step_kind, error.message, error.hint, error.code)


class SettlementResult(NamedTuple, Generic[Value]):
    """A value or a failure, with the receipts of everything committed on the way."""

    value: Value | None = None
    receipts: tuple[SettlementReceipt, ...] = ()
    failure: SettlementFailure | None = None

    def bind(self, step: "Callable[[Value], SettlementResult[Next]]") -> "SettlementResult[Next]":
        """Run `step` only if nothing has failed, and carry the receipts forward either way."""
        if self.failure:
            return SettlementResult(None, self.receipts, self.failure)
        result = step(self.value)  # type: ignore[arg-type]  # without a failure there is a value
        return result._replace(receipts=self.receipts + result.receipts)

    def as_json(self) -> "Receipted":
        """The part of a result that is the same for every adapter."""
        receipts = [receipt.as_json() for receipt in self.receipts]
        if (failure := self.failure) is None:
            return {"ok": True, "receipts": receipts, "failure": None}
        return {
            "ok": False,
            "error": {"code": failure.code or failure.kind, "message": failure.reason, "hint": failure.hint},
            "receipts": receipts,
            "failure": {"kind": failure.kind, "step_kind": failure.step_kind, "reason": failure.reason},
        }


class SettlementPlan(NamedTuple):
    identity: SettlementIdentity
    steps: Sequence[SettlementStep]
    receipts: Callable[[], Sequence[SettlementReceipt]]  # what the adapter's record holds now

    @classmethod
    def of(
        cls,
        identity: SettlementIdentity,
        owner: StepOwner,
        kinds: Sequence[StepKind],
        receipts: Callable[[], Sequence[SettlementReceipt]],
    ) -> "SettlementPlan":
        """Each step needs the receipt of the one before it in `STEP_ORDER`, planned here or not."""
        preconditions = dict(zip(STEP_ORDER[1:], STEP_ORDER, strict=False))
        keys = {kind: SettlementReceipt(kind, identity.effect_id).idempotency_key for kind in kinds}
        steps = [SettlementStep(kind, owner, preconditions.get(kind), keys[kind], kind) for kind in kinds]
        return cls(identity, steps, receipts)

    def step(
        self, kind: StepKind, effect: Callable[[Value], Next]
    ) -> "Callable[[Value], SettlementResult[Next]]":
        """Fit an effect to `bind`. It runs only after its precondition, and must leave its receipt."""
        step = next(step for step in self.steps if step.kind == kind)

        def run(value: Value) -> SettlementResult[Next]:
            try:
                self._require_precondition(step)
                return SettlementResult(effect(value), (self._receipt_of(step),))
            except LoopxError as error:
                return SettlementResult(failure=SettlementFailure.of(error, kind))

        return run

    def with_all_receipts(self, result: SettlementResult[Value]) -> SettlementResult[Value]:
        """Add those that an earlier call earned, so that every way of asking gets the same."""
        others = tuple(receipt for receipt in self.receipts() if receipt not in result.receipts)
        return result._replace(receipts=result.receipts + others)

    def _require_precondition(self, step: SettlementStep) -> None:
        committed = [receipt.step_kind for receipt in self.receipts()]
        if step.precondition and step.precondition not in committed:
            raise LoopxError(
                "precondition_failed" if "durable_writeback" in committed else "writeback_missing",
                f"{step.kind} needs the receipt of {step.precondition}, and turn "
                f"{self.identity.turn_instance_id} has none",
                f"The {step.owner} reports the turn first, with `loopx settle`.",
            )

    def _receipt_of(self, step: SettlementStep) -> SettlementReceipt:
        for receipt in self.receipts():
            if receipt.idempotency_key == step.idempotency_key:
                return receipt
        raise LoopxError(
            "receipt_missing", f"{step.kind} left no {step.expected_receipt} receipt", "This is a bug."
        )
