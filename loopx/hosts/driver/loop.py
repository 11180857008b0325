"""The unattended loop: each worker asks, follows the packet's steps, and waits when there are none."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, NamedTuple

from loopx.commands import quota
from loopx.control_plane.effect_program import EffectTurn
from loopx.control_plane.model import values
from loopx.control_plane.model.outcomes import Outcome
from loopx.control_plane.model.reasons import TABLE
from loopx.errors import LoopxError
from loopx.hosts.driver import plan_file, recovery, stops
from loopx.hosts.driver.chores import Chores
from loopx.hosts.driver.driven_turn import AgentSpec, DrivenTurn
from loopx.hosts.driver.progress import Progress
from loopx.hosts.driver.slots import WorkerSlot
from loopx.hosts.driver.witness import Witness
from loopx.runtime import runs
from loopx.runtime.context import Context
from loopx.system import process

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Packet
    from loopx.runtime.results import RunSummary

SLICE_SECONDS = 0.5
LOOK_FOR_ORPHANS_SECONDS = 2


class RunOptions(NamedTuple):
    agent: AgentSpec
    capabilities: Sequence[str]
    ttl: str
    once: bool
    max_turns: int | None


class Idle(NamedTuple):
    """Why a worker has nothing to do, and for how long."""

    code: str
    reason: str
    seconds: float = 0
    ends_run: bool = False


class Driver:
    def __init__(self, ctx: Context, options: RunOptions, witness: Witness, progress: Progress) -> None:
        self.ctx, self.options, self.witness, self.progress = ctx, options, witness, progress
        self.folder = runs.folder(ctx, ctx.peek())
        self.chores = Chores(progress, once=options.once)
        self.turns_begun = 0
        self.outcomes: Counter[Outcome] = Counter()
        self.tokens, self.cost_usd = 0, 0.0
        self.stopped: Idle | None = None
        self.error: BaseException | None = None
        self.lock = threading.Lock()

    def drive(self, workers: list[Context]) -> None:
        with ThreadPoolExecutor(len(workers)) as pool:
            working = {pool.submit(self._work, worker) for worker in workers}
            while working:
                try:
                    working = wait(working, SLICE_SECONDS).not_done
                except KeyboardInterrupt:
                    self._fail(LoopxError("interrupted", "the run was interrupted", "Run it again to go on."))
                    process.interrupted.set()
        process.interrupted.clear()
        if self.error is None:
            self._do_last_chores(workers[0])

    def summary(self, seconds: float) -> "RunSummary":
        stopped = self.stopped or Idle("", "")
        if self.error is None and self.ctx.peek().status == "closed":
            stopped = Idle("goal_closed", "the goal is closed")
        summary: RunSummary = {
            "ok": self.error is None,
            "goal_id": self.ctx.goal_id,
            "stopped": stopped.code,
            "reason": stopped.reason,
            "turns": self.outcomes.total(),
            "outcomes": dict(self.outcomes),
            "tokens": self.tokens,
            "cost_usd": round(self.cost_usd, 9),
            "seconds": round(seconds, 1),
            "logs": self.folder if self.outcomes else None,
        }
        if isinstance(self.error, LoopxError):
            summary["error"] = self.error.as_json()
        return summary

    def _stop(self, why: Idle) -> None:
        self.stopped = self.stopped or why

    def _fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error, self.stopped = error, Idle(getattr(error, "code", "error"), str(error))

    def _work(self, ctx: Context) -> None:
        try:
            while not self.stopped:
                try:
                    self._round(ctx)
                except LoopxError as error:
                    if error.code != "busy" or self.options.once:
                        raise
                    self.progress.doing(ctx.named_agent or "", f"waiting: {error.message}")
                    time.sleep(SLICE_SECONDS)
        except BaseException as error:
            self._fail(error)

    def _round(self, ctx: Context) -> None:
        name, started = ctx.named_agent or "", time.time()
        with ctx.read() as tx:
            revision, has_peers = tx.ledger.revision, bool(tx.state.turns)
        recovery.tend_slots(self.ctx, self.folder, self.options.agent.ttl, self.progress)
        slot = WorkerSlot(self.folder, name)
        with slot.take() as descriptor:
            if descriptor is None:
                idle: Idle | None = Idle(
                    "agent_busy", f"another run, or its orphan, is still working as {name}", 1
                )
            else:
                recovery.recover(self.ctx, slot, self.progress)
                idle = self._follow_packet(ctx, slot, descriptor)
                slot.clear_note()
        if idle is None:
            return
        if self.options.once or idle.ends_run:
            self._stop(idle)
            return
        self.progress.doing(name, f"waiting: {idle.reason}")
        plan_file.note_if_unchanged(self.ctx)
        # By the wall clock, which goes on while a laptop sleeps.
        deadline = started + (min(idle.seconds, LOOK_FOR_ORPHANS_SECONDS) if has_peers else idle.seconds)
        while not self.stopped and (left := deadline - time.time()) > 0:
            if ctx.store.wait(ctx.goal_id, revision, min(left, SLICE_SECONDS)):
                break

    def _ask(self, ctx: Context, turn_id: str | None) -> "Packet":
        options = self.options
        return quota.should_run(
            ctx,
            turn_instance_id=turn_id,
            available_capability=options.capabilities,
            ttl=options.ttl,
            close_when_finished=True,
        )

    def _follow_packet(self, ctx: Context, slot: WorkerSlot, descriptor: int) -> Idle | None:
        """Ask once, and take the steps. Returns None if the worker should ask again at once."""
        chores_finished = self.chores.finished
        with self.lock:  # so that the run's last turn goes to one worker only
            if self.stopped:
                return None
            slot.note(turn_id := quota.fresh_turn_id(), self.options.agent.host)
            packet = self._ask(ctx, turn_id)
            if packet["should_run"]:
                self._count_turn()
        turn = EffectTurn.from_packet(packet)
        steps, runs_agent = turn.next_effect.program.ordered_steps, turn.observation.should_run
        chores = [step for step in steps if step.owner == "host"]
        has_changed = self.chores.do(ctx, chores, chores_finished, wait=not runs_agent)
        if runs_agent:
            self._drive(DrivenTurn(ctx, self.options.agent, slot, packet), descriptor)
        if runs_agent or has_changed:
            return None
        wake, code = turn.next_effect.next_wake_at, packet["reason_code"]
        seconds = values.instant(wake) - ctx.clock(ctx.store) if wake else 0
        return Idle(code, packet["reason"], seconds, TABLE[code].ends_run)

    def _count_turn(self) -> None:
        self.turns_begun += 1
        if self.options.once or self.turns_begun == self.options.max_turns:
            self._stop(Idle("once" if self.options.once else "max_turns", "this run has taken its turns"))

    def _do_last_chores(self, ctx: Context) -> None:
        """Close the goal if the last turn finished it, and tell the owner what is left to tell."""
        for kind in ("close_goal", "notify"):
            steps = EffectTurn.from_packet(self._ask(ctx, None)).next_effect.program.ordered_steps
            self.chores.do(
                ctx, [step for step in steps if step.kind == kind], self.chores.finished, wait=True
            )
        plan_file.note_if_unchanged(self.ctx)

    def _drive(self, turn: DrivenTurn, descriptor: int) -> None:
        worker, subject = turn.turn.agent_id, turn.turn.subject
        self.progress.doing(worker, f"{subject}: {values.cut(turn.text, 100)}")
        reports = turn.work(descriptor)
        settled = turn.settle(reports, self.chores.alone)
        self.witness.note(self.ctx)
        with self.lock:
            self.outcomes.update(filter(None, [settled.outcome]))
            self.tokens, self.cost_usd = self.tokens + settled.tokens, self.cost_usd + settled.cost_usd
        facts = ["no progress" if settled.stalled else str(settled.outcome)]
        facts += [f"{settled.tokens:,} tokens"] if settled.tokens else []
        facts += [f"${settled.cost_usd:.4f}"] if settled.cost_usd else []
        self.progress.doing(worker, f"{subject}: {', '.join(facts)}")
        turn.require_working_host(settled)
        stops.clear(self.ctx, agent_worked=True)
