"""A monitor as the subject of a turn."""

from collections.abc import Iterable

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import MONITOR, Gate, Monitor, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.model.vocabulary import Author
from loopx.control_plane.transitions import guard, monitors
from loopx.control_plane.transitions.subjects.base import Description, Kind, ReportCommand


class MonitorKind(Kind):
    name = "monitor"
    prefix = MONITOR
    delivers_files = False

    def _monitor(self, state: State, subject: str) -> Monitor:
        return state.monitors[self.id_of(subject)]

    def find(self, state: State, subject: str) -> str | None:
        monitor = state.monitors.get(self.id_of(subject))
        return monitor.text if monitor else None

    def describe(self, state: State, subject: str, verdict: Verdict) -> Description:
        monitor = self._monitor(state, subject)
        return Description(monitor.text, ["monitor", "list"], last_result=monitor.result)

    def holding_open(self, state: State, now: float) -> Iterable[str]:
        live = (monitor for monitor in state.monitors.values() if monitors.is_live(monitor, now))
        return (MONITOR + monitor.monitor_id for monitor in live if not monitor.watch_only)

    def author(self, state: State, subject: str) -> Author:
        return self._monitor(state, subject).added_by

    def report_command(self, subject: str) -> ReportCommand:
        return ReportCommand("monitor_poll", ["monitor", "poll", self.id_of(subject)], ["--result"])

    def judge(self, state: State, turn: Turn, report: Report, now: float) -> Turn:
        """Any look at the monitor counts, also one that saw nothing new."""
        if report.row.is_work:
            return self.advance(state, turn, report, now)
        return super().judge(state, turn, report, now)

    def advance(self, state: State, turn: Turn, report: Report, now: float) -> Turn:
        result = None if report.outcome == "no-progress" else report.evidence
        seen, created = monitors.observe(state, self._monitor(state, turn.subject), result, now)
        state.episode_rows(turn.subject).clear()
        state.guards.pop(turn.subject, None)
        slots = turn.spent_slots if seen == "changed" else 0
        return turn._replace(observation=seen, spent_slots=slots, created=created)

    def drop(self, state: State, subject: str, why: str, now: float) -> None:
        monitors.remove(state, self._monitor(state, subject), now)

    def unblock(self, state: State, subject: str, gate: Gate, now: float) -> None:
        monitor = self._monitor(state, subject)._replace(unchanged=0)
        if gate.cause == "agent_work":
            monitor = monitor._replace(added_by="owner")
        state.monitors[monitor.monitor_id] = monitor

    def count_replan(self, state: State, subject: str, now: float) -> None:
        monitor = self._monitor(state, subject)
        if monitors.is_live(monitor, now):
            guard.count_replan(state, subject)
        else:
            monitors.remove(state, monitor, now)
