"""What loopx needs of a chat service: to read on from a cursor, and to post."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import NamedTuple, Protocol

from loopx.channels.chat_settings import ChatSettings
from loopx.control_plane.model.values import cut, inert
from loopx.errors import LoopxError
from loopx.system import secrets

LONGEST_PART = 3500  # leaves room for a heading within Slack's 4,000 and Telegram's 4,096
TRY_LATER = "Check the network and the service. Nothing is lost: the next sync tries again."


class Heard(NamedTuple):
    """A message in the chat, as plain text. The text is empty for a picture or the like."""

    message_id: str
    chat_id: str
    sender: str
    text: str
    parent: str  # the message that it replies to, if any
    anchor: str  # what a response to it should reply to
    is_from_bot: bool


class Page(NamedTuple):
    messages: list[Heard]  # oldest first; some may have come before
    cursor: str


class Service(Protocol):
    def read(self, cursor: str | None) -> Iterator[Page]:
        """What is new. Store each page before taking the next, as the service may then forget it.

        With no cursor, this need only find the end of the chat.
        """

    def post(self, text: str, reply_to: str, key: str) -> str:
        """Post plain text, and return its id. A service that can will post one `key` only once."""


class ChatError(LoopxError):
    def __init__(self, message: str, hint: str = TRY_LATER, *, retry_after: float = 0) -> None:
        super().__init__("chat_failed", inert(cut(secrets.mask(message), 400)), hint)
        self.retry_after = retry_after


class MessageRefused(ChatError):
    """The service will never take this message as it is."""


def connect(settings: ChatSettings, before_call: Callable[[], None]) -> Service:
    from loopx.channels.http import Http

    module = import_module(f"loopx.channels.{settings.kind}")
    service: Service = module.Client(settings, Http(settings, before_call))
    return service


def parts(text: str) -> Iterator[str]:
    """Pieces that fit a message of any service, cut after white space where there is some."""
    start = 0
    while start < len(text):
        end, room = start, LONGEST_PART
        while end < len(text) and (room := room - _width(text[end])) >= 0:
            end += 1
        if end < len(text):
            gap = max(text.rfind(blank, (start + end) // 2, end) for blank in " \n")
            end = gap + 1 if gap >= 0 else end
        yield text[start:end]
        start = end


def _width(character: str) -> int:
    if character in "&<>":
        return len("&amp;")  # as Slack wants them
    return 2 if ord(character) > 0xFFFF else 1  # Telegram counts in UTF-16
