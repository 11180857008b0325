"""What a monitor's result does."""

from typing import Literal

from loopx.control_plane.model.records import MONITOR, Monitor
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, fingerprint, iso
from loopx.control_plane.transitions import guard, todos

FAILURES_BEFORE_NEWS = 3
Observation = Literal["baseline", "changed", "unchanged", "failed"]


def is_live(monitor: Monitor, now: float) -> bool:
    return monitor.expires_at is None or monitor.expires_at > now


def due_probes(state: State, now: float) -> list[Monitor]:
    due = (m for m in state.monitors.values() if m.probe and m.due_at <= now and is_live(m, now))
    return sorted(due, key=lambda monitor: monitor.due_at)


def observe(state: State, monitor: Monitor, result: str | None, now: float) -> tuple[Observation, list[str]]:
    """Record a result (None: the same as before). Returns what it was, and any follow-up todo's id."""
    name, digest = monitor.monitor_id, monitor.digest if result is None else fingerprint(result)
    seen: Observation = (
        "unchanged" if digest == monitor.digest else "changed" if monitor.digest else "baseline"
    )
    # Counted from now, not from the last due time: a long sleep leaves one poll to do, not a backlog.
    state.monitors[name] = monitor._replace(
        due_at=now + monitor.cadence,
        digest=digest,
        result=monitor.result if result is None else cut(result, 1000),
        unchanged=monitor.unchanged + 1 if seen == "unchanged" else 0,
        failures=0,
    )
    if seen != "changed":
        return seen, []
    # A probe's output comes from outside, so it stays out of the text that the agent takes as its task.
    task = cut(monitor.on_change or f"Follow up on: {monitor.text}", 16_000)
    text = f"{task}\n(Monitor {name} changed at {iso(now)}; `loopx monitor list` shows its result.)"
    follow_up = todos.draft(text, now, "P1", state.new_id("todo"))
    todos.insert(state, [follow_up], now)
    return seen, [follow_up.todo_id]


def fail(state: State, monitor: Monitor, why: str, now: float) -> Observation:
    name, failures = monitor.monitor_id, monitor.failures + 1
    state.monitors[name] = monitor._replace(due_at=now + monitor.cadence, failures=failures)
    if failures == FAILURES_BEFORE_NEWS:
        state.news[f"probe:{name}"] = f"The probe of monitor {name} failed {failures} times in a row ({why})."
    return "failed"


def remove(state: State, monitor: Monitor, now: float) -> None:
    state.monitors.archive(monitor.monitor_id, monitor)
    guard.retire(state, MONITOR + monitor.monitor_id)
    state.touch(now, plan=True)
