"""Which edits of a plan file must wait for the owner, when an agent may have made them."""

from collections.abc import Collection, Sequence

from loopx.control_plane.model.plan_records import ORDER, PlanEdit
from loopx.control_plane.model.records import PLAN
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import authority, plan_edits
from loopx.control_plane.transitions.authority import Actor
from loopx.errors import LoopxError

MOST_TRIALS = 5


def must_wait(
    state: State, edits: Sequence[PlanEdit], removed: Collection[str], actor: Actor, now: float
) -> set[str]:
    """The subjects of those edits. Holding one can hold others, so the rest is tried until it stands."""
    held = {edit.subject for edit in edits if _is_never_an_agents(state, edit)}
    for _ in range(MOST_TRIALS):
        trial = state.copy()
        try:
            plan_edits.apply(trial, [edit for edit in edits if edit.subject not in held], now)
        except LoopxError:  # the rest makes sense only with what is held
            break
        refused = {one.todo_id or PLAN for one in authority.refusals(trial, actor, now)}
        # The new numbers leave out a removed item, so later ones would get past it while it waits.
        if any(name in trial.todos and trial.todos[name].places for name in removed):
            refused.add(ORDER)
        if refused <= held:
            return held
        held |= refused
    return {edit.subject for edit in edits}


def _is_never_an_agents(state: State, edit: PlanEdit) -> bool:
    if edit.subject in (PLAN, ORDER):
        return edit.subject == PLAN or bool(set(edit.blocks) - set(edit.added))
    todo, status = state.todos.get(edit.subject), edit.fields.get("status")
    # An agent completes a todo only by passing its check, which a tick does not run.
    return todo is None or (status == "done" and bool(todo.verify or edit.added or "verify" in edit.fields))
