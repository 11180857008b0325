"""`diff` and `revert`: looking at what has landed, and taking it back."""

from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Goal, Todo
from loopx.control_plane.transitions import goals, todos
from loopx.errors import LoopxError
from loopx.hosts.driver.approval import ProjectSettings
from loopx.runtime import branches, run_settings
from loopx.runtime.context import Context
from loopx.runtime.options import TodoId
from loopx.runtime.plans.owed_ticks import tick_plan
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction
from loopx.workspace.queue import TipMoved
from loopx.workspace.repository import LandingRefusal

if TYPE_CHECKING:
    from loopx.runtime.results.base import PlainText
    from loopx.runtime.results.todos import Reverted


def _with_branch(goal: Goal) -> Goal:
    if not goal.branch:
        hint = "Only `loopx run` in a git repository lands work. For your own tree, use git."
        raise LoopxError("no_branch", f"goal {goal.goal_id} has no branch", hint)
    return goal


@command
def diff(
    ctx: Context,
    todo_id: Annotated[str | None, "The todo. Default: all of them.", values.todo_reference] = None,
) -> "PlainText":
    """Show what has landed, or one todo's change. For an open todo that is its unfinished edits.

    Example: loopx diff
    """
    with ctx.read() as tx:
        goal = _with_branch(tx.state.goal)
        todo = tx.state.todos.require(todo_id) if todo_id else None
    workspace = branches.as_last_run(ctx, goal)
    if todo is None:
        text = workspace.diff_of_branch()
    elif todo.status == "done":
        text = workspace.diff_of_commit(workspace.require(todo.commit)) if todo.commit else ""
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
) -> "Reverted":
    """Add a commit that undoes a done todo, and reopen the todo.

    Example: loopx revert todo-1 --reason "It breaks old files"
    """
    ctx.require_owner("revert a todo")
    with ctx.read() as tx:
        goal, todo = _with_branch(tx.state.goal), tx.state.todos.require(todo_id)
    _require_revertible(todo)
    commit, tip = (None, goal.branch) if ctx.dry_run else _land_reversal(ctx, goal, todo, reason)
    with ctx.write() as tx:
        if tx.state.todos.require(todo_id).commit == todo.commit:
            _take_back(tx, todo, reason, cancel=cancel)
            tx.commit("todo.reverted", todo_id, commit=commit, evidence=reason or None)
        changed, status = tx.result(), tx.state.todos.require(todo_id).status
    tick_plan(ctx)
    return {**changed, "todo_id": todo_id, "status": status, "commit": commit, "to_merge": tip}


def _require_revertible(todo: Todo) -> None:
    name = todo.todo_id
    if todo.status != "done":
        hint = f"`loopx diff {name}` shows its unfinished edits, which are not on the branch."
        raise LoopxError("nothing_landed", f"{name} is {todo.status}, so it has no commit to undo", hint)
    if not todo.commit:
        hint = f"To have it done again all the same: `loopx todo reopen {name}`."
        raise LoopxError("nothing_landed", f"{name} landed no commit", hint)
    if todo.catches_up:
        message = f"{name} merged your own commits in, and undoing it would undo them in the next merge"
        raise LoopxError("conflict", message, "Add a todo that says what to mend.")


def _land_reversal(ctx: Context, goal: Goal, todo: Todo, reason: str) -> tuple[str | None, str]:
    """The commit, and the ref that has it: the branch does not move while the owner has it checked out."""
    verifies_each = run_settings.resolve({}, ProjectSettings(ctx).text()).run.get("verify_each", True)
    checks = branches.kept_green(goal) if verifies_each else []
    title = values.first_line(todo.text, 200)
    message = "\n\n".join(filter(None, [f'Revert "{title}"', reason, f"This reverts commit {todo.commit}."]))
    with branches.borrowed(ctx, goal) as workspace:
        commit = workspace.require(todo.commit or "")
        workspace.start()
        while True:
            try:
                landing = workspace.revert(commit, message, branches.reversal_id(goal, todo), checks)
                return landing.commit(), workspace.waiting_ref() or goal.branch
            except TipMoved:
                continue
            except LandingRefusal as refusal:
                name = todo.todo_id
                hint = f"Revert the work that rests on it first, or `loopx todo reopen {name} --reason WHY`."
                raise LoopxError(refusal.code, f"{name} cannot be undone: {refusal.message}", hint) from None


def _take_back(tx: Transaction, todo: Todo, reason: str, *, cancel: bool) -> None:
    state = tx.state
    todos.reopen(state, todo, tx.now, "" if cancel else reason or "Its change was reverted.")
    if cancel:
        todos.close(state, state.todos[todo.todo_id], "cancelled", reason or "Reverted by the owner.", tx.now)
    elif state.goal.status == "closed":
        goals.set_status(state, "active", tx.now)
