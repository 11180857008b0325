"""Parameters that several commands share."""

from collections.abc import Sequence
from typing import Annotated, Literal

from loopx.control_plane.model import values
from loopx.runtime.signature import AtMost

MOST_CAPABILITIES = 16

Host = Literal["claude", "codex", "gemini"]
TodoId = Annotated[str, "The todo's id.", values.identifier]
Capabilities = Annotated[
    Sequence[str],
    "A capability that the agent has in this call.",
    values.capability,
    AtMost(MOST_CAPABILITIES),
]
Evidence = Annotated[str, "What was done and what showed it.", values.evidence]
Ttl = Annotated[str, "How long the lease lasts.", values.duration]
Limit = Annotated[int, "How many to show.", values.between(1, 100_000)]
Offset = Annotated[int, "How many to skip.", values.between(0)]
ReportedTurn = Annotated[
    str | None, "The turn. Default: LOOPX_TURN_ID, else the agent's own.", values.foreign_id
]
