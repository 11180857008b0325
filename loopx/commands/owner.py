"""`status`, `report` and `notify`: what the owner sees."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.interpreters.decision import decide
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model import values
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, iso, optional_iso
from loopx.control_plane.model.verdict import Request
from loopx.control_plane.packet.steps import next_effect
from loopx.control_plane.transitions import guard, monitors, quota
from loopx.control_plane.transitions.subjects.kinds import text_of
from loopx.errors import usage
from loopx.runtime import views
from loopx.runtime.context import Context
from loopx.runtime.options import Capabilities
from loopx.runtime.reporting import needs
from loopx.runtime.reporting.titles import Titles
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction
from loopx.runtime.views import excerpt

if TYPE_CHECKING:
    from loopx.runtime.results.base import PlainText
    from loopx.runtime.results.notices import Notified
    from loopx.runtime.results.report import GoalReport, PageWritten
    from loopx.runtime.results.status import GoalStatusView, Holder, LatestTurn, StatusShown, SubjectSignal

SHOWN = 5


@command
def notify(ctx: Context, *, available_capability: Capabilities = ()) -> "Notified":
    """Tell the owner what they have not been told: by chat and LOOPX_NOTIFY_URL, or else by printing it.

    Example: loopx notify
    """
    from loopx.runtime import delivery

    delivered = delivery.deliver(ctx, available_capability)
    return {
        "ok": True,
        "goal_id": ctx.goal_id,
        "channel": delivered.channel,
        "delivered": len(delivered.notices),
        "notices": [needs.view(notice) for notice in delivered.notices],
        "next_effect": next_effect([]),
    }


@command
def status(
    ctx: Context,
    *,
    available_capability: Capabilities = (),
    watch: Annotated[bool, "Keep the screen live until Ctrl-C. Text only."] = False,
) -> "StatusShown":
    """Show what needs you, what happened and what it cost, for one goal or all.

    Example: loopx status
    """
    found = []
    for one in ctx.each_goal():
        with one.read() as tx:
            found.append(_summary(tx, available_capability))
    found.sort(key=lambda goal: (not goal["needs_owner"], goal["status"] == "closed"))
    return {"ok": True, "goals": found, "total": len(found)}


@command
def report(
    ctx: Context,
    *,
    markdown: Annotated[bool, "Print it as Markdown, for a pull request."] = False,
    html: Annotated[
        str | None, "Write it to this file as one page, with diffs and transcripts.", values.system_text
    ] = None,
    available_capability: Capabilities = (),
) -> "GoalReport | PlainText | PageWritten":
    """Say what needs you, what landed with which proof, why the work stopped and what it cost.

    Example: loopx report --html report.html
    """
    from loopx.runtime.reporting import report as facts
    from loopx.runtime.reporting.turn_log import TurnLog, stories

    if markdown and html:
        raise usage("give only one of --markdown and --html")
    if html and ctx.driven:
        ctx.require_owner("have the driver write a file")
    with ctx.read() as tx:
        log, turns = TurnLog(tx), list(stories(tx))[::-1]
        found = facts.build(log, turns, available_capability)
        if markdown:
            from loopx.runtime.reporting.markdown import render

            return {"ok": True, "text": render(found)}
        if not html:
            return found
        from loopx.runtime.reporting import page

        page.require_writable(path := os.path.normpath(os.path.join(ctx.cwd, html)))
        if not ctx.dry_run:
            page.write(path, page.render(log, turns, found))
    return {"ok": True, "goal_id": ctx.goal_id, "html": path}


def _summary(tx: Transaction, capabilities: Sequence[str]) -> "GoalStatusView":
    state, now, goal = tx.state, tx.now, tx.state.goal
    verdict = decide(Situation(state, Request(None, capabilities), now)).verdict
    polls = [monitor.due_at for monitor in state.monitors.values() if monitors.is_live(monitor, now)]
    until = verdict.until or (min(polls) if polls and verdict.code == "monitors_quiet" else None)
    is_work = verdict.should_run and verdict.row.effective_action != "replan"
    next_text = text_of(state, verdict.subject) if is_work and verdict.subject else None
    needed, titles = needs.of_owner(tx, capabilities, SHOWN), Titles(state)
    return {
        "goal_id": goal.goal_id,
        "objective": excerpt(titles.mask(goal.objective)),
        "status": goal.status,
        "branch": goal.branch or None,
        "now": iso(now),
        "state": verdict.row.state,
        "should_run": verdict.should_run,
        "reason": excerpt(titles.mask(verdict.reason)),
        "next": titles.of_text(next_text, verdict.subject or "") if next_text else None,
        "until": optional_iso(until),
        "todos": views.todo_counts(state),
        "holders": _holders(state, titles),
        "holders_total": len(state.leases),
        "monitors": len(state.monitors),
        "unanswered_messages": len(state.messages),
        "quota": quota.report(state, now, verdict.until if verdict.code == "quota_wait" else None),
        "used": quota.used(state),
        "cost": needs.cost_facts(state),
        "limits": {"turns": goal.max_turns, "tokens": goal.max_tokens, "cost_usd": goal.max_cost_usd},
        "recent_outcomes": state.totals.recent,
        "latest_turns": _latest_turns(state, titles),
        "signals": _signals(state, titles, verdict.subject),
        "needs_owner": needed.first,
        "needs_owner_total": needed.total,
        "news": [cut(text, 400) for text in list(state.news.values())[-SHOWN:]],
        "news_total": len(state.news),
        "refused": list(state.refused),
    }


def _holders(state: State, titles: Titles) -> "list[Holder]":
    numbers = {turn.turn_instance_id: turn.number for turn in state.turns.values()}
    return [
        {
            "agent_id": lease.agent_id,
            "subject": lease.subject,
            "title": titles.of(lease.subject),
            "turn": numbers.get(lease.turn_instance_id or "") or None,
            "text": excerpt(titles.mask(text_of(state, lease.subject) or "")),
            "expires_at": iso(lease.expires_at),
        }
        for lease in list(state.leases.values())[:SHOWN]
    ]


def _latest_turns(state: State, titles: Titles) -> "list[LatestTurn]":
    return [
        {
            "number": turn.number or None,
            "at": iso(turn.at),
            "agent_id": turn.agent_id,
            "subject": turn.subject,
            "title": titles.of(turn.subject),
            "outcome": turn.outcome,
            "stalled": turn.stalled,
            "evidence": turn.evidence,
        }
        for turn in reversed(list(state.reports.values()))
    ]


def _signals(state: State, titles: Titles, next_subject: str | None) -> "list[SubjectSignal]":
    watched = dict.fromkeys([*state.leases, *filter(None, [next_subject]), *state.guards])
    found: list[SubjectSignal] = [
        {
            "subject": subject,
            "title": titles.of(subject),
            "kind": signal.kind,
            "message": excerpt(signal.message),
        }
        for subject in list(watched)[:50]
        for signal in guard.signals(state, subject)
    ]
    return found[:SHOWN]
