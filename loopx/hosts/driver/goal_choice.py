"""Which goal a run drives: always one of the project in which it was typed, and one for each plan file."""

import os
from collections.abc import Mapping

from loopx.backlog.items import Backlog
from loopx.control_plane.model import values
from loopx.control_plane.model.records import Goal
from loopx.errors import LoopxError
from loopx.runtime import creating, projects
from loopx.runtime.context import Context
from loopx.runtime.plans import files, recognising
from loopx.store import discovery
from loopx.system import secrets

LEAST_TURNS, TURNS_PER_TODO = 200, 3


def in_subproject(ctx: Context, plan: str | None) -> Context:
    """In a repository with no goal yet, a folder that is a project of its own gets the state."""
    folder = None if ctx.named_directory or ctx.store_url else discovery.subproject(ctx.cwd)
    if folder is None or not discovery.is_within(os.path.normpath(os.path.join(ctx.cwd, plan or "")), folder):
        return ctx
    if any(projects.belongs_here(ctx, goal) for goal in _goals(ctx)):
        return ctx
    return ctx.derive(state_dir=os.path.join(discovery.in_main_worktree(folder), discovery.NAME))


def for_project(ctx: Context, plan_path: str | None, *, may_create: bool) -> Context:
    """The context whose state is this project's own. A plan does not go to state from further up."""
    if not may_create or ctx.named_directory or ctx.store_url:
        return ctx
    own, goals = discovery.for_new_state(ctx.cwd), _goals(ctx)
    is_plan_outside_cwd = plan_path and ctx.holding_project and not discovery.is_within(plan_path, ctx.cwd)
    for goal in goals:
        is_named = goal.goal_id == ctx.named_goal
        is_linked = plan_path and _is_linked(ctx, goal, plan_path)
        is_ours = goal.root or is_named or is_linked or is_plan_outside_cwd
        if is_ours and projects.belongs_here(ctx, goal):
            return ctx
    return ctx if own == ctx.directory else ctx.derive(state_dir=own)


def has_goals(ctx: Context) -> bool:
    return bool(creating.existing_goals(ctx))


def without_plan(ctx: Context) -> Context:
    goals = [ctx.peek()] if ctx.named_goal else _goals(ctx)
    ours = [goal for goal in goals if projects.belongs_here(ctx, goal)]
    if not ours:
        projects.require_here(ctx, goals[0] if goals else ctx.peek())
    return ctx.derive(goal_id=ctx.choose(ours))


def with_plan(ctx: Context, path: str, backlog: Backlog) -> Context | None:
    """The goal that is linked to the file; else the only open one, if that has no plan; else None."""
    goals = [goal for goal in _goals(ctx) if ctx.named_goal in (None, goal.goal_id)]
    if ctx.named_goal and goals:
        projects.require_here(ctx, goals[0])
        if goals[0].plan and not _is_linked(ctx, goals[0], path):
            message = f"goal {ctx.named_goal} follows {goals[0].plan}, and a goal has one plan"
            raise LoopxError("conflict", message, "Name a new --goal-id, or leave it out.")
        return ctx
    ours = [goal for goal in goals if projects.belongs_here(ctx, goal)]
    unlinked = [goal for goal in ours if not goal.plan]
    fitting = [goal for goal in ours if _is_linked(ctx, goal, path)]
    fitting = fitting or [goal for goal in unlinked if _has_imported(ctx, goal, path, backlog)]
    still_open = [goal for goal in ours if goal.status != "closed"]
    if (
        not fitting
        and len(still_open) == 1
        and still_open[0] in unlinked
        and _can_take_a_plan(ctx, still_open[0])
        and not _is_from_above(ctx, still_open[0], path)
    ):
        fitting = still_open
    return ctx.derive(goal_id=ctx.choose(fitting)) if fitting else None


def with_objective(ctx: Context, objective: str) -> Context | None:
    """The goal that was named, or that has this objective; else None."""
    goals = [goal for goal in _goals(ctx) if ctx.named_goal in (None, goal.goal_id)]
    if ctx.named_goal and goals:
        projects.require_here(ctx, goals[0])
        return ctx
    fitting = [goal for goal in goals if goal.objective == objective and projects.belongs_here(ctx, goal)]
    return ctx.derive(goal_id=ctx.choose(fitting)) if fitting else None


def create(ctx: Context, path: str | None, terms: Mapping[str, object], plan: Backlog | None) -> Context:
    title = values.cut(secrets.mask(plan.title), 500) if plan else ""
    todos = len(plan.todos) if plan else 0
    objective = str(terms.get("objective") or title or f"Finish {os.path.basename(path or '')}")
    name = ctx.named_goal or creating.name_for(objective)
    taken, number = creating.existing_goals(ctx), 1
    while name in taken:
        number += 1
        name = f"{creating.name_for(objective)}-{number}"
    ctx = ctx.derive(goal_id=name)
    fields = {**terms, "objective": objective, "max_turns": max(LEAST_TURNS, TURNS_PER_TODO * todos)}
    creating.create_goal(ctx, {**fields, "plan": files.name_of(projects.here(ctx), path) if path else ""})
    return ctx


def _goals(ctx: Context) -> list[Goal]:
    return [ctx.for_goal(name).peek() for name in creating.existing_goals(ctx)]


def _is_linked(ctx: Context, goal: Goal, path: str) -> bool:
    return goal.plan == files.name_of(ctx.project_root(goal), path)


def _has_imported(ctx: Context, goal: Goal, path: str, backlog: Backlog) -> bool:
    with ctx.for_goal(goal.goal_id).read() as tx:
        return recognising.is_known(tx, backlog, files.name_of(ctx.project_root(goal), path))


def _is_from_above(ctx: Context, goal: Goal, path: str) -> bool:
    """Whether the plan is that of a folder which only happens to lie below the goal's, as below a home."""
    here, project = projects.here(ctx), goal.root or goal.origin
    is_below = bool(project) and discovery.is_in_project(here, project)
    return is_below and not discovery.is_in_project(project, here) and discovery.is_within(path, here)


def _can_take_a_plan(ctx: Context, goal: Goal) -> bool:
    """A goal whose project is unknown may be another's, unless it is still empty."""
    with ctx.for_goal(goal.goal_id).read() as tx:
        return bool(goal.root or goal.origin or ctx.holding_project) or tx.state.totals.serial == 0
