"""Ticking the plan after a command. Kept apart from `ticking`, so that a goal with no plan imports less."""

from loopx.runtime.context import Context


def tick_plan(ctx: Context) -> None:
    if ctx.dry_run or ctx.driven_turn or ctx.via == "driver":  # a run ticks between its turns
        return
    with ctx.read() as tx:
        is_owed = bool(tx.state.owed_ticks)
    if is_owed:
        from loopx.runtime.plans import ticking

        ticking.write_ticks_now(ctx)
