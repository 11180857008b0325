"""What a kind of subject must say and do. A subject is what a turn is about."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import Gate, Todo, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.model.vocabulary import Author, EffectKind, Priority, SubjectKind
from loopx.control_plane.transitions import guard


class Description(NamedTuple):
    """What the packet says of a subject. A field that is None is left out."""

    text: str
    show: Sequence[str]  # the words of the command that shows all of it
    priority: Priority | None = None
    checks: Sequence[str] | None = None  # the check that `done` must pass, if there is one
    last_result: str | None = None
    stuck: Sequence[str] | None = None


class ReportCommand(NamedTuple):
    kind: EffectKind
    words: Sequence[str]
    needs: Sequence[str]


class Kind:
    name: SubjectKind
    prefix = ""  # what its subjects start with; the rest is the record's id
    delivers_files = True  # what a turn on it edits is meant to land

    def id_of(self, subject: str) -> str:
        return subject.removeprefix(self.prefix)

    def find(self, state: State, subject: str) -> str | None:
        """The subject's text, or None if it is not open."""
        raise NotImplementedError

    def describe(self, state: State, subject: str, verdict: Verdict) -> Description:
        raise NotImplementedError

    def advance(self, state: State, turn: Turn, report: Report, now: float) -> Turn:
        """Apply a report that moved the subject on."""
        raise NotImplementedError

    def drop(self, state: State, subject: str, why: str, now: float) -> None:
        """The owner has rejected it."""
        raise NotImplementedError

    def holding_open(self, state: State, now: float) -> Iterable[str]:
        """The subjects of this kind that keep the goal from closing."""
        return ()

    def author(self, state: State, subject: str) -> Author:
        return "owner"

    def report_command(self, subject: str) -> ReportCommand:
        return ReportCommand("settle", ["settle"], ["--outcome", "--evidence"])

    def validate(self, state: State, turn: Turn, report: Report) -> Todo | None:
        """Refuse a report that cannot stand. Returns the todo whose check must pass first, if any."""
        return None

    def has_moved(self, state: State, turn: Turn, report: Report) -> bool:
        return report.outcome == "done"

    def may_wait(self, report: Report, now: float) -> bool:
        """Whether a turn that did not move the subject is still no stall."""
        return bool(report.question)

    def postpone(self, state: State, subject: str, until: float) -> None:
        state.guards[subject] = state.guard(subject)._replace(closed_until=until)

    def unblock(self, state: State, subject: str, gate: Gate, now: float) -> None:
        """Do what approving this gate stands for, beyond clearing the subject's stalls."""

    def count_replan(self, state: State, subject: str, now: float) -> None:
        """A replan for this subject has ended."""

    def judge(self, state: State, turn: Turn, report: Report, now: float) -> Turn:
        """Apply a report to an open subject: it moved, it waits, or the turn is a stall."""
        subject = turn.subject
        moved = self.has_moved(state, turn, report)
        turn = turn._replace(stalled=not (moved or self.may_wait(report, now)))
        if moved or turn.stalled:
            guard.learn(state, subject, 1 if moved else -1, report.evidence)
        guard.note_turn(state, turn, report)
        if report.retry_at:
            self.postpone(state, subject, report.retry_at)
        if turn.stalled:
            guard.stall(state, subject, now, repair=turn.is_repair)
        return self.advance(state, turn, report, now) if moved else turn
