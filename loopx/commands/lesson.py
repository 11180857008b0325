"""`lesson`."""

from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.control_plane.transitions import lessons
from loopx.runtime import views
from loopx.runtime.context import Context
from loopx.runtime.signature import command

if TYPE_CHECKING:
    from loopx.runtime.results.memory import LessonAdded, LessonRemoved, Lessons


@command
def add(
    ctx: Context, text: Annotated[str, "A lasting fact, in at most 500 bytes.", values.lesson]
) -> "LessonAdded":
    """Keep a fact that every later turn is told. Of agents' lessons, the latest 20 are kept.

    Example: loopx lesson add "Tests need PYTHONPATH=src"
    """
    with ctx.write() as tx:
        lesson, added = lessons.add(tx.state, text, "agent" if tx.actor.is_agent else "owner", tx.now)
        if added:
            tx.commit("lesson.added", text=views.excerpt(text))
        return {**tx.result(), "lesson_id": lesson.lesson_id, "added": added}


@command
def list_(ctx: Context) -> "Lessons":
    """List the lessons, oldest first.

    Example: loopx lesson list
    """
    with ctx.read() as tx:
        found = [views.lesson(lesson) for lesson in tx.state.lessons.values()]
    return {"ok": True, "lessons": found, "total": len(found)}


@command
def remove(ctx: Context, lesson_id: Annotated[str, "The lesson's id.", values.identifier]) -> "LessonRemoved":
    """Drop a lesson that no longer holds. An agent cannot drop the owner's.

    Example: loopx lesson remove lesson-1
    """
    with ctx.write() as tx:
        lesson, removed = tx.state.lessons.require(lesson_id), lesson_id in tx.state.lessons
        if removed:
            lessons.remove(tx.state, lesson)
            tx.commit("lesson.removed", text=views.excerpt(lesson.text))
        return {**tx.result(), "lesson_id": lesson_id, "removed": removed}
