"""The base of every program's reader: it takes output, and gives events, answers and a result."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import ClassVar, Literal

from loopx.agents import failures, tool_calls
from loopx.agents.events import (
    AgentResult,
    Ending,
    ErrorKind,
    Event,
    HostError,
    Printed,
    Refused,
    Said,
    SessionUsage,
)
from loopx.agents.excerpts import excerpt
from loopx.agents.lines import GrowingFiles, LineBuffer, objects_and_text
from loopx.agents.meter import Meter
from loopx.agents.program import Json, Launch
from loopx.system import secrets

Stream = Literal["stdout", "stderr"]
# What reading JSON of an unexpected shape raises. Such a line is kept as text, and the session goes on.
UNKNOWN_SHAPE = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)
EVENT_LENGTH = 16_000
LAST_WORDS_LENGTH = 2000
MOST_REFUSALS = 20
MOST_OPEN_CALLS = 32


class Reader:
    """A subclass overrides `on_event`, and whichever of the other `on_` methods its program needs."""

    gives_up_retrying: ClassVar[bool] = True

    def __init__(self, launch: Launch) -> None:
        self.launch, self.meter = launch, Meter(launch.prices)
        self.session_id = ""  # the program's own, by which its files are found again
        self.outbox: list[Json] = []  # for a two-way program's stdin
        self.is_finished = False  # a two-way program has given its answer, and may be ended
        self.worked = False
        self.error: HostError | None = None
        self.retrying: HostError | None = None  # what the program is waiting out at this moment
        self.open_calls: dict[str, Json] = {}
        self.secrets = secrets.known_secrets({**os.environ, **launch.environment})
        self._events: list[Event] = []
        self._buffers = {"stdout": LineBuffer(), "stderr": LineBuffer()}
        self._files, self._usage = GrowingFiles(), SessionUsage()
        self._unfinished_words = self._last_words = self._last_printed = ""
        self._refused: dict[Refused, None] = {}

    def on_start(self) -> None:
        pass

    def on_event(self, event: Json) -> None:
        """A JSON object on stdout."""
        raise NotImplementedError

    def on_text(self, text: str) -> None:
        """Any other lines, on either stream."""

    def session_files(self) -> Iterable[str]:
        """The program's own record of this session and its subagents, in lines of JSON."""
        return ()

    def on_record(self, record: Json) -> None:
        """A line of one of the `session_files`."""

    def on_stop(self) -> bool:
        """Ask the program to stop. Returns whether it was asked, so that an answer is worth a short wait."""
        return False

    def on_exit(self, exit_code: int) -> ErrorKind | None:
        """What an exit code means, when the program gave no error."""
        return "setup" if exit_code in (126, 127) else None

    # What subclasses call.

    def say(self, text: str) -> None:
        self.say_more(text)
        self.finish_saying()

    def say_more(self, piece: str) -> None:
        """Pieces are joined before they are masked, since a secret may come in several."""
        self._unfinished_words += piece
        if len(self._unfinished_words) > 4 * EVENT_LENGTH:
            self.finish_saying()

    def finish_saying(self) -> None:
        words, self._unfinished_words = self._unfinished_words.strip(), ""
        if words:
            said = excerpt(words, EVENT_LENGTH, self.secrets)
            self._last_words = said[-LAST_WORDS_LENGTH:]
            self._events.append(Said(said))

    def note(self, text: str) -> None:
        if text := excerpt(text.strip(), EVENT_LENGTH, self.secrets):
            self._last_printed = f"{self._last_printed}\n{text}"[-LAST_WORDS_LENGTH:].strip()
            self._events.append(Printed(text))

    def open_call(self, call_id: str, call: Json) -> None:
        self.finish_saying()
        self.worked, self.retrying = True, None
        self.open_calls[call_id] = call
        if len(self.open_calls) > MOST_OPEN_CALLS:
            del self.open_calls[next(iter(self.open_calls))]

    def called(
        self, tool: str, arguments: object, result: object, *, failed: bool, subagent: object = None
    ) -> None:
        self.finish_saying()
        self.worked = True
        self._events.append(
            tool_calls.tool_call(
                tool, arguments, result, failed=failed, known=self.secrets, subagent=subagent
            )
        )

    def refuse(self, tool: str, arguments: object) -> None:
        self.worked = True
        refused = tool_calls.refusal(tool, arguments, self.secrets)
        self._events.append(refused)
        if len(self._refused) < MOST_REFUSALS:
            self._refused[refused] = None

    def classify(self, message: object, status: object = None, kind: ErrorKind | None = None) -> HostError:
        return failures.classify(excerpt(str(message).strip(), LAST_WORDS_LENGTH, self.secrets), status, kind)

    # What the session calls.

    def feed(self, stream: Stream, chunk: bytes) -> None:
        """An empty chunk is the end of the stream."""
        if lines := self._buffers[stream].add(chunk):
            self.read_lines(stream, lines)

    def read_lines(self, stream: Stream, lines: str) -> None:
        pieces = objects_and_text(lines) if stream == "stdout" else [lines]
        for piece in pieces:
            if isinstance(piece, str):
                self.note(piece)
                self.on_text(piece[-EVENT_LENGTH:])
                continue
            try:
                self.on_event(piece)
            except UNKNOWN_SHAPE:
                with suppress(RecursionError):
                    self.note(str(piece))

    def read_files(self) -> None:
        if not self.session_id.replace("-", "").replace("_", "").isalnum():  # it becomes part of a path
            return
        for record in self._files.new_objects(self.session_files()):
            with suppress(*UNKNOWN_SHAPE):
                self.on_record(record)

    def take_events(self, *, is_last: bool = False) -> list[Event]:
        """The events since the last call. Cost is estimated before the end only if there is a cost limit."""
        if is_last:
            self.finish_saying()
        usage = self.meter.usage(may_estimate=is_last or self.launch.cost_limit is not None)
        if usage.unpriced_model:
            usage = usage._replace(unpriced_model=excerpt(usage.unpriced_model, 200, self.secrets))
        if usage != self._usage:
            self._usage = usage
            self._events.append(usage)
        events, self._events = self._events, []
        return events

    def resume(self, session_id: str, so_far: AgentResult) -> None:
        """Go on from where another process's reader had got to."""
        self.session_id, self.worked, self.error = session_id, so_far.worked, so_far.error
        self._last_words, self._refused = so_far.last_words, dict.fromkeys(so_far.refused)

    def result(self, ending: Ending, exit_code: int | None = None) -> AgentResult:
        error = self.error or self.retrying
        if exit_code and error is None:
            message = self._last_printed or self._last_words or f"it exited with status {exit_code}"
            error = self.explain_exit(exit_code, message)
        worked = self.worked or bool(self._usage.tokens)
        words = self._last_words or self._last_printed
        return AgentResult(
            ending,
            exit_code,
            last_words=words,
            usage=self._usage,
            worked=worked,
            refused=tuple(self._refused),
            error=error,
        )

    def explain_exit(self, exit_code: int, message: str) -> HostError:
        # Once a model has answered, what is on stderr is old warnings rather than the cause.
        has_crashed = exit_code < 0 or self.worked or bool(self._usage.tokens)
        return self.classify(message, kind="crash" if has_crashed else self.on_exit(exit_code))
