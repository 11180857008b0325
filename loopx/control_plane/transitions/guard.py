"""What outcomes do to a subject's episode, its guard and the long memory; and the signals that follow."""

from loopx.control_plane.model.records import PLAN, Guard
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import MINUTE, cut, fingerprint
from loopx.episode.alarms import Limits, Signal
from loopx.episode.episode import CALL, WRITE

GOAL_CONTEXT = "goal"  # the long memory's context for what settlement learns
FIRST_REST = 5 * MINUTE
CANCELS_PER_STALL = 3
WORST_REPEATS = 10
FADED = 0.01
KEPT_ATTEMPTS, KEPT_EVIDENCE, KEPT_LESSONS = 3, 40, 100
UNCOUNTED_KINDS = (CALL, WRITE, "turn", "place")  # these recur honestly, or have a detector of their own


def call_limits(state: State) -> Limits:
    return Limits(repeats=state.goal.tool_repeat_limit)


def signals(state: State, subject: str) -> list[Signal]:
    episode, guard = state.episode(subject), state.guard(subject)
    repeats = [
        (count, kind, key)
        for kind, key, count in episode.counts(at_least=state.goal.repeat_limit)
        if kind not in UNCOUNTED_KINDS
    ]
    found = [
        Signal("revisits" if kind == "state" else "repeated", f"{count} times without progress: {key}", [key])
        for count, kind, key in sorted(repeats, reverse=True)[:WORST_REPEATS]
    ]
    if places := sorted(episode.ping_pong() or episode.ping_pong("act")):
        found.append(Signal("ping_pong", f"Going back and forth between {places[0]} and {places[1]}", places))
    if alarm := episode.alarm(call_limits(state)):
        found.append(alarm)
    if stalls := guard.stalls + guard.failed_repairs:
        found.append(Signal("stalled", f"Turns without progress: {stalls}. Try another way."))
    return found


def note_attempt(state: State, subject: str, outcome: str, evidence: str) -> None:
    _keep_attempt(state, subject, outcome, evidence)
    state.set_guard(subject, seen=state.episode(subject).note("turn", outcome).n)


def note_failed_check(state: State, subject: str, command: str, output: str) -> None:
    _keep_attempt(state, subject, "check-failed", output[-150:])
    state.episode(subject).note("check", f"settling while `{cut(command, 200)}` fails")


def _keep_attempt(state: State, subject: str, outcome: str, evidence: str) -> None:
    attempts = [*state.guard(subject).attempts, [outcome, cut(evidence, 600)]]
    state.set_guard(subject, attempts=attempts[-KEPT_ATTEMPTS:])


def learn(state: State, subject: str, score: int, why: str) -> None:
    """Credit or blame the last action noted in this turn."""
    for number, _, action in state.episode(subject).last("act", 1):
        if number > state.guard(subject).seen:
            state.memory.record(GOAL_CONTEXT, cut(action, 200), score, cut(why, 200))


def is_new(state: State, subject: str, evidence: str) -> bool:
    return fingerprint(evidence.casefold()) not in state.guard(subject).evidence


def progress(state: State, subject: str, evidence: str) -> None:
    seen = [*state.guard(subject).evidence, fingerprint(evidence.casefold())][-KEPT_EVIDENCE:]
    clear(state, subject, evidence=seen)


def clear(state: State, subject: str, **fields: object) -> None:
    """Forget the stalls. The count of turns stays unless `fields` resets it: claims do not buy turns."""
    state.episode(subject).progress()
    state.set_guard(subject, stalls=0, replans=0, failed_repairs=0, closed_until=0, **fields)


def stall(state: State, subject: str, now: float, *, repair: bool = False) -> None:
    guard = state.guard(subject)
    state.add("stalls")
    if repair:
        state.set_guard(subject, failed_repairs=guard.failed_repairs + 1)
        return
    state.set_guard(subject, stalls=guard.stalls + 1)
    if guard.stalls and subject in state.todos:
        state.set_guard(subject, closed_until=now + FIRST_REST * 3 ** min(guard.stalls - 1, 5))


def retire(state: State, subject: str) -> None:
    """The subject is finished: its episode leaves the live state, and stays findable."""
    rows = state.episode_rows(subject)
    if rows and subject != PLAN:
        snapshot = state.episode(subject).snapshot()
        state.past_episodes.archive(
            subject, {"snapshot": snapshot, "attempts": state.guard(subject).attempts}
        )
    rows.clear()
    if (guard := state.guards.pop(subject, None)) and subject == PLAN and guard.approvals:
        state.guards[PLAN] = Guard(approvals=guard.approvals)


def next_episode(state: State, name: str) -> None:
    """Age the long memory. Lessons that have faded go, so that it does not grow with history."""
    state.memory.begin(name)
    lessons = sorted((abs(item["score"]), key) for key, item in state.memory.items(GOAL_CONTEXT))
    for index, (strength, key) in enumerate(lessons):
        if strength < FADED or index < len(lessons) - KEPT_LESSONS:
            state.memory.forget(GOAL_CONTEXT, key)
