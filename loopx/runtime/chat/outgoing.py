"""What goes to the chat. Each notice is a message of its own, so that a reply can mean just that one."""

import os
from collections.abc import Mapping, Sequence

from loopx.channels.chat import parts
from loopx.channels.chat_settings import ChatSettings
from loopx.control_plane.model.records import Gate
from loopx.control_plane.model.values import fingerprint
from loopx.control_plane.model.vocabulary import GateCause
from loopx.control_plane.packet import notices
from loopx.control_plane.packet.notices import Notice
from loopx.control_plane.transitions.gates import GRANTING
from loopx.runtime.chat import link
from loopx.runtime.chat.link import Link
from loopx.runtime.chat.mailbox import Post, Topic
from loopx.runtime.context import Context
from loopx.runtime.views import excerpt
from loopx.system import secrets

CHANNEL = "chat"
# These need approve or reject: a reply in words would always count the same way, whatever it said.
YES_OR_NO: tuple[GateCause, ...] = (*GRANTING, "agent_work", "check_passes", "long_wait")


def inbox_id(settings: ChatSettings, message_id: str) -> str:
    return f"chat-{settings.key[:6]}-{message_id}"


def send_responses(settings: ChatSettings, goals: Sequence[Context]) -> int:
    """Post what is owed to those who wrote, whichever goal owes it. Returns how many responses that was."""
    with link.opened(settings, goals) as chat:
        count = 0
        while chat.box.responses:
            _post_whole(chat, chat.box.responses[0])
            del chat.box.responses[0]
            chat.save()
            count += 1
        return count


def send_unrecorded(settings: ChatSettings, text: str) -> None:
    with link.opened(settings, []) as chat:
        topic: Topic = {"goal": "", "gate_id": "", "anchor": ""}
        _post_whole(chat, {"key": os.urandom(8).hex(), "topic": topic, "text": text})


def _post_whole(chat: Link, post: Post) -> None:
    for number, part in enumerate(parts(post["text"])):
        chat.post({**post, "key": f"{post['key']}-{number}", "text": part})


def send_notices(
    settings: ChatSettings, ctx: Context, due: Sequence[Notice], gates: Mapping[str, Gate]
) -> None:
    """Post what the chat has not had of each notice."""
    for notice in due:
        gate = gates.get(notice.key)
        text = secrets.mask(_question(gate, settings.traits.command_sign) if gate else notice.message)
        with ctx.read() as tx:
            sent, delivery = notices.already_sent(tx.state, notice, CHANNEL), tx.state.totals.deliveries
        for part in parts(text[sent:]):
            with link.opened(settings, [ctx]) as chat:
                goal, anchor = link.goal_key(ctx), _anchor(chat, notice)
                topic: Topic = {"goal": goal, "gate_id": gate.gate_id if gate else "", "anchor": anchor}
                # The delivery's number tells a try that was cut off from a reminder in the same words.
                key = fingerprint(goal, delivery, notice.key, sent, part)
                chat.post({"key": key, "topic": topic, "text": part})
            with ctx.write() as tx:
                notices.mark_sent(tx.state, notice, CHANNEL, len(part))
                tx.commit("owner.sent", text=excerpt(part))
            sent += len(part)


def _anchor(chat: Link, notice: Notice) -> str:
    """The reply to a message from the chat goes under that message."""
    asked = chat.box.topics.get(notice.key.removeprefix(f"reply:{inbox_id(chat.settings, '')}"))
    return asked["anchor"] if asked else ""


def _question(gate: Gate, sign: str) -> str:
    if gate.cause in YES_OR_NO:
        how = f"Reply to this with {sign}approve or {sign}reject."
    else:
        how = f"Reply to this with your answer, and the work goes on; or with {sign}approve or {sign}reject."
    if "(reject)" not in gate.question:  # else it says so itself
        if gate.is_global or gate.blocks_agents:
            how += " Rejecting pauses the goal."
        elif gate.blocks:
            how += " Rejecting cancels the work that waits for this."
    return f"{gate.question}\n\n{how}"
