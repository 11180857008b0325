"""The unattended loop: each worker asks, follows the packet's steps, and waits when there are none."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, NamedTuple

from loopx.commands import quota
from loopx.control_plane.effect_program import EffectTurn
from loopx.control_plane.model import values
from loopx.control_plane.model.reasons import TABLE
from loopx.control_plane.model.records import Turn
from loopx.control_plane.transitions import cooldowns
from loopx.errors import LoopxError
from loopx.hosts.driver import chat_poller, recovery, slots, stops, summary, terms
from loopx.hosts.driver.driven_turn import DrivenTurn
from loopx.hosts.driver.shared import Shared
from loopx.hosts.driver.slots import WorkerSlot
from loopx.hosts.driver.witness import Witness
from loopx.runtime.context import Context
from loopx.system import process

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Packet
    from loopx.runtime.results.hosts import RunSummary

SLICE_SECONDS = 0.5
LOOK_FOR_ORPHANS_SECONDS = 2
LONGEST_QUEUE_SECONDS = 60
PRUNE_EVERY_TURNS = 50


class Idle(NamedTuple):
    """Why a worker has nothing to do, and for how long."""

    code: str
    reason: str
    seconds: float = 0
    ends_run: bool = False


PEERS_FIRST = Idle("peers_first", "the running turns hold the rest of the budget", 1)


class Driver:
    def __init__(self, shared: Shared, witness: Witness) -> None:
        self.shared, self.witness, self.ctx, self.progress = shared, witness, shared.ctx, shared.progress
        self.most_turns = 1 if shared.once else shared.settings.get("max_turns")
        self.turns_taken = self.turns_running = 0
        self.settled: list[Turn] = []
        self._workers: set[str | None] = set()
        self.stopped: Idle | None = None
        self.error: BaseException | None = None
        self.lock = threading.Lock()
        self._lookout = threading.Lock()  # one idle worker watches for them all
        self._is_prepared = False

    def drive(self, workers: list[Context]) -> None:
        self._workers = {worker.named_agent for worker in workers}
        if self._has_work_ahead(workers[0]):
            self._prepare()
        # An orphan that has just ended needs a moment to save its result.
        recovery.tend_slots(self.shared, patience=1)
        with ThreadPoolExecutor(len(workers)) as pool:
            working = {pool.submit(self._work, worker) for worker in workers}
            while working:
                try:
                    working = wait(working, SLICE_SECONDS).not_done
                except KeyboardInterrupt:
                    self._fail(_interrupted())
                    process.interrupted.set()
        process.interrupted.clear()
        if self.error is None:
            self._do_last_chores(workers[0])
        is_for_good = not self.shared.once or self.ctx.peek().status == "closed"
        self.progress.say_all(self.shared.site.leave(is_for_good=is_for_good))

    def _prepare(self) -> None:
        """Once, before the first turn. A run that begins idle can get one from a probe or a new plan item."""
        with self.lock:
            if not self._is_prepared:
                try:
                    self.progress.say_all(self.shared.site.prepare())
                except LoopxError as error:
                    if error.code == "cancelled":  # what an interrupt does to a check
                        raise _interrupted() from None
                    raise
                self._is_prepared = True

    def _has_work_ahead(self, ctx: Context) -> bool:
        """An idle tick of cron should run no check."""
        code = self._ask(ctx, None)["reason_code"]
        if slots.slots_in(self.shared.folder):
            return True
        if self.shared.once:
            return TABLE[code].decision in ("run", "repair")
        return not TABLE[code].ends_run

    def summary(self, seconds: float, again: str) -> "RunSummary":
        stopped = self.stopped or Idle("", "")
        if self.error is None and self.ctx.peek().status == "closed":
            stopped = Idle("goal_closed", "the goal is closed")
        result = summary.of_run(
            self.shared, self.settled, code=stopped.code, reason=stopped.reason, seconds=seconds, again=again
        )
        if isinstance(self.error, LoopxError):
            result["ok"], result["error"] = False, self.error.as_json()
        return result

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
                    if error.code != "busy" or self.shared.once:
                        raise
                    self.progress.waiting(ctx.named_agent or "", error.message)
                    time.sleep(SLICE_SECONDS)
        except BaseException as error:
            self._fail(error)

    def _round(self, ctx: Context) -> None:
        name, started = ctx.named_agent or "", time.time()
        self.shared.follow_plan()
        with ctx.read() as tx:
            revision, peers = tx.ledger.revision, {turn.agent_id for turn in tx.state.turns.values()}
        recovery.tend_slots(self.shared, but=self._workers)
        slot = WorkerSlot(self.shared.folder, name)
        with slot.take() as descriptor:
            if descriptor is None:
                recovery.keep_alive(self.shared, slot)
                idle: Idle | None = Idle(
                    "agent_busy", f"another run, or its orphan, is still working as {name}", 1
                )
            else:
                recovery.recover(self.shared, slot)
                idle = self._follow_packet(ctx, slot, descriptor)
                slot.clear_note()
        if idle is None:
            return
        if idle.code == "goal_closed":
            self.shared.follow_plan()  # new items open it again
            if ctx.peek().status != "closed":
                return
        if idle.ends_run or (self.shared.once and idle is not PEERS_FIRST):
            self._stop(idle)
            return
        if idle.code == "work_waiting" and peers and peers <= self._workers:
            # The packet names a lease and its expiry, which matter only if its holder is a stranger.
            self.progress.waiting(name, "no other work can start yet")
        elif idle is not PEERS_FIRST:
            self.progress.waiting(name, idle.reason)
        seconds = min(idle.seconds, LOOK_FOR_ORPHANS_SECONDS) if peers else idle.seconds
        self._sleep(revision, started + seconds)

    def _sleep(self, revision: int, deadline: float) -> None:
        """Until the state or the plan changes. By the wall clock, which runs while a laptop sleeps."""
        if not self._lookout.acquire(timeout=min(max(deadline - time.time(), 0), LONGEST_QUEUE_SECONDS)):
            return
        try:
            while not self.stopped and (left := deadline - time.time()) > 0:
                has_changed = self.ctx.store.wait(self.ctx.goal_id, revision, min(left, SLICE_SECONDS))
                if has_changed or self.shared.plan.has_changed():
                    return
        finally:
            self._lookout.release()

    def _ask(self, ctx: Context, turn_id: str | None) -> "Packet":
        return quota.should_run(
            ctx,
            turn_instance_id=turn_id,
            available_capability=self.shared.capabilities,
            ttl=self.shared.settings["ttl"],
            close_when_finished=True,
            host=self.shared.roster.names(),
        )

    def _follow_packet(self, ctx: Context, slot: WorkerSlot, descriptor: int) -> Idle | None:
        """Ask once, and take the steps. Returns None if the worker should ask again at once."""
        chores, chores_finished, share = self.shared.chores, self.shared.chores.finished, None
        with self.lock:  # so that the last turn, and the last dollar, go to one worker only
            if self.stopped:
                return None
            if self.turns_taken == self.most_turns or not self.shared.budget.has_room():
                return self._when_turns_are_taken()
            slot.note(turn_id := quota.fresh_turn_id())
            packet = self._ask(ctx, turn_id)
            if packet["should_run"]:
                share = self.shared.budget.claim(turn_id)
                self.turns_taken, self.turns_running = self.turns_taken + 1, self.turns_running + 1
        turn = EffectTurn.from_packet(packet)
        steps = [step for step in turn.next_effect.program.ordered_steps if step.owner == "host"]
        if turn.observation.should_run:
            try:
                self._prepare()
                chores.do(ctx, steps, chores_finished, wait=False)
                self._drive(DrivenTurn(ctx, self.shared, slot, packet), descriptor, share)
            finally:
                self.shared.budget.release(turn_id)
                with self.lock:
                    self.turns_running -= 1
            return None
        if chores.do(ctx, steps, chores_finished, wait=True):
            return None
        wake, code = turn.next_effect.next_wake_at, packet["reason_code"]
        if code == "goal_paused" and self.shared.chat and chat_poller.awaits_resume(ctx):
            return Idle(code, "the goal was paused from the chat", values.HOUR)
        seconds = values.instant(wake) - ctx.clock(ctx.store) if wake else 0
        return Idle(code, packet["reason"], seconds, TABLE[code].ends_run)

    def _when_turns_are_taken(self) -> Idle:
        if self.turns_running or self.turns_taken != self.most_turns:
            return PEERS_FIRST
        return Idle(
            "once" if self.shared.once else "max_turns", "this run has taken its turns", ends_run=True
        )

    def _do_last_chores(self, ctx: Context) -> None:
        """Close the goal if the last turn finished it, and tell the owner what is left to tell."""
        self.shared.follow_plan()
        for kind in ("close_goal", "notify"):
            steps = EffectTurn.from_packet(self._ask(ctx, None)).next_effect.program.ordered_steps
            chores = self.shared.chores
            chores.do(ctx, [step for step in steps if step.kind == kind], chores.finished, wait=True)

    def _drive(self, turn: DrivenTurn, descriptor: int, share_usd: float | None) -> None:
        self.progress.began(turn.turn, turn.agent.name)
        if len(self.settled) % PRUNE_EVERY_TURNS == 0:
            slots.prune_transcripts(self.shared.folder)
        settled = turn.run(descriptor, share_usd)
        turn.slot.clear_note()  # or, if the run stops below, its tree would be spared as an orphan's
        self.settled.append(settled)
        self.witness.note(self.ctx)
        self.progress.ended(settled)
        if turn.place.obstacle:
            raise turn.place.obstacle
        self._judge_host(turn, settled)
        terms.require_enforceable(self.ctx.peek(), turn.agent.name, turn.result, settled)

    def _judge_host(self, turn: DrivenTurn, settled: Turn) -> None:
        roster, name, failure = self.shared.roster, turn.agent.name, None
        with self.ctx.read() as tx:
            has_worked = tx.state.hosts.get(name, cooldowns.NO_HOST).has_worked
        error = turn.result.error
        is_locked_out = error is not None and error.kind in ("login", "billing")
        if (turn.has_reported or settled.outcome == "done") and not is_locked_out:
            roster.note_success(turn.agent)
        else:
            failure = roster.judge(turn.agent, turn.result, seconds=turn.seconds, has_worked=has_worked)
        if failure and not roster.names():
            raise failure
        if failure:
            stops.record_fallback(self.ctx, failure)
        elif turn.result.worked and not error and name not in roster.proved:
            roster.proved.add(name)
            stops.clear(self.ctx, roster.in_doubt())
        if error and not settled.counted and self._can_try_again(name, error.remedy):
            with self.lock:  # nothing was spent, so it is not one of this run's turns
                self.turns_taken -= 1

    def _can_try_again(self, failed_host: str, remedy: str) -> bool:
        with self.ctx.read() as tx:
            other = cooldowns.first_free(tx.state, self.shared.roster.names(), tx.now)
        return bool(other) and (other != failed_host or remedy == "retry")


def _interrupted() -> LoopxError:
    return LoopxError("interrupted", "the run was interrupted", "Run it again to go on.")
