"""The start of a todo's id, in place of all of it."""

from itertools import islice

from loopx.control_plane.model.values import some
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.views import archived


def resolve(ctx: Context, given: str) -> str:
    """The id of the one todo, open or closed, that starts so. If none does, the command says so."""
    with ctx.read() as tx:
        state = tx.state
        if state.todos.find(given):
            return given
        closed = islice(archived(tx, "todo"), state.totals.done + state.totals.cancelled)
        names = [*state.todos, *(todo.todo_id for todo in closed)]
    matches = sorted(name for name in names if name.startswith(given))
    if len(matches) > 1:
        message = f"{len(matches):,} todos start with {given}: {some(matches)}"
        raise LoopxError("todo_ambiguous", message, "Give more of the id.")
    return matches[0] if matches else given
