"""What needs the owner, and how far the cost is known. Neither reads history."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from loopx.control_plane.interpreters.derived_gates import foreseen_gates
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut
from loopx.control_plane.packet import notices
from loopx.control_plane.packet.notices import Notice
from loopx.runtime import runs
from loopx.runtime.transaction import Transaction
from loopx.system.secrets import mask

if TYPE_CHECKING:
    from loopx.runtime.results.notices import NoticeView
    from loopx.runtime.results.status import CostFacts

NEED_BYTES = 400
KILLED = "stopped"  # the key of the notice of a killed run


class Needs(NamedTuple):
    first: "list[NoticeView]"
    total: int


def view(notice: Notice) -> "NoticeView":
    return {"key": notice.key, "kind": notice.kind, "text": notice.text, "command": notice.command}


def of_owner(tx: Transaction, capabilities: Sequence[str], most: int) -> Needs:
    state, goal = tx.state, tx.state.goal
    gates = foreseen_gates(state, tx.now, capabilities)
    needs = notices.standing(state, tx.caller(), gates.gates.values(), tx.now)
    if goal.status == "paused" or (goal.status == "active" and not goal.compute):
        needs.insert(0, Notice("paused", "paused", "The goal is paused.", tx.caller().resume(goal).command))
    if goal.status == "active" and not state.alerts and (killed := runs.killed_run(tx.ctx, goal)):
        needs.insert(0, Notice(KILLED, "stopped", killed.text, killed.command))
    first = [view(need._replace(text=cut(mask(need.text), NEED_BYTES))) for need in needs[:most]]
    return Needs(first, len(needs) + gates.unlisted)


def cost_facts(state: State) -> "CostFacts":
    """An open turn is costing something, whether or not it has said how much."""
    totals, open_turns = state.totals, state.turns.values()
    return {
        "unknown_turns": max(0, totals.turns + len(open_turns) - totals.priced_turns),
        "is_estimate": totals.has_estimates or any(turn.cost_kind == "estimated" for turn in open_turns),
    }
