"""The parts of a packet that describe the work: its subject, its episode and its capabilities."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.records import PLAN, Answer, Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, cut_middle
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.packet.steps import Caller
from loopx.control_plane.transitions import gates, guard
from loopx.control_plane.transitions.subjects.kinds import is_open, kind_of

if TYPE_CHECKING:
    from loopx.control_plane.shapes import CapabilityGate, EpisodeFacts, SelectedTodo, Subject, Work


class Size(NamedTuple):
    """How much a packet may show."""

    task_bytes: int
    text_bytes: int  # of any other text
    items: int


FULL_SIZE = Size(1000, 300, 3)


def describe(
    state: State, verdict: Verdict, caller: Caller, size: Size
) -> "tuple[SelectedTodo | None, Subject | None]":
    """What the turn is about. One of the two is None."""
    subject = verdict.subject or PLAN
    kind = kind_of(subject)
    about = kind.describe(state, subject, verdict)
    work = _history(state, verdict, caller, size, cut(about.text, size.task_bytes))
    if work["text"] != about.text:
        work["text_bytes"], work["more"] = len(about.text.encode()), caller.command(*about.show)
    check = cut(about.checks[0], size.text_bytes) if about.checks else None
    if about.priority:
        return {"todo_id": subject, "priority": about.priority, "verify": check, **work}, None
    # mypy wants every optional key accounted for in what is unpacked; those are set below.
    other: Subject = {"kind": kind.name, "id": kind.id_of(subject), **work}  # type: ignore[typeddict-item]
    if about.checks is not None:
        other["verify"] = check
    if about.stuck is not None:
        other["stuck"] = list(about.stuck[: size.items])
    if about.last_result is not None:
        other["last_result"] = cut(about.last_result, size.text_bytes)
    return None, other


def _history(state: State, verdict: Verdict, caller: Caller, size: Size, text: str) -> "Work":
    answers = answers_for(state, verdict, caller.agent_id)
    attempts = state.guard(episode_subject(verdict)).attempts
    work: Work = {
        "text": text,
        "gate_answers": [
            {
                "question": cut(answer["question"], size.text_bytes),
                "decision": answer["decision"],
                "text": cut(answer["text"], size.task_bytes),
            }
            for answer in answers[-size.items :]
        ],
        "attempts": [
            {"outcome": attempt["outcome"], "evidence": cut_middle(attempt["evidence"], size.text_bytes)}
            for attempt in attempts[-size.items :]
        ],
    }
    if [shown["text"] for shown in work["gate_answers"]] != [answer["text"] for answer in answers]:
        work["gate_answers_total"] = len(answers)
        work["more_answers"] = caller.command("gate", "list", "--all")
    return work


def answers_for(state: State, verdict: Verdict, agent_id: str) -> list[Answer]:
    """General answers that this agent has not yet worked under, then all that were about this work."""
    about = dict.fromkeys([verdict.subject or PLAN, *verdict.stuck[:1]])
    own = [answer for subject in about for answer in state.guard(subject).answers]
    unseen = (
        gate for gate in state.answers.values() if gate.answer_number > state.agent(agent_id).answers_seen
    )
    # An answer about another open todo waits for that todo's turn.
    general = [
        gates.as_answer(gate)
        for gate in unseen
        if gate.is_global
        or gate.blocks_agents
        or not any(name != PLAN and is_open(state, name) for name in gate.blocks)
    ]
    return [answer for answer in general if answer not in own] + own


def episode_subject(verdict: Verdict) -> str:
    """A replan needs to see what was tried on the work that is stuck."""
    return verdict.stuck[0] if verdict.stuck else verdict.subject or PLAN


def episode_facts(state: State, subject: str, size: Size = FULL_SIZE) -> "EpisodeFacts":
    signals, most = guard.signals(state, subject), size.items + 1
    avoid = dict.fromkeys(cut(action, size.text_bytes) for signal in signals for action in signal.avoid)
    scores = state.memory.scores(guard.GOAL_CONTEXT) | state.memory.scores(subject)
    strongest = sorted(scores, key=lambda action: -abs(scores[action]))[:most]
    return {
        "since_progress": state.episode(subject).since_progress,
        "stalls": state.guard(subject).stalls,
        "signals": [
            {"kind": one.kind, "message": cut(one.message, size.text_bytes)} for one in signals[:most]
        ],
        "avoid": list(avoid)[:most],
        "memory": {cut(action, size.text_bytes): scores[action] for action in strongest},
    }


def blocked_by_capability(situation: Situation) -> list[Todo]:
    covers = situation.capabilities.issuperset
    return sorted(
        todo
        for todo in situation.state.todos.values()
        if todo.required_capabilities
        and not covers(todo.required_capabilities)
        and situation.is_ready(todo)
        # The first test is the usual case, and much quicker.
        and (not (todo.target_capabilities or todo.granted_capabilities) or situation.missing(todo))
    )


def capability_gate(
    situation: Situation, verdict: Verdict, blocked: list[Todo], size: Size
) -> "CapabilityGate":
    action: Literal["run", "repair_bridge", "ask_owner", "skip"] = "run" if verdict.should_run else "skip"
    if verdict.missing:
        action = "repair_bridge" if verdict.should_run else "ask_owner"
    todo = situation.state.todos.get(verdict.subject or "") if action != "skip" else None
    most = 2 * size.items
    return {
        "action": action,
        "required": list(todo.required_capabilities[:most]) if todo else [],
        "missing": situation.missing(todo)[:most] if todo else [],
        "blocked_candidates": [
            {"todo_id": one.todo_id, "missing": situation.missing(one)[:most]}
            for one in blocked[: size.items]
        ],
        "blocked_total": len(blocked),
    }
