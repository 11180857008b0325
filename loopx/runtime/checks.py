"""Checks: commands that loopx runs itself, outside the lock, to prove that something is done."""

from collections.abc import Callable
from typing import Any

from loopx.control_plane.model.records import PLAN, Goal, Todo
from loopx.control_plane.model.values import cut
from loopx.control_plane.transitions import guard
from loopx.errors import LoopxError
from loopx.runtime.context import Context

Check = dict[str, Any]
TAIL_CHARACTERS = 2000


def run(command: str, root: str, goal: Goal) -> Check:
    from loopx.system import process

    try:
        exit_code, output, _ = process.shell(command, root, goal.check_timeout)
    except KeyboardInterrupt:
        raise LoopxError("cancelled", "the check was interrupted", "Repeat the command.") from None
    if exit_code is None:
        output += f"\n(stopped after {goal.check_timeout:g} seconds)"
    return {
        "command": command,
        "passed": exit_code == 0,
        "exit_code": exit_code,
        "output": output[-TAIL_CHARACTERS:],
    }


def require(
    ctx: Context,
    owner: Todo | Goal,
    root: str,
    *,
    actor: str | None = None,
    seen: Callable[[Check], object] = lambda check: None,
) -> Check | None:
    """Run a todo's or the goal's check, if it has one. A failure is recorded, then raised."""
    if not owner.verify or ctx.dry_run:
        return None
    if isinstance(owner, Todo) and owner.verify_by_agent and not ctx.runs_agents_checks:
        raise LoopxError(
            "permission_denied",
            f"an agent wrote the check of {owner.todo_id}, so it runs only from an agent's own shell",
            "Report from a shell of your own, or settle as blocked and ask the owner.",
        )
    check = run(owner.verify, root, ctx.peek())
    seen(check)
    if check["passed"]:
        return check
    subject = owner.todo_id if isinstance(owner, Todo) else None
    with ctx.write() as tx:
        if tx.state.is_open(subject or PLAN):
            guard.note_failed_check(tx.state, subject or PLAN, owner.verify, check["output"])
        tx.commit("check.failed", subject, actor=actor, check=check)
    ended = "timed out" if check["exit_code"] is None else f"exited {check['exit_code']}"
    raise LoopxError(
        "validation_failed",
        f"the check `{cut(owner.verify, 200)}` {ended}\n{check['output']}".strip(),
        "Fix what it reports, then repeat the command.",
    )


def require_unchanged(before: Todo | Goal | None, now: Todo | Goal) -> None:
    if now.verify and now.verify != (before and before.verify):
        raise LoopxError("validation_failed", "the check was changed while it ran", "Repeat the command.")
