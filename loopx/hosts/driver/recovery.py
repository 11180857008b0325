"""Turns that a killed run left behind, and the leases of their agents, which may still be at work."""

import time
from collections.abc import Container
from functools import partial

from loopx.agents import session
from loopx.agents.events import AgentResult
from loopx.control_plane.model.outcomes import ABANDONED, Report
from loopx.control_plane.model.records import Turn
from loopx.control_plane.transitions import leases
from loopx.control_plane.transitions.turns import Usage
from loopx.hosts.driver import endings, requests, settlement
from loopx.hosts.driver.desk import TurnFolder, carry_out_kept
from loopx.hosts.driver.patience import patiently
from loopx.hosts.driver.shared import Shared
from loopx.hosts.driver.sites.base import LANDED, PROVED, Workplace
from loopx.hosts.driver.slots import WorkerSlot, slots_in
from loopx.runtime.context import Context
from loopx.runtime.effects import Effects


def renew(ctx: Context, turn_id: str, ttl: float) -> None:
    """Keep a turn's lease alive."""
    with ctx.read() as tx:
        turn = tx.state.turns.get(turn_id)
        if turn is None or turn.is_written_back or tx.state.expiry(turn) >= tx.now + ttl * 0.75:
            return
    with ctx.write() as tx:
        if (lease := tx.state.leases.get(turn.subject)) and lease.turn_instance_id == turn_id:
            lease = leases.grant(tx.state, lease._replace(expires_at=tx.now + ttl))
            tx.commit("lease.renew", turn.subject, actor=turn.agent_id, version=lease.version)


def tend_slots(shared: Shared, patience: float = 0, *, but: Container[str | None] = ()) -> None:
    """Keep the lease of an orphan alive while it works, and finish its turn once it is gone."""
    deadline = time.monotonic() + patience
    for slot in slots_in(shared.folder):
        if slot.agent_id not in but and slot.noted():
            with slot.take(deadline - time.monotonic()) as descriptor:
                if descriptor is None:
                    keep_alive(shared, slot)
                else:
                    recover(shared, slot)


def keep_alive(shared: Shared, slot: WorkerSlot) -> None:
    if turn_id := slot.noted():
        renew(shared.ctx, turn_id, shared.ttl)


def recover(shared: Shared, slot: WorkerSlot) -> None:
    """Finish the turn that a killed run left in a slot which the caller now holds."""
    if (turn_id := slot.noted()) is None:
        return
    with shared.ctx.read() as tx:
        turn = tx.state.turns.find(turn_id)
    folder = TurnFolder.of(turn_id, slot.directory)
    if turn and turn.agent_id == slot.agent_id:
        with shared.site.workplace(turn) as place:
            settled = _finish(shared.ctx.derive(prover=place), slot, folder, turn, place)
        if settled != turn:
            shared.progress.ended(settled, "left by an earlier run")
    folder.remove()
    slot.clear_note()


def _finish(ctx: Context, slot: WorkerSlot, folder: TurnFolder, turn: Turn, place: Workplace) -> Turn:
    name = turn.turn_instance_id
    if place.has_conflicts:  # some leave no markers, and no agent is here to be told
        place.gives_up = "its work conflicts with what has landed since"
    result = session.recover(slot.transcript(name))
    carry_out = partial(requests.carry_out, ctx, slot.driven(name, turn.host, place.root, ctx))
    carry_out_kept(folder.exchange, carry_out)
    effects = Effects(ctx, turn, endings.usage_of(result) if result else Usage())
    with ctx.read() as tx:
        has_reported = effects.reload(tx).is_written_back
    reports = [] if has_reported else _reports(place, result)
    patiently(lambda: settlement.require(settlement.settle(effects, reports)), settlement.RETRIED)
    return effects.turn


def _reports(place: Workplace, result: AgentResult | None) -> list[Report]:
    if place.has_landed():
        return [LANDED]
    if result is None:
        return [Report("cancelled", "The run ended before the agent started.", is_charged=False)]
    report = endings.report_for(result)
    if result.error and not result.worked:
        return [report]
    if report.outcome != "rate-limited":  # a limit is no fault of the todo's, and its host must rest
        report = ABANDONED._replace(evidence=f"Its run was killed. {report.evidence}")
    return [PROVED, report] if place.may_be_done(ended_well=False) else [report]
