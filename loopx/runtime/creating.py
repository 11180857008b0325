"""Creating a goal, for `init`, `goal create` and `run`."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Goal
from loopx.control_plane.packet.steps import Caller, next_effect
from loopx.control_plane.transitions import quota
from loopx.errors import LoopxError, usage
from loopx.runtime import projects, views
from loopx.runtime.context import Context
from loopx.store import codec, files

if TYPE_CHECKING:
    from loopx.runtime.results.goals import GoalCreated


def require_slots(goal: Goal) -> None:
    if goal.compute and not quota.allowed_slots(goal):
        raise usage(
            f"compute {goal.compute:g} over {goal.window_hours:g} hours allows less than one slot",
            "Raise --compute or --window-hours; or use --compute 0 to pause.",
        )


def name_for(objective: str) -> str:
    words = re.findall("[a-z0-9]+", objective.lower())
    return "-".join(words[:4])[:24].strip("-") or f"goal-{values.fingerprint(objective)[:6]}"


def existing_goals(ctx: Context) -> list[str]:
    try:
        return ctx.store.goal_ids()
    except LoopxError as error:
        if error.code == "no_state":
            return []
        raise


def create_goal(ctx: Context, fields: Mapping[str, Any]) -> "GoalCreated":
    """Create a goal with these fields of `Goal`, or find that it is already there."""
    ctx.require_owner("create a goal")  # which would be a new budget
    name = ctx.goal_id = ctx.named_goal or name_for(fields["objective"])
    goal = projects.placed_here(ctx, Goal(name, created_at=ctx.clock(ctx.store), **fields))
    require_slots(goal)
    first = {
        "rev": 1,
        "at": goal.created_at,
        "actor": ctx.named_agent or "owner",
        "event": "goal.created",
        "put": {
            "goal": codec.encode_rows("goal", {"": goal}),
            "totals": {"": {"changed_at": goal.created_at}},
        },
    }
    if ctx.dry_run and not ctx.store_url:
        files.require_not_foreign(ctx.directory)
    created = name not in existing_goals(ctx) if ctx.dry_run else ctx.store.create(name, [first])
    if not created:
        goal = ctx.peek()
        is_same = all(getattr(goal, field) == value for field, value in fields.items())
        if not (is_same and projects.belongs_here(ctx, goal)):
            raise LoopxError(
                "conflict",
                f"goal {name} exists, with another objective, other limits or in another project",
                "Choose another --goal-id, or change it with `loopx goal set`.",
            )
    effect = next_effect([Caller(name, ctx.named_agent or "default", ctx.explicit_directory).should_run()])
    return {
        "ok": True,
        "goal_id": name,
        "created": created,
        "state_dir": ctx.store.location,
        "goal": views.goal(goal, ctx.project_root(goal)),
        "ordered_steps": effect["ordered_steps"],
        "next_effect": effect,
    }
