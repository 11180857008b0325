"""One turn by a fresh agent process, from the check before it to its settlement."""

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from loopx.agents import catalog, session
from loopx.agents.events import AgentResult
from loopx.agents.program import Launch
from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import REVIEW, Turn
from loopx.control_plane.transitions import cooldowns, turns
from loopx.errors import LoopxError
from loopx.hosts import prompts
from loopx.hosts.driver import endings, launching, requests, settlement
from loopx.hosts.driver.desk import Desk, TurnFolder
from loopx.hosts.driver.patience import patiently
from loopx.hosts.driver.shared import Shared
from loopx.hosts.driver.sites.base import LANDED, PROVED, Workplace
from loopx.hosts.driver.slots import WorkerSlot
from loopx.hosts.driver.watching import OUT_OF_BUDGET, TurnWatcher, why_call_off
from loopx.runtime.context import Context
from loopx.runtime.effects import Effects
from loopx.workspace.snapshot import fingerprint

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Packet


class DrivenTurn:
    place: Workplace  # while it runs

    def __init__(self, ctx: Context, shared: Shared, slot: WorkerSlot, packet: "Packet") -> None:
        self.ctx, self.shared, self.slot, self.packet = ctx, shared, slot, packet
        with ctx.read() as tx:
            turn = tx.state.turn_of(tx.agent_id)
            assert turn is not None
            self.turn, self.name, self.goal = turn, turn.turn_instance_id, tx.state.goal
            self.agent = shared.roster.pick(tx.state, turn, tx.now)
            todo = tx.state.todos.get(turn.subject)
        self.checks = [todo.verify if todo and not todo.verify_by_agent else None, self.goal.verify]
        self.program = catalog.load(self.agent.name)
        self.folder = TurnFolder.of(self.name, shared.folder)
        self.watcher = TurnWatcher(ctx, shared, turn)
        self.result = AgentResult("not_started")
        self.seconds = 0.0
        self.has_reported = False

    def run(self, slot_descriptor: int, share_usd: float | None) -> Turn:
        """Returns the turn as it was settled."""
        with self.watcher.keeping_watch(), self.shared.site.workplace(self.turn) as self.place:
            self.ctx, self.watcher.place = self.ctx.derive(prover=self.place), self.place
            reports = self._work(slot_descriptor, share_usd)
            self.watcher.stop_recording_usage()
            effects = Effects(self.ctx, self.turn, endings.usage_of(self.result))
            # A mismatch means that someone else reported it meanwhile; the next try goes on from theirs.
            patiently(partial(self._settle, effects, reports), settlement.RETRIED)
        patiently(partial(self._note_host, effects.turn))
        self.folder.remove()
        return effects.turn

    def _work(self, slot_descriptor: int, share_usd: float | None) -> list[Report]:
        """Run the agent. Returns what the driver can report for it, best first."""
        if patiently(self.place.has_landed):
            return [LANDED._replace(is_charged=False)]
        try:
            if patiently(self.place.is_done_already):
                flaky = Report("cancelled", "The check passed, and then failed.", is_charged=False)
                return [PROVED._replace(is_charged=False), flaky]
        except LoopxError as error:
            if error.code != "cancelled":
                raise
            return [Report("cancelled", "The run was interrupted.", is_charged=False)]
        if why := patiently(self._last_look):
            return [Report("cancelled", f"The agent was not started: {why}.", is_charged=False)]
        launch = patiently(partial(self._launch, slot_descriptor, share_usd))
        self._run_agent(launch)
        return patiently(self._reports)

    def _last_look(self) -> str | None:
        """Why the agent should not start after all, if the owner has acted during the check."""
        with self.ctx.open(write=self.agent.name != self.turn.host) as tx:
            if self.agent.name != self.turn.host:  # its cooldown is that of the host which really had it
                turns.store(tx.state, tx.state.turns.require(self.name)._replace(host=self.agent.name))
                tx.commit("turn.host", self.turn.subject, actor=self.turn.agent_id)
            return why_call_off(tx.state, self.name, has_started=False)

    def _run_agent(self, launch: Launch) -> None:
        self.folder.create()
        driven = self.slot.driven(self.name, self.agent.name, self.place.root, self.ctx)
        carry_out = partial(requests.carry_out, self.ctx, driven, closing=self.shared.closing)
        desk = Desk(self.folder.exchange, carry_out, partial(fingerprint, self.place.root))
        self.watcher.busy = desk.is_busy
        started = time.monotonic()
        with self.shared.plan.agent_at_work(), desk.serving():
            self.result = session.run_session(
                self.program, launch, self.slot.transcript(self.name), self.watcher
            )
        self.seconds = time.monotonic() - started

    def _launch(self, slot_descriptor: int, share_usd: float | None) -> Launch:
        settings, site, is_review = self.shared.resolved, self.shared.site, self.turn.subject == REVIEW
        # The shim needs none of these. They are for scripts, hooks and the Python API.
        environment = {
            **self.place.environment,
            "LOOPX_STATE_DIR": self.ctx.directory,
            "LOOPX_GOAL_ID": self.goal.goal_id,
            "LOOPX_AGENT_ID": self.turn.agent_id,
            "LOOPX_TURN_ID": self.name,
        }
        launch = launching.launch(self.agent, settings, self.folder, self.place.root, environment)
        launch = launch._replace(
            cost_limit=share_usd,
            allowed=[*filter(None, self.checks), *launch.allowed],
            read_only=is_review,
            lock_descriptor=slot_descriptor,
        )
        surroundings = launching.surroundings(self.agent, settings, launch)._replace(
            notes=() if is_review else self.place.notes,
            diff=site.diff() if is_review else "",
            verifies_each=site.rules.verify_each,
        )
        return launch._replace(prompt=prompts.for_turn(self.ctx, self.packet, surroundings))

    def _reports(self) -> list[Report]:
        result = self.result
        with self.ctx.read() as tx:
            self.has_reported = tx.state.turns.require(self.name).is_written_back
        report = endings.report_for(result)
        if self.has_reported:
            return [report]
        if self.place.has_landed():
            return [LANDED]
        if obstacle := self.place.obstacle:
            return [Report("cancelled", f"Its work could not land ({obstacle.code}).", is_charged=True)]
        if self.place.gives_up:
            return [Report("no-progress", f"The turn was ended: {self.place.gives_up}.")]
        may_be_done = self.place.may_be_done(ended_well=endings.is_clean(result))
        is_called_off = result.ending == "stopped" and result.stop_reason != OUT_OF_BUDGET
        if may_be_done and result.ending != "interrupted" and not is_called_off:
            return [PROVED, report]
        return [report]

    def _settle(self, effects: Effects, reports: Sequence[Report]) -> None:
        settlement.require(settlement.settle(effects, reports, self.shared.closing()))

    def _note_host(self, settled: Turn) -> None:
        error, name = self.result.error, self.agent.name
        with self.ctx.read() as tx:
            is_first_work = self.result.worked and not tx.state.hosts.get(name, cooldowns.NO_HOST).has_worked
        met_limit_later = error is not None and error.remedy == "wait" and settled.outcome != "rate-limited"
        if not (is_first_work or met_limit_later):
            return
        with self.ctx.write() as tx:
            if is_first_work:
                tx.state.hosts[name] = tx.state.hosts.get(name, cooldowns.NO_HOST)._replace(has_worked=True)
            if error and met_limit_later:
                cooldowns.start(tx.state, name, tx.now, error.retry_at)
            tx.commit("host.noted")
