"""`init` and `goal`."""

import os
import re
from typing import Annotated, Any, Literal

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Goal
from loopx.control_plane.packet.steps import Caller, next_effect
from loopx.control_plane.transitions import goals, quota
from loopx.errors import LoopxError, usage
from loopx.runtime import checks
from loopx.runtime.context import THREAD_VARIABLES, Context, Result, Transaction
from loopx.runtime.options import Limit, Offset
from loopx.runtime.signature import command
from loopx.runtime.views import brief, view
from loopx.store import codec, discovery

Objective = Annotated[str, "What the goal is for.", values.text]
Compute = Annotated[float | None, "Slots per minute; 0 pauses. Default 1.", values.between(0, 10**6)]
WindowHours = Annotated[
    float | None, "Length of the rolling window. Default 24.", values.between(0.001, 87_600)
]
MaxTurns = Annotated[
    int | Literal["none"] | None, "Lifetime budget of turns. Default 200.", values.between(0)
]
MaxTokens = Annotated[int | Literal["none"] | None, "Lifetime budget of tokens.", values.between(0)]
MaxCost = Annotated[float | Literal["none"] | None, "Lifetime budget in US dollars.", values.between(0)]
Deadline = Annotated[str | Literal["none"] | None, "No turn opens from this time on.", values.instant]
Verify = Annotated[
    str | Literal["none"] | None, "A command that must pass to close the goal.", values.system_text
]
BUDGETS = ("compute", "max_turns", "max_tokens", "max_cost_usd", "deadline")
_count = values.between(1, 10**9)


@command
def init(
    ctx: Context,
    *,
    objective: Objective,
    global_: Annotated[bool, "Keep the state in your user directory, not in the project."] = False,
    compute: Compute = None,
    window_hours: WindowHours = None,
    max_turns: MaxTurns = None,
    max_tokens: MaxTokens = None,
    max_cost_usd: MaxCost = None,
    deadline: Deadline = None,
    verify: Verify = None,
) -> Result:
    """Set up state for this project, with its first goal.

    Example: loopx init --objective "Ship the parser"
    """
    settings = _settings(locals())
    if global_ and ctx.explicit_directory:
        raise usage("--global and --state-dir name two places")
    if global_:
        shadowed = ctx.directory != discovery.user_directory()
        ctx = ctx.derive(state_dir=discovery.user_directory()) if shadowed else ctx
    elif not (ctx.named_directory or ctx.store_url):
        ctx.directory = discovery.for_new_state(ctx.cwd)
    return _create(ctx, settings)


@command
def create(
    ctx: Context,
    objective: Objective,
    *,
    compute: Compute = None,
    window_hours: WindowHours = None,
    max_turns: MaxTurns = None,
    max_tokens: MaxTokens = None,
    max_cost_usd: MaxCost = None,
    deadline: Deadline = None,
    verify: Verify = None,
) -> Result:
    """Add a goal to the existing state. Its id is --goal-id, or is made from the objective.

    Example: loopx goal create "Translate the docs" --max-cost-usd 20
    """
    settings = _settings(locals())
    if not ctx.named_directory:
        ctx.store.goal_ids()  # refuses where there is no state, as only `init` chooses a place for it
    return _create(ctx, settings)


def _settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """The goal's fields among a command's arguments, as they are stored."""
    given = {name: value for name, value in arguments.items() if name in Goal._fields and value is not None}
    settings = {
        name: None if value == "none" and name != "objective" else value for name, value in given.items()
    }
    for name, parse in (("deadline", values.instant), ("check_timeout", values.duration)):
        if text := settings.get(name):
            settings[name] = parse(text)
    return settings


def _require_slots(goal: Goal) -> None:
    if goal.compute and not quota.allowed_slots(goal):
        raise usage(
            f"compute {goal.compute:g} over {goal.window_hours:g} hours allows less than one slot",
            "Raise --compute or --window-hours; or use --compute 0 to pause.",
        )


def _require_owner_of_all(ctx: Context) -> None:
    """A new goal is a new budget, so an agent of any goal here may not make one."""
    ctx.require_owner("create a goal")
    try:
        others = ctx.store.goal_ids() if any(map(os.environ.get, THREAD_VARIABLES)) else []
    except LoopxError:  # no state yet; anything worse is reported by creating
        return
    for name in others:
        with ctx.for_goal(name).read() as tx:
            ctx.require_owner("create a goal", tx.state)


def _create(ctx: Context, settings: dict[str, Any]) -> Result:
    _require_owner_of_all(ctx)
    words = re.findall("[a-z0-9]+", settings["objective"].lower())
    name = (
        ctx.named_goal
        or "-".join(words[:4])[:24].strip("-")
        or f"goal-{values.fingerprint(settings['objective'])[:6]}"
    )
    ctx.goal_id = name
    goal = Goal(name, created_at=ctx.clock(ctx.store), **settings)
    _require_slots(goal)
    if not (ctx.store_url or ctx.holding_project):
        goal = goal._replace(root=values.unicode(discovery.worktree(ctx.cwd) or ctx.cwd))
    first = {
        "rev": 1,
        "at": goal.created_at,
        "actor": ctx.named_agent or "owner",
        "event": "goal.created",
        "format": codec.FORMAT,
        "put": {
            "goal": codec.encode_rows("goal", {"": goal}),
            "totals": {"": {"changed_at": goal.created_at}},
        },
    }
    created = ctx.dry_run or ctx.store.create(name, [first])
    if not created:
        goal = ctx.peek()
        if any(getattr(goal, field) != value for field, value in settings.items()):
            raise LoopxError(
                "conflict",
                f"goal {name} exists, with another objective or other limits",
                "Choose another --goal-id, or change it with `loopx goal set`.",
            )
    effect = next_effect([Caller(name, ctx.named_agent or "default", ctx.explicit_directory).should_run()])
    return {
        "ok": True,
        "goal_id": name,
        "created": created,
        "state_dir": ctx.store.location,
        "goal": _view(goal),
        "ordered_steps": effect["ordered_steps"],
        "next_effect": effect,
    }


def _view(goal: Goal) -> Result:
    return view(goal, "root") | {"allowed_slots": quota.allowed_slots(goal)}


@command
def set_(
    ctx: Context,
    *,
    objective: Annotated[str | None, "What the goal is for.", values.text] = None,
    compute: Compute = None,
    window_hours: WindowHours = None,
    max_turns: MaxTurns = None,
    max_tokens: MaxTokens = None,
    max_cost_usd: MaxCost = None,
    deadline: Deadline = None,
    verify: Verify = None,
    check_timeout: Annotated[
        str | None, "Time limit of a check or probe. Default 10m.", values.duration
    ] = None,
    repeat_limit: Annotated[
        int | None, "Equal notes without progress that make a signal. Default 4.", _count
    ] = None,
    tool_repeat_limit: Annotated[
        int | None, "The same for tool calls. Default 3.", values.between(2, 40)
    ] = None,
    stall_limit: Annotated[int | None, "Stalls on one todo before a replan. Default 4.", _count] = None,
    goal_stall_limit: Annotated[
        int | None, "Stalls in a row before asking the owner. Default 15.", _count
    ] = None,
    todo_turn_limit: Annotated[
        int | None, "Turns on one todo before asking the owner. Default 20.", _count
    ] = None,
    unchanged_limit: Annotated[
        int | None, "Unchanged polls by an agent before a replan. Default 12.", _count
    ] = None,
) -> Result:
    """Change a goal's objective, budgets, check or thresholds. `none` lifts a budget.

    Example: loopx goal set --max-turns 400 --max-cost-usd 25
    """
    settings = _settings(locals())
    if not settings:
        raise usage("nothing to set")
    with ctx.write() as tx:
        old, new = tx.state.goal, tx.state.goal._replace(**settings)
        _require_slots(new)
        for name, value in settings.items():
            before = getattr(old, name)
            lowers = name in BUDGETS and value is not None and (before is None or value < before)
            if value != before and not lowers:
                ctx.require_owner(f"{'raise' if name in BUDGETS else 'change'} {name}", tx.state)
        if new != old:
            tx.state.goal = new
            tx.state.touch(tx.now)
            if new.window_hours > old.window_hours:
                _recall_spends(tx)
            tx.commit("goal.set", changed=sorted(settings))
        return tx.result(goal=_view(new))


def _recall_spends(tx: Transaction) -> None:
    """A longer window takes in spends that had aged out of the live table."""
    start = tx.now - tx.state.goal.window_hours * values.HOUR
    for commit in tx.ledger.commits(newest_first=True):
        if codec.latest_time(commit) < start:
            break
        for key, slots in commit.get("put", {}).get("spend", {}).items():
            tx.state.spends.setdefault(key, slots)


@command
def list_(ctx: Context, *, limit: Limit = 100, offset: Offset = 0) -> Result:
    """List the goals.

    Example: loopx goal list
    """
    names = ctx.store.goal_ids()
    found = [ctx.for_goal(name).peek() for name in names[offset : offset + limit]]
    rows = [
        {"goal_id": goal.goal_id, "status": goal.status, "objective": brief(goal.objective)} for goal in found
    ]
    return {"ok": True, "goals": rows, "total": len(names)}


@command
def show(ctx: Context) -> Result:
    """Show a goal's settings and what it has used.

    Example: loopx goal show
    """
    with ctx.read() as tx:
        goal, totals = tx.state.goal, tx.state.totals
        return {
            "ok": True,
            "goal_id": goal.goal_id,
            "goal": _view(goal) | {"root": ctx.project_root(goal)},
            "used": quota.used(tx.state),
            "todos": {"open": len(tx.state.todos), "done": totals.done, "cancelled": totals.cancelled},
        }


def _move(tx: Transaction, status: str, event: str, **detail: Any) -> Result:
    if tx.state.goal.status != status:
        goals.set_status(tx.state, status, tx.now)
        tx.commit(event, **detail)
    result = tx.result(status=status)
    # A host that stopped its scheduler needs the packet that starts it again.
    if scheduled := [name for name, agent in tx.state.agents.items() if agent.applied_rrule]:
        callers = (tx.caller(codex_app=True)._replace(agent_id=name) for name in scheduled[:5])
        result["next_effect"] = next_effect(caller.should_run() for caller in callers)
    return result


@command
def pause(ctx: Context) -> Result:
    """Open no more turns until the goal is resumed. Open turns can still be settled.

    Example: loopx goal pause
    """
    with ctx.write() as tx:
        return _move(tx, "closed" if tx.state.goal.status == "closed" else "paused", "goal.paused")


@command
def resume(ctx: Context) -> Result:
    """Let a paused goal run again.

    Example: loopx goal resume
    """
    with ctx.write() as tx:
        ctx.require_owner("resume a goal", tx.state)
        goals.require_unclosed(tx.state)
        if not tx.state.goal.compute:
            raise LoopxError(
                "goal_paused",
                "compute is 0, which pauses the goal",
                f"Use `{tx.caller().resume(tx.state.goal).command}`.",
            )
        return _move(tx, "active", "goal.resumed")


@command
def close(
    ctx: Context, *, force: Annotated[bool, "Do not run the goal's check. Owner only."] = False
) -> Result:
    """Close the goal, if its check passes. The owner may close it with work still open.

    Example: loopx goal close
    """
    with ctx.read() as tx:
        before = tx.state.goal
        if force:
            ctx.require_owner("close a goal without its check", tx.state)
    try:
        check = (
            None if force or before.status == "closed" else checks.require(ctx, before, ctx.work_root(before))
        )
    except LoopxError as error:
        hint = f"{error.hint} The owner can close without it: `loopx goal close --force`."
        raise LoopxError(error.code, error.message, hint) from None
    with ctx.write() as tx:
        left = goals.open_work(tx.state, tx.now)
        if left:
            ctx.require_owner(f"close a goal with open work ({', '.join(left[:5])})", tx.state)
        if tx.state.goal.status == "paused":
            ctx.require_owner("close a paused goal", tx.state)
        if not force:
            checks.require_unchanged(before, tx.state.goal)
        return _move(tx, "closed", "goal.closed", check=check) | {"left_open": len(left)}


@command
def reopen(ctx: Context) -> Result:
    """Open a closed goal again, with its history and budgets as they were.

    Example: loopx goal reopen
    """
    with ctx.write() as tx:
        ctx.require_owner("reopen a goal", tx.state)
        return _move(tx, "paused" if tx.state.goal.status == "paused" else "active", "goal.reopened")
