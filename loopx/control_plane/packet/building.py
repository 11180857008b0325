"""The packet: every field is derived from the one verdict, so no two can disagree."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import orjson

from loopx.control_plane.interpreters.derived_gates import open_gates
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.records import PLAN, Gate, Goal, Message, Monitor, Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, iso
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.packet import notices, program, scheduler
from loopx.control_plane.packet.steps import Caller, next_effect
from loopx.control_plane.transitions import guard, quota, turns

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Packet

SCHEMA_VERSION = 1
MOST_BYTES = 7900
TARGET_BYTES = 2950  # under 3,000 with room for what a command adds


class Room(NamedTuple):
    """How much a packet may show: bytes of the task's text, bytes of other texts, items in a list."""

    task: int
    text: int
    items: int


class Facts(NamedTuple):
    """What takes a scan to find, and is the same in every room."""

    gates: list[Gate]
    standing: list[notices.Notice]
    notify: bool
    blocked: list[Todo]
    hint: dict[str, Any]


ROOMS = (Room(1000, 300, 3), Room(500, 160, 2), Room(300, 100, 1), Room(160, 60, 1))
LAST_RESORT = Room(20, 10, 1)  # for ids, paths and escapes that are all at their limits
LANES = {
    "inbox_message": "inbox",
    "monitor_due": "continuous_monitor",
    "monitors_quiet": "continuous_monitor",
    "settlement_unfinished": "control_plane_recovery",
    "capability_missing": "control_plane_recovery",
    "plan_stuck": "control_plane_recovery",
}
ADVICE = {
    "goal_closed": "Stop. The goal is finished.",
    "goal_paused": "Stop until the owner resumes the goal.",
    "turn_settled": "Ask again without this turn id.",
    "settlement_unfinished": "Run the spend step. It needs no model.",
    "turn_in_progress": "If that turn is yours, resume or settle it. Otherwise wait.",
    "budget_exhausted": "Do no work. The owner can raise the budget.",
    "quota_wait": "Do no work until next_eligible_at.",
    "inbox_message": "Act on the message, then settle done with your reply as the evidence.",
    "goal_gated": "Do no work until the owner answers.",
    "monitor_due": "Look, then report the result. Use the same words when nothing has changed.",
    "todo_runnable": "Work on the todo, then settle: done, progress, no-progress or blocked.",
    "capability_missing": "Make the missing capability work, not the todo. Settle done when it does.",
    "plan_stuck": "Rewrite, split or cancel what is stuck, or ask the owner. Then settle done.",
    "owner_needed": "Do no work until the owner answers.",
    "work_waiting": "Do no work until the next wake.",
    "monitors_quiet": "Do no work until the next wake.",
    "plan_empty": "Settle done with --next-todo for more work, or --no-follow-up if the objective is met.",
    "todo_unavailable": "Ask again without --todo-id.",
}


def packet(situation: Situation, verdict: Verdict, caller: Caller, begin: Sequence[str]) -> "Packet":
    """The fullest packet that fits. `begin` is a fresh turn id and the flags to open it with."""
    state, now = situation.state, situation.now
    found = open_gates(state, now, caller.capabilities)
    gates = [verdict.gate] if verdict.gate else []
    gates += [gate for gate in found.values() if gate != verdict.gate]
    standing = notices.standing(state, caller, gates, now)
    facts = Facts(
        gates,
        standing,
        bool(notices.untold(state, standing, now)),
        _blocked_by_capability(situation),
        scheduler.hint(situation, verdict, codex_app=caller.codex_app),
    )
    for room in ROOMS:
        result = _fill(situation, verdict, caller, begin, facts, room)
        if (size := len(orjson.dumps(result))) <= TARGET_BYTES:
            break
    if size > MOST_BYTES:
        result = _fill(situation, verdict, caller, begin, facts, LAST_RESORT)
    return cast("Packet", result)


def _fill(
    situation: Situation, verdict: Verdict, caller: Caller, begin: Sequence[str], facts: Facts, room: Room
) -> dict[str, Any]:
    state, now, row, runs = situation.state, situation.now, verdict.row, verdict.should_run
    gates, standing, notify, blocked, hint = facts
    work = _work(state, verdict, caller, room) if runs else None
    on_todo = work is not None and "todo_id" in work
    steps = [
        *program.host_steps(situation, verdict, caller, hint, notify=notify, most=room.items),
        *program.turn_steps(situation, verdict, caller, gates[: room.items], begin),
    ]
    return {
        "ok": True,
        "should_run": runs,
        "decision": row.decision,
        "effective_action": row.effective_action,
        "state": row.state,
        "turn": _turn(state, caller) if runs else None,
        "reason_code": verdict.code,
        "reason": cut(verdict.reason, max(room.text, 120)),
        "recommended_action": ADVICE[verdict.code],
        "goal_id": caller.goal_id,
        "agent_id": caller.agent_id,
        "objective": cut(state.goal.objective, room.text),
        "schema_version": SCHEMA_VERSION,
        "selected_todo": work if on_todo else None,
        "subject": None if on_todo else work,
        "quota": quota.report(state, now, verdict.until if verdict.code == "quota_wait" else None),
        "capability_gate": _capability_gate(situation, verdict, blocked, room),
        "work_lane_contract": {
            "lane": LANES.get(verdict.code, "advancement_task"),
            "obligation": row.effective_action if runs else "none",
            "must_attempt_work": runs,
        },
        "interaction_contract": {
            "mode": "deliver" if runs else "user_gate" if row.decision == "gate" else "quiet",
            "user_channel": {
                "action_required": bool(standing),
                "notify": "NOTIFY" if notify else "DONT_NOTIFY",
                "actions": [
                    {"id": notice.key, "text": cut(notice.text, room.text)}
                    for notice in standing[: room.items]
                ],
                "total": len(standing),
            },
            "agent_channel": {"must_attempt": runs, "delivery_allowed": runs, "quiet_noop_allowed": not runs},
        },
        "scheduler_hint": hint,
        "episode": episode_facts(state, _episode_subject(verdict), room),
        "next_effect": next_effect(steps),
    }


def _turn(state: State, caller: Caller) -> dict[str, str] | None:
    turn = state.turn_of(caller.agent_id)
    return turn and {
        "turn_instance_id": turn.turn_instance_id,
        "effect_id": turns.identity(state, turn).effect_id,
        "expires_at": iso(state.expiry(turn)),
    }


def _work(state: State, verdict: Verdict, caller: Caller, room: Room) -> dict[str, Any]:
    """What the turn is about."""
    subject = verdict.subject or PLAN
    record = state.record_of(subject)
    work: dict[str, Any]
    if isinstance(record, Todo):
        lister, work = ["todo", "show", subject], {"todo_id": subject, "priority": record.priority}
    elif isinstance(record, Message):
        lister, work = ["inbox", "list"], {"kind": "message", "id": record.message_id}
    elif isinstance(record, Monitor):
        lister = ["monitor", "list"]
        work = {"kind": "monitor", "id": record.monitor_id, "last_result": cut(record.result, room.text)}
    else:
        lister, work = (
            ["todo", "list"],
            {"kind": "plan", "id": PLAN, "stuck": list(verdict.concerns[: room.items])},
        )
    if isinstance(checked := record or state.goal, Todo | Goal):
        work["verify"] = checked.verify and cut(checked.verify, room.text)
    text = record.text if record else verdict.reason
    work["text"] = cut(text, room.task)
    if work["text"] != text:
        work |= {"text_bytes": len(text.encode()), "more": caller.command(*lister)}
    answers = _answers(state, subject, caller.agent_id)
    work["gate_answers"] = [
        {"question": cut(question, room.text), "decision": decision, "text": cut(answer, room.task)}
        for question, decision, answer in answers[-room.items :]
    ]
    if [shown["text"] for shown in work["gate_answers"]] != [answer[2] for answer in answers]:
        work |= {"gate_answers_total": len(answers), "more_answers": caller.command("gate", "list", "--all")}
    work["attempts"] = [
        {"outcome": outcome, "evidence": cut(evidence, room.text)}
        for outcome, evidence in state.guard(_episode_subject(verdict)).attempts[-room.items :]
    ]
    return work


def _answers(state: State, subject: str, agent_id: str) -> list[list[str]]:
    """Answers that this agent has not yet worked under, then all that were about this subject."""
    own = [list(answer) for answer in state.guard(subject).answers]
    unseen = (g for g in state.answers.values() if g.answer_number > state.agent(agent_id).answers_seen)
    others = ([gate.question, gate.decision or "", gate.text] for gate in unseen)
    return [answer for answer in others if answer not in own] + own


def _episode_subject(verdict: Verdict) -> str:
    """A replan needs to see what was tried on the work that is stuck."""
    return verdict.concerns[0] if verdict.code == "plan_stuck" else verdict.subject or PLAN


def episode_facts(state: State, subject: str, room: Room = ROOMS[0]) -> dict[str, Any]:
    signals = guard.signals(state, subject)
    avoid = dict.fromkeys(cut(action, room.text) for signal in signals for action in signal.avoid)
    scores = state.memory.scores(guard.GOAL_CONTEXT) | state.memory.scores(subject)
    strongest = sorted(scores.items(), key=lambda item: -abs(item[1]))[: room.items + 1]
    return {
        "since_progress": state.episode(subject).since_progress,
        "stalls": state.guard(subject).stalls,
        "signals": [
            {"kind": s.kind, "message": cut(s.message, room.text)} for s in signals[: room.items + 1]
        ],
        "avoid": list(avoid)[: room.items + 1],
        "memory": {cut(key, room.text): score for key, score in strongest},
    }


def _blocked_by_capability(situation: Situation) -> list[Todo]:
    covers = situation.capabilities.issuperset
    needy = (
        t
        for t in situation.state.todos.values()
        if t.required_capabilities and not covers(t.required_capabilities)
    )
    return sorted(todo for todo in needy if situation.is_ready(todo) and situation.missing(todo))


def _capability_gate(
    situation: Situation, verdict: Verdict, blocked: list[Todo], room: Room
) -> dict[str, Any]:
    action = "run" if verdict.should_run else "skip"
    if verdict.code == "capability_missing":
        action = "repair_bridge"
    elif verdict.gate and verdict.concerns:
        action = "ask_owner"
    todo = situation.state.todos.get(verdict.subject or "") if action != "skip" else None
    return {
        "action": action,
        "required": list(todo.required_capabilities[: 2 * room.items]) if todo else [],
        "missing": situation.missing(todo)[: 2 * room.items] if todo else [],
        "blocked_candidates": [
            {"todo_id": todo.todo_id, "missing": situation.missing(todo)[: 2 * room.items]}
            for todo in blocked[: room.items]
        ],
        "blocked_total": len(blocked),
    }
