"""`memory`: the library's long memory, kept in the goal."""

from typing import Annotated

from loopx.control_plane.model import values
from loopx.control_plane.transitions.guard import GOAL_CONTEXT
from loopx.runtime.context import Context, Result
from loopx.runtime.options import Limit
from loopx.runtime.signature import command

Where = Annotated[str, "Packets show `goal` and the selected todo's id.", values.label]


@command
def record(
    ctx: Context,
    context: Where,
    key: Annotated[str, "The action.", values.label],
    *,
    outcome: Annotated[float, "Above 0 if it helped, below 0 for a dead end.", values.between(-1e6, 1e6)],
    why: Annotated[str, "What showed it.", values.sized(1024, blank=True)] = "",
) -> Result:
    """Record an outcome. Scores stay within 5 of zero, and fade by a fifth as each todo is done.

    Example: loopx memory record goal "clear the cache" --outcome -1 --why "made no difference"
    """
    with ctx.write() as tx:
        scores = tx.state.memory.record(context, key, outcome, why).scores(context)
        tx.commit("memory.recorded", text=values.cut(key, 160))
        return tx.result(context=context, key=key, score=scores.get(key, 0.0))


@command
def scores(ctx: Context, context: Where = GOAL_CONTEXT, *, limit: Limit = 100) -> Result:
    """Show a context's strongest scores, and why.

    Example: loopx memory scores goal
    """
    with ctx.read() as tx:
        items = sorted(tx.state.memory.items(context), key=lambda item: -abs(item[1]["score"]))
    return {
        "ok": True,
        "context": context,
        "scores": {key: item["score"] for key, item in items[:limit] if item["score"]},
        "items": [{"key": key, **item} for key, item in items[:limit]],
        "total": len(items),
    }


@command
def forget(
    ctx: Context, context: Where, key: Annotated[str | None, "Only this action.", values.label] = None
) -> Result:
    """Forget a context, or one action in it.

    Example: loopx memory forget goal "clear the cache"
    """
    with ctx.write() as tx:
        forgotten = tx.state.memory.forget(context, key)
        tx.commit("memory.forgot")
        return tx.result(context=context, forgotten=forgotten)
