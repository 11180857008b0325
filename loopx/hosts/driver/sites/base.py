"""Where a run's agents work: on a branch, or in the owner's own tree. This is what the two have in common."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import Goal, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import gates, reviews
from loopx.errors import LoopxError
from loopx.runtime.closing import NOT_FINISHED
from loopx.runtime.context import Context
from loopx.runtime.proving import Prover
from loopx.runtime.views import archived

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check

PROVED = Report("done", "No report, but the owner's check failed before the work and passes now.")
LANDED = Report("done", "Its commit had landed before the report was recorded.")


class Rules(NamedTuple):
    verify_each: bool  # every `done` must keep the goal's check passing
    reviews: bool


class Workplace(Prover, Protocol):
    """One turn's place."""

    root: str
    environment: dict[str, str]
    notes: list[str]  # for the brief
    has_conflicts: bool  # from the start
    gives_up: str | None  # why the agent should be stopped
    obstacle: LoopxError | None  # why no work can land until the owner acts

    def is_done_already(self) -> bool:
        """Before the agent starts: whether an earlier turn did the work, and was cut short."""

    def may_be_done(self, *, ended_well: bool) -> bool:
        """After a turn without a report: whether a check that passes now would prove the todo."""


class Site:
    def __init__(self, ctx: Context, rules: Rules) -> None:
        self.ctx, self.rules = ctx, rules

    def prepare(self) -> list[str]:
        """Before the first paid turn: refuse what could not work. Returns what to tell the owner."""
        raise NotImplementedError

    def workplace(self, turn: Turn) -> AbstractContextManager[Workplace]:
        raise NotImplementedError

    def run_checks(self, commands: Sequence[str]) -> "list[Check]":
        """On all the work that is done."""
        raise NotImplementedError

    def diff(self) -> str:
        return ""

    def catch_up(self) -> None:
        """Only a branch can fall behind."""

    def leave(self, *, is_for_good: bool) -> list[str]:
        """When the run ends. Returns what to tell the owner."""
        return []

    def check_goal(self, goal: Goal) -> "Check":
        return self.run_checks([goal.verify or ""])[0]

    def before_closing(self) -> None:
        with self.ctx.read() as tx:
            done = [
                todo for todo in archived(tx, "todo") if todo.proof == "checked" and todo.status == "done"
            ]
            commands = {todo.verify: None for todo in reversed(done) if todo.verify != tx.state.goal.verify}
        failed = {
            one["command"]: one["output"] for one in self.run_checks(list(commands)) if not one["passed"]
        }
        outputs = {todo.todo_id: failed[todo.verify] for todo in done if todo.verify in failed}
        with self.ctx.write() as tx:
            reviews.note_regressions(tx.state, outputs)
            owed = self._ask_for_judgement(tx.state, tx.now)
            tx.commit("goal.rechecked")
        if owed:
            raise LoopxError(
                NOT_FINISHED, f"the goal waits for {owed}", "The run goes on, and then closes it."
            )

    def _ask_for_judgement(self, state: State, now: float) -> str | None:
        if state.todos:
            return "work that came meanwhile"
        if self.rules.reviews and reviews.is_owed(state):
            if state.totals.review_rounds >= reviews.MOST_ROUNDS:
                gates.ask(state, reviews.limit_gate(), now)
                return "the owner, as every review has found more"
            state.totals = state.totals._replace(review="due")
            state.touch(now)
            return "its review"
        if reviews.unjudged(state):
            gates.ask(state, reviews.regression_gate(state), now)
            return "the owner, as a check that had passed fails now"
        return None


def too_slow(goal: Goal) -> LoopxError:
    return LoopxError(
        "check_too_slow",
        f"the goal's check took over {goal.check_timeout:g} seconds before any work was done",
        "Give it longer with `loopx goal set --check-timeout 30m`, or choose a quicker one with --verify.",
    )
