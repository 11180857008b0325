"""What a run adds to settling and closing: it proves work on the very tree that lands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import Goal, Landed, Todo
from loopx.errors import LoopxError

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check
    from loopx.runtime.context import Context

TIP_MOVED = "tip_moved"


class Proof(Protocol):
    """Work that has passed. Later work waits until it is landed or abandoned."""

    @property
    def check(self) -> "Check | None":
        """The result of the todo's own."""

    @property
    def landed_by(self) -> str | None:
        """The earlier turn whose commit this is, if the journal never heard of it."""

    def land(self) -> Landed:
        """At most once for a turn. Refused with `TIP_MOVED` if it must be proved again."""

    def abandon(self) -> None: ...


class Prover(Protocol):
    """The place in which one turn works."""

    def prove(self, report: Report, todo: Todo | None) -> Proof:
        """Run the owner's checks for a `done`. Raises `checks.Unproved` where the work is at fault."""

    def check(self, commands: Sequence[str]) -> "list[Check]":
        """Judge the work as it is now, and land nothing."""

    def is_red_anyway(self) -> bool:
        """Whether the goal's check fails without this work too."""

    def changed_paths(self) -> list[str]: ...

    def has_landed(self) -> bool:
        """Whether the work's commit is on the branch, as after a crash before the journal had it."""


class Finisher(Protocol):
    """The place in which a run's work adds up."""

    def catch_up(self) -> None:
        """Take in what others have done meanwhile. It can refuse as `before_closing` does."""

    def check_goal(self, goal: Goal) -> "Check": ...

    def before_closing(self) -> None:
        """Refuse with `closing.NOT_FINISHED` if more is owed, having put that in the state."""


def require_prover(ctx: "Context", goal: Goal) -> None:
    """An agent that goes round its driver would close a todo whose work has not landed."""
    if goal.branch and ctx.driven_turn and ctx.prover is None:
        raise not_landed()


def not_landed() -> LoopxError:
    hint = "Report it from the shell, with `loopx settle --outcome done`."
    return LoopxError("permission_denied", "in this run a todo is done only by landing its work", hint)
