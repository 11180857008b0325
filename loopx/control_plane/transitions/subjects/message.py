"""A message from the owner as the subject of a turn."""

from collections.abc import Iterable

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import MESSAGE, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.transitions import guard
from loopx.control_plane.transitions.subjects.base import Description, Kind
from loopx.errors import LoopxError

KEPT_MESSAGES = 3


class MessageKind(Kind):
    name = "message"
    prefix = MESSAGE

    def find(self, state: State, subject: str) -> str | None:
        message = state.messages.get(self.id_of(subject))
        return message.text if message else None

    def describe(self, state: State, subject: str, verdict: Verdict) -> Description:
        return Description(state.messages[self.id_of(subject)].text, ["inbox", "list"])

    def holding_open(self, state: State, now: float) -> Iterable[str]:
        return (MESSAGE + name for name in state.messages)

    def validate(self, state: State, turn: Turn, report: Report) -> None:
        if report.outcome == "done" and not report.evidence.strip():
            raise LoopxError("validation_failed", "the message has no reply", "Give the reply as --evidence.")

    def advance(self, state: State, turn: Turn, report: Report, now: float) -> Turn:
        message = state.messages[self.id_of(turn.subject)]
        state.messages.archive(message.message_id, message._replace(status="answered", reply=report.evidence))
        state.news[f"reply:{message.message_id}"] = f'Reply to "{cut(message.text, 80)}": {report.evidence}'
        # Longer than a brief shows, so that the brief can tell that there is more.
        heard = [cut(message.text, 1100), cut(report.evidence, 200)]
        state.last_messages.push(message.message_id, heard, KEPT_MESSAGES)
        state.totals = state.totals._replace(stalls=0)
        guard.retire(state, turn.subject)
        return turn

    def drop(self, state: State, subject: str, why: str, now: float) -> None:
        message = state.messages[self.id_of(subject)]
        state.messages.archive(message.message_id, message._replace(status="withdrawn"))
        guard.retire(state, subject)
