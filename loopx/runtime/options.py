"""Options that several commands share, each declared once."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from loopx.control_plane.model import values
from loopx.runtime.signature import OWNERS_OWN, AtMost

MOST_CAPABILITIES = 16
_count = values.between(1, 10**9)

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


class GoalLimits(TypedDict, total=False):
    """The settings that a goal can be created with. Each is the field of `Goal` of the same name."""

    compute: Annotated[float | None, "Slots per minute; 0 pauses. Default 1.", values.between(0, 10**6)]
    window_hours: Annotated[
        float | None, "Length of the rolling window. Default 24.", values.between(0.001, 87_600)
    ]
    max_turns: Annotated[
        int | Literal["none"] | None, "Lifetime budget of turns. Default 200.", values.between(0)
    ]
    max_tokens: Annotated[int | Literal["none"] | None, "Lifetime budget of tokens.", values.between(0)]
    max_cost_usd: Annotated[
        float | Literal["none"] | None, "Lifetime budget in US dollars.", values.between(0)
    ]
    deadline: Annotated[str | Literal["none"] | None, "No turn opens from this time on.", values.instant]
    verify: Annotated[
        str | Literal["none"] | None,
        "A command that must pass to close the goal.",
        values.system_text,
        OWNERS_OWN,
    ]


class GoalSettings(GoalLimits, total=False):
    objective: Annotated[str | None, "What the goal is for.", values.text, OWNERS_OWN]
    check_timeout: Annotated[str | None, "Time limit of a check or probe. Default 10m.", values.duration]
    repeat_limit: Annotated[int | None, "Equal notes without progress that make a signal. Default 4.", _count]
    tool_repeat_limit: Annotated[int | None, "The same for tool calls. Default 3.", values.between(2, 40)]
    stall_limit: Annotated[int | None, "Stalls on one todo before a replan. Default 4.", _count]
    goal_stall_limit: Annotated[int | None, "Stalls in a row before asking the owner. Default 15.", _count]
    todo_turn_limit: Annotated[int | None, "Turns on one todo before asking the owner. Default 20.", _count]
    unchanged_limit: Annotated[int | None, "Unchanged polls by an agent before a replan. Default 12.", _count]
    agent_work_limit: Annotated[
        int | None, "Turns on work that agents added before asking the owner. Default 20.", _count
    ]
