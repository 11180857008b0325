"""`status` and `notify`: what the owner sees."""

from collections.abc import Sequence
from typing import Annotated

from loopx.control_plane.interpreters.admission import foreseen_gates
from loopx.control_plane.interpreters.decision import decide
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.values import cut, iso, optional_iso
from loopx.control_plane.model.verdict import Request
from loopx.control_plane.packet import notices
from loopx.control_plane.packet.notices import Notice
from loopx.control_plane.packet.steps import next_effect
from loopx.control_plane.transitions import guard, monitors, quota
from loopx.runtime.context import Context, Result, Transaction
from loopx.runtime.options import Capabilities
from loopx.runtime.signature import command
from loopx.runtime.views import brief

SHOWN = 5
MOST_IN_A_MESSAGE = 20


def _standing(tx: Transaction, capabilities: Sequence[str]) -> list[Notice]:
    waiting = foreseen_gates(tx.state, tx.now, capabilities)
    return notices.standing(tx.state, tx.caller(), waiting.values(), tx.now)


@command
def notify(ctx: Context, *, available_capability: Capabilities = ()) -> Result:
    """Tell the owner what they have not been told: through LOOPX_NOTIFY_URL, or else by printing it.

    Example: loopx notify
    """
    from loopx.channels import apprise_urls as channel

    with ctx.read() as tx:
        standing = _standing(tx, available_capability)
        due = notices.untold(tx.state, standing, tx.now)
    shown = [notice._replace(text=cut(notice.text, 4200)) for notice in due[:MOST_IN_A_MESSAGE]]
    url = channel.configured_url() if due else None
    if url and not ctx.dry_run:
        lines = [f"{notice.text}\n{notice.command or ''}".strip() for notice in shown]
        lines += [f"And {len(due) - len(shown)} more: see `loopx status`."] * (len(due) > len(shown))
        channel.deliver(url, f"loopx: {ctx.goal_id}", "\n\n".join(lines))
    if due and (url or not ctx.driver_turn):  # what the driver's agent prints, no owner reads
        with ctx.write() as tx:
            notices.mark_told(tx.state, standing, due, tx.now)
            tx.commit("owner.notified", text=brief(due[0].text), count=len(due))
    return {
        "ok": True,
        "goal_id": ctx.goal_id,
        "channel": "apprise" if url else "print",
        "delivered": len(due),
        "notices": [notice._asdict() for notice in shown],
        "next_effect": next_effect([]),
    }


@command
def status(
    ctx: Context,
    *,
    available_capability: Capabilities = (),
    watch: Annotated[bool, "Keep the screen live until Ctrl-C. Text only."] = False,
) -> Result:
    """Show what needs you, what happened and what it cost, for one goal or all.

    Example: loopx status
    """
    found = []
    for one in ctx.each_goal():
        with one.read() as tx:
            # In this order: foreseeing gates finishes expired turns in the draft.
            found.append(_summary(tx, available_capability) | _needs(tx, available_capability))
    found.sort(key=lambda goal: (not goal["needs_owner"], goal["status"] == "closed"))
    return {"ok": True, "goals": found, "total": len(found)}


def _needs(tx: Transaction, capabilities: Sequence[str]) -> Result:
    needs = _standing(tx, capabilities)
    goal = tx.state.goal
    if goal.status == "paused" or (goal.status == "active" and not goal.compute):
        needs.insert(0, Notice("paused", "paused", "The goal is paused.", tx.caller().resume(goal).command))
    shown = [{**notice._asdict(), "text": cut(notice.text, 400)} for notice in needs[:SHOWN]]
    return {"needs_owner": shown, "needs_owner_total": len(needs)}


def _summary(tx: Transaction, capabilities: Sequence[str]) -> Result:
    state, now, goal, totals = tx.state, tx.now, tx.state.goal, tx.state.totals
    verdict = decide(Situation(state, Request(None, capabilities), now))
    polls = [m.due_at for m in state.monitors.values() if monitors.is_live(m, now)]
    until = verdict.until or (min(polls) if polls and verdict.code == "monitors_quiet" else None)
    watched = dict.fromkeys([*state.leases, *filter(None, [verdict.subject]), *state.guards])
    signals = [(name, signal) for name in list(watched)[:50] for signal in guard.signals(state, name)]
    record = state.record_of(verdict.subject or "")
    return {
        "goal_id": goal.goal_id,
        "objective": brief(goal.objective),
        "status": goal.status,
        "now": iso(now),
        "state": verdict.row.state,
        "should_run": verdict.should_run,
        "reason": brief(verdict.reason),
        "next": brief(record.text) if record and verdict.should_run else None,
        "until": optional_iso(until),
        "todos": {"open": len(state.todos), "done": totals.done, "cancelled": totals.cancelled},
        "holders": [
            {
                "agent_id": lease.agent_id,
                "subject": subject,
                "text": brief(held.text) if (held := state.record_of(subject)) else "",
                "expires_at": iso(lease.expires_at),
            }
            for subject, lease in list(state.leases.items())[:SHOWN]
        ],
        "holders_total": len(state.leases),
        "monitors": len(state.monitors),
        "unanswered_messages": len(state.messages),
        "quota": quota.report(state, now, verdict.until if verdict.code == "quota_wait" else None),
        "used": quota.used(state),
        "limits": {"turns": goal.max_turns, "tokens": goal.max_tokens, "cost_usd": goal.max_cost_usd},
        "recent_outcomes": totals.recent,
        "latest_turns": [
            {
                "at": iso(at),
                "agent_id": agent_id,
                "subject": subject,
                "outcome": outcome,
                "evidence": evidence,
            }
            for at, agent_id, subject, outcome, evidence in reversed(list(state.reports.values()))
        ],
        "signals": [
            {"subject": name, "kind": s.kind, "message": brief(s.message)} for name, s in signals[:SHOWN]
        ],
    }
