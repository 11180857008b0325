"""Lasting facts that every later turn is told."""

from loopx.control_plane.model.records import Lesson
from loopx.control_plane.model.state import State
from loopx.control_plane.model.vocabulary import Author
from loopx.errors import LoopxError

MOST_LESSONS = 20  # of the owner's, and as many of the agents'


def add(state: State, text: str, author: Author, now: float) -> tuple[Lesson, bool]:
    """Keep a lesson, or find it there. Returns it, and whether it is new. Agents' oldest makes room."""
    same = next((one for one in state.lessons.values() if one.text.casefold() == text.casefold()), None)
    if same and same.added_by in ("owner", author):
        return same, False
    alike = [one for one in state.lessons.values() if one.added_by == author]
    if len(alike) >= MOST_LESSONS:
        if author == "owner":
            message = f"a goal holds at most {MOST_LESSONS} lessons of the owner's"
            raise LoopxError("limit_exceeded", message, "Drop one with `loopx lesson remove`.")
        remove(state, alike[0])
    lesson = Lesson(same.lesson_id if same else state.new_id("lesson"), text, now, author)
    state.lessons[lesson.lesson_id] = lesson
    return lesson, True


def remove(state: State, lesson: Lesson) -> None:
    state.lessons.archive(lesson.lesson_id, lesson)
