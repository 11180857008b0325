"""What the driver does while an agent works: it follows the events, keeps the lease, and can stop it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from loopx.agents import events, session
from loopx.control_plane.model import values
from loopx.control_plane.model.records import Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import turns
from loopx.control_plane.transitions.subjects.kinds import is_open
from loopx.episode.plain import digest
from loopx.errors import LoopxError
from loopx.hosts.driver import recovery
from loopx.hosts.driver.shared import Shared
from loopx.hosts.driver.sites.base import Workplace
from loopx.runtime.context import Context
from loopx.workspace.snapshot import fingerprint

LOOK_SECONDS = 0.5
RECORD_USAGE_SECONDS = 10
LONGEST_RENEWAL_GAP_SECONDS = 5
LONGEST_LINGER = 4  # times the grace, for an agent that keeps talking after its report
KEPT_REFUSALS = 5
OUT_OF_BUDGET, LINGERING = "the budget is used up", "it lingered after its report"


def why_call_off(state: State, turn_id: str, *, has_started: bool) -> str | None:
    """What the owner has done that ends this turn's work."""
    turn = state.turns.require(turn_id)
    if turn.voided or turn.outcome == "abandoned":
        return "its turn was taken back"
    if turn.is_written_back or turn.has_delivered:
        return None
    if not is_open(state, turn.subject):
        return f"{turn.subject} was closed"
    if state.goal.status == "closed" or (state.goal.status == "paused" and not has_started):
        return f"the goal was {state.goal.status}"
    return f"{turn.subject} was gated" if state.is_gated(turn.subject) and not has_started else None


class TurnWatcher(session.Watcher):
    def __init__(self, ctx: Context, shared: Shared, turn: Turn) -> None:
        self._ctx, self._shared, self._turn = ctx, shared, turn
        self.place: Workplace | None = None
        self.busy: Callable[[], bool] = lambda: False
        self._stop: str | None = None
        self._usage = self._recorded = turns.Usage()
        self._heard_at = self._recorded_at = time.monotonic()
        self._reported_at: float | None = None
        self._renewed_at = 0.0

    def is_busy(self) -> bool:
        return self.busy()

    def stop_reason(self) -> str | None:
        now, grace = time.monotonic(), self._shared.report_grace
        if self.place and self.place.gives_up and not self.busy():
            return self.place.gives_up
        if self._reported_at is None or self._stop:
            return self._stop
        if self.busy():
            self._reported_at = now
        is_silent = now - max(self._heard_at, self._reported_at) > grace
        return LINGERING if is_silent or now - self._reported_at > LONGEST_LINGER * grace else None

    def on_event(self, event: events.Event) -> None:
        self._heard_at = time.monotonic()
        with suppress(LoopxError):  # a store that is away must not end paid work
            if isinstance(event, events.SessionUsage):
                self._usage = turns.Usage(
                    event.tokens,
                    event.cost_usd,
                    measured=True,
                    is_estimate=event.is_estimate,
                    is_running=True,
                )
                self._shared.budget.note(self._turn.turn_instance_id, self._usage)
                self._look_at_budget()
            elif isinstance(event, events.ToolCall):
                self._shared.progress.action(self._turn.agent_id, event.label)
                if event.counted:
                    self._note_call(event)
            elif isinstance(event, events.Refused):
                self._note_refusal(event)

    @contextmanager
    def keeping_watch(self) -> Iterator[None]:
        """For the whole turn, checks included."""
        finished = threading.Event()

        def watch() -> None:
            while not finished.wait(min(LOOK_SECONDS, self._shared.ttl / 8)):
                with suppress(LoopxError):  # the next round tries again
                    self._look()

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def stop_recording_usage(self) -> None:
        """The settlement records the final figures, which a late running total must not replace."""
        with self._shared.usage_lock:
            self._recorded = self._usage

    def _look(self) -> None:
        name = self._turn.turn_instance_id
        # By the wall clock, which runs while a laptop sleeps.
        if abs(time.time() - self._renewed_at) > min(self._shared.ttl / 20, LONGEST_RENEWAL_GAP_SECONDS):
            recovery.renew(self._ctx, name, self._shared.ttl)
            self._renewed_at = time.time()
        with self._ctx.read() as tx:
            self._stop = self._stop or why_call_off(tx.state, name, has_started=True)
            if self._reported_at is None and tx.state.turns.require(name).is_written_back:
                self._reported_at = time.monotonic()
        self._look_at_budget()
        if time.monotonic() > self._recorded_at + RECORD_USAGE_SECONDS:
            self._record_usage()

    def _look_at_budget(self) -> None:
        # A turn that tells its usage only at its end would be stopped for nothing, and its cost lost.
        if self._usage.measured and self._shared.budget.is_gone():
            self._stop = self._stop or OUT_OF_BUDGET

    def _record_usage(self) -> None:
        """So that `status`, and runs in other processes, count it too."""
        with self._shared.usage_lock:
            usage, self._recorded_at = self._usage, time.monotonic()
            if usage == self._recorded:
                return
            with self._ctx.write() as tx:
                turn = turns.record_usage(
                    tx.state, tx.state.turns.require(self._turn.turn_instance_id), usage
                )
                tx.commit("turn.usage", turn.subject, actor=turn.agent_id)
            self._recorded = usage

    def _note_call(self, call: events.ToolCall) -> None:
        subject = self._turn.subject
        files = fingerprint(self.place.root) if self.place else None
        with self._ctx.write() as tx:
            if is_open(tx.state, subject):
                tx.state.episode(subject).step(
                    call.action,
                    call.observation,
                    error=call.failed,
                    writes=call.writes,
                    label=call.label,
                    files=digest(files) if files else "",
                )
                tx.commit("episode.call", subject, actor=self._turn.agent_id, text=call.label[:80])

    def _note_refusal(self, refusal: events.Refused) -> None:
        label = values.cut(refusal.label, 200)
        remedy = (
            "`allow` in loopx.toml, or --allow" if refusal.is_command else "the host's own flags, after --"
        )
        self._shared.progress.say(f"{self._turn.agent_id}: refused: {label}  (to permit it, use {remedy})")
        with self._ctx.write() as tx:
            tx.state.refused[label] = tx.now
            for old in list(tx.state.refused)[:-KEPT_REFUSALS]:
                del tx.state.refused[old]
            tx.commit("command.refused", self._turn.subject, actor=self._turn.agent_id, text=label)
