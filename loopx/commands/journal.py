"""`history` and `evidence`: the journal, newest first."""

from collections.abc import Callable
from typing import Annotated

from loopx.control_plane.model import values
from loopx.control_plane.transitions import turns
from loopx.runtime.context import Context, Result, Transaction
from loopx.runtime.options import Limit
from loopx.runtime.signature import command
from loopx.store import codec
from loopx.store.codec import Commit

TodoFilter = Annotated[str | None, "Only about this todo.", values.identifier]
Kind = Annotated[str | None, "Only this event, such as turn.reported, or family, such as gate.", values.label]
Since = Annotated[str | None, "Only from this time on, or this long ago, such as 12h.", values.label]
Until = Annotated[str | None, "Only up to this time.", values.label]
Before = Annotated[int | None, "Only before this revision: the last page's `next_before`.", values.between(1)]


@command
def history(
    ctx: Context,
    *,
    todo_id: TodoFilter = None,
    kind: Kind = None,
    since: Since = None,
    until: Until = None,
    before: Before = None,
    limit: Limit = 20,
) -> Result:
    """List what happened, newest first. --agent-id keeps one agent's events.

    Example: loopx history --kind turn --since 12h
    """
    return _page(ctx, "events", _event, todo_id, kind, since, until, before, limit)


@command
def evidence(
    ctx: Context,
    *,
    todo_id: TodoFilter = None,
    kind: Kind = None,
    since: Since = None,
    until: Until = None,
    before: Before = None,
    limit: Limit = 10,
) -> Result:
    """List reports and check results with their receipts, newest first. --agent-id keeps one agent's.

    Example: loopx evidence --todo-id todo-1
    """
    return _page(ctx, "evidence", _evidence, todo_id, kind, since, until, before, limit)


def _heading(commit: Commit) -> Result:
    return {
        "revision": commit["rev"],
        "at": values.iso(commit["at"]),
        "actor": commit["actor"],
        "event": commit["event"],
        "subject": commit.get("subject"),
    }


def _event(tx: Transaction, commit: Commit) -> Result:
    detail = dict(commit.get("detail", {}))
    if "decision" in detail:
        detail["reason_code"] = detail.pop("decision")["verdict"]["reason_code"]
    if "choice" in detail:
        detail["outcome"] = detail.pop("choice")["result"]["who"]
    if "check" in detail:
        detail["check"] = "passed" if detail["check"]["passed"] else "failed"
    if "evidence" in detail:
        detail["evidence"] = values.cut(detail["evidence"], 160)
    return _heading(commit) | detail


def _evidence(tx: Transaction, commit: Commit) -> Result | None:
    detail = commit.get("detail", {})
    if not ("evidence" in detail or "check" in detail or commit["event"] == "turn.abandoned"):
        return None
    entry: Result = _heading(commit) | detail
    if name := detail.get("turn_instance_id"):
        turn = tx.state.turns.require(name)
        entry |= {
            "tokens": turn.tokens,
            "cost_usd": turn.cost_usd,
            "receipts": turns.receipts(tx.state, turn),
        }
    return entry


def _moment(text: str | None, flag: str, now: float) -> float | None:
    with values.about(flag):
        return (
            None
            if text is None
            else now - values.duration(text)
            if text[-1] in "smhd"
            else values.instant(text)
        )


def _page(
    ctx: Context,
    name: str,
    describe: Callable[[Transaction, Commit], Result | None],
    todo_id: str | None,
    kind: str | None,
    since: str | None,
    until: str | None,
    before: int | None,
    limit: int,
) -> Result:
    entries: list[Result] = []
    with ctx.read() as tx:
        start, end = _moment(since, "--since", tx.now) or 0, _moment(until, "--until", tx.now) or float("inf")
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
    more = len(entries) > limit
    return {
        "ok": True,
        name: entries[:limit],
        "next_before": entries[limit - 1]["revision"] if more else None,
    }
