"""`scheduler` and `bind-agent-thread`: hand-offs with the host. They are no part of settlement."""

import re
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Agent, Thread
from loopx.control_plane.packet import scheduler
from loopx.control_plane.packet.steps import next_effect
from loopx.errors import LoopxError, usage
from loopx.runtime.context import Context
from loopx.runtime.options import Capabilities
from loopx.runtime.signature import command
from loopx.runtime.threads import thread_ids
from loopx.runtime.transaction import Transaction

if TYPE_CHECKING:
    from loopx.runtime.results.quota import Scheduled, ThreadBound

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


def _remember(tx: Transaction, event: str, agent: Agent) -> "Scheduled":
    old = tx.state.agent(tx.agent_id)
    if agent.applied_rrule != old.applied_rrule or list(agent.failed_proposal) != list(old.failed_proposal):
        tx.state.agents[tx.agent_id] = agent
        tx.commit(event, actor=tx.agent_id)
    # The packet that asked for this holds the steps that follow.
    return {**tx.result(), "applied_rrule": agent.applied_rrule, "next_effect": next_effect([])}


@command
def ack(
    ctx: Context,
    *,
    reset_token: Token,
    applied_rrule: Annotated[str, "The rule that is now in force, or PAUSED.", values.label, _rule],
) -> "Scheduled":
    """Confirm the schedule that the host applied.

    Example: loopx scheduler ack --reset-token 5f1c09be7a --applied-rrule "FREQ=MINUTELY;INTERVAL=30"
    """
    with ctx.write() as tx:
        _require_current(tx, reset_token)
        agent, rule = tx.state.agent(tx.agent_id), applied_rrule.removeprefix("RRULE:")
        return _remember(tx, "scheduler.ack", agent._replace(applied_rrule=rule, failed_proposal=()))


@command
def fail(
    ctx: Context,
    *,
    reset_token: Token,
    applied_rrule: Annotated[
        str | None, "The rule that the host tried to apply.", values.label, _rule
    ] = None,
) -> "Scheduled":
    """Report that the host could not apply a schedule, so that it is not proposed again.

    Example: loopx scheduler fail --reset-token 5f1c09be7a
    """
    with ctx.write() as tx:
        _require_current(tx, reset_token)
        agent = tx.state.agent(tx.agent_id)
        rules = [applied_rrule.removeprefix("RRULE:")] if applied_rrule else []
        return _remember(tx, "scheduler.failed", agent._replace(failed_proposal=[reset_token, *rules]))


@command
def bind_agent_thread(
    ctx: Context,
    *,
    thread_id: Annotated[
        str | None, "The host's session id. Default: this session's.", values.foreign_id
    ] = None,
    available_capability: Capabilities = (),
    unbind: Annotated[bool, "Let the thread go."] = False,
) -> "ThreadBound":
    """Make a host's thread this goal's agent: hooks act in it, and it has an agent's authority.

    Example: loopx bind-agent-thread --thread-id 0199f0c2 --agent-id alice
    """
    name = thread_id or next(reversed(thread_ids()), None)
    if name is None:
        raise usage("this host does not name its thread", "Pass the session's id as --thread-id.")
    values.foreign_id(name)
    if unbind:
        ctx.require_owner("unbind a thread")
    with ctx.write() as tx:
        threads, old = tx.state.threads, tx.state.threads.get(name)
        if unbind:
            threads.pop(name, None)
        elif not old or old.agent_id != tx.agent_id or list(old.capabilities) != list(available_capability):
            threads[name] = Thread(tx.agent_id, available_capability, knows_its_id=name in thread_ids())
            if len(threads) > KEPT_THREADS:
                del threads[next(iter(threads))]
        tx.commit("thread.unbound" if unbind else "thread.bound")
        return {
            **tx.result(),
            "thread_id": name,
            "agent_id": tx.agent_id,
            "bound": not unbind,
            "next_effect": next_effect([tx.caller(available_capability).should_run()]),
        }
