"""The decision: ordered pure layers over one situation.

The first three layers may answer for the whole goal. Failing that, the work lane proposes a verdict
for each piece of open work, the last two layers may rewrite each, and the first row of the table wins.
"""

from loopx.control_plane.interpreters.capability_gate import capability_gate
from loopx.control_plane.interpreters.episode_guard import episode_guard
from loopx.control_plane.interpreters.goal_layers import lifecycle, quota, recovery
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.interpreters.work_lane import propose_todo, work_lane
from loopx.control_plane.model.records import PLAN
from loopx.control_plane.model.verdict import RANK, Verdict

GOAL_LAYERS = (lifecycle, recovery, quota)
REWRITING_LAYERS = (capability_gate, episode_guard)
MOST_CONCERNS = 20


def decide(situation: Situation) -> Verdict:
    for layer in GOAL_LAYERS:
        if verdict := layer(situation):
            return verdict
    return choose_work(situation)


def rewrite(situation: Situation, verdict: Verdict) -> Verdict:
    for layer in REWRITING_LAYERS:
        verdict = layer(situation, verdict)
    return verdict


def choose_work(situation: Situation) -> Verdict:
    wanted = situation.request.todo_id
    seen = []
    for proposal in work_lane(situation):
        verdict = rewrite(situation, proposal)
        # The lane proposes in the table's order, so nothing later can beat one of the top rows.
        if RANK[verdict.code] <= RANK["todo_runnable"]:
            if verdict.code == "todo_runnable" and wanted not in (None, verdict.subject):
                continue
            return verdict
        seen.append(verdict)
    best = min(seen, key=lambda verdict: RANK[verdict.code], default=None)
    if wanted or best is None:
        return _requested(situation, wanted or "")
    if best.code == "plan_stuck":
        stuck = [v.subject for v in seen if v.code == "plan_stuck" and v.subject]
        return best._replace(subject=PLAN, concerns=stuck[:MOST_CONCERNS])
    if best.should_run:
        return best
    return best._replace(until=min((v.until for v in seen if v.until), default=None))


def _requested(situation: Situation, todo_id: str) -> Verdict:
    todo = situation.state.todos.get(todo_id)
    if todo is None:
        return Verdict("todo_unavailable", f"{todo_id} is closed", todo_id)
    verdict = rewrite(situation, propose_todo(situation, todo))
    if verdict.code in ("capability_missing", "owner_needed"):
        return verdict
    return Verdict("todo_unavailable", verdict.reason, todo_id, verdict.until)
