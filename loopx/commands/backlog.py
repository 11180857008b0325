"""`todo import`."""

import os
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.runtime import importing
from loopx.runtime.context import Context
from loopx.runtime.options import Unordered
from loopx.runtime.plans import files, syncing
from loopx.runtime.signature import command

if TYPE_CHECKING:
    from loopx.runtime.results.plans import Imported


@command
def import_(
    ctx: Context,
    file: Annotated[str, "The plan or backlog, as UTF-8.", values.system_text],
    *,
    unordered: Unordered = False,
) -> "Imported":
    """Add the new items of a Markdown plan, or of a tracker's export, to the goal.

    Example: loopx todo import PLAN.md
    """
    goal, path = ctx.peek(), os.path.join(ctx.cwd, file)  # a missing goal is reported before a long parse
    source = values.unicode(files.name_of(ctx.project_root(goal), path))
    backlog = importing.read(path)
    if unordered:
        syncing.set_order(ctx, unordered=True)
    if source != goal.plan:
        with ctx.write() as tx:
            return importing.import_backlog(tx, backlog, source)
    with ctx.read() as tx:
        followed = files.linked_path(ctx, tx.state)
    synced = syncing.sync(ctx, followed, syncing.Look(is_approval=True))
    with ctx.read() as tx:
        return importing.result(tx, backlog, synced.merge, synced.notes)
