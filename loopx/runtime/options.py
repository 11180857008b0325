"""Options that several commands share, each declared once."""

from collections.abc import Sequence
from typing import Annotated

from loopx.control_plane.model import values
from loopx.runtime.signature import OWNERS_OWN, AtMost

MOST_CAPABILITIES = 16

TodoId = Annotated[str, "The todo's id, or enough of its start.", values.todo_reference]
Unordered = Annotated[bool, "Do not let the plan's numbers make todos wait. The goal remembers this."]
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
Key = Annotated[str | None, "Makes a retry return the first result.", values.foreign_id]
ReportedTurn = Annotated[
    str | None, "The turn. Default: LOOPX_TURN_ID, else the agent's own.", values.foreign_id
]
Objective = Annotated[str, "What the goal is for.", values.text, OWNERS_OWN]
