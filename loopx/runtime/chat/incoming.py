"""What comes from the chat. A message is stored first, and leaves the mailbox once it has been acted on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopx.channels.chat import ChatError, Heard
from loopx.channels.chat_settings import ChatSettings
from loopx.runtime.chat import link
from loopx.runtime.chat.mailbox import ChatOrder
from loopx.runtime.context import Context

# Carries an order out and returns the response. A crash can make it get the same order again.
Act = Callable[[Context, ChatSettings, ChatOrder], str]


class Received(NamedTuple):
    has_polled: bool
    orders: list[ChatOrder]
    ignored: list[Heard]
    failure: ChatError | None


def receive(settings: ChatSettings, goals: Sequence[Context], act: Act, *, at_once: bool) -> Received:
    """Poll if it is time. Then act on what is stored for these goals, even if the poll failed."""
    with link.opened(settings, goals) as chat:
        failure = None
        if has_polled := chat.pace.may_poll(settings.traits, chat.now(), at_once=at_once):
            try:
                chat.poll()
            except ChatError as error:
                failure = error
        orders = [order for order in chat.box.orders if order["topic"]["goal"] in chat.goals]
        for order in orders:
            owner = chat.goals[order["topic"]["goal"]].derive(as_owner=True)
            chat.box.respond(order["message_id"], order["topic"], act(owner, settings, order))
            chat.box.orders.remove(order)
            chat.save()
        return Received(has_polled, orders, chat.ignored, failure)
