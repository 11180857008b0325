"""One turn by a fresh agent process."""

import os
import shlex
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import PLAN, Turn
from loopx.control_plane.transitions import cooldowns, goals
from loopx.control_plane.transitions.subjects.kinds import is_open, text_of
from loopx.errors import LoopxError
from loopx.hosts import adapters, prompts
from loopx.hosts.adapters import ADAPTERS, Launch, Reading
from loopx.hosts.driver import recovery, settlement, silence
from loopx.hosts.driver.slots import Note, WorkerSlot, watched
from loopx.runtime import wiring
from loopx.runtime.context import Context
from loopx.runtime.effects import Effects
from loopx.system import process, settings

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Packet

Value = TypeVar("Value")
LOOK_SECONDS = 0.5
SETTLE_PATIENCE_SECONDS = 300


class AgentSpec(NamedTuple):
    host: str | None
    command: str | None
    extra: Sequence[str]
    timeout: float
    ttl: float


class DrivenTurn:
    def __init__(self, ctx: Context, spec: AgentSpec, slot: WorkerSlot, packet: "Packet") -> None:
        self.ctx, self.spec, self.slot, self.packet = ctx, spec, slot, packet
        self.reading = Reading()
        self._called_off: str | None = None
        with ctx.read() as tx:
            turn = tx.state.turn_of(tx.agent_id)
            assert turn is not None
            self.turn, self.name, self.goal = turn, turn.turn_instance_id, tx.state.goal
            self.text = turn.reason if turn.subject == PLAN else text_of(tx.state, turn.subject) or ""
            self.failed_check = goals.failed_check(tx.state) if turn.subject == PLAN else None
        self.root = ctx.work_root(self.goal)

    def work(self, slot_descriptor: int) -> list[Report]:
        """Run the agent. Returns what the driver can report for it, best first."""
        try:
            with self._watching():
                if silence.is_done_already(self.ctx, self.turn, self.root):
                    return [
                        silence.PROVED._replace(is_charged=False),
                        Report("cancelled", "The check is flaky."),
                    ]
                if why := self._why_call_off(has_started=False):
                    return [Report("cancelled", f"The agent was not started: {why}.")]
                exit_code = self._run_agent(self._prompt(), slot_descriptor)
        except (KeyboardInterrupt, LoopxError) as error:
            if isinstance(error, LoopxError) and error.code not in ("cancelled", "busy"):
                raise
            self.reading = self.slot.result_in_log(Note(self.name, self.spec.host)) or Reading()
            self._patiently(lambda: silence.may_be_done(self.ctx, self.turn, self.root, ended_well=False))
            return [Report("cancelled", "The run was interrupted.")]
        except OSError as error:
            self.reading = Reading(text=str(error), trouble="setup")
            return [Report("cancelled", f"The agent could not start: {error}")]
        return self._patiently(lambda: self._reports(exit_code))

    def _reports(self, exit_code: int | None) -> list[Report]:
        reading, is_clean = self.reading, exit_code == 0 and not self.reading.trouble
        with self.ctx.read() as tx:
            has_reported = tx.state.turns.require(self.name).is_written_back
        may_be_done = not has_reported and silence.may_be_done(
            self.ctx, self.turn, self.root, ended_well=is_clean
        )
        if self._called_off:
            return [Report("cancelled", f"The agent was stopped: {self._called_off}.")]
        if reading.trouble == "rate_limit":
            return [Report("rate-limited", reading.text, retry_at=reading.retry_at)]
        if reading.trouble:
            return [Report("cancelled", f"The agent could not start: {reading.text}")]
        ended = (
            f"was stopped after {self.spec.timeout:g} seconds" if exit_code is None else f"exited {exit_code}"
        )
        stalled = Report("no-progress", f"The agent {ended} without a report. {reading.text}".strip())
        return [silence.PROVED, stalled] if may_be_done else [stalled]

    def settle(
        self,
        reports: Sequence[Report],
        closing: Callable[[], AbstractContextManager[None]],
    ) -> Turn:
        effects = Effects(self.ctx, self.turn, adapters.usage_of(self.reading))
        with self._watching():
            self._patiently(lambda: settlement.require(settlement.settle(effects, reports, closing())))
        if self.reading.trouble == "rate_limit" and effects.turn.outcome not in (None, "rate-limited"):
            with self.ctx.write() as tx:  # the agent reported, and then met the limit
                cooldowns.start(tx.state, "", tx.now, self.reading.retry_at)
                tx.commit("quota.cooldown")
        return effects.turn

    def require_working_host(self, settled: Turn) -> None:
        adapter, reading = ADAPTERS.get(self.spec.host or ""), self.reading
        if adapter and reading.trouble == "login":
            raise LoopxError("host_login", f"{self.spec.host}: {reading.text}", adapter.login)
        if reading.trouble == "setup" and settled.outcome == "cancelled":  # one that reported did start
            hint = adapter.setup if adapter else "Correct --agent-cmd; a shell runs it in the project root."
            raise LoopxError("host_failed", f"the agent could not start: {reading.text}", hint)

    def _patiently(self, action: Callable[[], Value]) -> Value:
        """Work that was paid for is worth waiting for a store that is away."""
        deadline = time.monotonic() + SETTLE_PATIENCE_SECONDS
        while True:
            try:
                return action()
            except LoopxError as error:
                # A mismatch means that someone else reported it meanwhile; the next try goes on from theirs.
                is_passing = error.code in ("busy", "identity_mismatch")
                if not is_passing or time.monotonic() > deadline or process.interrupted.is_set():
                    raise
                time.sleep(LOOK_SECONDS)

    def _why_call_off(self, *, has_started: bool) -> str | None:
        with self.ctx.read() as tx:
            state, turn = tx.state, tx.state.turns.require(self.name)
            if turn.voided or turn.outcome == "abandoned":
                return "its turn was taken back"
            if turn.is_written_back or turn.has_delivered:
                return None
            if not is_open(state, turn.subject):
                return f"{turn.subject} was closed"
            if state.goal.status == "closed" or (state.goal.status == "paused" and not has_started):
                return f"the goal was {state.goal.status}"
            return f"{turn.subject} was gated" if state.is_gated(turn.subject) and not has_started else None

    def _prompt(self) -> str:
        resets_path = self.spec.host and ADAPTERS[self.spec.host].resets_path
        loopx = shlex.quote(wiring.loopx_program()) if resets_path else "loopx"
        return prompts.for_turn(self.packet, self.text, self.failed_check, loopx)

    def _run_agent(self, prompt: str, slot_descriptor: int) -> int | None:
        spec, state_dir = self.spec, self.ctx.directory
        environment = {
            **(ADAPTERS[spec.host].environment if spec.host else {}),
            **{name: value for name, value in settings.environment().items() if name != "LOOPX_NOTIFY_URL"},
            "PATH": _path_with_loopx(),
            "LOOPX_STATE_DIR": state_dir,
            "LOOPX_STORE": self.ctx.store_url,
            "LOOPX_GOAL_ID": self.goal.goal_id,
            "LOOPX_AGENT_ID": self.turn.agent_id,
            "LOOPX_TURN_ID": self.name,
        }
        command: str | list[str] = spec.command or ""
        if spec.host:
            is_inside = self.ctx.store_url or state_dir.startswith(self.root + os.sep)
            cost_left = self.packet["quota"]["cost_usd_left"]
            launch = Launch(spec.extra, None if is_inside else state_dir, cost_left)
            command = [
                shutil.which(spec.host) or spec.host,
                *ADAPTERS[spec.host].arguments(launch),
                *spec.extra,
            ]
        with tempfile.TemporaryFile() as stdin, self.slot.new_log(self.name) as log:
            stdin.write(prompt.encode())
            stdin.seek(0)
            finished = process.run(
                **watched(command, slot_descriptor, spec.timeout),
                output=log,
                timeout=spec.timeout,
                keep_going=lambda: not self._called_off,
                stdin=stdin,
                cwd=self.root,
                env=environment,
            )
        self.reading = adapters.read(spec.host, finished.exit_code, finished.output)
        return finished.exit_code

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Keep the lease alive, and notice when the work is called off."""
        finished = threading.Event()

        def watch() -> None:
            while not finished.wait(LOOK_SECONDS):
                with suppress(LoopxError):  # the next round tries again
                    recovery.renew(self.ctx, self.name, self.spec.ttl)
                    self._called_off = self._why_call_off(has_started=True)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


def _path_with_loopx() -> str:
    """Our folder goes last, lest its Python hide the project's; unless some other `loopx` would win."""
    program, path = wiring.loopx_program(), settings.foreign_variable("PATH") or os.defpath
    is_hidden = os.path.realpath(shutil.which("loopx") or program) != os.path.realpath(program)
    folder = os.path.dirname(program)
    return os.pathsep.join([folder, path] if is_hidden else [path, folder])
