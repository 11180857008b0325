"""What a run returns when it ends."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from loopx.control_plane.model.records import Turn
from loopx.hosts.driver.progress import as_owner_sees
from loopx.hosts.driver.shared import Shared
from loopx.runtime.reporting import branch, needs, standing, words

if TYPE_CHECKING:
    from loopx.runtime.results.hosts import RunSummary

MOST_NEEDS = 5


def of_run(
    shared: Shared, settled: Sequence[Turn], *, code: str, reason: str, seconds: float, again: str
) -> "RunSummary":
    """`again` is the command that starts the same run."""
    costs = [turn.cost_usd for turn in settled if turn.cost_kind != "unknown"]
    is_cost_known = bool(costs) or not any(turn.counted for turn in settled)
    with as_owner_sees(shared.ctx).read() as tx:
        state, goal = tx.state, tx.state.goal
        needed = needs.of_owner(tx, shared.capabilities, MOST_NEEDS)
        is_closed = goal.status == "closed"
        landed = branch.view(shared.ctx, goal) if is_closed else None
        sentences = [
            f"This run took {words.count(len(settled), 'turn')} in {words.span(seconds)}.",
            f"{standing.why(tx, needed, shared.capabilities)} {standing.progress(state)}",
            standing.spending(state, needs.cost_facts(state)),
            *([standing.proof(standing.goal_check(tx))] if is_closed else []),
            *standing.whereabouts(landed),
        ]
        next_command = standing.next_command(tx, needed, landed, again)
    return {
        "ok": True,
        "goal_id": goal.goal_id,
        "stopped": code,
        "reason": reason,
        "turns": len(settled),
        "outcomes": dict(Counter(turn.outcome for turn in settled if turn.outcome)),
        "tokens": sum(turn.tokens for turn in settled),
        "cost_usd": round(sum(costs), 9) if is_cost_known else None,
        "seconds": round(seconds, 1),
        "logs": shared.folder if settled else None,
        "branch": goal.branch or None,
        "summary": sentences,
        "needs_owner": needed.first,
        "needs_owner_total": needed.total,
        "next_command": next_command,
    }
