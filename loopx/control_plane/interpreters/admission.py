"""What surrounds a decision: expired turns in its way, and remembering who asked."""

from typing import NamedTuple

from loopx.control_plane.interpreters.decision import Decision, decide
from loopx.control_plane.interpreters.situation import ABSENT_AFTER, Situation
from loopx.control_plane.model.records import Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import fingerprint
from loopx.control_plane.model.verdict import Request, Verdict
from loopx.control_plane.transitions import turns
from loopx.control_plane.transitions.subjects.kinds import is_open

MANY_AGENTS = 200


class Admission(NamedTuple):
    situation: Situation  # as it will be once the displaced turns are finished
    decision: Decision
    displaced: list[Turn]


def admit(state: State, request: Request, now: float, *, judge_all: bool = False) -> Admission:
    """Decide as if every expired turn that beginning would displace were finished. It changes nothing."""
    displaced: list[Turn] = []
    while True:
        situation = Situation(state, request, now)
        decision = decide(situation, judge_all=judge_all)
        in_the_way = _in_the_way(situation, decision.verdict)
        if not in_the_way:
            return Admission(situation, decision, displaced)
        displaced += in_the_way
        state = state.copy()
        for turn in in_the_way:
            turns.finish_for(state, turn, now)


def _in_the_way(situation: Situation, verdict: Verdict) -> list[Turn]:
    state, request, now = situation.state, situation.request, situation.now
    own = state.turn_of(request.agent_id)
    if own is None and verdict.should_run and verdict.subject:
        taken = turns.displaced_by(state, verdict.subject, turns.scopes_of(state, verdict.subject), now)
        return taken + [turn for turn in _forgotten(state, now) if turn not in taken]
    if own and verdict.row.program in ("resume_turn", "spend") and state.expiry(own) <= now:
        names_it = request.turn_instance_id == own.turn_instance_id
        will_spend_it = request.turn_instance_id is None and own.is_written_back
        return [] if names_it or will_spend_it else [own]
    return []


def _forgotten(state: State, now: float) -> list[Turn]:
    """Long-expired turns that nobody will ever retake, because their work is closed."""
    overdue = (turn for turn in state.turns.values() if state.expiry(turn) + ABSENT_AFTER <= now)
    return [turn for turn in overdue if not is_open(state, turn.subject)]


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
    state.agents[agent_id] = agent._replace(seen_at=now, refusal=refusal)
    return True
