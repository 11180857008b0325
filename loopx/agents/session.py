"""Runs one session of one agent program: watched as it goes, bounded, and recoverable if we are killed."""

import os
import time
from contextlib import suppress
from typing import Self

from loopx.agents import catalog, record, transcript
from loopx.agents.child import QUEUED_CHUNKS, Child, OwnChild
from loopx.agents.events import AgentResult, Ending, Event, HostError, SessionUsage
from loopx.agents.program import Launch, Program
from loopx.agents.reader import Reader
from loopx.agents.record import Record
from loopx.system import disk, process
from loopx.system.process import TICK_SECONDS
from loopx.system.process_tree import GRACE_SECONDS

RETRY_PATIENCE_SECONDS = 60  # for a program that would retry without end
LONGEST_TICK_SECONDS = 0.3
FIXES = {
    "billing": "Add credit, or mend the plan or billing details, in the provider's account.",
    "location": "The provider does not serve this location. Use another provider or another host.",
}


class Watcher:
    """The caller's part in a session. Its methods are called in the session's own thread."""

    def on_event(self, event: Event) -> None:
        pass

    def stop_reason(self) -> str | None:
        """Asked after each batch of events, and at least three times a second. A reason stops the session."""
        return None

    def is_busy(self) -> bool:
        """Whether loopx is carrying out a request of the agent's. Meanwhile no time counts against it."""
        return False


def run_session(program: Program, launch: Launch, transcript_path: str, watcher: Watcher) -> AgentResult:
    """Returns once the agent and all that it started have ended, also after an interrupt."""
    reader = program.reader(launch)
    started = Record(
        program.name, record.storable(program.name, launch, reader.secrets), time.time() + launch.time_limit
    )
    session = Session(reader, started, transcript_path, watcher)
    with disk.typed_errors(transcript_path):
        open(transcript_path, "wb", opener=disk.private).close()
        record.save(transcript_path, started)
    with process.termination_as_interrupt():
        try:
            child = OwnChild(program.invocation(launch), launch, transcript_path, reader.secrets)
        except (OSError, ValueError) as error:  # a ValueError is a NUL in an argument
            reader.error = reader.classify(f"cannot start {program.name}: {error}", kind="setup")
            if isinstance(error, FileNotFoundError) and error.filename == program.name:
                reader.error = reader.error._replace(fix=program.install_fix)
            return session.conclude("not_started")
        reader.on_start()
        return session.follow(child)


def recover(transcript_path: str) -> AgentResult | None:
    """The result of a session that this process did not see end; None if it never started.

    Call it only once the session's lock is free. It may be called again, and gives the same.
    """
    with disk.typed_errors(transcript_path):
        saved = record.load(transcript_path)
        if saved is None:
            return _from_transcript(transcript_path)
    if saved.result.ending == "lost":  # the keeper died too, but the program's own files may tell more
        return Session.resumed(saved, transcript_path, Watcher()).conclude("lost")
    return None if saved.result.ending == "not_started" else saved.result


def _from_transcript(path: str) -> AgentResult | None:
    events = [entry.event for entry in transcript.read(path)]
    usage = next((event for event in reversed(events) if isinstance(event, SessionUsage)), SessionUsage())
    return AgentResult("lost", usage=usage, worked=True) if events else None


def remove(transcript_path: str) -> None:
    """Delete all that a session left on disk."""
    for suffix in ("", record.SUFFIX, record.SUFFIX + disk.TEMPORARY):
        with suppress(FileNotFoundError):
            os.remove(transcript_path + suffix)


class Session:
    def __init__(self, reader: Reader, saved: Record, transcript_path: str, watcher: Watcher) -> None:
        self._reader, self._saved, self._path, self._watcher = reader, saved, transcript_path, watcher
        self._launch, self._earlier_usage = saved.launch, saved.result.usage
        self._usage, self._stop_reason = saved.result.usage, ""
        # Limits are kept in the agent's own time, which stands still while loopx is busy.
        self._now = self._heard_at = self._retrying_since = 0.0
        self._deadline = saved.deadline - time.time()
        self._ticked_at = self._files_read_at = time.monotonic()

    @classmethod
    def resumed(cls, saved: Record, transcript_path: str, watcher: Watcher) -> Self:
        reader = catalog.load(saved.program).reader(saved.launch)
        reader.resume(saved.session_id, saved.result)
        reader.read_files()
        return cls(reader, saved, transcript_path, watcher)

    def follow(self, child: Child) -> AgentResult:
        ending: Ending | None = None
        exit_code = None
        try:
            try:
                while (ending := self._ending(child)) is None:
                    self._step(child)
                exit_code = child.exit_code
            except KeyboardInterrupt:
                ending = "interrupted"
            finally:
                self._end(child)
            return self.conclude(ending, exit_code if ending == "exited" else None)
        finally:
            child.close()

    def _step(self, child: Child) -> None:
        while self._reader.outbox:
            child.pipes.send(self._reader.outbox.pop(0))
        # Output and the agent's exit end this wait at once, so a silent agent can be looked at less often.
        wait = min(max(TICK_SECONDS, (self._now - self._heard_at) / 10), LONGEST_TICK_SECONDS)
        if output := child.pipes.next_output(wait):
            self._heard_at = self._now
            self._reader.feed(*output)
        if time.monotonic() >= self._files_read_at + TICK_SECONDS:
            self._files_read_at = time.monotonic()
            self._reader.read_files()
            child.tree.keep_track()
        self._publish(self._reader.take_events())
        self._save(self._result("lost"))

    def _ending(self, child: Child) -> Ending | None:
        """Why the session ends now, if it does."""
        self._tick()
        launch, cost = self._launch, self._usage.cost_usd
        if child.has_exited() or self._reader.is_finished:
            return "exited"
        if process.interrupted.is_set():
            return "interrupted"
        if reason := self._watcher.stop_reason():
            self._stop_reason = reason
            return "stopped"
        if launch.cost_limit is not None and cost and cost >= launch.cost_limit:
            return "cost_limit"
        if self._now - self._retrying_since >= RETRY_PATIENCE_SECONDS:
            return "outage"
        if self._now >= self._deadline:
            return "time_limit"
        if launch.idle_limit is not None and self._now - self._heard_at >= launch.idle_limit:
            return "idle_limit"
        return None

    def _tick(self) -> None:
        before, self._ticked_at = self._ticked_at, time.monotonic()
        if self._watcher.is_busy():
            self._heard_at = self._now
        else:
            self._now += self._ticked_at - before
        if self._reader.gives_up_retrying or not self._reader.retrying:
            self._retrying_since = self._now

    def _end(self, child: Child) -> None:
        """Ask first where the program can be asked; then end the tree, and read what is left in the pipes."""
        try:
            if not child.has_exited() and self._reader.on_stop():
                deadline = time.monotonic() + GRACE_SECONDS
                while not (self._reader.is_finished or child.has_exited()) and time.monotonic() < deadline:
                    self._step(child)
        finally:
            child.end()
        # A process that we may not end could hold a pipe open, so the steps are counted.
        for _ in range(2 * QUEUED_CHUNKS):
            if not child.pipes.open_streams:
                return
            self._step(child)

    def conclude(self, ending: Ending, exit_code: int | None = None) -> AgentResult:
        self._reader.read_files()
        self._publish(self._reader.take_events(is_last=True))
        result = self._result(ending, exit_code)
        if result.error:
            result = result._replace(error=self._with_fix(result.error))
        self._save(result)
        if result.error and ending != "lost":
            self._publish([result.error])
        return result

    def _result(self, ending: Ending, exit_code: int | None = None) -> AgentResult:
        result = self._reader.result(ending, exit_code)
        worked = result.worked or bool(self._usage.tokens)
        return result._replace(stop_reason=self._stop_reason, usage=self._usage, worked=worked)

    def _with_fix(self, error: HostError) -> HostError:
        program = catalog.load(self._saved.program)
        fixes = {"login": program.login_fix, "setup": program.setup_fix, **FIXES}
        return error._replace(fix=error.fix or fixes.get(error.kind, ""))

    def _publish(self, events: list[Event]) -> None:
        # After a takeover, a program without session files tells only the rest of its usage.
        floor = self._earlier_usage.tokens or 0
        events = [one for one in events if not isinstance(one, SessionUsage) or (one.tokens or 0) >= floor]
        if not events:
            return
        self._heard_at = self._now
        self._usage = next((one for one in reversed(events) if isinstance(one, SessionUsage)), self._usage)
        with suppress(OSError):  # a full disk must not end paid work
            transcript.append(self._path, events)
        for event in events:
            self._watcher.on_event(event)

    def _save(self, result: AgentResult) -> None:
        """Only if something that matters has changed. New words alone do not."""
        saved, deadline = self._saved, time.time() + self._deadline - self._now
        is_same = result._replace(last_words=saved.result.last_words) == saved.result
        if is_same and self._reader.session_id == saved.session_id and deadline < saved.deadline + 1:
            return
        self._saved = saved._replace(deadline=deadline, session_id=self._reader.session_id, result=result)
        with suppress(OSError):
            record.save(self._path, self._saved)
