"""What surrounds a decision: clearing expired turns out of its way, and remembering who asked."""

from collections.abc import Sequence

from loopx.control_plane import turns
from loopx.control_plane.gates import open_gates
from loopx.control_plane.interpreters import decide
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.interpreters.work_lane import ABSENT_AFTER
from loopx.control_plane.records import Gate, Turn
from loopx.control_plane.state import State
from loopx.control_plane.values import fingerprint
from loopx.control_plane.verdict import Request, Verdict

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
        elif own and verdict.code in ("turn_in_progress", "settlement_unfinished"):
            begins_anew = request.turn_instance_id not in (None, own.turn_instance_id)
            if state.expiry(own) <= now and (begins_anew or not own.steps):
                displaced = [turns.finish_for(state, own, now)]
        if not displaced:
            return situation, verdict, finished
        finished += displaced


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
    if refusal and refusal == state.agent(agent_id).refusal:
        return False
    if agent_id not in state.agents and len(state.agents) >= MANY_AGENTS:
        # Throwaway agent names must not make the live state grow with history.
        for name, agent in list(state.agents.items()):
            if agent.seen_at < now - ABSENT_AFTER and not (agent.applied_rrule or state.turn_of(name)):
                del state.agents[name]
    state.set_agent(agent_id, seen_at=now, refusal=refusal)
    return True
