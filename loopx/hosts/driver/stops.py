"""No silent stop: whatever ends a run, and only the owner can mend, is kept for them and sent once."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from loopx.control_plane.model.records import Alert
from loopx.control_plane.transitions import goals
from loopx.errors import LoopxError
from loopx.hosts.driver.roster import HostFailure
from loopx.hosts.driver.terms import UNENFORCEABLE
from loopx.hosts.driver.witness import Witness
from loopx.runtime import delivery, runs
from loopx.runtime.context import Context
from loopx.system import secrets

PREFIX = "run:"


def _key(error: LoopxError) -> str:
    return f"{PREFIX}{error.code}:{error.host}" if isinstance(error, HostFailure) else PREFIX + error.code


def _text(error: LoopxError) -> str:
    return secrets.mask(f"The run stopped: {error.message}. {error.hint}")


def record(ctx: Context, error: LoopxError, command: str, capabilities: Sequence[str]) -> None:
    try:
        with ctx.write() as tx:
            if tx.state.goal.status != "closed":
                goals.alert(tx.state, _key(error), Alert(_text(error), command))
                tx.commit("run.stopped")
    except LoopxError:
        tell_without_state(Witness(ctx), error)
        return
    with suppress(LoopxError):  # `status` shows it, and the next run sends it
        delivery.send_if_configured(ctx, capabilities)


def record_fallback(ctx: Context, error: HostFailure) -> None:
    with ctx.write() as tx:
        text = secrets.mask(f"The run goes on without {error.host}: {error.message}. {error.hint}")
        goals.alert(tx.state, _key(error), Alert(text))
        tx.commit("host.dropped")


def require_mended(ctx: Context) -> None:
    """For cron, whose every tick would otherwise pay for a turn that no budget can count."""
    with ctx.read() as tx:
        goal = tx.state.goal
        alert = tx.state.alerts.get(PREFIX + UNENFORCEABLE)
    if alert and (goal.max_cost_usd is not None or goal.max_tokens is not None):
        hint = "`loopx status` says how to mend that. Then lift the limit, or run once without --once."
        raise LoopxError("still_stopped", "an earlier run could not enforce the goal's budget", hint)


def tell_without_state(witness: Witness, error: LoopxError) -> None:
    if witness.is_news(error.message):
        with suppress(LoopxError):
            delivery.send_unrecorded(_text(error))


def clear(ctx: Context, hosts_in_doubt: Collection[str]) -> None:
    """Withdraw the alerts of earlier runs. One about a host stands until that host has worked."""
    with ctx.read() as tx:
        keys = [key for key in tx.state.alerts if key.startswith(PREFIX)]
    about_doubted = tuple(f":{host}" for host in hosts_in_doubt)
    mended = [key for key in keys if "host_not_found" in key or not key.endswith(about_doubted)]
    if mended:
        with ctx.write() as tx:
            for key in mended:
                goals.withdraw_alert(tx.state, key)
            tx.commit("run.resumed")


def tell_of_killed_run(ctx: Context) -> None:
    if killed := runs.killed_run(ctx, ctx.peek(), forget=True):
        with ctx.write() as tx:
            tx.state.news["killed"] = f"{killed.text} Another has taken over."
            tx.commit("run.resumed")
