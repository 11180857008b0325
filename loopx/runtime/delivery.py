"""Getting notices to the owner: each to each channel, once and whole."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple

from loopx.channels.chat_settings import ChatSettings
from loopx.control_plane.interpreters.derived_gates import foreseen_gates
from loopx.control_plane.packet import notices
from loopx.control_plane.packet.notices import Notice
from loopx.errors import LoopxError
from loopx.runtime import run_settings
from loopx.runtime.chat import outgoing
from loopx.runtime.context import Context
from loopx.runtime.transaction import Transaction
from loopx.runtime.views import excerpt
from loopx.system import disk, secrets

if TYPE_CHECKING:
    from loopx.channels.apprise_urls import Channel

LOG = "log"  # the channel of a run whose output nobody may read
SEPARATOR = "\n\n"


class Delivery(NamedTuple):
    channel: Literal["apprise", "chat", "print"]
    notices: list[Notice]


class Piece(NamedTuple):
    notice: Notice
    text: str


def standing(tx: Transaction, capabilities: Sequence[str]) -> list[Notice]:
    gates, unlisted = foreseen_gates(tx.state, tx.now, capabilities)
    found = notices.standing(tx.state, tx.caller(), gates.values(), tx.now)
    if unlisted:
        text = f"{unlisted:,} more todos wait for questions like these."
        found.append(Notice("gates:more", "gate", text, tx.caller().command("gate", "list")))
    return found


def _due(tx: Transaction, capabilities: Sequence[str]) -> list[Notice]:
    return notices.untold(tx.state, standing(tx, capabilities), tx.now)


def deliver(ctx: Context, capabilities: Sequence[str]) -> Delivery:
    """Send what is due. With no channel it is printed, and counts as told only if someone will read it."""
    with ctx.read() as tx:
        due = _due(tx, capabilities)
        unlogged = [notice for notice in due if not notices.already_sent(tx.state, notice, LOG)]
    url, chat = (run_settings.notify_url(), run_settings.chat()) if due else (None, None)
    if chat and ctx.dry_run:
        return Delivery("chat", due)
    if chat and ctx.via == "driver":  # a worker never waits for the chat, which the run's poller serves
        if url:
            _send(ctx, capabilities, url, is_only_channel=False)
        return Delivery("chat", [])
    if chat:
        return Delivery("chat", send_with_chat(ctx, capabilities, chat))
    if url and not ctx.dry_run:
        return Delivery("apprise", _send(ctx, capabilities, url))
    if not ctx.driven_turn and (ctx.via != "driver" or sys.stderr.isatty()):
        _mark_told(ctx, capabilities, due)
        return Delivery("apprise" if url else "print", due)
    if unlogged and not ctx.driven_turn:
        _mark_sent(ctx, LOG, [Piece(notice, notice.message) for notice in unlogged])
    return Delivery("print", unlogged)


def send_if_configured(ctx: Context, capabilities: Sequence[str]) -> None:
    if chat := run_settings.chat():
        send_with_chat(ctx, capabilities, chat)
    elif url := run_settings.notify_url():
        _send(ctx, capabilities, url)


def send_with_chat(ctx: Context, capabilities: Sequence[str], chat: ChatSettings) -> list[Notice]:
    """Send to any URLs and then to the chat. Each has its own lock, and is tried even if the other fails."""
    with ctx.read() as tx:
        first_due = set(_due(tx, capabilities))
    failure = None
    if first_due and (url := run_settings.notify_url()):
        try:
            _send(ctx, capabilities, url, is_only_channel=False)
        except LoopxError as error:
            failure = error
    with _sole_sender(ctx, "chat"):
        with ctx.read() as tx:
            due = [notice for notice in _due(tx, capabilities) if notice in first_due]
            gates = foreseen_gates(tx.state, tx.now, capabilities).gates if due else {}
        outgoing.send_notices(chat, ctx, due, gates)
        if failure:
            raise failure
        _mark_told(ctx, capabilities, due)
    return due


def send_unrecorded(text: str) -> None:
    """For when the state itself is the trouble."""
    if url := run_settings.notify_url():
        from loopx.channels.apprise_urls import channels

        for channel in channels(url, "loopx").usable:
            for part in _parts(text, channel):
                channel.send(part)
    if chat := run_settings.chat():
        outgoing.send_unrecorded(chat, text)


def _send(
    ctx: Context, capabilities: Sequence[str], url: str, *, is_only_channel: bool = True
) -> list[Notice]:
    from loopx.channels.apprise_urls import channels

    usable, has_unknown = channels(url, f"loopx: {ctx.goal_id}")
    with _sole_sender(ctx, "notify"):
        with ctx.read() as tx:
            due = _due(tx, capabilities)
            outbox = {one: list(_messages(tx, due, one)) for one in usable}
        failed = ["a URL that apprise does not know"] if has_unknown else []
        for channel, messages in outbox.items():
            for pieces in messages:
                if not channel.send(SEPARATOR.join(piece.text for piece in pieces)):
                    failed.append(channel.service_name)
                    break
                if has_unknown or len(outbox) > 1 or len(messages) > 1 or not is_only_channel:
                    _mark_sent(ctx, channel.name, pieces)
        if failed:
            raise LoopxError(
                "delivery_failed",
                f"the notification was not delivered to {', '.join(failed)}",
                "Check the URL and the network. The next `loopx notify` tries again.",
            )
        if is_only_channel:
            _mark_told(ctx, capabilities, due)
    return due


def _parts(text: str, channel: "Channel") -> list[str]:
    longest = channel.longest_message
    return [text[start : start + longest] for start in range(0, len(text), longest)]


def _messages(tx: Transaction, due: list[Notice], channel: "Channel") -> Iterator[list[Piece]]:
    """What the channel has not had, packed into messages that it takes."""
    message: list[Piece] = []
    length = 0
    for notice in due:
        text = secrets.mask(notice.message)[notices.already_sent(tx.state, notice, channel.name) :]
        for part in _parts(text, channel):
            if message and length + len(part) > channel.longest_message:
                yield message
                message, length = [], 0
            message.append(Piece(notice, part))
            length += len(part) + len(SEPARATOR)
    if message:
        yield message


@contextmanager
def _sole_sender(ctx: Context, name: Literal["notify", "chat"]) -> Iterator[None]:
    """Two processes on this machine must not both send what neither has marked yet."""
    from filelock import lock_descriptor

    with disk.typed_errors(ctx.directory):
        os.makedirs(folder := os.path.join(ctx.directory, "runs"), 0o700, exist_ok=True)
        with open(os.path.join(folder, f"{ctx.goal_id}.{name}.lock"), "ab", opener=disk.private) as file:
            lock_descriptor(file.fileno(), blocking=True)
            yield


def _mark_sent(ctx: Context, channel: str, pieces: list[Piece]) -> None:
    with ctx.write() as tx:
        for piece in pieces:
            notices.mark_sent(tx.state, piece.notice, channel, len(piece.text))
        tx.commit("owner.sent", text=excerpt(pieces[0].text))


def _mark_told(ctx: Context, capabilities: Sequence[str], told: list[Notice]) -> None:
    if told:
        with ctx.write() as tx:
            notices.mark_told(tx.state, standing(tx, capabilities), told, tx.now)
            tx.state.add("deliveries")
            tx.commit("owner.notified", text=excerpt(told[0].text), count=len(told))
