"""`init` and `goal`."""

from typing import TYPE_CHECKING, Annotated, Unpack

from loopx.control_plane.model import values
from loopx.control_plane.model.vocabulary import GoalStatus
from loopx.control_plane.packet.steps import next_effect
from loopx.control_plane.transitions import goals, quota
from loopx.control_plane.transitions.subjects.kinds import open_work
from loopx.errors import LoopxError, usage
from loopx.runtime import closing, creating, projects, views
from loopx.runtime.context import Context
from loopx.runtime.goal_options import GoalLimits, GoalSettings
from loopx.runtime.options import Limit, Objective, Offset
from loopx.runtime.signature import command, stored_options
from loopx.runtime.transaction import Transaction
from loopx.store import codec, discovery

if TYPE_CHECKING:
    from loopx.runtime.results.goals import (
        GoalChanged,
        GoalClosed,
        GoalCreated,
        GoalRow,
        Goals,
        GoalShown,
        StatusChanged,
    )


@command
def init(
    ctx: Context,
    *,
    objective: Objective,
    global_: Annotated[bool, "Keep the state in your user directory, not in the project."] = False,
    **limits: Unpack[GoalLimits],
) -> "GoalCreated":
    """Set up state for this project, with its first goal.

    Example: loopx init --objective "Ship the parser"
    """
    if global_ and ctx.explicit_directory:
        raise usage("--global and --state-dir name two places")
    if global_ and ctx.directory != discovery.user_directory():
        ctx = ctx.derive(state_dir=discovery.user_directory())
    elif not (global_ or ctx.named_directory or ctx.store_url):
        ctx.directory = discovery.for_new_state(ctx.cwd)
    return creating.create_goal(ctx, {"objective": objective, **stored_options(GoalLimits, limits)})


@command
def create(ctx: Context, objective: Objective, **limits: Unpack[GoalLimits]) -> "GoalCreated":
    """Add a goal to the existing state. Its id is --goal-id, or is made from the objective.

    Example: loopx goal create "Translate the docs" --max-cost-usd 20
    """
    if not ctx.named_directory:
        ctx.store.goal_ids()  # refuses where there is no state, as only `init` chooses a place for it
    return creating.create_goal(ctx, {"objective": objective, **stored_options(GoalLimits, limits)})


@command
def set_(ctx: Context, **settings: Unpack[GoalSettings]) -> "GoalChanged":
    """Change a goal's objective, budgets, check or thresholds. `none` lifts a budget.

    Example: loopx goal set --max-turns 400 --max-cost-usd 25
    """
    fields = stored_options(GoalSettings, settings)
    if not fields:
        raise usage("nothing to set")
    with ctx.write() as tx:
        old, new = tx.state.goal, tx.state.goal._replace(**fields)
        creating.require_slots(new)
        if new != old:
            tx.state.goal = new
            tx.state.touch(tx.now)
            if new.window_hours > old.window_hours:
                _recall_spends(tx)
            tx.commit("goal.set", changed=sorted(fields))
        return {**tx.result(), "goal": views.goal(new, ctx.project_root(new))}


def _recall_spends(tx: Transaction) -> None:
    """A longer window takes in spends that had aged out of the live table."""
    start = tx.now - tx.state.goal.window_hours * values.HOUR
    for commit in tx.ledger.commits(newest_first=True):
        if codec.latest_time(commit) < start:
            break
        for key, slots in commit.get("put", {}).get("spend", {}).items():
            tx.state.spends.setdefault(key, slots)


@command
def move(ctx: Context) -> "GoalChanged":
    """Make a goal belong to the project that you are in, so that `run` starts its agents here.

    Example: loopx goal move
    """
    with ctx.write() as tx:
        goal = projects.placed_here(ctx, tx.state.goal)
        if goal != tx.state.goal:
            tx.state.goal = goal
            tx.commit("goal.moved")
        return {**tx.result(), "goal": views.goal(goal, ctx.project_root(goal))}


@command
def list_(ctx: Context, *, limit: Limit = 100, offset: Offset = 0) -> "Goals":
    """List the goals.

    Example: loopx goal list
    """
    names = ctx.store.goal_ids()
    found = [ctx.for_goal(name).peek() for name in names[offset : offset + limit]]
    rows: list[GoalRow] = [
        {"goal_id": goal.goal_id, "status": goal.status, "objective": views.excerpt(goal.objective)}
        for goal in found
    ]
    return {"ok": True, "goals": rows, "total": len(names)}


@command
def show(ctx: Context) -> "GoalShown":
    """Show a goal's settings and what it has used.

    Example: loopx goal show
    """
    with ctx.read() as tx:
        goal = tx.state.goal
        return {
            "ok": True,
            "goal_id": goal.goal_id,
            "goal": views.goal(goal, ctx.project_root(goal)),
            "used": quota.used(tx.state),
            "todos": views.todo_counts(tx.state),
            "plans": views.plans(tx.state),
        }


def _change_status(tx: Transaction, status: GoalStatus, event: str) -> "StatusChanged":
    if tx.state.goal.status != status:
        goals.set_status(tx.state, status, tx.now)
        tx.commit(event)
    return _status(tx)


def _status(tx: Transaction) -> "StatusChanged":
    result: StatusChanged = {**tx.result(), "status": tx.state.goal.status}
    # A host that stopped its scheduler needs the packet that starts it again.
    if scheduled := [name for name, agent in tx.state.agents.items() if agent.applied_rrule]:
        callers = (tx.caller(codex_app=True)._replace(agent_id=name) for name in scheduled[:5])
        result["next_effect"] = next_effect(caller.should_run() for caller in callers)
    return result


@command
def pause(ctx: Context) -> "StatusChanged":
    """Open no more turns until the goal is resumed. Open turns can still be settled.

    Example: loopx goal pause
    """
    with ctx.write() as tx:
        return _change_status(tx, "closed" if tx.state.goal.status == "closed" else "paused", "goal.paused")


@command
def resume(ctx: Context) -> "StatusChanged":
    """Let a paused goal run again.

    Example: loopx goal resume
    """
    ctx.require_owner("resume a goal")
    with ctx.write() as tx:
        goals.require_unclosed(tx.state)
        if not tx.state.goal.compute:
            hint = f"Use `{tx.caller().resume(tx.state.goal).command}`."
            raise LoopxError("goal_paused", "compute is 0, which pauses the goal", hint)
        return _change_status(tx, "active", "goal.resumed")


@command
def close(
    ctx: Context,
    *,
    force: Annotated[bool, "Do not run the goal's check. Owner only."] = False,
    if_finished: Annotated[bool, "Do nothing if work is open or the goal is paused."] = False,
) -> "GoalClosed":
    """Close the goal, if its check passes. The owner may close it with work still open.

    Example: loopx goal close
    """
    if force:
        ctx.require_owner("close a goal without its check")
    root = ctx.work_root(ctx.peek())
    try:
        closing.close_goal(ctx, closing.Closing(root, only_if_finished=if_finished, skips_check=force))
    except LoopxError as error:
        if error.code != closing.NOT_FINISHED:
            raise
    with ctx.read() as tx:
        return {**_status(tx), "left_open": len(open_work(tx.state, tx.now))}


@command
def reopen(ctx: Context) -> "StatusChanged":
    """Open a closed goal again, with its history and budgets as they were.

    Example: loopx goal reopen
    """
    ctx.require_owner("reopen a goal")
    with ctx.write() as tx:
        return _change_status(tx, "paused" if tx.state.goal.status == "paused" else "active", "goal.reopened")
