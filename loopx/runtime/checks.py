"""Checks: commands that loopx runs itself, outside the lock, to prove that something is done."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from loopx.control_plane.model.records import Goal, Todo
from loopx.control_plane.model.values import cut
from loopx.control_plane.transitions import guard
from loopx.control_plane.transitions.subjects.kinds import is_open
from loopx.errors import LoopxError
from loopx.runtime.context import Context

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check

TAIL_CHARACTERS = 2000
COLOURS = r"\x1b\[[0-9;]*m"


class Unproved(LoopxError):
    """A `done` that does not stand, for a fault in the work."""


class CheckFailed(Unproved):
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


def broke_goal_check(check: "Check") -> CheckFailed:
    hint = (
        "It passed before this work. Fix what it reports, then repeat the command. "
        "If your todo is to add tests that fail for now, and nothing else, add --expect-red."
    )
    return CheckFailed(check, hint)


class AgentMustRun(Exception):
    """The driver runs no check that an agent wrote. It asks that agent's shell for the result."""

    def __init__(self, command: str, root: str, timeout: float) -> None:
        self.command, self.root, self.timeout = command, root, timeout


def run(command: str, root: str, timeout: float, environment: Mapping[str, str] | None = None) -> "Check":
    from loopx.runtime import run_settings
    from loopx.system import process

    with suppress(LoopxError):  # `notify` reports a bad file
        run_settings.notify_url()  # once read, it is masked if the check prints it
    if not os.path.isdir(root):
        raise LoopxError(
            "worktree_missing",
            f"the check must run in {root}, where the work was done, and that folder is gone",
            "Put the folder back; or settle the turn as cancelled, and begin another.",
        )
    try:
        finished = process.shell(command, root, timeout, env=environment)
    except KeyboardInterrupt:
        raise LoopxError("cancelled", "the check was interrupted", "Repeat the command.") from None
    output = re.sub(COLOURS, "", finished.output)
    if finished.exit_code is None:
        output += f"\n(stopped after {timeout:g} seconds)"
    return {
        "command": command,
        "passed": finished.exit_code == 0,
        "exit_code": finished.exit_code,
        "output": output[-TAIL_CHARACTERS:],
    }


def run_on_work(ctx: Context, goal: Goal, command: str, root: str) -> "Check":
    """In `root`, unless the goal's branch holds work that the checkout lacks."""
    if goal.branch:
        from loopx.runtime import branches

        if result := branches.check_unmerged(ctx, goal, command):
            return result
    return run(command, root, goal.check_timeout)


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
    elif actor is None and not caller.is_agent:
        # Outside any turn, so nothing says that the work is in `root`.
        check = run_on_work(ctx, goal, todo.verify, root)
    else:
        check = run(todo.verify, root, goal.check_timeout)
    if check["passed"]:
        return check
    raise recorded(ctx, todo.todo_id, CheckFailed(check), actor)


def recorded(ctx: Context, subject: str, failure: Unproved, actor: str | None) -> Unproved:
    """Keep a failure for the subject's next attempt, and for the owner."""
    check = failure.check if isinstance(failure, CheckFailed) else None
    with ctx.write() as tx:
        if is_open(tx.state, subject):
            what, output = (check["command"], check["output"]) if check else (failure.code, failure.message)
            guard.note_failed_check(tx.state, subject, what, output)
        if check:
            tx.commit("check.failed", subject, actor=actor, check=check)
        else:
            tx.commit(
                "landing.refused", subject, actor=actor, code=failure.code, text=cut(failure.message, 600)
            )
    return failure


def require_unchanged(checked: Todo | Goal | None, current: Todo | Goal) -> None:
    if current.verify and current.verify != (checked.verify if checked else None):
        raise LoopxError("validation_failed", "the check was changed while it ran", "Repeat the command.")
