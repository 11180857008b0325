"""How a turn can end, and what each ending means."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from loopx.control_plane.model.values import fingerprint

ReportedOutcome = Literal["done", "progress", "no-progress", "blocked", "rate-limited", "cancelled"]
Outcome = Literal[ReportedOutcome, "abandoned"]


class OutcomeRow(NamedTuple):
    mark: str  # its letter in the goal's row of recent outcomes
    tone: Literal["good", "waiting", "bad", "neutral"]
    is_charged: bool = True
    is_work: bool = False  # the agent got to work on the subject, so the turn may also close the goal
    takes_question: bool = False  # then it needs a question or a time
    takes_retry_at: bool = False
    starts_cooldown: bool = False


OUTCOMES: dict[Outcome, OutcomeRow] = {
    "done": OutcomeRow("d", "good", is_work=True),
    "progress": OutcomeRow("p", "good", is_work=True),
    "no-progress": OutcomeRow("n", "bad", is_work=True),
    "blocked": OutcomeRow("b", "waiting", takes_question=True, takes_retry_at=True),
    "rate-limited": OutcomeRow("r", "neutral", is_charged=False, takes_retry_at=True, starts_cooldown=True),
    "cancelled": OutcomeRow("c", "neutral", is_charged=False),
    "abandoned": OutcomeRow("a", "bad"),
}
STALL_MARK = "s"  # in place of the outcome's own


class Report(NamedTuple):
    """What is said of a turn when it ends."""

    outcome: Outcome
    evidence: str = ""
    next_todos: Sequence[str] = ()
    question: str | None = None
    retry_at: float | None = None
    is_charged: bool | None = None  # only the driver, which sees whether a model worked, overrides the row
    lessons: Sequence[str] = ()
    changed: Sequence[str] = ()  # the paths that the turn changed, where the driver knows them
    expects_red: bool = False  # it adds tests that fail until later work is done

    @property
    def row(self) -> OutcomeRow:
        return OUTCOMES[self.outcome]

    @property
    def fingerprint(self) -> str:
        texts = [*self.next_todos, *(f"lesson: {text}" for text in self.lessons)]
        return fingerprint(self.outcome, self.evidence, self.question, self.retry_at, *texts)


ABANDONED = Report("abandoned", "The turn was begun and never settled.")
