"""`monitor`."""

from typing import Annotated

from loopx.commands import settlement
from loopx.control_plane.model import values
from loopx.control_plane.model.records import MONITOR, Monitor
from loopx.control_plane.transitions import goals, monitors
from loopx.control_plane.transitions.outcomes import Report
from loopx.errors import LoopxError, usage
from loopx.runtime.context import Context, Result, Transaction
from loopx.runtime.effects import Usage
from loopx.runtime.options import Limit, Offset, ReportedTurn
from loopx.runtime.signature import command
from loopx.runtime.views import brief, view

MonitorId = Annotated[str, "The monitor's id.", values.identifier]
_DEFINITION = ("text", "cadence", "probe", "on_change", "expires_at", "watch_only", "unchanged_limit")


@command
def add(
    ctx: Context,
    text: Annotated[str, "What to watch.", values.text],
    *,
    cadence: Annotated[str, "Time between polls.", values.duration] = "30m",
    probe: Annotated[
        str | None, "A command whose output loopx compares, with no model.", values.system_text
    ] = None,
    on_change: Annotated[str | None, "The text of the todo that a change creates.", values.text] = None,
    expires_at: Annotated[str | None, "When to stop watching.", values.instant] = None,
    watch_only: Annotated[bool, "Never hold the goal open."] = False,
    unchanged_limit: Annotated[
        int | None,
        "Unchanged polls before a replan. Default: the goal's; none for a probe.",
        values.between(1),
    ] = None,
) -> Result:
    """Watch something outside. Each change after the first result creates a todo.

    Example: loopx monitor add "Upstream main" --cadence 10m --probe "git ls-remote origin main"
    """
    if watch_only and unchanged_limit:
        raise usage("a --watch-only monitor has no --unchanged-limit")
    with ctx.write() as tx:
        state, expiry = tx.state, values.instant(expires_at) if expires_at else None
        goals.require_unclosed(state)
        if probe:
            ctx.require_owner("add a probe", state)
        if expiry and expiry <= tx.now:
            raise usage(f"--expires-at {expires_at} has already passed")
        draft = Monitor(
            "", text, values.duration(cadence), tx.now, probe, on_change, expiry, watch_only, unchanged_limit
        )
        for other in state.monitors.values():
            if all(getattr(other, field) == getattr(draft, field) for field in _DEFINITION):
                return tx.result(monitor_id=other.monitor_id, added=False)
        name = state.new_id("monitor")
        state.monitors[name] = draft._replace(monitor_id=name)
        state.touch(tx.now, plan=True)
        tx.commit("monitor.added", MONITOR + name, text=brief(text))
        return tx.result(monitor_id=name, added=True)


@command
def poll(
    ctx: Context,
    monitor_id: MonitorId,
    *,
    result: Annotated[str | None, "What you saw. Without it, the probe is run.", values.evidence] = None,
    turn_instance_id: ReportedTurn = None,
) -> Result:
    """Run a monitor's probe, or report what the agent saw. That also settles a turn on the monitor.

    Example: loopx monitor poll monitor-1 --result "CI is red"
    """
    with ctx.read() as tx:
        name = turn_instance_id or ctx.driver_turn
        turn = tx.state.turns.find(name) if name else tx.state.turn_of(tx.agent_id)
        if turn and turn.subject != MONITOR + monitor_id:
            turn = None
        if turn_instance_id and not turn:
            message = f"there is no turn {turn_instance_id} on monitor {monitor_id}"
            raise LoopxError("identity_mismatch", message, "Run the step that the turn's packet gave.")
        monitor, goal = (
            tx.state.monitors.require(monitor_id) if turn else _live(tx, monitor_id),
            tx.state.goal,
        )
        if (result is None) == (monitor.probe is None):
            raise usage(
                "this monitor has a probe, and takes no --result" if monitor.probe else "give --result"
            )
    if turn:
        report = Report("done", result or "")
        settled = settlement.carry_out(ctx, turn.turn_instance_id, report, Usage(), settlement.WHOLE)
        return {**settled, "monitor_id": monitor_id, "changed": settled.get("observation") == "changed"}
    failure = None
    if monitor.probe and ctx.dry_run:
        return {"ok": True, "monitor_id": monitor_id, "would_run": monitor.probe}
    if monitor.probe:
        result, failure = _probe(monitor.probe, ctx.project_root(goal), goal.check_timeout)
    with ctx.write() as tx:
        current, created = _live(tx, monitor_id), list[str]()
        if monitor.probe and current.due_at != monitor.due_at:
            # Another poll finished first, and this older output must not look like a change.
            return tx.result(monitor_id=monitor_id, observation="superseded", changed=False, created=[])
        if failure:
            seen = monitors.fail(tx.state, current, failure, tx.now)
        else:
            seen, created = monitors.observe(tx.state, current, result, tx.now)
        shown = failure or (values.cut(result or "", 1000) if seen != "unchanged" else None)
        tx.commit("monitor.polled", MONITOR + monitor_id, outcome=seen, evidence=shown)
        return tx.result(
            monitor_id=monitor_id, observation=seen, changed=bool(created), created=created, result=shown
        )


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
def list_(ctx: Context, *, limit: Limit = 20, offset: Offset = 0) -> Result:
    """List the monitors, with their last results.

    Example: loopx monitor list
    """
    with ctx.read() as tx:
        found = list(tx.state.monitors.values())
    page = [view(monitor, "digest") for monitor in found[offset : offset + limit]]
    return {"ok": True, "monitors": page, "total": len(found), "offset": offset}


@command
def remove(ctx: Context, monitor_id: MonitorId) -> Result:
    """Stop watching.

    Example: loopx monitor remove monitor-1
    """
    with ctx.write() as tx:
        monitor, removed = tx.state.monitors.require(monitor_id), monitor_id in tx.state.monitors
        if removed:
            monitors.remove(tx.state, monitor, tx.now)
            tx.commit("monitor.removed", MONITOR + monitor_id)
        return tx.result(monitor_id=monitor_id, removed=removed)
