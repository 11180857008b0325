"""What a run says while it works: a line per event on stderr, and on a terminal a live screen below them."""

import shlex
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from loopx.control_plane.model.records import Turn
from loopx.control_plane.model.values import first_line, inert
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.reporting import words
from loopx.runtime.reporting.titles import Titles
from loopx.runtime.reporting.turn_log import Story, TurnLog, stories
from loopx.runtime.transaction import Transaction
from loopx.store.codec import Commit
from loopx.system import secrets

if TYPE_CHECKING:
    from loopx.hosts.driver.screen import Screen

TICK_SECONDS = 1
LEAST_PAUSE_SECONDS = 0.2


class AtWork(NamedTuple):
    number: int | None
    subject: str
    title: str
    since: float  # by the monotonic clock
    action: str = ""


def as_owner_sees(ctx: Context) -> Context:
    """Commands for the owner name the state's folder only if it would not be found anyway."""
    plain = ctx.derive(state_dir=None, goal_id=ctx.goal_id)
    return plain if plain.directory == ctx.directory else ctx


class Progress(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._ctx: Context | None = None
        self._capabilities: Sequence[str] = ()
        self._working: dict[str, AtWork] = {}
        self._waiting: dict[str, str] = {}
        self._revision = 0
        self._lock = threading.RLock()
        self._changed = threading.Event()
        self._screen: Screen | None = None
        if sys.stderr.isatty():
            from loopx.hosts.driver import screen

            self._screen = self.enter_context(screen.opened())
        self.enter_context(self._keeping_up())

    def watch(self, ctx: Context, capabilities: Sequence[str]) -> None:
        """Keep up with the goal from now on."""
        with self._lock:
            self._ctx, self._capabilities = as_owner_sees(ctx), capabilities
        self._look()

    def say(self, text: str, tone: str = "neutral") -> None:
        clock, flat = time.strftime("%H:%M:%S"), inert(secrets.mask(text)).replace("\n", " ")
        with suppress(OSError, UnicodeError):  # a closed log must not stop the work
            if self._screen:
                self._screen.print(clock, flat, tone)
            else:
                sys.stderr.write(f"{clock} {flat}\n")
                sys.stderr.flush()
        self._changed.set()

    def say_all(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.say(line)

    def for_owner(self, text: str, command: str | None) -> str:
        """A notice as a line. Its command works from any folder, but this line is read in the project."""
        if command and self._ctx and not self._ctx.explicit_directory:
            command = command.replace(f" --state-dir {shlex.quote(self._ctx.directory)}", "")
        return "  ".join(filter(None, [f"for the owner: {text}", command]))

    def began(self, turn: Turn, host: str) -> None:
        title = turn.subject
        with suppress(LoopxError), self._read() as tx:
            title = Titles(tx.state).of(turn.subject)
        with self._lock:
            self._waiting.pop(turn.agent_id, None)
            self._working[turn.agent_id] = AtWork(turn.number, turn.subject, title, time.monotonic())
        self.say(f"turn {turn.number} began: {title} ({turn.agent_id}, {host})")

    def doing(self, worker: str, text: str) -> None:
        """For work outside any goal, which has no turn."""
        with self._lock:
            self._working[worker] = AtWork(None, "", text, time.monotonic())
        self.say(f"{worker}: {text}")

    def action(self, worker: str, label: str) -> None:
        """What an agent has just done. Off a terminal that would drown the log, and is in the transcript."""
        with self._lock:
            if worker in self._working:
                self._working[worker] = self._working[worker]._replace(action=words.tool_call(label))

    def ended(self, turn: Turn, *facts: str) -> None:
        with self._lock, suppress(LoopxError), self._read() as tx:
            self._take_in(tx)
            for story in stories(tx):
                if story.turn.turn_instance_id == turn.turn_instance_id:
                    self._say_ending(TurnLog(tx), story, list(facts))
                    break
        with self._lock:
            self._working.pop(turn.agent_id, None)

    def waiting(self, worker: str, reason: str) -> None:
        reason = words.with_local_times(reason)
        with self._lock:
            is_news = self._waiting.get(worker) != reason
            self._waiting[worker] = reason
        if is_news and not self._screen:
            self.say(f"{worker}: waiting: {reason}")
        self._changed.set()

    def _say_ending(self, log: TurnLog, story: Story, facts: list[str]) -> None:
        row = log.row(story)
        outcome = words.judged(str(row["outcome"]), stalled=row["stalled"])
        if row["commit"]:
            facts.append(f"landed as {row['commit'][:7]}")
        if added := sum(name in log.tx.state.todos for name in story.turn.created):
            facts.append(f"added {words.count(added, 'todo')}")
        facts += filter(None, [words.span(row["seconds"]), words.turn_cost_in_words(row)])
        why = story.turn.left_open or ("" if outcome == "done" else first_line(story.evidence, 160))
        text = f"turn {row['number']} {outcome}: {row['title']} ({', '.join(facts)})"
        self.say(f"{text}: {why}" if why else text, words.TONES[outcome])

    @contextmanager
    def _read(self) -> Iterator[Transaction]:
        assert self._ctx is not None
        with self._ctx.read() as tx:
            yield tx

    @contextmanager
    def _keeping_up(self) -> Iterator[None]:
        finished = threading.Event()

        def keep_up() -> None:
            while not finished.wait(LEAST_PAUSE_SECONDS):
                # While all workers wait, no clock is shown, and only they wake this thread.
                is_idle = self._waiting and not self._working
                self._changed.wait(None if is_idle else TICK_SECONDS - LEAST_PAUSE_SECONDS)
                self._changed.clear()
                self._look()

        thread = threading.Thread(target=keep_up, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            self._changed.set()
            thread.join()

    def _look(self) -> None:
        with self._lock:
            if self._ctx:
                with suppress(LoopxError), self._read() as tx:  # the next look tries again
                    self._take_in(tx)
            if self._screen:
                with suppress(OSError):
                    self._screen.draw(self._working, self._waiting)

    def _take_in(self, tx: Transaction) -> None:
        """Refusals reach the agent through its own commands. The owner hears of them from the journal."""
        if tx.ledger.revision == self._revision:
            return
        commits = tx.ledger.commits(newest_first=True) if self._working else ()
        for commit in reversed(list(takewhile(lambda commit: commit["rev"] > self._revision, commits))):
            work = self._working.get(commit["actor"])
            if work and commit.get("subject") == work.subject and (refusal := _refusal(commit)):
                self.say(f"turn {work.number} {refusal}", "waiting")
                self.action(commit["actor"], refusal)
        self._revision = tx.ledger.revision
        if self._screen:
            self._screen.take_in(tx, self._capabilities)


def _refusal(commit: Commit) -> str | None:
    detail = commit.get("detail", {})
    if commit["event"] == "check.failed":
        return f"failed a check: {first_line(secrets.mask(detail['check']['command']), 200)}"
    if commit["event"] == "landing.refused":
        return f"could not land: {' '.join(detail['text'].split())}"
    return None
