"""A goal's turns, put together from the journal. It is read backward, and only as far as is asked for."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from loopx.agents import record
from loopx.control_plane.model.records import Turn
from loopx.control_plane.model.values import iso
from loopx.control_plane.transitions import turns
from loopx.runtime import runs
from loopx.runtime.reporting.titles import Titles
from loopx.runtime.transaction import Transaction
from loopx.store.codec import Commit

if TYPE_CHECKING:
    from loopx.runtime.results.journal import TurnRow

LONGEST_LINGER_SECONDS = 120
# What is told of a turn, beside its transcript.
TOLD_EVENTS = {
    *("turn.reported", "check.failed", "landing.refused", "goal.closed", "todo.completed"),
    *("command.refused", "episode.call", "episode.noted", "episode.progress"),
}


class TurnEvent(NamedTuple):
    revision: int
    at: float
    event: str
    detail: dict[str, object]


class Story(NamedTuple):
    turn: Turn  # as it is now, and with its number
    reported_at: float | None
    events: list[TurnEvent]  # the oldest first

    @property
    def evidence(self) -> str:
        reports = (one.detail for one in self.events if one.event == "turn.reported")
        return str(next(reports, {}).get("evidence", ""))


class _TurnRecord(NamedTuple):
    turn: Turn
    report: Commit | None = None


def stories(tx: Transaction) -> Iterator[Story]:
    """The latest first. A turn that was stored without a number gets it by counting back."""
    number = turns.count_begun(tx.state) + 1
    seen = {name: _TurnRecord(turn) for name, turn in tx.state.turns.items()}
    of_turn: dict[str, list[TurnEvent]] = defaultdict(list)
    of_subject: dict[str, list[TurnEvent]] = defaultdict(list)
    for commit in tx.ledger.commits(newest_first=True):
        _note_turns(commit, seen)
        detail, name = commit.get("detail", {}), _turn_named(commit)
        if commit["event"] in TOLD_EVENTS:
            pile = of_turn[name] if name else of_subject[commit.get("subject", "")]
            pile.append(TurnEvent(commit["rev"], commit["at"], commit["event"], detail))
        if commit["event"] != "turn.begun":
            continue
        turn, report = seen.pop(name)
        number = turn.number or number - 1
        # A subject has one turn at a time, so what happened to it before the report happened in this one.
        during = [
            one for one in of_subject.pop(turn.subject, ()) if not report or one.revision < report["rev"]
        ]
        events = sorted([*during, *of_turn.pop(name, ())])
        yield Story(turn._replace(number=number), report["at"] if report else None, events)
        if number <= 1:
            return


def _note_turns(commit: Commit, seen: dict[str, _TurnRecord]) -> None:
    """Keep each turn's latest record, and the first commit in which it had an outcome."""
    for tables in (commit.get("archive", {}), commit.get("put", {})):
        for name, fields in tables.get("turn", {}).items():
            latest = seen.get(name) or _TurnRecord(Turn(**fields))
            seen[name] = latest._replace(report=commit) if "outcome" in fields else latest
    for name, fields in commit.get("amend", {}).get("turn", {}).items():
        if "outcome" in fields and name in seen:
            seen[name] = seen[name]._replace(report=commit)


def _turn_named(commit: Commit) -> str:
    """A failure of the goal's check names the turn that ran it only in the record of that check."""
    goal_check = commit.get("put", {}).get("goal_check", {}).get("", {})
    return str(commit.get("detail", {}).get("turn_instance_id") or goal_check.get("turn_instance_id") or "")


class TurnLog:
    def __init__(self, tx: Transaction) -> None:
        self.tx, self.titles = tx, Titles(tx.state)
        self._folder = runs.folder(tx.ctx, tx.state.goal)

    def transcript(self, turn: Turn) -> str | None:
        """Its file, if that is on this machine."""
        name = turn.turn_instance_id + runs.TRANSCRIPT
        path = os.path.join(self._folder, name)
        # A host's own id for a turn may hold slashes, and must not lead to some other file.
        return path if os.path.basename(path) == name and os.path.isfile(path) else None

    def row(self, story: Story) -> "TurnRow":
        turn, tx = story.turn, self.tx
        if story.reported_at is None:
            is_live = turn.turn_instance_id in tx.state.turns
            expiry = tx.state.expiry(turn) if is_live else turn.began_at
            end, is_running = min(tx.now, expiry), tx.now < expiry
        else:
            end = story.reported_at
            if turn.outcome == "abandoned":  # that is noticed when someone next looks, perhaps days later
                end = min(end, turn.expires_at)
            is_running = tx.now < story.reported_at + LONGEST_LINGER_SECONDS and self._lingers(turn)
        return {
            "number": turn.number,
            "turn_instance_id": turn.turn_instance_id,
            "began_at": iso(turn.began_at),
            "seconds": round(max(0, end - turn.began_at), 3),
            "agent_id": turn.agent_id,
            "host": turn.host or None,
            "subject": turn.subject,
            "title": self.titles.of(turn.subject),
            "outcome": turn.outcome,
            "is_running": is_running,
            "is_charged": turn.counted,
            "stalled": turn.stalled,
            "voided": turn.voided,
            "tokens": turn.tokens,
            "cost_usd": None if turn.cost_kind == "unknown" else turn.cost_usd,
            "is_estimate": turn.cost_kind == "estimated",
            "commit": turn.commit,
        }

    def _lingers(self, turn: Turn) -> bool:
        """Whether its agent is still running, or has ended with a cost that the turn does not hold yet."""
        path = self.transcript(turn)
        if (session := record.load(path) if path else None) is None:
            return False
        return session.result.ending == "lost" or session.result.usage.cost_usd not in (None, turn.cost_usd)
