"""One turn by a fresh agent process, and its settlement: the third adapter of the algebra."""

import os
import shlex
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from loopx.control_plane.effect_program import SettlementPlan, SettlementResult, StepKind
from loopx.control_plane.model.records import Todo, Turn
from loopx.control_plane.transitions import goals, leases, quota, turns
from loopx.control_plane.transitions.outcomes import Report
from loopx.errors import LoopxError
from loopx.hosts import adapters, prompts
from loopx.hosts.adapters import ADAPTERS, Launch, Reading
from loopx.hosts.driver.seats import Seat, seated
from loopx.runtime import checks, wiring
from loopx.runtime.context import Context
from loopx.runtime.effects import Effects, Usage
from loopx.system import process


class AgentSpec(NamedTuple):
    host: str | None
    command: str | None
    extra: Sequence[str]
    timeout: float
    ttl: float


def settle(effects: Effects, reports: Sequence[Report]) -> SettlementResult[Any]:
    """Carry a turn on from whatever is committed, with the first of `reports` that passes validation.

    The agent's own report, if it made one, is the committed prefix, and these are not used.
    """
    with effects.ctx.read() as tx:
        turn = effects.turn = tx.state.turns.require(effects.turn.turn_instance_id)
        identity = turns.identity(tx.state, turn)

    def validate(_: None) -> tuple[Report, Todo | None] | None:
        for report in () if turn.steps else reports:
            try:
                return report, effects.validate(report)
            except LoopxError as error:
                if error.code not in ("validation_failed", "cancelled") or report is reports[-1]:
                    raise
        return None

    kinds: list[StepKind] = ["validation", "durable_writeback", "quota_spend", "terminal_closeout"]
    plan = SettlementPlan.of(identity, "host", kinds)
    result: SettlementResult[Any] = (
        SettlementResult[None]()
        .bind(plan.step("validation", validate))
        .bind(plan.step("durable_writeback", lambda proved: effects.write_back(*proved) if proved else None))
        .bind(plan.step("quota_spend", lambda _: effects.spend()))
    )
    if result.failure:
        return result
    effects.record_usage()
    with effects.ctx.read() as tx:
        finishes = effects.turn.outcome == "done" and goals.plan_is_finished(tx.state, tx.now)
    if finishes or "terminal_closeout" in effects.turn.steps:
        return result.bind(plan.step("terminal_closeout", lambda _: effects.close_out()))
    return result


def require(result: SettlementResult[Any]) -> None:
    """Raise a failure, unless it only means that the goal is not ready to close."""
    failure = result.failure
    if failure and not (failure.step_kind == "terminal_closeout" and failure.code != "busy"):
        raise LoopxError(failure.code, failure.reason, failure.hint)


def renew(ctx: Context, turn_id: str, ttl: float) -> Turn:
    """Keep a turn's lease alive, and return the turn as it is now."""
    with ctx.write() as tx:
        turn = tx.state.turns.require(turn_id)
        if not turn.steps and tx.state.expiry(turn) < tx.now + ttl * 0.75:
            lease = leases.grant(tx.state, tx.state.leases[turn.subject]._replace(expires_at=tx.now + ttl))
            tx.commit("lease.renew", turn.subject, actor=turn.agent_id, version=lease.version)
        return turn


class DrivenTurn:
    def __init__(self, ctx: Context, spec: AgentSpec, seat: Seat, packet: Mapping[str, Any]) -> None:
        self.ctx, self.spec, self.seat, self.packet = ctx, spec, seat, packet
        self.name: str = packet["turn"]["turn_instance_id"]
        self.reading = Reading()
        self._lost = False
        with ctx.read() as tx:
            self.turn, self.goal = tx.state.turns.require(self.name), tx.state.goal
            self.record = tx.state.record_of(self.turn.subject)
        self.root = ctx.work_root(self.goal)

    def work(self, seat_descriptor: int, failed_check: checks.Check | None) -> list[Report]:
        """Run the agent. Returns what the driver can report for it, best first."""
        resets_path = self.spec.host and ADAPTERS[self.spec.host].resets_path
        loopx = shlex.quote(wiring.loopx_program()) if resets_path else "loopx"
        prompt = prompts.for_turn(self.packet, self.record and self.record.text, failed_check, loopx)
        try:
            with self._renewing():
                failed_before = self._failing_check()
                exit_code, output, _ = self._run_agent(prompt, seat_descriptor)
        except (KeyboardInterrupt, LoopxError):
            self.reading = read_log(self.seat, self.name, self.spec.host) or Reading()
            return [Report("cancelled", "The run was interrupted.")]
        except OSError as error:
            self.reading = Reading(text=str(error), trouble="setup")
            return [Report("cancelled", f"The agent could not start: {error}")]
        self.reading = reading = adapters.read(self.spec.host, exit_code, output)
        if reading.trouble == "rate_limit":
            return [Report("rate-limited", reading.text, retry_at=reading.retry_at)]
        if reading.trouble:
            return [Report("cancelled", f"The agent could not start: {reading.text}")]
        ended = (
            f"was stopped after {self.spec.timeout:g} seconds" if exit_code is None else f"exited {exit_code}"
        )
        stalled = Report("no-progress", f"The agent {ended} without a report. {reading.text}".strip())
        proved = Report("done", "No report, but the owner's check failed before the turn and passes now.")
        with self.ctx.read() as tx:  # a check that was replaced meanwhile was never seen to fail
            todo = tx.state.todos.get(self.turn.subject)
        return [proved, stalled] if failed_before and todo and todo.verify == failed_before else [stalled]

    def settle(self, reports: Sequence[Report]) -> Turn:
        effects = Effects(self.ctx, self.turn, usage_of(self.reading))
        with self._renewing():
            require(settle(effects, reports))
        if self.reading.trouble == "rate_limit" and effects.turn.outcome not in (None, "rate-limited"):
            with self.ctx.write() as tx:  # the agent reported, and then met the limit
                quota.start_cooldown(tx.state, tx.now, self.reading.retry_at)
                tx.commit("quota.cooldown")
        return effects.turn

    def _failing_check(self) -> str | None:
        todo = self.record
        if not isinstance(todo, Todo) or todo.verify_by_agent or self.turn.reason_code != "todo_runnable":
            return None
        return (
            None if todo.verify and checks.run(todo.verify, self.root, self.goal)["passed"] else todo.verify
        )

    def _run_agent(self, prompt: str, seat_descriptor: int) -> process.Finished:
        spec, state_dir = self.spec, self.ctx.directory
        environment = {
            **(ADAPTERS[spec.host].environment if spec.host else {}),
            **{name: value for name, value in os.environ.items() if name != "LOOPX_NOTIFY_URL"},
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
        with tempfile.TemporaryFile() as stdin, self.seat.new_log(self.name) as log:
            stdin.write(prompt.encode())
            stdin.seek(0)
            return process.run(
                **seated(command, seat_descriptor, spec.timeout),
                output=log,
                timeout=spec.timeout,
                keep_going=lambda: not self._lost,
                stdin=stdin,
                cwd=self.root,
                env=environment,
            )

    @contextmanager
    def _renewing(self) -> Iterator[None]:
        finished = threading.Event()

        def keep_lease() -> None:
            while not finished.wait(min(self.spec.ttl / 3, 30)):
                with suppress(LoopxError):  # the next round tries again
                    turn = renew(self.ctx, self.name, self.spec.ttl)
                    self._lost = turn.voided or turn.outcome == "abandoned"

        threading.Thread(target=keep_lease, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


def _path_with_loopx() -> str:
    """Our folder goes last, lest its Python hide the project's; unless some other `loopx` would win."""
    program, path = wiring.loopx_program(), os.environ.get("PATH", os.defpath)
    is_hidden = os.path.realpath(shutil.which("loopx") or program) != os.path.realpath(program)
    folder = os.path.dirname(program)
    return os.pathsep.join([folder, path] if is_hidden else [path, folder])


def usage_of(reading: Reading) -> Usage:
    return Usage(reading.tokens, reading.cost_usd, measured=True)


def read_log(seat: Seat, turn_id: str, host: str | None) -> Reading | None:
    """What an agent that we did not see to its end had printed. None if it was never started."""
    try:
        with open(seat.log_path(turn_id), "rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - process.KEPT_BYTES))
            return adapters.read(host, None, log.read().decode(errors="replace"))
    except FileNotFoundError:
        return None
