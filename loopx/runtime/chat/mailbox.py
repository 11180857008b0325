"""What this user's loopx remembers of a chat. All their projects share it, as they share the chat."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, TypedDict

from loopx.control_plane.model.values import DAY, MINUTE, fingerprint

REMEMBERED = 1000
LISTENS_FOR, FORGOTTEN_AFTER = DAY, 30 * DAY
Verb = Literal["say", "approve", "reject", "status", "pause", "resume"]


class Listener(TypedDict):
    """A goal that syncs with the chat."""

    key: str
    name: str
    project: str
    is_closed: bool
    seen_at: float


class Topic(TypedDict):
    """What a message is about, and so any reply to it. Each field may be empty."""

    goal: str  # a listener's key
    gate_id: str
    anchor: str  # the message to reply to


class ChatOrder(TypedDict):
    """A message from an allowed sender, waiting for its goal."""

    message_id: str
    topic: Topic
    verb: Verb
    text: str


class Post(TypedDict):
    key: str  # the same on each try
    topic: Topic
    text: str


class Tried(TypedDict):
    key: str
    topic: Topic


@dataclass
class Mailbox:
    cursor: str | None = None
    has_begun: bool = False  # the history from before the first sync has been passed over
    is_unsure: bool = False  # whether the latest post arrived
    listeners: dict[str, Listener] = field(default_factory=dict)
    orders: list[ChatOrder] = field(default_factory=list)
    responses: list[Post] = field(default_factory=list)
    # Of these, only the latest are kept.
    seen: dict[str, bool] = field(default_factory=dict)  # by message id
    topics: dict[str, Topic] = field(default_factory=dict)  # by message id
    tried: dict[str, Tried] = field(default_factory=dict)  # by the fingerprint of a post's words
    posted: dict[str, bool] = field(default_factory=dict)  # by a post's key

    def join(self, new: Listener) -> None:
        """Give the goal a name that no other has."""
        taken = {listener["name"].lower() for listener in self.listeners.values()}
        names = (new["name"], f"{new['project']}/{new['name']}", f"{new['name']}-{new['key'][:6]}")
        self.listeners[new["key"]] = {**new, "name": next(one for one in names if one.lower() not in taken)}

    def refresh(self, present: Listener) -> None:
        known = self.listeners[present["key"]]
        known["is_closed"] = present["is_closed"]
        if abs(present["seen_at"] - known["seen_at"]) > MINUTE:  # or every poll would rewrite the file
            known["seen_at"] = present["seen_at"]

    def listening(self, now: float) -> list[Listener]:
        listeners = self.listeners.values()
        return [one for one in listeners if not one["is_closed"] and now < one["seen_at"] + LISTENS_FOR]

    def respond(self, message_id: str, topic: Topic, text: str) -> None:
        self.responses.append(
            {"key": fingerprint(message_id, topic["goal"], text), "topic": topic, "text": text}
        )

    def note_try(self, post: Post, words: str) -> None:
        self.tried.pop(fingerprint(words), None)  # so that it counts as the latest
        self.tried[fingerprint(words)] = {"key": post["key"], "topic": post["topic"]}
        self.is_unsure = True

    def note_arrival(self, message_id: str, words: str) -> None:
        """A post is in the chat: the service said so, or it was seen there after that answer was lost."""
        if message_id not in self.topics and (tried := self.tried.get(fingerprint(words))):
            self.posted[tried["key"]] = True
            if message_id:
                self.topics[message_id] = tried["topic"]

    def trim(self, now: float) -> None:
        for table in (self.seen, self.topics, self.tried, self.posted):
            for key in list(islice(table, max(0, len(table) - REMEMBERED))):
                del table[key]
        awaited = {order["topic"]["goal"] for order in self.orders}
        for key, listener in list(self.listeners.items()):
            if now > listener["seen_at"] + FORGOTTEN_AFTER and key not in awaited:
                del self.listeners[key]
