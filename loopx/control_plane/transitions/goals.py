"""A goal's life: pausing, closing, and what stands in the way of closing."""

from loopx.control_plane.model.records import MESSAGE, MONITOR, PLAN
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import guard
from loopx.control_plane.transitions.monitors import is_live
from loopx.errors import LoopxError


def open_work(state: State, now: float) -> list[str]:
    monitors = [m for m in state.monitors.values() if not m.watch_only and is_live(m, now)]
    return [
        *state.todos,
        *(MESSAGE + name for name in state.messages),
        *(MONITOR + monitor.monitor_id for monitor in monitors),
        *state.gates,
    ]


def require_unclosed(state: State) -> None:
    """New work in a closed goal would never be seen."""
    name = state.goal.goal_id
    if state.goal.status == "closed":
        raise LoopxError(
            "goal_closed", f"goal {name} is closed", f"The owner can `loopx goal reopen --goal-id {name}`."
        )


def set_status(state: State, status: str, now: float) -> None:
    goal, totals = state.goal, state.totals
    if goal.status == status:
        return
    state.goal = goal._replace(status=status)
    state.news.pop("closed", None)
    if status == "closed":
        guard.retire(state, PLAN)
        cost = f"; cost: ${totals.cost_usd:.2f}" if totals.cost_usd else ""
        state.news["closed"] = f"The goal is closed. Todos done: {totals.done}; turns: {totals.turns}{cost}."
    state.touch(now)


def plan_is_finished(state: State, now: float) -> bool:
    """Work was done and none is left. An empty plan, or an expired monitor, calls for planning instead."""
    expired = any(not (m.watch_only or is_live(m, now)) for m in state.monitors.values())
    has_run_out = not (state.todos or expired or open_work(state, now))
    return state.goal.status == "active" and state.totals.done > 0 and has_run_out
