"""What the driver does between turns, none of which needs a model."""

import os
import threading
import time
from collections.abc import Sequence

from loopx.commands import monitor, owner
from loopx.control_plane.transitions import goals, monitors, turns
from loopx.control_plane.transitions.outcomes import Report
from loopx.errors import LoopxError
from loopx.hosts.driver import driven_turn
from loopx.hosts.driver.progress import Progress
from loopx.hosts.driver.seats import Seat, occupants
from loopx.runtime import checks
from loopx.runtime.context import Context
from loopx.runtime.effects import Effects, Usage

NOTIFY_RETRY_SECONDS = 60


class Upkeep:
    def __init__(self, ctx: Context, capabilities: Sequence[str], ttl: float, progress: Progress) -> None:
        self.ctx, self.capabilities, self.ttl, self.progress = ctx, capabilities, ttl, progress
        goal = ctx.peek()
        # A database may hold another goal of the same name later, and this machine's notes must not fit it.
        self.directory = os.path.join(
            ctx.directory, "runs", goal.goal_id + f"-{goal.created_at:.0f}" * bool(ctx.store_url)
        )
        self.failed_check: checks.Check | None = None
        self.checked_at_change = -1
        self._notify_after = 0.0
        self._chores, self._closing = threading.Lock(), threading.Lock()

    def recover(self, seat: Seat, agent_id: str) -> None:
        """Finish the turn that a killed run left in a seat which the caller now holds."""
        name, host = seat.noted()
        if not name:
            return
        with self.ctx.read() as tx:
            turn = tx.state.turns.find(name)
        if turn and turn.agent_id == agent_id:
            reading = driven_turn.read_log(seat, name, host)
            report = (
                turns.ABANDONED if reading else Report("cancelled", "The run ended before the agent started.")
            )
            effects = Effects(self.ctx, turn, driven_turn.usage_of(reading) if reading else Usage())
            driven_turn.require(driven_turn.settle(effects, [report]))
            if effects.turn != turn:
                self.progress.say(
                    f"{agent_id}: finished {name}, which an earlier run left open, as {effects.turn.outcome}"
                )
        seat.note("", None)

    def tend_seats(self) -> None:
        """Keep the lease of an orphan alive while it works, and finish its turn once it is gone."""
        for agent_id in occupants(self.directory):
            seat = Seat(self.directory, agent_id)
            if seat.noted()[0]:
                with seat.take() as descriptor:
                    if descriptor is None:
                        self._keep_lease(seat)
                    else:
                        self.recover(seat, agent_id)

    def _keep_lease(self, seat: Seat) -> None:
        with self.ctx.read() as tx:
            turn = tx.state.turns.get(seat.noted()[0])
            runs_low = turn and tx.state.expiry(turn) < tx.now + self.ttl / 2
        if turn and runs_low:
            driven_turn.renew(self.ctx, turn.turn_instance_id, self.ttl)

    def finish_spend(self, ctx: Context) -> None:
        """Charge a turn that this agent wrote back outside the driver."""
        with ctx.read() as tx:
            turn = tx.state.turn_of(tx.agent_id)
        if turn and turn.steps:
            Effects(ctx, turn, Usage()).spend()

    def run_probes(self) -> None:
        with self.ctx.read() as tx:
            due = monitors.due_probes(tx.state, tx.now) if tx.state.goal.status == "active" else []
        if due and self._chores.acquire(blocking=False):
            try:
                for probe in due:
                    self._poll(probe.monitor_id)
            finally:
                self._chores.release()

    def _poll(self, name: str) -> None:
        try:
            seen = monitor.poll(self.ctx, name)["observation"]
        except LoopxError as error:
            if error.code != "monitor_closed":
                raise
        else:
            if seen != "unchanged":
                self.progress.say(f"{name}: {seen}")

    def notify(self) -> None:
        with self._chores:
            if time.monotonic() < self._notify_after:
                return
            try:
                told = owner.notify(self.ctx, available_capability=self.capabilities)["notices"]
            except LoopxError as error:  # the work goes on without the channel
                self._notify_after = time.monotonic() + NOTIFY_RETRY_SECONDS
                self.progress.say(f"could not notify the owner: {error.message}. {error.hint}")
                return
        for notice in told:
            self.progress.say(
                f"for the owner: {notice['text']}" + f"  {notice['command']}" * bool(notice["command"])
            )

    def owes_goal_check(self) -> bool:
        with self.ctx.read() as tx:
            return (
                goals.plan_is_finished(tx.state, tx.now) and tx.state.totals.changes != self.checked_at_change
            )

    def close_if_finished(self) -> None:
        with self._closing:
            if not self.owes_goal_check():
                return
            with self.ctx.read() as tx:
                goal, changes = tx.state.goal, tx.state.totals.changes
            check = checks.run(goal.verify, self.ctx.work_root(goal), goal) if goal.verify else None
            self.failed_check, self.checked_at_change = (
                check if check and not check["passed"] else None,
                changes,
            )
            if self.failed_check is None:
                with self.ctx.write() as tx:
                    if tx.state.totals.changes == changes:
                        goals.set_status(tx.state, "closed", tx.now)
                        tx.commit("goal.closed", check=check)
