"""The layers that can answer for the whole goal, before any work is looked at."""

from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.interpreters.work_lane import wide_gates
from loopx.control_plane.model.records import Turn
from loopx.control_plane.model.values import iso
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.transitions import cooldowns, goals
from loopx.control_plane.transitions import quota as ledger
from loopx.control_plane.transitions.subjects.kinds import is_open


def lifecycle(situation: Situation) -> Verdict | None:
    goal = situation.goal
    if goal.status == "closed":
        return Verdict("goal_closed", "the goal is closed")
    if goal.status == "paused" or goal.compute == 0:
        return Verdict("goal_paused", "the goal is paused" if goal.status == "paused" else "compute is 0")
    return None


def recovery(situation: Situation) -> Verdict | None:
    state, request = situation.state, situation.request
    if request.settled:
        return Verdict("turn_settled", f"turn {request.turn_instance_id} is already settled")
    turn = state.turn_of(request.agent_id)
    if turn is None:
        return _closing(situation)
    name = turn.turn_instance_id
    if turn.is_written_back:
        return Verdict("settlement_unfinished", f"turn {name} is written back but not spent", turn.subject)
    if why := _why_not_go_on(situation, turn):
        return Verdict(
            "turn_in_progress", f"turn {name} can only be settled: {why}", turn.subject, can_only_settle=True
        )
    if name == request.turn_instance_id:
        return Verdict(turn.reason_code, turn.reason, turn.subject, missing=turn.missing, stuck=turn.stuck)
    return Verdict(
        "turn_in_progress", f"this agent's turn {name} is still open", turn.subject, state.expiry(turn)
    )


def _closing(situation: Situation) -> Verdict | None:
    state = situation.state
    if not (situation.request.closes_goal and goals.owes_check(state)):
        return None
    if any(state.expiry(turn) > situation.now for turn in state.turns.values()):
        return None  # it may yet add work
    return Verdict("goal_check_owed", "the plan is finished, and the goal's check is owed")


def _why_not_go_on(situation: Situation, turn: Turn) -> str | None:
    if situation.state.expiry(turn) <= situation.now:
        return "its lease has expired"
    if not is_open(situation.state, turn.subject):
        return f"{turn.subject} is closed"
    gated = turn.subject in situation.gates_by_subject
    if gated or (turn.reason_code != "inbox_message" and any(wide_gates(situation))):
        return "a gate blocks its work"
    return None


def quota(situation: Situation) -> Verdict | None:
    state, goal, now, slots = situation.state, situation.goal, situation.now, situation.request.slots
    if overruns := ledger.overruns(state, now):
        return Verdict("budget_exhausted", "; ".join(overrun.reason for overrun in overruns))
    cooldown, used = cooldowns.current(state, situation.request.hosts).until, ledger.window(state, now)
    if used.spent + used.reserved + slots > used.allowed:
        until = max(ledger.slots_free_at(state, now, slots) or 0, cooldown) or None
        return Verdict("quota_wait", f"the window's {used.allowed} slots are spent or reserved", until=until)
    if cooldown > now:
        return Verdict("quota_wait", f"a cooldown runs until {iso(cooldown)}", until=cooldown)
    if goal.max_turns is not None and state.totals.turns + len(state.turns) >= goal.max_turns:
        until = min(map(state.expiry, state.turns.values()))
        return Verdict("quota_wait", "the last turns of the budget are running", until=until)
    return None
