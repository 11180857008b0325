"""What surrounds a decision: clearing expired turns out of its way, and remembering who asked."""

from collections.abc import Sequence

from loopx.control_plane.interpreters.decision import decide
from loopx.control_plane.interpreters.derived_gates import open_gates
from loopx.control_plane.interpreters.situation import ABSENT_AFTER, Situation
from loopx.control_plane.model.records import Gate, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import fingerprint
from loopx.control_plane.model.verdict import Request, Verdict
from loopx.control_plane.transitions import turns

MANY_AGENTS = 200


def admit(state: State, request: Request, now: float) -> tuple[Situation, Verdict, list[Turn]]:
    """Decide, finishing any expired turn that beginning would displace. Returns those turns too."""
    finished: list[Turn] = []
    while True:
        situation = Situation(state, request, now)
        verdict, own = decide(situation), state.turn_of(request.agent_id or "")
        displaced = []
        if own is None and verdict.should_run and verdict.subject:
            displaced = turns.retake(state, verdict.subject, turns.scopes_of(state, verdict.subject), now)
            displaced += [turns.finish_for(state, turn, now) for turn in _forgotten(state, now)]
        elif own and verdict.code in ("turn_in_progress", "settlement_unfinished"):
            names_it = request.turn_instance_id == own.turn_instance_id
            only_reads = request.turn_instance_id is None
            if state.expiry(own) <= now and not (names_it or (only_reads and own.steps)):
                displaced = [turns.finish_for(state, own, now)]
        if not displaced:
            return situation, verdict, finished
        finished += displaced


def _forgotten(state: State, now: float) -> list[Turn]:
    """Long-expired turns that nobody will ever retake, because their work is closed."""
    overdue = (turn for turn in state.turns.values() if state.expiry(turn) + ABSENT_AFTER <= now)
    return [turn for turn in overdue if not state.is_open(turn.subject)]


def foreseen_gates(state: State, now: float, capabilities: Sequence[str] = ()) -> dict[str, Gate]:
    """The open gates, and those that a read foresees once expired turns are finished; which this does."""
    found = open_gates(state, now, capabilities)
    if expired := [turn for turn in state.turns.values() if not turn.steps and state.expiry(turn) <= now]:
        for turn in expired:
            turns.finish_for(state, turn, now)
        found |= open_gates(state, now, capabilities)
    return found


def note_decision(state: State, agent_id: str, verdict: Verdict, now: float) -> bool:
    """Whether a decision is worth a record: a refusal that repeats the agent's last one is not."""
    refusal = "" if verdict.should_run else fingerprint(verdict.code, verdict.subject)
    agent = state.agent(agent_id)
    if refusal and refusal == agent.refusal:
        # Except twice a day from an agent with claims, which would otherwise look absent.
        is_stale = agent.seen_at < now - ABSENT_AFTER / 2
        if not (is_stale and any(todo.claimed_by == agent_id for todo in state.todos.values())):
            return False
    if agent_id not in state.agents and len(state.agents) >= MANY_AGENTS:
        # Throwaway agent names must not make the live state grow with history.
        for name, other in list(state.agents.items()):
            if other.seen_at < now - ABSENT_AFTER and not (other.applied_rrule or state.turn_of(name)):
                del state.agents[name]
    state.set_agent(agent_id, seen_at=now, refusal=refusal)
    return True
