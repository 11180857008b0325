"""Turns that a killed run left behind, and the leases of their agents, which may still be at work."""

from loopx.control_plane.model.outcomes import ABANDONED, Report
from loopx.control_plane.model.records import Turn
from loopx.control_plane.transitions import leases
from loopx.control_plane.transitions.turns import Usage
from loopx.hosts import adapters
from loopx.hosts.driver import settlement, silence
from loopx.hosts.driver.progress import Progress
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


def tend_slots(ctx: Context, folder: str, ttl: float, progress: Progress) -> None:
    """Keep the lease of an orphan alive while it works, and finish its turn once it is gone."""
    for slot in slots_in(folder):
        if note := slot.noted():
            with slot.take() as descriptor:
                if descriptor is None:
                    renew(ctx, note.turn_id, ttl)
                else:
                    recover(ctx, slot, progress)


def recover(ctx: Context, slot: WorkerSlot, progress: Progress) -> None:
    """Finish the turn that a killed run left in a slot which the caller now holds."""
    if (note := slot.noted()) is None:
        return
    with ctx.read() as tx:
        turn = tx.state.turns.find(note.turn_id)
    if turn and turn.agent_id == slot.agent_id:
        result = slot.result_in_log(note)
        effects = Effects(ctx, turn, adapters.usage_of(result) if result else Usage())
        reports = (
            _reports(ctx, turn)
            if result
            else [Report("cancelled", "The run ended before the agent started.")]
        )
        settlement.require(settlement.settle(effects, reports))
        if effects.turn != turn:
            progress.say(
                f"{slot.agent_id}: finished a turn that an earlier run left open, as {effects.turn.outcome}"
            )
    slot.clear_note()


def _reports(ctx: Context, turn: Turn) -> list[Report]:
    if not turn.is_written_back:
        silence.may_be_done(ctx, turn, turn.worktree or ctx.project_root(ctx.peek()), ended_well=False)
    return [ABANDONED]
