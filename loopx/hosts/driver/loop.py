"""`run`: the loop that drives a goal with a fresh agent process for each turn."""

import os
import shlex
import shutil
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from loopx.commands import goal as goal_commands
from loopx.commands import quota
from loopx.control_plane.model import values
from loopx.control_plane.model.records import Turn
from loopx.control_plane.transitions.leases import DEFAULT_TTL
from loopx.control_plane.transitions.outcomes import Report
from loopx.errors import LoopxError, usage
from loopx.hosts.adapters import ADAPTERS
from loopx.hosts.driver.driven_turn import AgentSpec, DrivenTurn
from loopx.hosts.driver.progress import Progress
from loopx.hosts.driver.seats import Seat
from loopx.hosts.driver.upkeep import Upkeep
from loopx.runtime.context import Context, Result
from loopx.runtime.options import Capabilities, Host, Ttl
from loopx.runtime.signature import command
from loopx.system import process

STOPS = ("goal_closed", "goal_paused", "budget_exhausted")
SLICE_SECONDS = 0.5
LOOK_FOR_ORPHANS_SECONDS = 2
SETTLE_PATIENCE_SECONDS = 300


@command
def run(
    ctx: Context,
    host_arguments: Annotated[
        Sequence[str], "After --: more arguments for the agent.", values.system_text
    ] = (),
    *,
    host: Annotated[Host | None, "The agent to start."] = None,
    agent_cmd: Annotated[
        str | None, "Or any shell command that takes a prompt on stdin.", values.system_text
    ] = None,
    plan: Annotated[
        str | None, "Import this file first, into a new goal if there is none.", values.system_text
    ] = None,
    once: Annotated[bool, "At most one turn, and no sleeping: for cron."] = False,
    workers: Annotated[int, "Agents at a time, named AGENT-1, AGENT-2, ...", values.between(1, 64)] = 1,
    max_turns: Annotated[int | None, "Stop this run after so many turns.", values.between(1)] = None,
    timeout: Annotated[str, "Time limit of one turn.", values.duration] = "30m",
    ttl: Ttl = DEFAULT_TTL,
    available_capability: Capabilities = (),
) -> Result:
    """Drive the goal until it is closed, paused or out of budget. It waits, for free, when nothing can move.

    Example: loopx run --host claude --plan PLAN.md -- --allowedTools "Bash(pytest *)"
    """
    if (host is None) == (agent_cmd is None):
        raise usage("give either --host or --agent-cmd")
    ctx.require_owner("start a run")
    if host and not shutil.which(host):
        hint = f"Install it with `npm install -g {ADAPTERS[host].package}`, or put it on the PATH."
        raise LoopxError("host_not_found", f"there is no `{host}` on the PATH", hint)
    if ctx.dry_run:
        return {"ok": True, "would_do": _preview(ctx, plan, available_capability)}
    line = agent_cmd and " ".join([agent_cmd, *map(shlex.quote, host_arguments)])
    spec = AgentSpec(host, line, host_arguments, values.duration(timeout), values.duration(ttl))
    name = ctx.named_agent or "default"
    names = [name] if workers == 1 else [f"{name}-{number}" for number in range(1, workers + 1)]
    with Progress() as progress, process.termination_as_interrupt():
        ctx = _with_plan(ctx, plan, progress) if plan else ctx
        ctx = ctx.derive(goal_id=ctx.goal_id, via="driver")
        if host and not ADAPTERS[host].reports_cost and ctx.peek().max_cost_usd is not None:
            progress.say(
                f"{host} reports no cost, so --max-cost-usd cannot stop it; set --max-tokens as well"
            )
        driver = Driver(
            ctx, spec, available_capability, ttl, progress, turns=1 if once else max_turns, once=once
        )
        return driver.drive([ctx.derive(agent_id=name) for name in names])


def _preview(ctx: Context, plan: str | None, capabilities: Sequence[str]) -> str:
    from loopx.commands import backlog

    if plan:
        return f"import {len(backlog.read(os.path.join(ctx.cwd, plan)).todos)} todos, then drive the goal"
    return quota.should_run(ctx, available_capability=capabilities)["reason"]


def _with_plan(ctx: Context, plan: str, progress: Progress) -> Context:
    from loopx.commands import backlog

    try:
        if ctx.peek().status == "closed":
            progress.say(f"not imported: the goal is closed. Reopen it, or name a new --goal-id for {plan}")
            return ctx
    except LoopxError as error:
        if error.code not in ("no_state", "goal_not_found"):
            raise
        backlog.read(os.path.join(ctx.cwd, plan))  # a bad file must not leave an empty goal behind
        created = goal_commands.init(ctx, objective=f"Finish {os.path.basename(plan)}")
        ctx = ctx.derive(goal_id=created["goal_id"])
    for note in backlog.import_(ctx, plan)["not_carried"]:
        progress.say(f"not imported: {note}")
    return ctx


class Driver:
    def __init__(
        self,
        ctx: Context,
        spec: AgentSpec,
        capabilities: Sequence[str],
        ttl: str,
        progress: Progress,
        *,
        turns: int | None,
        once: bool,
    ) -> None:
        self.ctx, self.spec, self.progress, self.once = ctx, spec, progress, once
        self.request: dict[str, Any] = {"available_capability": capabilities, "ttl": ttl}
        self.upkeep = Upkeep(ctx, capabilities, spec.ttl, progress)
        self.turns_left = float("inf") if turns is None else turns
        self.outcomes: Counter[str] = Counter()
        self.tokens, self.cost_usd = 0, 0.0
        self.stopped: tuple[str, str] | None = None
        self.error: BaseException | None = None
        self.lock = threading.Lock()

    def drive(self, workers: list[Context]) -> Result:
        started = time.monotonic()
        finished = [threading.Event() for _ in workers]
        for pair in zip(workers, finished, strict=True):
            threading.Thread(target=self._work, args=pair, daemon=True).start()
        while not all(event.is_set() for event in finished):
            try:
                for event in finished:
                    event.wait(SLICE_SECONDS)
            except KeyboardInterrupt:
                self._fail(LoopxError("interrupted", "the run was interrupted", "Run it again to go on."))
                process.interrupted.set()
        process.interrupted.clear()
        if self.error and not isinstance(self.error, LoopxError):
            raise self.error
        return self._summary(time.monotonic() - started)

    def _summary(self, seconds: float) -> Result:
        if self.error is None:
            self.upkeep.close_if_finished()
            self.upkeep.notify()
        code, reason = self.stopped or ("", "")
        if self.error is None and self.ctx.peek().status == "closed":
            code, reason = "goal_closed", "the goal is closed"
        return {
            "ok": self.error is None,
            **({"error": self.error.as_json()} if isinstance(self.error, LoopxError) else {}),
            "goal_id": self.ctx.goal_id,
            "stopped": code,
            "reason": reason,
            "turns": self.outcomes.total(),
            "outcomes": dict(self.outcomes),
            "tokens": self.tokens,
            "cost_usd": round(self.cost_usd, 9),
            "seconds": round(seconds, 1),
            "logs": self.upkeep.directory if self.outcomes else None,
        }

    def _stop(self, code: str, reason: str) -> None:
        self.stopped = self.stopped or (code, reason)

    def _fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error, self.stopped = error, (getattr(error, "code", "error"), str(error))

    def _work(self, ctx: Context, finished: threading.Event) -> None:
        try:
            while not self.stopped:
                try:
                    self._round(ctx)
                except LoopxError as error:
                    if error.code != "busy" or self.once:
                        raise
                    self.progress.doing(ctx.named_agent or "", f"waiting: {error.message}")
                    time.sleep(SLICE_SECONDS)
        except BaseException as error:
            self._fail(error)
        finally:
            finished.set()

    def _round(self, ctx: Context) -> None:
        name, started = ctx.named_agent or "", time.time()
        seat = Seat(self.upkeep.directory, name)
        with ctx.read() as tx:
            revision, now, peers = tx.ledger.revision, tx.now, len(tx.state.turns)
        self.upkeep.tend_seats()
        with seat.take() as descriptor:
            if descriptor is None:
                code, seconds = "agent_busy", 1.0
                reason = f"another run, or its orphan, is still working as {name}"
            else:
                self.upkeep.recover(seat, name)
                self.upkeep.run_probes()
                self.upkeep.close_if_finished()
                packet = self._turn(ctx, seat, descriptor)
                seat.note("", None)
                if packet is None:
                    return
                code, reason = packet["reason_code"], packet["reason"]
                wake = packet["scheduler_hint"]["next_wake_at"]
                seconds = values.instant(wake) - now if wake else 0
        if self.once or code in STOPS:
            self._stop(code, reason)
            return
        self.progress.doing(name, f"waiting: {reason}")
        # By the wall clock, which goes on while a laptop sleeps.
        deadline = started + (min(seconds, LOOK_FOR_ORPHANS_SECONDS) if peers else seconds)
        while not self.stopped and (left := deadline - time.time()) > 0:
            if ctx.store.wait(ctx.goal_id, revision, min(left, SLICE_SECONDS)):
                break

    def _turn(self, ctx: Context, seat: Seat, descriptor: int) -> Mapping[str, Any] | None:
        """Take a turn if there is one. Returns the packet only if it says to wait."""
        with self.lock:  # so that the run's last turn goes to one worker only
            if self.stopped:
                return None
            seat.note(name := quota.fresh_turn_id(), self.spec.host)
            packet = quota.should_run(ctx, turn_instance_id=name, **self.request)
            # A peer finished the last todo just now, and the goal's check should speak before a model does.
            premature = packet["reason_code"] == "plan_empty" and self.upkeep.owes_goal_check()
            self.turns_left -= packet["should_run"] and not premature
            if not self.turns_left:
                self._stop("once" if self.once else "max_turns", "this run has taken its turns")
        if packet["interaction_contract"]["user_channel"]["notify"] == "NOTIFY":
            self.upkeep.notify()
        if packet["reason_code"] == "settlement_unfinished":
            self.upkeep.finish_spend(ctx)
        elif not packet["should_run"]:
            return packet
        elif premature:
            quota.void(ctx.derive(as_owner=True), turn_instance_id=name)
        else:
            self._drive(DrivenTurn(ctx, self.spec, seat, packet), descriptor)
        return None

    def _drive(self, turn: DrivenTurn, descriptor: int) -> None:
        worker, subject = turn.turn.agent_id, turn.turn.subject
        self.progress.doing(
            worker, f"{subject}: {values.cut(turn.record.text if turn.record else turn.turn.reason, 100)}"
        )
        reports = turn.work(
            descriptor, self.upkeep.failed_check if turn.turn.reason_code == "plan_empty" else None
        )
        settled = self._settle(turn, reports)
        with self.lock:
            self.outcomes[settled.outcome or ""] += 1
            self.tokens, self.cost_usd = self.tokens + settled.tokens, self.cost_usd + settled.cost_usd
        used = f", {settled.tokens:,} tokens" if settled.tokens else ""
        used += f", ${settled.cost_usd:.4f}" if settled.cost_usd else ""
        self.progress.doing(worker, f"{subject}: {settled.outcome}{used}")
        adapter, reading = ADAPTERS.get(self.spec.host or ""), turn.reading
        if adapter and reading.trouble == "login":
            raise LoopxError("host_login", f"{self.spec.host}: {reading.text}", adapter.login)
        if reading.trouble == "setup" and settled.outcome == "cancelled":  # one that reported did start
            hint = adapter.setup if adapter else "Correct --agent-cmd; a shell runs it in the project root."
            raise LoopxError("host_failed", f"the agent could not start: {reading.text}", hint)

    def _settle(self, turn: DrivenTurn, reports: Sequence[Report]) -> Turn:
        """Work that was paid for is worth waiting for a store that is away."""
        deadline = time.monotonic() + SETTLE_PATIENCE_SECONDS
        while True:
            try:
                return turn.settle(reports)
            except LoopxError as error:
                # A mismatch means that someone else reported it meanwhile; the next pass goes on from theirs.
                if (
                    error.code not in ("busy", "identity_mismatch")
                    or time.monotonic() > deadline
                    or self.error
                ):
                    raise
                time.sleep(SLICE_SECONDS)
