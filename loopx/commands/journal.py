"""`log`, `history` and `evidence`: the journal, newest first."""

from collections.abc import Callable
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, Unpack

from loopx.control_plane.model import values
from loopx.control_plane.transitions import turns
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.options import Limit
from loopx.runtime.reporting.titles import Titles
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction
from loopx.runtime.views import excerpt
from loopx.store import codec
from loopx.store.codec import Commit

if TYPE_CHECKING:
    from loopx.runtime.results.journal import EvidencePage, History, HistoryEvent, Log, TurnShown

REPLAY_INPUTS = ("decision", "choice")


class Filters(TypedDict, total=False):
    todo_id: Annotated[str | None, "Only about this todo.", values.todo_reference]
    kind: Annotated[
        str | None, "Only this event, such as turn.reported, or family, such as gate.", values.label
    ]
    since: Annotated[str | None, "Only from this time on, or this long ago, such as 12h.", values.label]
    until: Annotated[str | None, "Only up to this time.", values.label]
    before: Annotated[
        int | None, "Only before this revision: the last page's `next_before`.", values.between(1)
    ]


@command
def log(
    ctx: Context,
    turn: Annotated[int | None, "A turn's number, to see what was done in it.", values.between(1)] = None,
    *,
    follow: Annotated[bool, "Keep printing what is new, until the goal closes or that turn ends."] = False,
    full: Annotated[bool, "For one turn: add the output of every command."] = False,
    todo_id: Annotated[str | None, "Only the turns on this todo.", values.todo_reference] = None,
    limit: Limit = 20,
    before: Annotated[int | None, "Only turns before this one.", values.between(1)] = None,
    after: Annotated[int, "Only turns after this one.", values.between(0)] = 0,
) -> "Log | TurnShown":
    """List the latest turns, or show what was done in one. --agent-id keeps one worker's.

    Example: loopx log --limit 50
    """
    from loopx.runtime.reporting import actions
    from loopx.runtime.reporting.turn_log import TurnLog, stories

    with ctx.read() as tx:
        turn_log, goal, total = TurnLog(tx), tx.state.goal, turns.count_begun(tx.state)
        if turn is not None:
            candidates = takewhile(
                lambda story: story.turn.number >= turn, stories(tx) if turn <= total else ()
            )
            if story := next((story for story in candidates if story.turn.number == turn), None):
                return actions.shown(turn_log, story, full=full)
            raise LoopxError("turn_not_found", f"goal {goal.goal_id} has no turn {turn}", "See `loopx log`.")
        if todo_id:
            tx.state.todos.require(todo_id)
        wanted = (
            story
            for story in takewhile(lambda story: story.turn.number > after, stories(tx) if total else ())
            if (before is None or story.turn.number < before)
            and todo_id in (None, story.turn.subject)
            and ctx.explicit_agent in (None, story.turn.agent_id)
        )
        rows = [turn_log.row(story) for story in islice(wanted, limit + 1)]
    return {
        "ok": True,
        "goal_id": goal.goal_id,
        "goal_status": goal.status,
        "branch": goal.branch or None,
        "turns": rows[:limit],
        "total": total,
        "next_before": rows[limit - 1]["number"] if len(rows) > limit else None,
    }


@command
def history(
    ctx: Context,
    *,
    limit: Limit = 20,
    **filters: Unpack[Filters],
) -> "History":
    """List what happened, newest first. --agent-id keeps one agent's events.

    Example: loopx history --kind turn --since 12h
    """
    events, next_before = _page(ctx, _event, filters, limit)
    return {"ok": True, "events": events, "next_before": next_before}


@command
def evidence(
    ctx: Context,
    *,
    limit: Limit = 10,
    **filters: Unpack[Filters],
) -> "EvidencePage":
    """List reports and check results with their receipts, newest first. --agent-id keeps one agent's.

    Example: loopx evidence --todo-id todo-1
    """
    entries, next_before = _page(ctx, _evidence, filters, limit)
    return {"ok": True, "evidence": entries, "next_before": next_before}


def _entry(commit: Commit) -> "HistoryEvent":
    entry: HistoryEvent = {
        "revision": commit["rev"],
        "at": values.iso(commit["at"]),
        "actor": commit["actor"],
        "event": commit["event"],
        "subject": commit.get("subject"),
    }
    detail: Any = {
        name: value for name, value in commit.get("detail", {}).items() if name not in REPLAY_INPUTS
    }
    entry.update(detail)
    return entry


def _event(tx: Transaction, commit: Commit) -> "HistoryEvent":
    entry, detail = _entry(commit), commit.get("detail", {})
    if "decision" in detail:
        entry["reason_code"] = detail["decision"]["verdict"]["reason_code"]
    if "choice" in detail:
        entry["outcome"] = detail["choice"]["result"]["who"]
    if "check" in detail:
        entry["check"] = "passed" if detail["check"]["passed"] else "failed"
    if "evidence" in detail:
        entry["evidence"] = excerpt(detail["evidence"])
    return entry


def _evidence(tx: Transaction, commit: Commit) -> "HistoryEvent | None":
    entry = _entry(commit)
    if not ("evidence" in entry or "check" in entry or entry["event"] == "turn.abandoned"):
        return None
    if entry["subject"]:
        entry["title"] = Titles(tx.state).of(entry["subject"])
    if name := entry.get("turn_instance_id"):
        turn = tx.state.turns.require(name)
        entry["turn"], entry["tokens"] = turn.number or None, turn.tokens
        entry["cost_usd"] = None if turn.cost_kind == "unknown" else turn.cost_usd
        entry["receipts"] = [receipt.as_json() for receipt in turns.receipts(tx.ctx.goal_id, turn)]
    return entry


def _moment(text: str | None, flag: str, now: float) -> float | None:
    if text is None:
        return None
    with values.about(flag):
        return now - values.duration(text) if text[-1] in "smhd" else values.instant(text)


def _page(
    ctx: Context,
    describe: "Callable[[Transaction, Commit], HistoryEvent | None]",
    filters: Filters,
    limit: int,
) -> "tuple[list[HistoryEvent], int | None]":
    """The entries, and where the next page starts."""
    entries: list[HistoryEvent] = []
    todo_id, kind, before = filters.get("todo_id"), filters.get("kind"), filters.get("before")
    with ctx.read() as tx:
        start = _moment(filters.get("since"), "--since", tx.now) or 0
        end = _moment(filters.get("until"), "--until", tx.now) or float("inf")
        if todo_id:
            tx.state.todos.require(todo_id)
        for commit in tx.ledger.commits(newest_first=True):
            if len(entries) > limit or codec.latest_time(commit) < start:
                break
            wanted = (
                start <= commit["at"] <= end
                and (before is None or commit["rev"] < before)
                and todo_id in (None, commit.get("subject"))
                and ctx.explicit_agent in (None, commit["actor"])
                and (kind is None or kind == commit["event"] or kind in commit["event"].split("."))
            )
            if wanted and (entry := describe(tx, commit)):
                entries.append(entry)
    return entries[:limit], entries[limit - 1]["revision"] if len(entries) > limit else None
