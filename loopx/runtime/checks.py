"""Checks: commands that loopx runs itself, outside the lock, to prove that something is done."""

import os
from typing import TYPE_CHECKING

from loopx.control_plane.model.records import Goal, Todo
from loopx.control_plane.model.values import cut
from loopx.control_plane.transitions import guard
from loopx.errors import LoopxError
from loopx.runtime.context import Context

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check

TAIL_CHARACTERS = 2000


class CheckFailed(LoopxError):
    def __init__(
        self,
        check: "Check",
        hint: str = "Fix what it reports, then repeat the command.",
        *,
        with_output: bool = True,
    ) -> None:
        ended = "timed out" if check["exit_code"] is None else f"exited {check['exit_code']}"
        message = f"the check `{cut(check['command'], 200)}` {ended}"
        if with_output:
            message = f"{message}\n{check['output']}".strip()
        super().__init__("validation_failed", message, hint)
        self.check = check


class AgentMustRun(Exception):
    """The driver runs no check that an agent wrote. It asks that agent's shell for the result."""

    def __init__(self, command: str, root: str, timeout: float) -> None:
        self.command, self.root, self.timeout = command, root, timeout


def run(command: str, root: str, timeout: float) -> "Check":
    from loopx.system import process

    if not os.path.isdir(root):
        raise LoopxError(
            "worktree_missing",
            f"the check must run in {root}, where the work was done, and that folder is gone",
            "Put the folder back; or settle the turn as cancelled, and begin another.",
        )
    try:
        finished = process.shell(command, root, timeout)
    except KeyboardInterrupt:
        raise LoopxError("cancelled", "the check was interrupted", "Repeat the command.") from None
    output = finished.output
    if finished.exit_code is None:
        output += f"\n(stopped after {timeout:g} seconds)"
    return {
        "command": command,
        "passed": finished.exit_code == 0,
        "exit_code": finished.exit_code,
        "output": output[-TAIL_CHARACTERS:],
    }


def require(ctx: Context, todo: Todo, root: str, *, actor: str | None = None) -> "Check | None":
    """Run a todo's check, if it has one. A failure is recorded, then raised."""
    if not todo.verify or ctx.dry_run:
        return None
    with ctx.read() as tx:
        goal, caller = tx.state.goal, tx.actor
    if todo.verify_by_agent and not (caller.is_agent and caller.has_shell):
        raise LoopxError(
            "permission_denied",
            f"an agent wrote the check of {todo.todo_id}, so it runs only from an agent's own shell",
            f"The owner can read it with `loopx todo show {todo.todo_id}`, and approve it with "
            f"`loopx todo update {todo.todo_id} --verify COMMAND`. An agent can settle as blocked and ask.",
        )
    if todo.verify_by_agent and ctx.driven:
        if not (check := ctx.driven.checked) or check["command"] != todo.verify:
            raise AgentMustRun(todo.verify, root, goal.check_timeout)
    else:
        check = run(todo.verify, root, goal.check_timeout)
    if check["passed"]:
        return check
    with ctx.write() as tx:
        if todo.todo_id in tx.state.todos:
            guard.note_failed_check(tx.state, todo.todo_id, todo.verify, check["output"])
        tx.commit("check.failed", todo.todo_id, actor=actor, check=check)
    raise CheckFailed(check)


def require_unchanged(checked: Todo | Goal | None, current: Todo | Goal) -> None:
    if current.verify and current.verify != (checked.verify if checked else None):
        raise LoopxError("validation_failed", "the check was changed while it ran", "Repeat the command.")
