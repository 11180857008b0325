"""What outcomes do to a subject's episode, its guard and the long memory; and the signals that follow."""

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import PLAN, Attempt, Guard, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import MINUTE, cut, cut_middle, fingerprint
from loopx.episode.alarms import Limits, Signal
from loopx.episode.episode import CALL, WRITE

GOAL_CONTEXT = "goal"  # the long memory's context for what settlement learns
FIRST_REST = 5 * MINUTE
CANCELS_PER_STALL = 3
WORST_REPEATS = 10
FADED = 0.01
KEPT_ATTEMPTS, KEPT_EVIDENCE, KEPT_LESSONS = 3, 40, 100
ATTEMPT_BYTES, FIRST_CALLS, LAST_CALLS, KEPT_PATHS = 1200, 3, 7, 20
UNCOUNTED_KINDS = (CALL, WRITE, "turn", "place")  # these recur honestly, or have a detector of their own


def call_limits(state: State) -> Limits:
    return Limits(repeats=state.goal.tool_repeat_limit)


def note(state: State, subject: str, kind: str, key: str) -> int:
    """Record an event, and return how often it has happened since the last progress."""
    count, guard = state.episode(subject).note(kind, key).count(kind, key), state.guard(subject)
    if count > 1 and kind not in UNCOUNTED_KINDS and [kind, key] not in guard.repeats:
        worst = [[kind, key] for _, kind, key in _repeats(state, subject, at_least=2)]
        state.guards[subject] = guard._replace(repeats=worst)
    return count


def _repeats(state: State, subject: str, at_least: int) -> list[tuple[int, str, str]]:
    """Count, kind and key of the most repeated events. Only the known worst and the latest can be those."""
    episode = state.episode(subject)
    events = {(kind, key) for kind, key in state.guard(subject).repeats}
    events |= {(kind, key) for _, kind, key in episode.recent if kind not in UNCOUNTED_KINDS}
    counted = ((episode.count(kind, key), kind, key) for kind, key in events)
    return [
        (count, kind, key)
        for count, kind, key in sorted(counted, reverse=True)[:WORST_REPEATS]
        if count >= at_least
    ]


def signals(state: State, subject: str) -> list[Signal]:
    episode, guard = state.episode(subject), state.guard(subject)
    found = [
        Signal("revisits" if kind == "state" else "repeated", f"{count} times without progress: {key}", [key])
        for count, kind, key in _repeats(state, subject, state.goal.repeat_limit)
    ]
    if places := sorted(episode.ping_pong() or episode.ping_pong("act")):
        found.append(Signal("ping_pong", f"Going back and forth between {places[0]} and {places[1]}", places))
    if alarm := episode.alarm(call_limits(state)):
        found.append(alarm)
    if stalls := guard.stalls + guard.failed_repairs:
        found.append(Signal("stalled", f"Turns without progress: {stalls}. Try another way."))
    return found


def note_turn(state: State, turn: Turn, report: Report) -> None:
    attempt: Attempt = {"outcome": report.outcome, "evidence": cut_middle(report.evidence, ATTEMPT_BYTES)}
    if ran := _calls_of_turn(state, turn.subject):
        attempt["ran"] = ran
    if report.changed:
        attempt["changed"] = [cut_middle(path, 120) for path in report.changed[:KEPT_PATHS]]
    if len(report.changed) > KEPT_PATHS:
        attempt["changed"].append(f"and {len(report.changed) - KEPT_PATHS} more")
    _keep_attempt(state, turn.subject, attempt)
    guard, events = state.guard(turn.subject), state.episode(turn.subject).note("turn", report.outcome).n
    turns = guard.turns + 1 if turn.counted else guard.turns
    state.guards[turn.subject] = guard._replace(seen=events, turns=turns, cancels=0)


def _calls_of_turn(state: State, subject: str) -> list[str]:
    episode, seen = state.episode(subject), state.guard(subject).seen
    count = sum(kind == CALL and number > seen for number, kind, _ in episode.recent)
    calls = episode.calls[-count:] if count else []
    labels = [f"{call.label} (failed)" if call.error else call.label for call in calls]
    if len(labels) > FIRST_CALLS + LAST_CALLS:
        return [*labels[:FIRST_CALLS], "…", *labels[-LAST_CALLS:]]
    return labels


def note_failed_check(state: State, subject: str, command: str, output: str) -> None:
    """Only the latest failure is kept, so that a few of them do not push out the turns."""
    guard = state.guard(subject)
    turns = [attempt for attempt in guard.attempts if attempt["outcome"] != "check-failed"]
    state.guards[subject] = guard._replace(attempts=turns)
    _keep_attempt(state, subject, {"outcome": "check-failed", "evidence": cut_middle(output, ATTEMPT_BYTES)})
    note(state, subject, "check", f"settling while `{cut(command, 200)}` fails")


def _keep_attempt(state: State, subject: str, attempt: Attempt) -> None:
    guard = state.guard(subject)
    state.guards[subject] = guard._replace(attempts=[*guard.attempts, attempt][-KEPT_ATTEMPTS:])


def excuse_cancel(state: State, subject: str) -> bool:
    """Count a cancelled turn. False if there have been so many in a row that this one is a stall."""
    guard = state.guard(subject)
    if guard.cancels + 1 >= CANCELS_PER_STALL:
        return False
    state.guards[subject] = guard._replace(cancels=guard.cancels + 1)
    return True


def count_replan(state: State, subject: str) -> None:
    guard = state.guard(subject)
    state.guards[subject] = guard._replace(replans=guard.replans + 1)


def learn(state: State, subject: str, score: int, why: str) -> None:
    """Credit or blame the last action noted in this turn."""
    for number, _, action in state.episode(subject).last("act", 1):
        if number > state.guard(subject).seen:
            state.memory.record(GOAL_CONTEXT, cut(action, 200), score, cut(why, 200))


def is_new(state: State, subject: str, evidence: str) -> bool:
    return fingerprint(evidence.casefold()) not in state.guard(subject).evidence


def progress(state: State, subject: str, evidence: str) -> None:
    clear(state, subject)
    guard = state.guard(subject)
    seen = [*guard.evidence, fingerprint(evidence.casefold())]
    state.guards[subject] = guard._replace(evidence=seen[-KEPT_EVIDENCE:])


def clear(state: State, subject: str) -> None:
    """Forget the stalls. The count of turns stays, because claims of progress must not buy more."""
    state.episode(subject).progress()
    state.guards[subject] = state.guard(subject)._replace(
        stalls=0, replans=0, failed_repairs=0, closed_until=0, idle_passes=0, repeats=()
    )


def stall(state: State, subject: str, now: float, *, repair: bool = False) -> None:
    guard = state.guard(subject)
    state.add("stalls")
    if repair:
        state.guards[subject] = guard._replace(failed_repairs=guard.failed_repairs + 1)
        return
    if guard.stalls and subject in state.todos:
        guard = guard._replace(closed_until=now + FIRST_REST * 3 ** min(guard.stalls - 1, 5))
    state.guards[subject] = guard._replace(stalls=guard.stalls + 1)


def retire(state: State, subject: str) -> None:
    """The subject is finished: its episode leaves the live state, and stays findable."""
    rows = state.episode_rows(subject)
    if rows and subject != PLAN:
        state.past_episodes.archive(subject, {"snapshot": state.episode(subject).snapshot()})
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
