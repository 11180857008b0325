"""`inbox`."""

from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.control_plane.model.records import MESSAGE, Message
from loopx.control_plane.transitions import goals
from loopx.errors import LoopxError
from loopx.runtime import views
from loopx.runtime.context import Context
from loopx.runtime.options import Limit, Offset
from loopx.runtime.signature import command
from loopx.runtime.views import archived, excerpt

if TYPE_CHECKING:
    from loopx.runtime.results.waiting import Messages, MessageSent


@command
def send(
    ctx: Context,
    text: Annotated[str, "What to tell the agent.", values.text],
    *,
    message_id: Annotated[str | None, "Your id for it, so that a retry is safe.", values.foreign_id] = None,
) -> "MessageSent":
    """Send a message that the next turn must answer before any other work.

    Example: loopx inbox send "Skip the Windows build for now"
    """
    with ctx.write() as tx:
        state = tx.state
        if message_id and (known := state.messages.find(message_id)):
            if known.text != text:
                raise LoopxError("conflict", f"message {message_id} exists, with other text", "Use a new id.")
            return {**tx.result(), "message_id": message_id, "added": False}
        goals.require_unclosed(state)
        name = message_id or state.new_id("message")
        state.messages[name] = Message(state.add("serial"), name, text, tx.now)
        state.add("messages")
        state.touch(tx.now)
        tx.commit("inbox.sent", MESSAGE + name, text=excerpt(text))
        return {**tx.result(), "message_id": name, "added": True}


@command
def list_(ctx: Context, *, limit: Limit = 20, offset: Offset = 0) -> "Messages":
    """List unanswered messages, then answered ones with their replies, latest first.

    Example: loopx inbox list
    """
    with ctx.read() as tx:
        total = tx.state.totals.messages
        found = chain(sorted(tx.state.messages.values()), archived(tx, "message"))
        page = [
            views.message(message)
            for message in islice(found, min(total, offset), min(total, offset + limit))
        ]
    return {"ok": True, "messages": page, "total": total, "offset": offset}
