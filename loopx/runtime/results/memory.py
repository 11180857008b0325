"""What `episode`, `memory` and `lesson` return."""

from typing import Any, Literal, TypedDict

from loopx.control_plane.model.vocabulary import Author
from loopx.control_plane.shapes import EpisodeFacts
from loopx.runtime.results.base import Changed, Ok


class EpisodeChanged(Changed, EpisodeFacts):
    subject: str
    way_out: str | None


class Noted(EpisodeChanged):
    count: int


class FactSet(EpisodeChanged):
    name: str
    value: Any


class Chosen(EpisodeChanged):
    action: str | None
    option: str | None
    who: Literal["model", "rule", "only", "abstain"]
    tried: list[Any]


class EpisodeShown(Ok, EpisodeFacts):
    subject: str
    snapshot: dict[str, Any]


class ScoreRecorded(Changed):
    context: str
    key: str
    score: float


class MemoryItem(TypedDict):
    key: str
    score: float
    n: int
    last: str | None
    why: str


class Memory(Ok):
    context: str
    scores: dict[str, float]
    items: list[MemoryItem]
    total: int


class Forgotten(Changed):
    context: str
    forgotten: int


class LessonView(TypedDict):
    lesson_id: str
    text: str
    added_at: str
    added_by: Author


class LessonAdded(Changed):
    lesson_id: str
    added: bool


class Lessons(Ok):
    lessons: list[LessonView]
    total: int


class LessonRemoved(Changed):
    lesson_id: str
    removed: bool
