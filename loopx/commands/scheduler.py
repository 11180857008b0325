"""`scheduler` and `bind-agent-thread`: hand-offs with the host. They are no part of settlement."""

import os
import re
from typing import Annotated

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Thread
from loopx.control_plane.packet import scheduler
from loopx.control_plane.packet.steps import next_effect
from loopx.errors import LoopxError, usage
from loopx.runtime.context import THREAD_VARIABLES, Context, Result, Transaction
from loopx.runtime.options import Capabilities
from loopx.runtime.signature import command

KEPT_THREADS = 500


def _rule(value: str) -> None:
    if value != scheduler.PAUSED and not re.fullmatch(
        r"(RRULE:)?FREQ=[A-Z]+(;[A-Z]+=[A-Z0-9,+-]+){0,9}", value[:500]
    ):
        raise usage(f"expected a rule such as FREQ=MINUTELY;INTERVAL=30, or {scheduler.PAUSED}")


Token = Annotated[str, "The packet's reset_token.", values.foreign_id]


def _require_current(tx: Transaction, token: str) -> None:
    if token != scheduler.reset_token(tx.state, tx.agent_id):
        raise LoopxError(
            "stale_reset_token",
            "the goal has changed since that token was given",
            f"Ask again: `{tx.caller(codex_app=True).should_run().command}`.",
        )


def _remember(tx: Transaction, event: str, **fields: object) -> Result:
    agent = tx.state.agent(tx.agent_id)
    if any(getattr(agent, name) != value for name, value in fields.items() if value or getattr(agent, name)):
        tx.state.set_agent(tx.agent_id, **fields)
        tx.commit(event, actor=tx.agent_id)
    # The packet that asked for this holds the steps that follow.
    return tx.result(applied_rrule=tx.state.agent(tx.agent_id).applied_rrule) | {
        "next_effect": next_effect([])
    }


@command
def ack(
    ctx: Context,
    *,
    reset_token: Token,
    applied_rrule: Annotated[str, "The rule that is now in force, or PAUSED.", values.label, _rule],
) -> Result:
    """Confirm the schedule that the host applied.

    Example: loopx scheduler ack --reset-token 5f1c09be7a --applied-rrule "FREQ=MINUTELY;INTERVAL=30"
    """
    with ctx.write() as tx:
        _require_current(tx, reset_token)
        return _remember(
            tx, "scheduler.ack", applied_rrule=applied_rrule.removeprefix("RRULE:"), failed_proposal=()
        )


@command
def fail(
    ctx: Context,
    *,
    reset_token: Token,
    applied_rrule: Annotated[
        str | None, "The rule that the host tried to apply.", values.label, _rule
    ] = None,
) -> Result:
    """Report that the host could not apply a schedule, so that it is not proposed again.

    Example: loopx scheduler fail --reset-token 5f1c09be7a
    """
    with ctx.write() as tx:
        _require_current(tx, reset_token)
        rules = [applied_rrule.removeprefix("RRULE:")] if applied_rrule else []
        return _remember(tx, "scheduler.failed", failed_proposal=[reset_token, *rules])


@command
def bind_agent_thread(
    ctx: Context,
    *,
    thread_id: Annotated[
        str | None, "The host's session id. Default: this session's.", values.foreign_id
    ] = None,
    available_capability: Capabilities = (),
    unbind: Annotated[bool, "Let the thread go."] = False,
) -> Result:
    """Make a host's thread this goal's agent: hooks act in it, and it has an agent's authority.

    Example: loopx bind-agent-thread --thread-id 0199f0c2 --agent-id alice
    """
    name = thread_id or next(filter(None, map(os.environ.get, THREAD_VARIABLES)), None)
    if name is None:
        raise usage("this host does not name its thread", "Pass the session's id as --thread-id.")
    values.foreign_id(name)
    with ctx.write() as tx:
        threads, thread = tx.state.threads, Thread(tx.agent_id, available_capability)
        if unbind:
            ctx.require_owner("unbind a thread", tx.state)
            threads.pop(name, None)
        elif name not in threads or (threads[name].agent_id, [*threads[name].capabilities]) != (
            thread.agent_id,
            [*thread.capabilities],
        ):
            threads[name] = thread
            if len(threads) > KEPT_THREADS:
                del threads[next(iter(threads))]
        tx.commit("thread.unbound" if unbind else "thread.bound")
        result = tx.result(thread_id=name, agent_id=tx.agent_id, bound=not unbind)
        return result | {"next_effect": next_effect([tx.caller(available_capability).should_run()])}
