"""The episode guard: work that keeps stalling rests, is replanned, and at last goes to the owner."""

from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.interpreters.work_lane import held
from loopx.control_plane.model.records import PLAN
from loopx.control_plane.model.values import iso
from loopx.control_plane.model.verdict import Verdict

REPLANS = 2
ATTEMPTS = {"inbox_message": 3, "monitor_due": 3, "plan_empty": REPLANS}  # a replan cannot help these


def episode_guard(situation: Situation, verdict: Verdict) -> Verdict:
    if not (verdict.should_run and verdict.subject):
        return verdict
    subject, goal = verdict.subject, situation.goal
    guard = situation.state.guard(subject)
    if verdict.code in ATTEMPTS:
        if guard.stalls >= ATTEMPTS[verdict.code]:
            what = "planning" if subject == PLAN else subject
            return situation.ask_owner(
                "stalled", subject, f"{guard.stalls} turns on {what} got nowhere. Try again?"
            )
    elif verdict.code != "plan_stuck":
        if guard.turns >= goal.todo_turn_limit:
            question = f"{subject} has taken {guard.turns} turns and is not done. Go on with it?"
            return situation.ask_owner("turn_limit", subject, question)
        if guard.stalls >= goal.stall_limit:
            verdict = Verdict("plan_stuck", f"{subject} has stalled {guard.stalls} times", subject)
    if verdict.code == "plan_stuck":
        if guard.replans >= REPLANS:
            question = f"{verdict.reason}, and replanning did not help. Go on with it as it is?"
            return situation.ask_owner("stuck", subject, question)
        return held(situation, PLAN) or _resting(situation, PLAN) or verdict
    return _resting(situation, subject) or verdict


def _resting(situation: Situation, subject: str) -> Verdict | None:
    until = situation.state.guard(subject).closed_until
    if until > situation.now:
        return Verdict("work_waiting", f"{subject} is set aside until {iso(until)}", subject, until)
    return None
