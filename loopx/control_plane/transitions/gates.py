"""Questions for the owner, and what an answer does."""

from loopx.control_plane.model.records import OWNER_CAPABILITIES, PLAN, Gate, Message, Monitor, Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut
from loopx.control_plane.transitions import goals, guard, monitors, todos

KEPT_ANSWERS = 20
GRANTING = ("capability", "repair_failed", "absent_agent")  # words alone must not approve these


def ask(state: State, gate: Gate, now: float) -> tuple[Gate, bool]:
    """Open a gate, or find the same one open. Returns it, and whether it is new."""
    for other in state.gates.values():
        same_scope = (set(other.blocks), set(other.blocks_agents)) == (
            set(gate.blocks),
            set(gate.blocks_agents),
        )
        if same_scope and (other.question, other.is_global) == (gate.question, gate.is_global):
            return other, False
    gate = gate._replace(gate_id=state.new_id("gate"), asked_at=now)
    state.gates[gate.gate_id] = gate
    state.touch(now, plan=True)
    return gate, True


def answer(state: State, gate: Gate, decision: str, text: str, now: float) -> Gate:
    gate = gate._replace(decision=decision, text=text, answer_number=state.add("answers"))
    state.gates.archive(gate.gate_id, gate)
    state.told.pop(gate.gate_id, None)
    # Longer than any packet shows, so that a packet can tell that there is more.
    brief = gate._replace(question=cut(gate.question, 1000), text=cut(text, 1100), blocks=gate.blocks[:5])
    state.answers[str(gate.answer_number)] = brief
    state.answers.pop(str(gate.answer_number - KEPT_ANSWERS), None)
    for subject in gate.blocks:
        if decision == "rejected":
            _drop(state, subject, f"Rejected by the owner: {text or gate.question}", now)
        elif state.is_open(subject):
            _unblock(state, brief, subject, now)
    if decision == "rejected" and (gate.is_global or gate.blocks_agents):
        _drop(state, PLAN, "", now)
    if state.guard(PLAN).stalls:
        guard.clear(state, PLAN)
    state.set_totals(stalls=0)
    state.touch(now)
    return gate


def _unblock(state: State, gate: Gate, subject: str, now: float) -> None:
    old = state.guard(subject)
    answers = [*old.answers, [gate.question, gate.decision, gate.text]][-KEPT_ANSWERS:]
    guard.clear(state, subject, turns=0, approvals=old.approvals + 1, answers=answers)
    if todo := state.todos.get(subject):
        required = set(todo.required_capabilities)
        if gate.cause == "capability":
            todos.grant(state, required & OWNER_CAPABILITIES, [todo])
        elif gate.cause == "repair_failed":
            todos.grant(state, required - OWNER_CAPABILITIES, [todo])
        elif gate.cause == "absent_agent":
            freed = todo._replace(claimed_by=None) if todo.claimed_by else todo._replace(excluded_agents=())
            todos.update(state, todo, freed, now)
        elif gate.cause == "stuck":
            after = [other for other in todo.after if other not in todo.cancelled_after]
            todos.update(state, todo, todo._replace(after=after), now)
    elif isinstance(monitor := state.record_of(subject), Monitor):
        state.monitors[monitor.monitor_id] = monitor._replace(unchanged=0)


def _drop(state: State, subject: str, why: str, now: float) -> None:
    record = state.record_of(subject)
    if isinstance(record, Todo):
        todos.close(state, record, "cancelled", why, now)
    elif isinstance(record, Message):
        state.messages.archive(record.message_id, record._replace(status="withdrawn"))
        guard.retire(state, subject)
    elif isinstance(record, Monitor):
        monitors.remove(state, record, now)
    elif subject == PLAN and state.goal.status == "active":
        goals.set_status(state, "paused", now)
