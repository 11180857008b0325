"""The tool-call detector: three signs that calls have stopped changing anything."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

WINDOW = 40  # calls kept: enough to see a cycle of nineteen start its third round


class Signal(NamedTuple):
    kind: str
    message: str
    avoid: Sequence[str] = ()


class Call(NamedTuple):
    action: str  # a digest, like `observation`
    observation: str
    label: str
    error: bool
    writes: bool
    advances: bool  # a write that succeeded and was never made before, or a change to the files
    files: str = ""  # a digest of the files after it, where that is known


class Limits(NamedTuple):
    repeats: int = 3
    errors_in_a_row: int = 6
    failed_writes: int = 4


def since_last_advance(calls: Sequence[Call]) -> Sequence[Call]:
    """A new write changes the world, so only the calls from it on can be futile repeats."""
    start = max((index for index, call in enumerate(calls) if call.advances), default=0)
    return calls[start:]


def repeated_calls(calls: Sequence[Call], limit: int) -> list[Call]:
    """The latest instance of each action that was taken `limit` times with nothing new written."""
    calls = since_last_advance(calls)
    counts = Counter(call.action for call in calls)
    return list({call.action: call for call in calls if counts[call.action] >= limit}.values())


def futile_call(calls: Sequence[Call], action: str, limit: int) -> Call | None:
    """The latest instance of an action whose last `limit` runs had one result, with nothing new written."""
    same = [call for call in since_last_advance(calls) if call.action == action][-limit:]
    return same[-1] if len(same) == limit and len({call.observation for call in same}) == 1 else None


def alarm(calls: Sequence[Call], limits: Limits) -> Signal | None:
    calls = since_last_advance(calls)
    if repeated := repeated_calls(calls, limits.repeats):
        cycle = _cycle(calls)
        if any(call.label in cycle for call in repeated):
            return Signal("cycle", f"These calls go round in a cycle: {' -> '.join(cycle)}", cycle)
        same = [call for call in calls if call.action == repeated[-1].action]
        result = "with the same result" if len({c.observation for c in same}) == 1 else "with nothing changed"
        return Signal(
            "repeated",
            f"Called {len(same)} times {result}: {same[0].label}",
            [call.label for call in repeated],
        )
    last = calls[-limits.errors_in_a_row :]
    if len(last) == limits.errors_in_a_row and all(call.error for call in last):
        return Signal("failing", f"The last {len(last)} calls all failed, lately: {last[-1].label}")
    failed = [call for call in calls if call.writes and call.error]
    if len(failed) >= limits.failed_writes:
        return Signal(
            "failed_writes", f"{len(failed)} edits failed and none worked, lately: {failed[-1].label}"
        )
    return None


def _cycle(calls: Sequence[Call]) -> list[str]:
    """The labels of the shortest round of differing calls that the trail ends with twice."""
    actions = [call.action for call in calls]
    for length in range(1, len(calls) // 2 + 1):
        if actions[-length:] == actions[-2 * length : -length]:
            return [call.label for call in calls[-length:]] if length > 1 else []
    return []
