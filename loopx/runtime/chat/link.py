"""One process's turn at the chat: it holds the mailbox's lock, polls and posts.

No worker ever waits for this lock, and no goal is locked during a call.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from loopx import json_bytes
from loopx.channels import chat
from loopx.channels.chat import ChatError, Heard, MessageRefused
from loopx.channels.chat_settings import ChatSettings
from loopx.control_plane.model.values import fingerprint
from loopx.errors import LoopxError
from loopx.runtime.chat.mailbox import Listener, Mailbox, Post
from loopx.runtime.chat.pace import Pace
from loopx.runtime.chat.routing import Router
from loopx.runtime.context import Context
from loopx.store import discovery
from loopx.system import disk, secrets

Record = TypeVar("Record", Mailbox, Pace)
LOCK_WAIT_SECONDS = 30
SHORT_WAIT_SECONDS, SHORT_WAITS = 3, 2
REFUSED_TEXT = "The chat service refused a message from loopx. See `loopx status` and `loopx inbox list`."


def folder(settings: ChatSettings) -> str:
    return os.path.join(discovery.user_directory(), "chat", settings.key)


def mailbox_path(settings: ChatSettings) -> str:
    return os.path.join(folder(settings), "mailbox.json")


class Stored(Generic[Record]):
    """A record in a file, which is written only when the record has changed."""

    def __init__(self, path: str, kind: type[Record]) -> None:
        self._path, self._saved = path, b"{}"
        with disk.typed_errors(path), suppress(FileNotFoundError), open(path, "rb") as file:
            self._saved = file.read()
        try:
            self.record: Record = kind(**json_bytes.loads(self._saved))
        except (ValueError, TypeError):
            hint = "Remove it. The chat then starts anew, from its latest message."
            raise LoopxError("invalid_file", f"{path} is damaged", hint) from None

    def save(self) -> None:
        if (data := json_bytes.dumps(vars(self.record))) != self._saved:
            with disk.typed_errors(self._path):
                disk.replace(self._path, [data])
            self._saved = data


def goal_key(ctx: Context) -> str:
    place = ctx.store.location if ctx.store_url else os.path.realpath(ctx.directory)
    return fingerprint(place, ctx.goal_id, ctx.peek().created_at)


@contextmanager
def opened(settings: ChatSettings, goals: Sequence[Context]) -> Iterator["Link"]:
    from filelock import FileLock, Timeout

    with disk.typed_errors(directory := folder(settings)):
        os.makedirs(directory, 0o700, exist_ok=True)
        lock = FileLock(os.path.join(directory, "lock"), LOCK_WAIT_SECONDS, 0o600, preserve_lock_file=True)
        try:
            held = lock.acquire()
        except Timeout:
            raise ChatError("another loopx process is busy with the chat", "Try again.") from None
    with held:
        yield Link(settings, goals)


class Link:
    def __init__(self, settings: ChatSettings, goals: Sequence[Context]) -> None:
        self.settings = settings
        self.goals = {goal_key(ctx): ctx for ctx in goals}
        self.ignored: list[Heard] = []
        self._fixed_time = goals[0].fixed_time if goals else None
        self._stored_box = Stored(mailbox_path(settings), Mailbox)
        self._stored_pace = Stored(os.path.join(folder(settings), "pace.json"), Pace)
        self.box, self.pace = self._stored_box.record, self._stored_pace.record
        self._service = chat.connect(settings, self._before_call)
        for key in self.goals.keys() & self.box.listeners.keys():
            self.box.refresh(self._listener(key))
        self._stored_box.save()

    def now(self) -> float:
        return self._fixed_time or time.time()

    def save(self) -> None:
        self.box.trim(self.now())
        self._stored_box.save()
        self._stored_pace.save()

    def poll(self) -> None:
        """Store what is new. Only then does a new goal join, so that it inherits no old messages."""
        self.pace.polled_at = self.now()
        self._attempt(self._read)
        self.box.has_begun, self.box.is_unsure = True, False
        for key in self.goals:
            if key not in self.box.listeners:
                self.box.join(self._listener(key))
                self.pace.active_at = self.now()
        self.save()

    def post(self, post: Post) -> None:
        """Post once, as far as the service lets that be known."""
        is_new = not self.box.has_begun or self.goals.keys() - self.box.listeners.keys()
        if is_new or self.box.is_unsure:
            self.poll()
        if post["key"] in self.box.posted:
            return
        anchor, text = post["topic"]["anchor"], post["text"]
        # What the service will never take must not block all that follows.
        for reply_to in dict.fromkeys([anchor, ""]):
            with suppress(MessageRefused):
                self._send(post, text, reply_to)
                return
        self._send(post, REFUSED_TEXT, "")

    def _listener(self, key: str) -> Listener:
        goal = self.goals[key].peek()
        return {
            "key": key,
            "name": goal.goal_id,
            "project": _storable(os.path.basename(self.goals[key].project_root(goal)))[:40],
            "is_closed": goal.status == "closed",
            "seen_at": self.now(),
        }

    def _read(self) -> None:
        for page in self._service.read(self.box.cursor):
            for message in page.messages:
                name = f"{message.chat_id}/{message.message_id}"
                if self.box.has_begun and name not in self.box.seen:
                    self._take(message)
                self.box.seen[name] = True
            self.box.cursor = page.cursor
            self.save()  # the messages and the cursor in one write

    def _take(self, message: Heard) -> None:
        is_here = message.chat_id == self.settings.chat_id
        if message.is_from_bot:
            if is_here:
                self.box.note_arrival(message.message_id, _storable(message.text))
        elif is_here and message.sender in self.settings.allow:
            router = Router(self.box, self.goals.keys(), self.settings.traits.command_sign, self.now())
            router.take(message._replace(text=_storable(message.text)))
            self.pace.active_at = self.now()
        else:
            self.ignored.append(message)

    def _send(self, post: Post, text: str, reply_to: str) -> None:
        topic = post["topic"]
        listener = self.box.listeners.get(topic["goal"])
        heading = " ".join(filter(None, [listener["name"] if listener else "loopx", topic["gate_id"]]))
        words = _storable(f"[{heading}] {text}")
        self.box.note_try(post, words)
        self.save()

        def send() -> None:
            key = fingerprint(self.settings.key, post["key"], words, reply_to)
            self.box.note_arrival(self._service.post(words, reply_to, key), words)

        self._attempt(send)
        self.box.is_unsure, self.pace.active_at = False, self.now()
        self.save()

    def _attempt(self, calls: Callable[[], None], waits: int = SHORT_WAITS) -> None:
        try:
            calls()
        except ChatError as error:
            if waits and 0 < error.retry_after <= SHORT_WAIT_SECONDS:
                time.sleep(error.retry_after)
                self._attempt(calls, waits - 1)
                return
            if error.retry_after:
                self.pace.hold(self.now(), error.retry_after)
            self._stored_pace.save()
            raise
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            message = (
                f"{self.settings.traits.title} gave an answer of an unknown form ({type(error).__name__})"
            )
            raise ChatError(message, "Check kind and base_url in [chat].") from None
        self.pace.is_unanswered = False

    def _before_call(self) -> None:
        self.pace.charge(self.settings.traits, self.now())
        self._stored_pace.save()


def _storable(text: str) -> str:
    return secrets.mask(text).encode(errors="replace").decode()
