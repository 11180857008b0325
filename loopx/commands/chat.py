"""`chat`, and what each kind of message does to a goal."""

from typing import TYPE_CHECKING

from loopx.channels.chat_settings import ChatSettings
from loopx.commands import gate, inbox, owner
from loopx.control_plane.interpreters.derived_gates import foreseen_gates
from loopx.control_plane.model.values import cut
from loopx.control_plane.transitions import goals
from loopx.errors import LoopxError
from loopx.runtime import delivery, run_settings
from loopx.runtime.chat import incoming, outgoing
from loopx.runtime.chat.mailbox import ChatOrder
from loopx.runtime.context import Context
from loopx.runtime.options import Capabilities
from loopx.runtime.reporting import words
from loopx.runtime.signature import command
from loopx.runtime.transaction import Once
from loopx.system import settings

if TYPE_CHECKING:
    from loopx.runtime.results.notices import ChatSynced

# These are about the message, and a later try would fare no better.
REFUSALS = ("usage", "limit_exceeded", "conflict", "goal_closed", "goal_paused", "gate_not_found")


@command
def sync(ctx: Context, *, available_capability: Capabilities = ()) -> "ChatSynced":
    """Exchange messages with your chat once, for one goal or all. `run` does so all along.

    Example: loopx chat sync
    """
    ctx.require_owner("sync the chat")
    if (chat := run_settings.chat()) is None:
        hint = f"Add a [chat] table to {settings.user_config_path()}, with kind, chat_id, allow and token."
        raise LoopxError("chat_not_set_up", "no chat is set up", hint)
    # A database also holds other people's goals.
    synced = [ctx.for_goal(ctx.goal_id)] if ctx.store_url else ctx.each_goal() or [ctx]
    names = [one.peek().goal_id for one in synced]
    if ctx.dry_run:
        return {"ok": True, "goals": names, "polled": False, "received": 0, "sent": 0, "ignored": []}
    received = incoming.receive(chat, synced, carry_out, at_once=True)
    if received.failure:
        raise received.failure
    sent = outgoing.send_responses(chat, synced)
    sent += sum(len(delivery.send_with_chat(one, available_capability, chat)) for one in synced)
    ignored = dict.fromkeys((one.sender, one.chat_id) for one in received.ignored)
    return {
        "ok": True,
        "goals": names,
        "polled": received.has_polled,
        "received": len(received.orders),
        "sent": sent,
        "ignored": [{"sender": sender, "chat_id": chat_id} for sender, chat_id in ignored],
    }


def carry_out(ctx: Context, chat: ChatSettings, order: ChatOrder) -> str:
    """Act on an order, and return the response. Given the same order again, it changes nothing more."""
    name, sign = outgoing.inbox_id(chat, order["message_id"]), chat.traits.command_sign
    try:
        if order["verb"] == "status":
            return _status(ctx)
        if order["verb"] in ("pause", "resume"):
            return _pause_or_resume(ctx, name, sign, is_pause=order["verb"] == "pause")
        if order["topic"]["gate_id"]:
            return _answer(ctx, name, sign, order)
        return _steer(ctx, name, order["text"])
    except LoopxError as error:
        if error.code not in REFUSALS:
            raise
        return f"Nothing was done: {error.message}. {error.hint}"


def _steer(ctx: Context, name: str, text: str) -> str:
    inbox.send(ctx, text, message_id=name)
    if ctx.peek().status == "paused":
        return "Noted. The goal is paused, so the reply comes after it is resumed."
    return "Noted. The next turn takes this first."


def _answer(ctx: Context, name: str, sign: str, order: ChatOrder) -> str:
    gate_id, verb, text = order["topic"]["gate_id"], order["verb"], order["text"]
    with ctx.read() as tx:
        waiting = foreseen_gates(tx.state, tx.now, most_alike=None).gates.get(gate_id)
    if verb == "say" and waiting and waiting.cause in outgoing.YES_OR_NO:
        return f"Nothing was done: words alone do not decide this. Reply {sign}approve or {sign}reject."
    try:
        answered = gate.answer(ctx, gate_id, approve=verb == "approve", reject=verb == "reject", text=text)
    except LoopxError as error:
        if verb == "say" and error.code in ("conflict", "gate_not_found"):
            return _steer(ctx, name, _with_question(ctx, gate_id, text))
        raise
    paused = " The goal is paused." if ctx.peek().status == "paused" else ""
    return f"{answered['decision'].capitalize()}.{paused}"


def _with_question(ctx: Context, gate_id: str, text: str) -> str:
    with ctx.read() as tx:
        asked = tx.state.gates.find(gate_id)
    return f'{text}\n\n(In reply to the earlier question "{cut(asked.question, 200)}")' if asked else text


def _pause_or_resume(ctx: Context, name: str, sign: str, *, is_pause: bool) -> str:
    with ctx.write() as tx:
        state, once = tx.state, Once(tx, name, "chat")
        if not once.is_repeat:
            goals.require_unclosed(state)
            if not (is_pause or state.goal.compute):
                raise LoopxError(
                    "goal_paused", "compute is 0", f"Use `{tx.caller().resume(state.goal).command}`."
                )
            goals.set_status(state, "paused" if is_pause else "active", tx.now)
            state.totals = state.totals._replace(is_paused_from_chat=is_pause)
            once.keep()
            tx.commit("goal.paused" if is_pause else "goal.resumed")
    return f"Paused. Turns that are under way will finish. {sign}resume goes on." if is_pause else "Resumed."


def _status(ctx: Context) -> str:
    goal = owner.status(ctx)["goals"][0]
    todos, used = goal["todos"], goal["used"]
    cost = words.cost(used["cost_usd"], goal["cost"])
    lines = [
        f"{goal['objective']} ({goal['status']})",
        f"Todos: {todos['done']} done, {todos['open']} open. Turns: {used['turns']}. Cost: {cost}.",
    ]
    details = [
        *(f"Working on: {holder['text']}" for holder in goal["holders"]),
        *(f"Needs you: {notice['text']}" for notice in goal["needs_owner"] if notice["kind"] != "paused"),
    ]
    return "\n".join([*lines, *(details or [goal["reason"]])])
