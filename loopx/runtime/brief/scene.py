"""What every part of a brief is written from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from loopx.control_plane.model.records import Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.packet.steps import Caller


class Surroundings(NamedTuple):
    """What the host knows about the place in which its agent works."""

    loopx: str = "loopx"  # the word that calls loopx there
    advice: str = ""
    allowed: Sequence[str] | None = None  # the beginnings of the commands that it may run; None: any
    instructions: str = ""
    notes: Sequence[str] = ()
    diff: str = ""  # all that has landed, for a review
    verifies_each: bool = False  # every `done` must keep the goal's check passing


class Scene(NamedTuple):
    state: State
    now: float
    packet: Mapping[str, Any]
    caller: Caller
    surroundings: Surroundings
    subject: str
    stuck: Sequence[str]  # what a replan is for
    has_shell: bool  # so it may write checks, and they run
    closed_todos: Iterable[Todo]  # the latest first. Going through them reads the journal.

    @property
    def todo(self) -> Todo | None:
        return self.state.todos.find(self.subject)

    def command(self, words: str) -> str:
        """`words` holds only ids and placeholders. A driven agent's commands know their goal already."""
        scope = "" if self.caller.is_driven else self.caller.command().removeprefix("loopx")
        return f"loopx {words}{scope}"
