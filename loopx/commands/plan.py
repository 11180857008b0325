"""`plan`."""

import os
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.control_plane.transitions import plan_edits
from loopx.errors import LoopxError, usage
from loopx.runtime.context import Context
from loopx.runtime.options import Limit, Offset, Unordered
from loopx.runtime.plans import files, syncing
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction

if TYPE_CHECKING:
    from loopx.runtime.results.plans import PlanShown, PlanSynced


@command
def show(
    ctx: Context,
    file: Annotated[str, "The plan.", values.system_text],
    *,
    unordered: Annotated[bool, "Show it as it would run with --unordered."] = False,
    limit: Limit = 200,
    offset: Offset = 0,
) -> "PlanShown":
    """Show how a plan is read: its todos, their order and checks, and what is context. It changes nothing.

    Example: loopx plan show PLAN.md
    """
    from loopx.runtime import importing
    from loopx.runtime.plans import showing

    plan = importing.read_document(os.path.join(ctx.cwd, file))
    return showing.shown(plan, slice(offset, offset + limit), ordered=not unordered)


@command
def sync(
    ctx: Context,
    file: Annotated[str | None, "The plan, if the goal follows none yet.", values.system_text] = None,
    *,
    unordered: Unordered = False,
    ordered: Annotated[bool, "Take --unordered back."] = False,
) -> "PlanSynced":
    """Merge the changes in the goal's plan file, and tick what is done. From the owner, it approves them.

    Example: loopx plan sync PLAN.md
    """
    if ordered and unordered:
        raise usage("--ordered contradicts --unordered")
    with ctx.read() as tx:
        path = _path(tx, file)
    synced = syncing.sync(ctx, path, syncing.Look(is_approval=True))
    if ordered or unordered:
        syncing.set_order(ctx, unordered=unordered)
    changes = synced.merge.changes() if synced.merge else {}
    with ctx.read() as tx:
        gate = plan_edits.open_gate(tx.state)
        return {
            **tx.result(),
            "plan": tx.state.goal.plan,
            "added": changes.get("added", []),
            "removed": changes.get("removed", []),
            "ticked": changes.get("ticked", []),
            "restored": changes.get("restored", []),
            "changed": changes.get("changed", []),
            "edits": [plan_edits.describe(edit) for edit in synced.merge.applied] if synced.merge else [],
            "held": [plan_edits.describe(edit) for edit in tx.state.held_edits.values()],
            "gate_id": gate.gate_id if gate else None,
            "not_carried": synced.notes,
        }


def _path(tx: Transaction, file: str | None) -> str:
    ctx, goal = tx.ctx, tx.state.goal
    given = file and os.path.normpath(os.path.join(ctx.cwd, file))
    if not goal.plan:
        if not given:
            hint = "Name one: `loopx plan sync FILE`, or `loopx run --plan FILE`."
            raise LoopxError("no_plan", f"goal {goal.goal_id} follows no plan file", hint)
        return given
    if given and files.name_of(ctx.project_root(goal), given) != goal.plan:
        message = f"goal {goal.goal_id} follows {goal.plan}, and a goal has one plan"
        raise LoopxError("conflict", message, "Give the file a goal of its own, or use `loopx todo import`.")
    return files.linked_path(ctx, tx.state)
