"""The thread that keeps a run in touch with the chat. No worker ever waits for it."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from loopx.channels.chat_settings import ChatSettings
from loopx.commands.chat import carry_out
from loopx.control_plane.model.values import MINUTE, cut
from loopx.errors import explained
from loopx.hosts.driver.shared import Shared
from loopx.runtime import delivery
from loopx.runtime.chat import incoming, link, outgoing
from loopx.runtime.context import Context

TICK_SECONDS = 0.5
HEAD_START_SECONDS = 3  # so that a message which is waiting is read before the first turn
LAST_WORDS_SECONDS = 5  # how long a finished run waits for a chat that has stopped answering


def beside(shared: Shared) -> AbstractContextManager[None]:
    return ChatPoller(shared, shared.chat).running() if shared.chat else nullcontext()


def awaits_resume(ctx: Context) -> bool:
    """Whether a run that met a pause should stay: if it ended, nobody would hear /resume."""
    with ctx.read() as tx:
        is_resumed_already = tx.state.goal.status == "active" and bool(tx.state.goal.compute)
        return tx.state.totals.is_paused_from_chat or is_resumed_already


class Job:
    """Something to try again and again. It rests longer after each failure, and a failure is said once."""

    def __init__(self, purpose: str, say: Callable[[str], None], longest_rest: float) -> None:
        self._purpose, self._say, self._longest_rest = purpose, say, longest_rest
        self._last_failure, self._rest, self._resting_until = "", 0.0, 0.0

    def attempt(self, action: Callable[[], bool], *, even_if_resting: bool) -> None:
        """`action` returns whether it had anything to do."""
        if time.monotonic() < self._resting_until and not even_if_resting:
            return
        try:
            has_worked = action()
        except Exception as error:  # nothing that goes wrong with the chat may stop the work
            failure = explained(error)
            is_another = failure.message != self._last_failure and failure.code != "chat_failed"
            if is_another or not self._last_failure:
                self._say(f"could not {self._purpose}: {failure.message}. {failure.hint}")
            self._last_failure, self._rest = failure.message, min(self._longest_rest, 2 * self._rest or 1)
            self._resting_until = time.monotonic() + self._rest
            return
        if self._last_failure and has_worked:
            self._say(f"can {self._purpose} again")
            self._last_failure, self._rest = "", 0


class ChatPoller:
    def __init__(self, shared: Shared, chat: ChatSettings) -> None:
        self._ctx, self._chat, self._capabilities = shared.ctx.derive(), chat, shared.capabilities
        self._progress, self._once = shared.progress, shared.once
        self._ready, self._ending, self._abandoned = threading.Event(), threading.Event(), threading.Event()
        self._delivered_revision, self._delivered_at = -1, 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._work, daemon=True)
        thread.start()
        try:
            self._ready.wait(HEAD_START_SECONDS)
            yield
        finally:
            self._ending.set()
            self._wait_while_it_posts(thread)
            self._abandoned.set()

    def _wait_while_it_posts(self, thread: threading.Thread) -> None:
        while thread.is_alive():
            before = self._mailbox_stamp()
            thread.join(LAST_WORDS_SECONDS)
            if self._mailbox_stamp() == before:
                return

    def _mailbox_stamp(self) -> int:
        with suppress(OSError):
            return os.stat(link.mailbox_path(self._chat)).st_mtime_ns
        return 0

    def _say(self, text: str) -> None:
        if not self._abandoned.is_set():
            self._progress.say(text)

    def _work(self) -> None:
        longest_rest = max(MINUTE, self._chat.traits.longest_pause)
        reading = Job("read the chat", self._say, longest_rest)
        responding = Job("respond in the chat", self._say, longest_rest)
        notifying = Job("notify the owner", self._say, longest_rest)
        reading.attempt(self._begin, even_if_resting=True)
        self._ready.set()
        is_last = False
        while not (is_last or self._abandoned.is_set()):
            is_last = self._ending.wait(TICK_SECONDS)
            reading.attempt(self._read, even_if_resting=False)
            responding.attempt(self._respond, even_if_resting=is_last)
            notifying.attempt(self._notify, even_if_resting=is_last)

    def _begin(self) -> bool:
        with link.opened(self._chat, [self._ctx]) as chat:
            if chat.pace.is_unanswered:
                self._ready.set()  # the work does not wait for a chat that was down
            if not self._once:
                chat.pace.active_at = chat.now()  # whoever starts a run is likely to write
                chat.save()
        return self._read(at_once=True)

    def _read(self, *, at_once: bool = False) -> bool:
        received = incoming.receive(self._chat, [self._ctx], carry_out, at_once=at_once)
        for order in received.orders:
            words = cut(order["text"], 100) if order["verb"] == "say" else f"/{order['verb']}"
            self._say(f"from the chat: {words}")
        for sender in dict.fromkeys(message.sender for message in received.ignored):
            self._say(f"ignored a message from {sender}, who is not allowed, or wrote in another chat")
        if received.failure:
            raise received.failure
        return received.has_polled

    def _respond(self) -> bool:
        return bool(outgoing.send_responses(self._chat, [self._ctx]))

    def _notify(self) -> bool:
        with self._ctx.read() as tx:
            revision = tx.ledger.revision
        # Time alone can also make a notice due.
        if revision == self._delivered_revision and time.monotonic() < self._delivered_at + MINUTE:
            return False
        notices = delivery.send_with_chat(self._ctx, self._capabilities, self._chat)
        self._delivered_revision, self._delivered_at = revision, time.monotonic()
        for notice in notices:
            self._say(self._progress.for_owner(notice.text, notice.command))
        return bool(notices)
