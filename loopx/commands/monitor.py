"""`monitor`."""

from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import MONITOR, Monitor, Turn
from loopx.control_plane.transitions import goals, monitors
from loopx.control_plane.transitions.turns import Usage
from loopx.errors import LoopxError, usage
from loopx.runtime import views
from loopx.runtime.context import Context
from loopx.runtime.options import Key, Limit, Offset, ReportedTurn
from loopx.runtime.settling import carry_out, steps_through
from loopx.runtime.signature import OWNERS_OWN, command
from loopx.runtime.transaction import Once, Transaction
from loopx.runtime.views import excerpt

if TYPE_CHECKING:
    from loopx.runtime.results.waiting import (
        MonitorAdded,
        MonitorRemoved,
        Monitors,
        Poll,
        Polled,
        PollPreview,
        PollSettled,
    )

MonitorId = Annotated[str, "The monitor's id.", values.identifier]
_DEFINITION = ("text", "cadence", "probe", "on_change", "expires_at", "watch_only", "unchanged_limit")


@command
def add(
    ctx: Context,
    text: Annotated[str, "What to watch.", values.text, OWNERS_OWN],
    *,
    cadence: Annotated[str, "Time between polls.", values.duration] = "30m",
    probe: Annotated[
        str | None, "A command whose output loopx compares, with no model.", values.system_text, OWNERS_OWN
    ] = None,
    on_change: Annotated[
        str | None, "The text of the todo that a change creates.", values.text, OWNERS_OWN
    ] = None,
    expires_at: Annotated[str | None, "When to stop watching.", values.instant] = None,
    watch_only: Annotated[bool, "Never hold the goal open."] = False,
    unchanged_limit: Annotated[
        int | None,
        "Unchanged polls before a replan. Default: the goal's; none for a probe.",
        values.between(1),
    ] = None,
) -> "MonitorAdded":
    """Watch something outside. Each change after the first result creates a todo.

    Example: loopx monitor add "Upstream main" --cadence 10m --probe "git ls-remote origin main"
    """
    if watch_only and unchanged_limit:
        raise usage("a --watch-only monitor has no --unchanged-limit")
    with ctx.write() as tx:
        state, expiry = tx.state, values.instant(expires_at) if expires_at else None
        goals.require_unclosed(state)
        if expiry and expiry <= tx.now:
            raise usage(f"--expires-at {expires_at} has already passed")
        draft = Monitor(
            "", text, values.duration(cadence), tx.now, probe, on_change, expiry, watch_only, unchanged_limit
        )
        for other in state.monitors.values():
            if all(getattr(other, field) == getattr(draft, field) for field in _DEFINITION):
                if other.added_by != "owner" and not tx.actor.is_agent:
                    state.monitors[other.monitor_id] = other._replace(added_by="owner")
                    tx.commit("monitor.added", MONITOR + other.monitor_id, text=excerpt(text))
                return {**tx.result(), "monitor_id": other.monitor_id, "added": False}
        name = state.new_id("monitor")
        state.monitors[name] = draft._replace(monitor_id=name)
        state.touch(tx.now, plan=True)
        tx.commit("monitor.added", MONITOR + name, text=excerpt(text))
        return {**tx.result(), "monitor_id": name, "added": True}


@command
def poll(
    ctx: Context,
    monitor_id: MonitorId,
    *,
    result: Annotated[str | None, "What you saw. Without it, the probe is run.", values.evidence] = None,
    turn_instance_id: ReportedTurn = None,
    idempotency_key: Key = None,
) -> "Polled | PollSettled | PollPreview":
    """Run a monitor's probe, or report what the agent saw. That also settles a turn on the monitor.

    Example: loopx monitor poll monitor-1 --result "CI is red"
    """
    with ctx.read() as tx:
        turn, goal = _turn_on(tx, monitor_id, turn_instance_id), tx.state.goal
        earlier = Once(tx, idempotency_key, "monitor poll", monitor_id, result)
        if earlier.is_repeat:
            return _polled(tx, monitor_id, earlier)
        monitor = tx.state.monitors.require(monitor_id) if turn else _live(tx, monitor_id)
    if monitor.probe and result is not None:
        raise usage("this monitor has a probe, and takes no --result")
    if not monitor.probe and result is None:
        raise usage("give --result")
    if turn:
        report = Report("done", result or "")
        settled = carry_out(ctx, turn.turn_instance_id, report, Usage(), steps_through("quota_spend"))
        changed = settled.get("observation") == "changed"
        whole: PollSettled = {**settled, "monitor_id": monitor_id, "changed": changed}
        return whole
    if monitor.probe and ctx.dry_run:
        return {"ok": True, "monitor_id": monitor_id, "would_run": monitor.probe}
    output, failure = result, None
    if monitor.probe:
        output, failure = _probe(monitor.probe, ctx.project_root(goal), goal.check_timeout)
    with ctx.write() as tx:
        once = Once(tx, idempotency_key, "monitor poll", monitor_id, result)
        if not once.is_repeat:
            _record(tx, once, monitor, output, failure)
        return _polled(tx, monitor_id, once)


def _turn_on(tx: Transaction, monitor_id: str, named: str | None) -> Turn | None:
    name = tx.ctx.turn_id(named)
    turn = tx.state.turns.find(name) if name else tx.state.turn_of(tx.agent_id)
    if turn and turn.subject == MONITOR + monitor_id:
        return turn
    if named:
        message = f"there is no turn {named} on monitor {monitor_id}"
        raise LoopxError("identity_mismatch", message, "Run the step that the turn's packet gave.")
    return None


def _record(tx: Transaction, once: Once, before: Monitor, output: str | None, failure: str | None) -> None:
    monitor, created = _live(tx, before.monitor_id), list[str]()
    if before.probe and monitor.due_at != before.due_at:
        # Another poll finished first, and this older output must not look like a change.
        once.result = {"observation": "superseded", "changed": False, "created": [], "result": None}
        return
    if failure:
        seen = monitors.fail(tx.state, monitor, failure, tx.now)
    else:
        seen, created = monitors.observe(tx.state, monitor, output, tx.now)
    shown = failure or (values.cut(output or "", 1000) if seen != "unchanged" else None)
    poll: Poll = {
        "observation": seen,
        "changed": seen == "changed",
        "created": created,
        "result": shown,
    }
    once.keep(poll)
    tx.commit("monitor.polled", MONITOR + monitor.monitor_id, outcome=seen, evidence=shown)


def _polled(tx: Transaction, monitor_id: str, once: Once) -> "Polled":
    poll: Poll = once.result
    return {**tx.result(), **poll, "monitor_id": monitor_id, "replayed": once.is_repeat}


def _probe(probe: str, root: str, timeout: float) -> tuple[str, str | None]:
    """A probe's output, and why it does not count, if it does not."""
    from loopx.system import process

    # Progress and warnings go to stderr, and would look like changes.
    exit_code, output, is_whole = process.shell(probe, root, timeout, stderr=False)
    if exit_code != 0:
        return output, "it timed out" if exit_code is None else f"it exited {exit_code}"
    return output.strip(), None if is_whole else f"it printed over {process.KEPT_BYTES:,} bytes"


def _live(tx: Transaction, monitor_id: str) -> Monitor:
    monitor = tx.state.monitors.require(monitor_id)
    if monitor_id not in tx.state.monitors or not monitors.is_live(monitor, tx.now):
        raise LoopxError(
            "monitor_closed", f"monitor {monitor_id} has expired or was removed", "Add a new one."
        )
    return monitor


@command
def list_(ctx: Context, *, limit: Limit = 20, offset: Offset = 0) -> "Monitors":
    """List the monitors, with their last results.

    Example: loopx monitor list
    """
    with ctx.read() as tx:
        found = list(tx.state.monitors.values())
    page = [views.monitor(monitor) for monitor in found[offset : offset + limit]]
    return {"ok": True, "monitors": page, "total": len(found), "offset": offset}


@command
def remove(ctx: Context, monitor_id: MonitorId) -> "MonitorRemoved":
    """Stop watching.

    Example: loopx monitor remove monitor-1
    """
    with ctx.write() as tx:
        monitor, removed = tx.state.monitors.require(monitor_id), monitor_id in tx.state.monitors
        if removed:
            monitors.remove(tx.state, monitor, tx.now)
            tx.commit("monitor.removed", MONITOR + monitor_id)
        return {**tx.result(), "monitor_id": monitor_id, "removed": removed}
