"""The records of `effect_program` that a packet needs, apart so that a decision loads no more."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from loopx.control_plane.model.vocabulary import EffectKind, StepKind, StepOwner

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Receipt


class EffectStep(NamedTuple):
    kind: EffectKind
    owner: StepOwner
    command: str | None = None
    needs: Sequence[str] = ()
    on_failure: str = "stop"


class SettlementIdentity(NamedTuple):
    goal_id: str
    agent_id: str
    todo_id: str
    turn_instance_id: str

    @property
    def effect_id(self) -> str:
        return ":".join(self)


class SettlementReceipt(NamedTuple):
    step_kind: StepKind
    effect_id: str
    status: Literal["committed"] = "committed"

    @property
    def idempotency_key(self) -> str:
        return f"{self.effect_id}#{self.step_kind}"

    def as_json(self) -> "Receipt":
        return {"step_kind": self.step_kind, "effect_id": self.effect_id, "status": self.status}
