"""Importing a run's plan. What an agent may have written in it has only an agent's authority."""

import hashlib
import os
from contextlib import suppress

from loopx.backlog.items import Backlog
from loopx.control_plane.model.records import Alert, PlanFile
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import goals
from loopx.control_plane.transitions.authority import Actor
from loopx.errors import LoopxError
from loopx.hosts.driver import goal_choice
from loopx.runtime import importing
from loopx.runtime.context import Context


def _digest(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _was_exposed(state: State) -> bool:
    """Whether a turn has run since the file was last seen as it was imported."""
    return state.plan_file is not None and bool(
        state.turns or state.totals.reports != state.plan_file.reports
    )


def take_in(ctx: Context, path: str, backlog: Backlog) -> list[str]:
    """Link the goal to the file and import what is new. Returns what was not imported."""
    digest = _digest(path)
    try:
        with ctx.write() as tx:
            state = tx.state
            if state.plan_file and state.plan_file.digest == digest:
                return []
            if _was_exposed(state):
                tx.actor = Actor("plan", is_agent=True, has_shell=False)
            else:
                state.goal = state.goal._replace(plan=goal_choice.link(ctx.project_root(state.goal), path))
            if state.goal.status == "closed":
                if all(item.status != "open" or state.todos.find(item.todo_id) for item in backlog.todos):
                    return []
                goals.set_status(state, "active", tx.now)
            state.plan_file = PlanFile(digest, state.totals.reports)
            return importing.import_backlog(tx, backlog, os.path.basename(path))["not_carried"]
    except LoopxError as error:
        if error.code != "permission_denied":
            raise
        return [_hold_for_owner(ctx, path, error)]


def _hold_for_owner(ctx: Context, path: str, refusal: LoopxError) -> str:
    text = f"{os.path.basename(path)} changed during a turn, and {refusal.message}. Read it, then import it."
    with ctx.write() as tx:
        goals.alert(tx.state, "plan", Alert(text, tx.caller().command("todo", "import", path)))
        tx.commit("plan.held")
    return text


def note_if_unchanged(ctx: Context) -> None:
    """Once no turn is running, later edits to an unchanged file are the owner's."""
    with ctx.read() as tx:
        state, seen = tx.state, tx.state.plan_file
        if seen is None or state.turns or not _was_exposed(state):
            return
        reports, path = state.totals.reports, os.path.join(ctx.work_root(state.goal), state.goal.plan)
    if _digest(path) == seen.digest:
        with ctx.write() as tx:
            tx.state.plan_file = seen._replace(reports=reports)
            tx.commit("plan.seen")
