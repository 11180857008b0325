"""Questions for the owner, and what an answer does."""

from loopx.control_plane.model.records import PLAN, Answer, Gate
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut
from loopx.control_plane.model.vocabulary import AnswerDecision, GateCause
from loopx.control_plane.transitions import guard, plan_edits, reviews
from loopx.control_plane.transitions.subjects.kinds import is_open, kind_of

KEPT_ANSWERS = 20
# Words alone must not approve these.
GRANTING: tuple[GateCause, ...] = ("capability", "repair_failed", "absent_agent", "plan_edit", "regressed")


def _scope(gate: Gate) -> tuple[set[str], set[str], bool]:
    return set(gate.blocks), set(gate.blocks_agents), gate.is_global


def ask(state: State, gate: Gate, now: float) -> tuple[Gate, bool]:
    """Open a gate, or find the same one open. Returns it, and whether it is new."""
    for other in state.gates.values():
        if other.question == gate.question and _scope(other) == _scope(gate):
            return other, False
    gate = gate._replace(gate_id=state.new_id("gate"), asked_at=now)
    state.gates[gate.gate_id] = gate
    state.touch(now, plan=True)
    return gate, True


def as_answer(gate: Gate) -> Answer:
    decision = gate.decision if gate.decision and gate.decision != "withdrawn" else "answered"
    return {"question": gate.question, "decision": decision, "text": gate.text}


def answer(state: State, gate: Gate, decision: AnswerDecision, text: str, now: float) -> None:
    gate = gate._replace(decision=decision, text=text, answer_number=state.add("answers"))
    state.gates.archive(gate.gate_id, gate)
    state.told.pop(gate.gate_id, None)
    if gate.cause == "plan_edit":
        plan_edits.decide(state, now, is_approved=decision == "approved")
        state.touch(now)
        return
    if gate.cause == "regressed":
        reviews.decide_regressions(state, now, is_accepted=decision == "approved", reason=text)
    # Longer than any packet shows, so that a packet can tell that there is more.
    short = gate._replace(question=cut(gate.question, 1000), text=cut(text, 1100), blocks=gate.blocks[:5])
    state.answers.push(str(gate.answer_number), short, KEPT_ANSWERS)
    is_wide = gate.is_global or gate.blocks_agents
    for subject in [*gate.blocks, PLAN] if is_wide and decision == "rejected" else gate.blocks:
        if not is_open(state, subject):
            continue
        if decision == "rejected":
            kind_of(subject).drop(state, subject, f"Rejected by the owner: {text or gate.question}", now)
        else:
            _unblock(state, short, subject, now)
    if state.guard(PLAN).stalls:
        guard.clear(state, PLAN)
    state.totals = state.totals._replace(stalls=0)
    if gate.cause == "agent_work":
        state.totals = state.totals._replace(agent_work_turns=0)
    state.touch(now)


def _unblock(state: State, gate: Gate, subject: str, now: float) -> None:
    guard.clear(state, subject)
    old = state.guard(subject)
    answers = [*old.answers, as_answer(gate)][-KEPT_ANSWERS:]
    state.guards[subject] = old._replace(turns=0, approvals=old.approvals + 1, answers=answers)
    kind_of(subject).unblock(state, subject, gate, now)
