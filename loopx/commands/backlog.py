"""`todo import`."""

import os
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.control_plane.transitions import goals
from loopx.runtime import importing
from loopx.runtime.context import Context
from loopx.runtime.signature import command

if TYPE_CHECKING:
    from loopx.runtime import results


@command
def import_(
    ctx: Context, file: Annotated[str, "The plan or backlog, as UTF-8.", values.system_text]
) -> "results.Imported":
    """Import a Markdown checklist, Task Master's tasks.json, beads' issues.jsonl or ACTIVE_GOAL_STATE.md.

    Example: loopx todo import PLAN.md
    """
    ctx.peek()  # a missing goal is reported before a long parse
    backlog = importing.read(os.path.join(ctx.cwd, file))
    with ctx.write() as tx:
        if not tx.actor.is_agent:
            goals.withdraw_alert(tx.state, "plan")
        return importing.import_backlog(tx, backlog, os.path.basename(file))
