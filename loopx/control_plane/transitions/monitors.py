"""What a monitor's result does."""

from loopx.control_plane.model.records import MONITOR, Monitor
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, fingerprint, iso
from loopx.control_plane.model.vocabulary import Observation
from loopx.control_plane.transitions import guard, todos

FAILURES_BEFORE_NEWS = 3


def is_live(monitor: Monitor, now: float) -> bool:
    return monitor.expires_at is None or monitor.expires_at > now


def due_probes(state: State, now: float) -> list[Monitor]:
    due = (m for m in state.monitors.values() if m.probe and m.due_at <= now and is_live(m, now))
    return sorted(due, key=lambda monitor: monitor.due_at)


def observe(state: State, monitor: Monitor, result: str | None, now: float) -> tuple[Observation, list[str]]:
    """Record a result (None: the same as before). Returns what it was, and any follow-up todo's id."""
    digest = monitor.digest if result is None else fingerprint(result)
    seen: Observation = "changed" if monitor.digest else "baseline"
    if digest == monitor.digest:
        seen = "unchanged"
    # Counted from now, not from the last due time: a long sleep leaves one poll to do, not a backlog.
    monitor = monitor._replace(
        due_at=now + monitor.cadence,
        digest=digest,
        result=monitor.result if result is None else cut(result, 1000),
        unchanged=monitor.unchanged + 1 if seen == "unchanged" else 0,
        failures=0,
    )
    created = []
    if seen == "changed" and not _is_followed_up(state, monitor):
        created = [_add_follow_up(state, monitor, now)]
        monitor = monitor._replace(follow_up=created[0])
    state.monitors[monitor.monitor_id] = monitor
    return seen, created


def _is_followed_up(state: State, monitor: Monitor) -> bool:
    """Whether a follow-up is open. If a turn is at work on it, its `done` will leave it open."""
    if monitor.follow_up is None or monitor.follow_up not in state.todos:
        return False
    if turn := state.turn_on(monitor.follow_up):
        state.turns[turn.turn_instance_id] = turn._replace(is_outdated=True)
    return True


def _add_follow_up(state: State, monitor: Monitor, now: float) -> str:
    # A probe's output comes from outside, so it stays out of the text that the agent takes as its task.
    name, task = monitor.monitor_id, cut(monitor.on_change or f"Follow up on: {monitor.text}", 16_000)
    text = f"{task}\n(Monitor {name} changed at {iso(now)}; `loopx monitor list` shows its latest result.)"
    todo = todos.draft(text, now, "P1", state.new_id("todo"))
    todos.insert(state, [todo._replace(added_by=monitor.added_by, monitor_id=name)], now)
    return todo.todo_id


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
