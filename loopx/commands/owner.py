"""`status` and `notify`: what the owner sees."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.interpreters.decision import decide
from loopx.control_plane.interpreters.derived_gates import foreseen_gates
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, iso, optional_iso
from loopx.control_plane.model.verdict import Request
from loopx.control_plane.packet import notices
from loopx.control_plane.packet.notices import Notice
from loopx.control_plane.packet.steps import next_effect
from loopx.control_plane.transitions import guard, monitors, quota
from loopx.control_plane.transitions.subjects.kinds import text_of
from loopx.runtime import runs, views
from loopx.runtime.context import Context
from loopx.runtime.options import Capabilities
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction
from loopx.runtime.views import brief

if TYPE_CHECKING:
    from loopx.runtime import results

SHOWN = 5


@command
def notify(ctx: Context, *, available_capability: Capabilities = ()) -> "results.Notified":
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
        "notices": [_notice(notice) for notice in delivered.notices],
        "next_effect": next_effect([]),
    }


def _notice(notice: Notice) -> "results.NoticeView":
    return {"key": notice.key, "kind": notice.kind, "text": notice.text, "command": notice.command}


@command
def status(
    ctx: Context,
    *,
    available_capability: Capabilities = (),
    watch: Annotated[bool, "Keep the screen live until Ctrl-C. Text only."] = False,
) -> "results.Status":
    """Show what needs you, what happened and what it cost, for one goal or all.

    Example: loopx status
    """
    found = []
    for one in ctx.each_goal():
        with one.read() as tx:
            found.append(_summary(tx, available_capability))
    found.sort(key=lambda goal: (not goal["needs_owner"], goal["status"] == "closed"))
    return {"ok": True, "goals": found, "total": len(found)}


def _needs(tx: Transaction, capabilities: Sequence[str]) -> tuple[list[Notice], int]:
    """The first of what needs the owner, and how much there is in all."""
    state, goal = tx.state, tx.state.goal
    gates = foreseen_gates(state, tx.now, capabilities)
    needs = notices.standing(state, tx.caller(), gates.gates.values(), tx.now)
    if goal.status == "paused" or (goal.status == "active" and not goal.compute):
        needs.insert(0, Notice("paused", "paused", "The goal is paused.", tx.caller().resume(goal).command))
    if goal.status == "active" and not state.alerts and (killed := runs.killed_run(tx.ctx, goal)):
        needs.insert(0, Notice("stopped", "stopped", killed.text, killed.command))
    return needs[:SHOWN], len(needs) + gates.unlisted


def _summary(tx: Transaction, capabilities: Sequence[str]) -> "results.GoalStatusView":
    state, now, goal = tx.state, tx.now, tx.state.goal
    verdict = decide(Situation(state, Request(None, capabilities), now)).verdict
    polls = [monitor.due_at for monitor in state.monitors.values() if monitors.is_live(monitor, now)]
    until = verdict.until or (min(polls) if polls and verdict.code == "monitors_quiet" else None)
    next_todo = text_of(state, verdict.subject) if verdict.should_run and verdict.subject else None
    needs, needs_total = _needs(tx, capabilities)
    return {
        "goal_id": goal.goal_id,
        "objective": brief(goal.objective),
        "status": goal.status,
        "now": iso(now),
        "state": verdict.row.state,
        "should_run": verdict.should_run,
        "reason": brief(verdict.reason),
        "next": brief(next_todo) if next_todo and verdict.row.effective_action != "replan" else None,
        "until": optional_iso(until),
        "todos": views.todo_counts(state),
        "holders": _holders(state),
        "holders_total": len(state.leases),
        "monitors": len(state.monitors),
        "unanswered_messages": len(state.messages),
        "quota": quota.report(state, now, verdict.until if verdict.code == "quota_wait" else None),
        "used": quota.used(state),
        "cost": {
            "unknown_turns": max(0, state.totals.turns - state.totals.priced_turns),
            "is_estimate": state.totals.has_estimates,
        },
        "limits": {"turns": goal.max_turns, "tokens": goal.max_tokens, "cost_usd": goal.max_cost_usd},
        "recent_outcomes": state.totals.recent,
        "latest_turns": _latest_turns(state),
        "signals": _signals(state, verdict.subject),
        "needs_owner": [_notice(notice._replace(text=cut(notice.text, 400))) for notice in needs],
        "needs_owner_total": needs_total,
        "news": [cut(text, 400) for text in list(state.news.values())[-SHOWN:]],
        "news_total": len(state.news),
        "refused": list(state.refused),
    }


def _holders(state: State) -> "list[results.Holder]":
    return [
        {
            "agent_id": lease.agent_id,
            "subject": lease.subject,
            "text": brief(text_of(state, lease.subject) or ""),
            "expires_at": iso(lease.expires_at),
        }
        for lease in list(state.leases.values())[:SHOWN]
    ]


def _latest_turns(state: State) -> "list[results.LatestTurn]":
    return [
        {
            "at": iso(turn.at),
            "agent_id": turn.agent_id,
            "subject": turn.subject,
            "outcome": turn.outcome,
            "stalled": turn.stalled,
            "evidence": turn.evidence,
        }
        for turn in reversed(list(state.reports.values()))
    ]


def _signals(state: State, next_subject: str | None) -> "list[results.SubjectSignal]":
    watched = dict.fromkeys([*state.leases, *filter(None, [next_subject]), *state.guards])
    found: list[results.SubjectSignal] = [
        {"subject": subject, "kind": signal.kind, "message": brief(signal.message)}
        for subject in list(watched)[:50]
        for signal in guard.signals(state, subject)
    ]
    return found[:SHOWN]
