"""The episode guard: work that keeps stalling rests, is replanned, and at last goes to the owner."""

from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.interpreters.work_lane import held
from loopx.control_plane.model.records import PLAN, REVIEW, Gate
from loopx.control_plane.model.values import iso
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.transitions.subjects.kinds import KINDS, kind_of

REPLANS = 2
IDLE_PASSES = 2


def episode_guard(situation: Situation, verdict: Verdict) -> Verdict:
    if not (verdict.should_run and verdict.subject):
        return verdict
    subject = verdict.subject
    guard = situation.state.guard(subject)
    if question := _limit_reached(situation, verdict, subject) or _too_much_own_work(situation, subject):
        return question
    is_on_todo = verdict.row.attempts is None and verdict.code != "plan_stuck"
    if is_on_todo and guard.stalls >= situation.goal.stall_limit:
        verdict = Verdict("plan_stuck", f"{subject} has stalled {guard.stalls} times", subject)
    if verdict.code != "plan_stuck":
        return _resting(situation, subject) or verdict
    if guard.replans >= REPLANS:
        text = f"{verdict.reason}, and replanning did not help. Go on with it as it is?"
        return situation.ask_owner("stuck", subject, text)
    return held(situation, PLAN) or _resting(situation, PLAN) or verdict


def _limit_reached(situation: Situation, verdict: Verdict, subject: str) -> Verdict | None:
    guard = situation.state.guard(subject)
    if verdict.row.attempts is not None:
        if guard.stalls < verdict.row.attempts:
            return None
        question = f"{guard.stalls} turns on {subject} got nowhere. Try again?"
        if subject == PLAN:
            question = f"{guard.stalls} turns on planning got nowhere, and {verdict.reason}. Try again?"
        if subject == REVIEW:
            question = f"{guard.stalls} reviews gave no verdict. Try again? `run --no-review` does without."
        return situation.ask_owner("stalled", subject, question)
    if verdict.code == "plan_stuck":
        return None
    if guard.turns >= situation.goal.todo_turn_limit:
        question = f"{subject} has taken {guard.turns} turns and is not done. Go on with it?"
        return situation.ask_owner("turn_limit", subject, question)
    if guard.idle_passes >= IDLE_PASSES:
        question = (
            f"The check of {subject} passed before any agent worked on it, and {guard.idle_passes} agents "
            "reported nothing. Approve to count it as done, or say with --text what is left to do."
        )
        return situation.ask_owner("check_passes", subject, question)
    return None


def _too_much_own_work(situation: Situation, subject: str) -> Verdict | None:
    """Agents must not keep a goal alive with work of their own making."""
    state = situation.state
    turns = state.totals.agent_work_turns
    if turns < situation.goal.agent_work_limit:
        return None
    if subject != PLAN and kind_of(subject).author(state, subject) != "agent":
        return None
    theirs = [
        name
        for kind in KINDS
        for name in kind.holding_open(state, situation.now)
        if kind.author(state, name) == "agent"
    ]
    question = (
        f"Agents have spent {turns} turns on work that they added themselves. "
        "Let them go on (approve), or drop what they added (reject)?"
    )
    gate = Gate(f"agent_work-{state.totals.answers}", question, theirs or [subject], cause="agent_work")
    return Verdict("owner_needed", question, subject, gate=gate)


def _resting(situation: Situation, subject: str) -> Verdict | None:
    until = situation.state.guard(subject).closed_until
    if until > situation.now:
        return situation.wait(subject, until, f"{subject} is set aside until {iso(until)}")
    return None
