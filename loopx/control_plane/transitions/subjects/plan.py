"""The plan as the subject of a turn: there is no work, or some is stuck."""

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import PLAN, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.model.vocabulary import SubjectKind
from loopx.control_plane.transitions import goals, guard
from loopx.control_plane.transitions.subjects.base import Description, Kind


class PlanKind(Kind):
    name: SubjectKind = "plan"
    prefix = PLAN

    def id_of(self, subject: str) -> str:
        return subject

    def find(self, state: State, subject: str) -> str:
        return "Planning"

    def describe(self, state: State, subject: str, verdict: Verdict) -> Description:
        checks = [state.goal.verify] if state.goal.verify else []
        return Description(verdict.reason, ["todo", "list"], checks=checks, stuck=verdict.stuck)

    def has_moved(self, state: State, turn: Turn, report: Report) -> bool:
        return report.row.is_work and state.totals.plan_version != turn.plan_version

    def advance(self, state: State, turn: Turn, report: Report, now: float) -> Turn:
        guard.retire(state, PLAN)
        return turn

    def drop(self, state: State, subject: str, why: str, now: float) -> None:
        if state.goal.status == "active":
            goals.set_status(state, "paused", now)
