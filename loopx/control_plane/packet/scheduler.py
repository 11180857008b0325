"""When the host should wake next."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.reasons import Cadence
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import MINUTE, fingerprint, optional_iso
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.transitions.monitors import is_live

if TYPE_CHECKING:
    from loopx.control_plane.shapes import SchedulerHint

BACKOFF_MINUTES: dict[Cadence, list[int]] = {
    "active": [3],
    "monitor": [15, 30, 60],
    "peer": [10, 20, 30, 60],
    "owner": [30, 60, 120],
}
PAUSED = "PAUSED"  # the status of a stopped Codex App automation, acknowledged in place of a rule


def reset_token(state: State, agent_id: str) -> str:
    return fingerprint(state.goal.goal_id, agent_id, state.totals.changes)[:10]


def _due_times(situation: Situation, verdict: Verdict) -> Iterator[float | None]:
    yield verdict.until
    yield situation.goal.deadline
    for monitor in situation.state.monitors.values():
        if is_live(monitor, situation.now):
            yield monitor.expires_at
            # A probe that is due now is in this packet's steps, and will be due again after them.
            yield monitor.due_at if monitor.due_at > situation.now else situation.now + monitor.cadence


def _backoff(ladder: list[int], waited: float) -> tuple[int, int]:
    """The interval in minutes, and how many wakes the time spent waiting stands for."""
    for wakes, minutes in enumerate(ladder):
        if waited < minutes * MINUTE:
            return minutes, wakes
        waited -= minutes * MINUTE
    return ladder[-1], len(ladder) + int(waited // (ladder[-1] * MINUTE))


def hint(situation: Situation, verdict: Verdict, *, codex_app: bool) -> "SchedulerHint":
    state, now, cadence = situation.state, situation.now, verdict.row.cadence
    agent_id = situation.request.agent_id or ""
    token, wake, wakes, rrule = reset_token(state, agent_id), None, 0, None
    action: Literal["run_now", "backoff", "stop"] = "stop"
    if ladder := BACKOFF_MINUTES.get(cadence):
        action = "run_now" if cadence == "active" else "backoff"
        minutes, wakes = _backoff(ladder, 0 if cadence == "active" else now - state.totals.changed_at)
        wake = min(
            [now + minutes * MINUTE, *(at for at in _due_times(situation, verdict) if at and at > now)]
        )
        rrule = f"FREQ=MINUTELY;INTERVAL={max(1, int(round(wake - now, 3) // MINUTE))}"
    result: SchedulerHint = {
        "action": action,
        "cadence_class": cadence,
        "next_wake_at": optional_iso(wake),
        "reset_token": token,
        "unchanged_poll": {"count": wakes, "limit": len(ladder or ())},
    }
    if codex_app:
        agent, proposal = state.agent(agent_id), rrule or PAUSED
        failed = list(agent.failed_proposal) in ([token], [token, proposal])
        result["codex_app"] = {
            "recommended_rrule": rrule,
            "apply_needed": agent.applied_rrule != proposal and not failed,
        }
    return result
