"""`diff` and `revert`: looking at what has landed, and taking it back."""

from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Goal, Todo
from loopx.control_plane.transitions import goals, todos
from loopx.errors import LoopxError
from loopx.hosts.driver.approval import ProjectSettings
from loopx.hosts.driver.sites.base import Rules
from loopx.hosts.driver.sites.branch_checks import Recorder
from loopx.hosts.driver.sites.on_branch import OnBranch, open_workspace
from loopx.runtime import run_settings
from loopx.runtime.context import Context
from loopx.runtime.options import TodoId
from loopx.runtime.plans.owed_ticks import tick_plan
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction
from loopx.workspace.queue import TipMoved
from loopx.workspace.repository import Refusal

if TYPE_CHECKING:
    from loopx.runtime import results


def _with_branch(goal: Goal) -> Goal:
    if not goal.branch:
        hint = "Only `loopx run` in a git repository lands work. For your own tree, use git."
        raise LoopxError("no_branch", f"goal {goal.goal_id} has no branch", hint)
    return goal


@command
def diff(
    ctx: Context,
    todo_id: Annotated[str | None, "The todo. Default: all of them.", values.todo_reference] = None,
) -> "results.Text":
    """Show what has landed, or one todo's change. For an open todo that is its unfinished edits.

    Example: loopx diff
    """
    with ctx.read() as tx:
        goal, todo = _with_branch(tx.state.goal), tx.state.todos.require(todo_id) if todo_id else None
    workspace = open_workspace(ctx, goal, goal.branch, {})
    if todo is None:
        text = workspace.diff_of_branch()
    elif todo.status == "done":
        text = workspace.diff_of_commit(todo.commit) if todo.commit else ""
    else:
        text = workspace.diff_of_shelf(todo.todo_id) or ""
    return {"ok": True, "text": text.encode(errors="replace").decode()}


@command
def revert(
    ctx: Context,
    todo_id: TodoId,
    *,
    cancel: Annotated[bool, "Drop the todo, and do not have it done again."] = False,
    reason: Annotated[str, "Why, for the commit and the next attempt.", values.evidence] = "",
) -> "results.Reverted":
    """Add a commit that undoes a done todo, and reopen the todo.

    Example: loopx revert todo-1 --reason "It breaks old files"
    """
    ctx.require_owner("revert a todo")
    with ctx.read() as tx:
        goal, todo = _with_branch(tx.state.goal), tx.state.todos.require(todo_id)
    if todo.status != "done" or not todo.commit:
        hint = f"To have it done again all the same: `loopx todo reopen {todo_id}`."
        raise LoopxError("nothing_landed", f"{todo_id} has no commit to undo", hint)
    commit = None if ctx.dry_run else _land_reversal(ctx, goal, todo, reason)
    with ctx.write() as tx:
        if tx.state.todos.require(todo_id).commit == todo.commit:
            _take_back(tx, todo, reason, cancel=cancel)
            tx.commit("todo.reverted", todo_id, commit=commit, evidence=reason or None)
        changed, status = tx.result(), tx.state.todos.require(todo_id).status
    tick_plan(ctx)
    return {**changed, "todo_id": todo_id, "status": status, "commit": commit}


def _land_reversal(ctx: Context, goal: Goal, todo: Todo, reason: str) -> str | None:
    settings = run_settings.resolve({}, ProjectSettings(ctx).text()).run
    if goal.remote:
        settings["remote"] = goal.remote
    site = OnBranch(ctx, Rules(settings.get("verify_each", True), reviews=False), goal.branch, settings)
    site.start()
    is_green = goal.verify and site.rules.verify_each and site.check_goal(goal)["passed"]
    checks = [Recorder(goal.check_timeout).binding(goal.verify or "", repeat_alone=True)] if is_green else []
    title = values.first_line(todo.text, 200)
    message = "\n\n".join(filter(None, [f'Revert "{title}"', reason, f"This reverts commit {todo.commit}."]))
    effect_id = f"{goal.goal_id}:revert:{todo.todo_id}:{(todo.commit or '')[:12]}"
    try:
        while True:
            try:
                return site.workspace.revert(todo.commit or "", message, effect_id, checks).commit()
            except TipMoved:
                continue
    except Refusal as refusal:
        hint = (
            f"Later work rests on it. Revert that first, or `loopx todo reopen {todo.todo_id} --reason WHY`."
        )
        raise LoopxError(refusal.code, f"{todo.todo_id} cannot be undone: {refusal.message}", hint) from None
    finally:
        site.leave(is_for_good=goal.status == "closed")


def _take_back(tx: Transaction, todo: Todo, reason: str, *, cancel: bool) -> None:
    state = tx.state
    todos.reopen(state, todo, tx.now, "" if cancel else reason or "Its change was reverted.")
    if cancel:
        todos.close(state, state.todos[todo.todo_id], "cancelled", reason or "Reverted by the owner.", tx.now)
    elif state.goal.status == "closed":
        goals.set_status(state, "active", tx.now)
