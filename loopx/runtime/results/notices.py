"""What `notify` and `chat sync` return."""

from typing import Literal, TypedDict

from loopx.control_plane.packet.notices import NoticeKind
from loopx.runtime.results.base import Changed, Ok


class NoticeView(TypedDict):
    key: str
    kind: NoticeKind
    text: str
    command: str | None


class Notified(Changed):
    channel: Literal["apprise", "chat", "print"]
    delivered: int
    notices: list[NoticeView]


class IgnoredSender(TypedDict):
    sender: str
    chat_id: str


class ChatSynced(Ok):
    goals: list[str]
    polled: bool
    received: int
    sent: int
    ignored: list[IgnoredSender]
