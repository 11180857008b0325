"""The decision: ordered pure layers over one situation.

The first three layers may answer for the whole goal. Failing that, the work lane proposes a verdict
for each piece of open work, the last two layers may rewrite each, and the first row of the table wins.
"""

from collections.abc import Sequence
from typing import NamedTuple

from loopx.control_plane.interpreters.capability_gate import capability_gate
from loopx.control_plane.interpreters.episode_guard import episode_guard
from loopx.control_plane.interpreters.goal_layers import lifecycle, quota, recovery
from loopx.control_plane.interpreters.situation import MOST_STUCK, Situation
from loopx.control_plane.interpreters.work_lane import propose_todo, work_lane
from loopx.control_plane.model.reasons import RANK
from loopx.control_plane.model.records import PLAN
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Request, Verdict
from loopx.control_plane.transitions.subjects.kinds import is_open

GOAL_LAYERS = (lifecycle, recovery, quota)
REWRITING_LAYERS = (capability_gate, episode_guard)


class Candidate(NamedTuple):
    """What became of one proposal of the work lane."""

    verdict: Verdict
    rewritten_by: Sequence[str]


class Decision(NamedTuple):
    """A verdict, and the trace of how it was reached."""

    verdict: Verdict
    answered_by: str | None = None  # the goal layer that answered; no later layer was reached
    candidates: Sequence[Candidate] = ()


def decide(situation: Situation, *, judge_all: bool = False) -> Decision:
    """With `judge_all` the trace has a candidate for all ready work, and not just as much as was needed."""
    for layer in GOAL_LAYERS:
        if verdict := layer(situation):
            return Decision(verdict, layer.__name__)
    return choose_work(situation, judge_all=judge_all)


def rewrite(situation: Situation, verdict: Verdict) -> Candidate:
    rewritten_by = []
    for layer in REWRITING_LAYERS:
        if (rewritten := layer(situation, verdict)) != verdict:
            rewritten_by.append(layer.__name__)
        verdict = rewritten
    return Candidate(verdict, rewritten_by)


def choose_work(situation: Situation, *, judge_all: bool = False) -> Decision:
    candidates, winner = [], None
    for proposal in work_lane(situation, situation.ready_todos() if judge_all else None):
        candidates.append(candidate := rewrite(situation, proposal))
        if winner is None and _wins_outright(situation, candidate.verdict):
            winner = candidate.verdict
            if not judge_all:
                break
    verdict = winner or _best_of(situation, [candidate.verdict for candidate in candidates])
    return Decision(verdict, None, candidates)


def _wins_outright(situation: Situation, verdict: Verdict) -> bool:
    """The lane proposes in the table's order, so nothing later can beat one of the top rows."""
    if verdict.code == "todo_runnable":
        return situation.request.todo_id in (None, verdict.subject)
    return RANK[verdict.code] < RANK["todo_runnable"]


def _best_of(situation: Situation, verdicts: list[Verdict]) -> Verdict:
    if situation.request.todo_id:
        return _requested(situation, situation.request.todo_id)
    best = min(verdicts, key=lambda verdict: RANK[verdict.code])
    if best.code == "plan_stuck":
        stuck = [one.subject for one in verdicts if one.code == "plan_stuck" and one.subject]
        return best._replace(subject=PLAN, stuck=stuck[:MOST_STUCK])
    if best.should_run:
        return best
    return best._replace(until=min((one.until for one in verdicts if one.until), default=None))


def _requested(situation: Situation, todo_id: str) -> Verdict:
    todo = situation.state.todos.get(todo_id)
    if todo is None:
        return Verdict("todo_unavailable", f"{todo_id} is closed", todo_id)
    verdict = rewrite(situation, propose_todo(situation, todo)).verdict
    if verdict.code in ("capability_missing", "owner_needed"):
        return verdict
    return Verdict("todo_unavailable", verdict.reason, todo_id, verdict.until)


def current_subject(state: State, request: Request, now: float) -> str:
    """The subject of the agent's open turn, else the todo that it would get, else the plan."""
    if (turn := state.turn_of(request.agent_id)) and is_open(state, turn.subject):
        return turn.subject
    # A verdict to wait names a todo too, but that one may be a peer's.
    verdict = choose_work(Situation(state, request, now)).verdict
    subject = verdict.subject or PLAN
    return subject if verdict.should_run and subject in state.todos else PLAN
