"""The whole change as the subject of a turn: a reviewer compares it with the plan before the goal closes."""

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import REVIEW, Gate, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.transitions import guard, reviews
from loopx.control_plane.transitions.subjects.base import Description
from loopx.control_plane.transitions.subjects.plan import PlanKind


class ReviewKind(PlanKind):
    name = "review"
    prefix = REVIEW
    delivers_files = False

    def find(self, state: State, subject: str) -> str:
        return "Review"

    def describe(self, state: State, subject: str, verdict: Verdict) -> Description:
        return Description(verdict.reason, ["diff"] if state.goal.branch else ["todo", "list"])

    def has_moved(self, state: State, turn: Turn, report: Report) -> bool:
        return report.outcome == "done" or (report.row.is_work and bool(state.todos))

    def advance(self, state: State, turn: Turn, report: Report, now: float) -> Turn:
        """Its findings are todos by now."""
        totals = state.totals._replace(stalls=0, review="none", review_rounds=state.totals.review_rounds + 1)
        state.totals = totals
        if not state.todos and totals.plan_version == turn.plan_version:
            reviews.pass_review(state, now)
        guard.clear(state, REVIEW)
        return turn

    def unblock(self, state: State, subject: str, gate: Gate, now: float) -> None:
        if gate.cause == "review_limit" and gate.decision == "approved":
            reviews.pass_review(state, now)
        elif gate.cause == "review_limit":
            state.totals = state.totals._replace(review_rounds=reviews.MOST_ROUNDS - 1)
