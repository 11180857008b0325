"""`memory`: the library's long memory, kept in the goal."""

from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.control_plane.transitions.guard import GOAL_CONTEXT
from loopx.runtime.context import Context
from loopx.runtime.options import Key, Limit
from loopx.runtime.signature import command
from loopx.runtime.transaction import Once
from loopx.runtime.views import excerpt

if TYPE_CHECKING:
    from loopx.runtime.results.memory import Forgotten, Memory, MemoryItem, ScoreRecorded

Where = Annotated[str, "Packets show `goal` and the selected todo's id.", values.label]


@command
def record(
    ctx: Context,
    context: Where,
    key: Annotated[str, "The action.", values.label],
    *,
    outcome: Annotated[float, "Above 0 if it helped, below 0 for a dead end.", values.between(-1e6, 1e6)],
    why: Annotated[str, "What showed it.", values.Text(1024, may_be_blank=True)] = "",
    idempotency_key: Key = None,
) -> "ScoreRecorded":
    """Record an outcome. Scores stay within 5 of zero, and fade by a fifth as each todo is done.

    Example: loopx memory record goal "clear the cache" --outcome -1 --why "made no difference"
    """
    with ctx.write() as tx:
        once = Once(tx, idempotency_key, "memory record", context, key, outcome, why)
        if not once.is_repeat:
            once.keep(tx.state.memory.record(context, key, outcome, why).scores(context).get(key, 0.0))
            tx.commit("memory.recorded", text=excerpt(key))
        return {**tx.result(), "context": context, "key": key, "score": once.result}


@command
def scores(ctx: Context, context: Where = GOAL_CONTEXT, *, limit: Limit = 100) -> "Memory":
    """Show a context's strongest scores, and why.

    Example: loopx memory scores goal
    """
    with ctx.read() as tx:
        items: list[MemoryItem] = [
            {"key": key, "score": item["score"], "n": item["n"], "last": item["last"], "why": item["why"]}
            for key, item in tx.state.memory.items(context)
        ]
    strongest = sorted(items, key=lambda item: -abs(item["score"]))[:limit]
    return {
        "ok": True,
        "context": context,
        "scores": {item["key"]: item["score"] for item in strongest if item["score"]},
        "items": strongest,
        "total": len(items),
    }


@command
def forget(
    ctx: Context, context: Where, key: Annotated[str | None, "Only this action.", values.label] = None
) -> "Forgotten":
    """Forget a context, or one action in it.

    Example: loopx memory forget goal "clear the cache"
    """
    with ctx.write() as tx:
        forgotten = tx.state.memory.forget(context, key)
        tx.commit("memory.forgot")
        return {**tx.result(), "context": context, "forgotten": forgotten}
