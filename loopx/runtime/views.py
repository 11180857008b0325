"""Records as JSON for people and programs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from loopx.control_plane.model.records import Gate, Goal, Lease, Lesson, Message, Monitor, Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, iso, optional_iso
from loopx.control_plane.transitions import quota
from loopx.runtime.transaction import Transaction
from loopx.store.codec import decode_rows

if TYPE_CHECKING:
    from loopx.runtime.results.goals import GoalView, TodoCounts
    from loopx.runtime.results.memory import LessonView
    from loopx.runtime.results.plans import PlanView, SectionView, SourceView
    from loopx.runtime.results.todos import LeaseView, TodoView
    from loopx.runtime.results.waiting import GateView, MessageView, MonitorView

EXCERPT_BYTES = 160


def excerpt(text: str) -> str:
    return cut(text, EXCERPT_BYTES)


def goal(one: Goal, root: str) -> "GoalView":
    return {
        "goal_id": one.goal_id,
        "objective": one.objective,
        "created_at": iso(one.created_at),
        "status": one.status,
        "root": root,
        "plan": one.plan or None,
        "unordered": one.unordered,
        "branch": one.branch or None,
        "compute": one.compute,
        "window_hours": one.window_hours,
        "allowed_slots": quota.allowed_slots(one),
        "max_turns": one.max_turns,
        "max_tokens": one.max_tokens,
        "max_cost_usd": one.max_cost_usd,
        "deadline": optional_iso(one.deadline),
        "verify": one.verify,
        "check_timeout": one.check_timeout,
        "repeat_limit": one.repeat_limit,
        "tool_repeat_limit": one.tool_repeat_limit,
        "stall_limit": one.stall_limit,
        "goal_stall_limit": one.goal_stall_limit,
        "todo_turn_limit": one.todo_turn_limit,
        "unchanged_limit": one.unchanged_limit,
        "agent_work_limit": one.agent_work_limit,
    }


def todo_counts(state: State) -> "TodoCounts":
    return {"open": len(state.todos), "done": state.totals.done, "cancelled": state.totals.cancelled}


def todo(one: Todo) -> "TodoView":
    return {
        "todo_id": one.todo_id,
        "text": one.text,
        "priority": one.priority,
        "created_at": iso(one.created_at),
        "status": one.status,
        "added_by": one.added_by,
        "owners_text": one.owner_terms.get("text"),
        "after": list(one.after),
        "cancelled_after": list(one.cancelled_after),
        "is_optional": one.is_optional,
        "verify": one.verify,
        "verify_by_agent": one.verify_by_agent,
        "required_capabilities": list(one.required_capabilities),
        "target_capabilities": list(one.target_capabilities),
        "granted_capabilities": list(one.granted_capabilities),
        "write_scopes": list(one.write_scopes),
        "claimed_by": one.claimed_by,
        "excluded_agents": list(one.excluded_agents),
        "not_before": optional_iso(one.not_before),
        "closed_at": optional_iso(one.closed_at),
        "evidence": one.evidence,
        "proof": one.proof if one.status == "done" else None,
        "flags": list(one.flags),
        "commit": one.commit,
    }


def _sections(sections: Iterable[Sequence[str]]) -> "list[SectionView]":
    return [{"title": title, "text": text} for title, text in sections]


def plans(state: State) -> "list[PlanView]":
    return [
        {"file": name, "title": one.title, "preamble": one.preamble, "context": _sections(one.context)}
        for name, one in state.plan_documents.items()
    ]


def source(state: State, todo_id: str) -> "SourceView | None":
    """Where in which plan a todo stands."""
    if (found := state.plan_item(todo_id)) is None:
        return None
    name, item = found
    return {
        "file": f"{name}/{item.file}" if item.file else name,
        "line": item.line if item.line and not item.removed_at else None,
        "headings": _sections(state.plan_documents[name].sections[index] for index in item.sections),
        "whole_text": item.long_text or None,
    }


def lesson(one: Lesson) -> "LessonView":
    return {
        "lesson_id": one.lesson_id,
        "text": one.text,
        "added_at": iso(one.added_at),
        "added_by": one.added_by,
    }


def lease(one: Lease) -> "LeaseView":
    return {
        "agent_id": one.agent_id,
        "version": one.version,
        "expires_at": iso(one.expires_at),
        "write_scopes": list(one.write_scopes),
        "turn_instance_id": one.turn_instance_id,
    }


def gate(one: Gate) -> "GateView":
    return {
        "gate_id": one.gate_id,
        "question": one.question,
        "blocks": list(one.blocks),
        "blocks_agents": list(one.blocks_agents),
        "is_global": one.is_global,
        "cause": one.cause,
        "asked_at": optional_iso(one.asked_at),
        "decision": one.decision,
        "text": one.text,
    }


def monitor(one: Monitor) -> "MonitorView":
    return {
        "monitor_id": one.monitor_id,
        "text": one.text,
        "cadence": one.cadence,
        "due_at": iso(one.due_at),
        "probe": one.probe,
        "on_change": one.on_change,
        "expires_at": optional_iso(one.expires_at),
        "watch_only": one.watch_only,
        "unchanged_limit": one.unchanged_limit,
        "result": one.result,
        "unchanged": one.unchanged,
        "failures": one.failures,
        "added_by": one.added_by,
    }


def message(one: Message) -> "MessageView":
    return {
        "message_id": one.message_id,
        "text": one.text,
        "sent_at": iso(one.sent_at),
        "status": one.status,
        "reply": one.reply,
    }


def archived(tx: Transaction, table: str) -> Iterator[Any]:
    """A table's archived records, the latest first. This reads the journal backward as far as needed."""
    seen = set(tx.ledger.rows(table))
    for commit in tx.ledger.commits(newest_first=True):
        for key, record in reversed(decode_rows(table, commit.get("archive", {}).get(table, {})).items()):
            if key not in seen:
                seen.add(key)
                yield record
