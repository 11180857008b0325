"""`check`."""

from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.interpreters.decision import current_subject
from loopx.control_plane.model import values
from loopx.control_plane.model.verdict import Request
from loopx.runtime import checks
from loopx.runtime.context import Context
from loopx.runtime.signature import command

if TYPE_CHECKING:
    from loopx.runtime.results.todos import Checked


@command
def check(
    ctx: Context,
    *,
    todo_id: Annotated[
        str | None, "The todo. Default: your turn's, else the next one.", values.todo_reference
    ] = None,
) -> "Checked":
    """Run the owner's checks for the current work: the todo's and the goal's. It settles nothing.

    Example: loopx check
    """
    with ctx.read() as tx:
        state, goal = tx.state, tx.state.goal
        subject = state.todos.require(todo_id).todo_id if todo_id else None
        todo = state.todos.find(subject or current_subject(state, Request(tx.agent_id), tx.now))
    own = todo.verify if todo and not todo.verify_by_agent else None
    commands = list(dict.fromkeys(filter(None, [own, goal.verify])))
    if ctx.dry_run:
        ran = []
    elif ctx.prover:
        ran = ctx.prover.check(commands)
    else:
        ran = [checks.run(line, ctx.work_root(goal), goal.check_timeout) for line in commands]
    result: Checked = {"ok": all(one["passed"] for one in ran), "checks": ran}
    if failed := [one for one in ran if not one["passed"]]:
        result["error"] = checks.CheckFailed(failed[0], with_output=False).as_json()
    goal_fails = own != goal.verify and any(one["command"] == goal.verify for one in failed)
    if goal_fails and ctx.prover and ctx.prover.is_red_anyway():
        result["note"] = (
            "The goal's check fails without your work too, so `done` does not have to pass it yet."
        )
    if not commands:
        result["note"] = "The owner has set no check for this work."
    return result
