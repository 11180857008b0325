"""A goal's settings, as the options of the commands that create and change it."""

from typing import Annotated, Literal, TypedDict

from loopx.control_plane.model import values
from loopx.runtime.signature import OWNERS_OWN

_count = values.between(1, 10**9)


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
