"""No silent stop: whatever ends a run, and only the owner can mend, is kept for them and sent once."""

from collections.abc import Sequence
from contextlib import suppress

from loopx.control_plane.model.records import Alert
from loopx.control_plane.transitions import goals
from loopx.errors import LoopxError
from loopx.hosts.driver.witness import Witness
from loopx.runtime import delivery, runs
from loopx.runtime.context import Context
from loopx.system import secrets

PREFIX = "run:"
# That these are mended shows only when an agent gets to work.
HOST_FAILURES = ("host_login", "host_failed")


def _text(error: LoopxError) -> str:
    return secrets.mask(f"The run stopped: {error.message}. {error.hint}")


def record(ctx: Context, error: LoopxError, command: str, capabilities: Sequence[str]) -> None:
    try:
        with ctx.write() as tx:
            if tx.state.goal.status != "closed":
                goals.alert(tx.state, PREFIX + error.code, Alert(_text(error), command))
                tx.commit("run.stopped")
    except LoopxError:
        tell_without_state(Witness(ctx), error)
        return
    with suppress(LoopxError):  # `status` shows it, and the next run sends it
        delivery.send_if_configured(ctx, capabilities)


def tell_without_state(witness: Witness, error: LoopxError) -> None:
    if witness.is_news(error.message):
        with suppress(LoopxError):
            delivery.send_unrecorded(_text(error))


def clear(ctx: Context, *, agent_worked: bool) -> None:
    """Withdraw the alerts that a running run shows to be mended."""
    with ctx.read() as tx:
        codes = [key.removeprefix(PREFIX) for key in tx.state.alerts if key.startswith(PREFIX)]
    if mended := [code for code in codes if agent_worked or code not in HOST_FAILURES]:
        with ctx.write() as tx:
            for code in mended:
                goals.withdraw_alert(tx.state, PREFIX + code)
            tx.commit("run.resumed")


def tell_of_killed_run(ctx: Context) -> None:
    if killed := runs.killed_run(ctx, ctx.peek(), forget=True):
        with ctx.write() as tx:
            tx.state.news["killed"] = f"{killed.text} Another has taken over."
            tx.commit("run.resumed")
