"""A goal's life: pausing, closing, and the check that it must pass to close."""

from loopx.control_plane.model.records import PLAN, Alert, GoalCheck, Totals
from loopx.control_plane.model.state import State
from loopx.control_plane.model.vocabulary import GoalStatus
from loopx.control_plane.transitions import guard
from loopx.errors import LoopxError


def require_unclosed(state: State) -> None:
    """New work in a closed goal would never be seen."""
    name = state.goal.goal_id
    if state.goal.status == "closed":
        raise LoopxError(
            "goal_closed", f"goal {name} is closed", f"The owner can `loopx goal reopen --goal-id {name}`."
        )


def set_status(state: State, status: GoalStatus, now: float) -> None:
    goal, totals = state.goal, state.totals
    if goal.status == status:
        return
    state.goal = goal._replace(status=status)
    state.totals = totals._replace(is_paused_from_chat=False)
    state.news.pop("closed", None)
    if status == "closed":
        guard.retire(state, PLAN)
        state.alerts.clear()
        cost = f"; cost: {_cost_so_far(totals)}" if totals.cost_usd else ""
        state.news["closed"] = f"The goal is closed. Todos done: {totals.done}; turns: {totals.turns}{cost}."
        if goal.branch:
            state.news["closed"] += f" Read `loopx report` before you merge {goal.branch}."
    state.touch(now)


def _cost_so_far(totals: Totals) -> str:
    if totals.priced_turns < totals.turns:
        return f"at least ${totals.cost_usd:.2f}"
    return f"about ${totals.cost_usd:.2f}" if totals.has_estimates else f"${totals.cost_usd:.2f}"


def alert(state: State, key: str, new: Alert) -> None:
    """Put something before the owner. It is told again only if its words have changed."""
    if (old := state.alerts.get(key)) != new:
        state.alerts[key] = new
        if old is None or old.text != new.text:
            state.told.pop(key, None)


def withdraw_alert(state: State, key: str) -> None:
    state.alerts.pop(key, None)
    state.told.pop(key, None)


def failed_check(state: State) -> GoalCheck | None:
    """The latest run of the goal's check, if that failed."""
    check = state.goal_check
    return check if check and not check.passed and check.command == state.goal.verify else None


def plan_is_finished(state: State) -> bool:
    """Work was done and none is left. An empty plan, or an expired monitor, calls for planning instead."""
    if state.todos or state.messages or state.gates:
        return False
    is_watching = any(not monitor.watch_only for monitor in state.monitors.values())
    return state.goal.status == "active" and state.totals.done > 0 and not is_watching


def owes_check(state: State) -> bool:
    """Whether to try closing: the plan is finished, and the check has not failed since the last change."""
    if not plan_is_finished(state) or state.totals.review == "due":
        return False
    check = failed_check(state)
    return check is None or check.changes != state.totals.changes
