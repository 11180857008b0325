"""The rolling window of slots, and the lifetime budgets."""

import math
from typing import TYPE_CHECKING, NamedTuple

from loopx.control_plane.model.records import Goal, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import DAY, HOUR, MAX_NUMBER, iso, optional_iso

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Quota, Used

EXACT_SPENDS = 1500  # a larger allowance shares time buckets, so the live table stays this small


class Window(NamedTuple):
    allowed: int
    spent: int
    reserved: int


class Overrun(NamedTuple):
    flag: str
    reason: str
    raised: str  # a value for `flag` that lets work go on


def allowed_slots(goal: Goal) -> int:
    return int(round(goal.window_hours * 60 * goal.compute, 6))


def window(state: State, now: float) -> Window:
    start = now - state.goal.window_hours * HOUR
    return Window(
        allowed_slots(state.goal),
        sum(slots for at, slots in state.spends.items() if float(at) > start),
        sum(turn.slots for turn in state.turns.values() if turn.began_at > start),
    )


def slots_free_at(state: State, now: float, slots: int) -> float | None:
    """When enough will have aged out for `slots` more, if that is ever."""
    length = state.goal.window_hours * HOUR
    held = [(float(at), count) for at, count in state.spends.items()]
    held += [(turn.began_at, turn.slots) for turn in state.turns.values()]
    excess = sum(count for _, count in held) + slots - allowed_slots(state.goal)
    for at, count in sorted(held):
        excess -= count
        if excess <= 0:
            return max(now, at + length)
    return None


def overruns(state: State, now: float) -> list[Overrun]:
    goal, totals = state.goal, state.totals
    turns = totals.turns + sum(state.expiry(turn) <= now for turn in state.turns.values())
    found = [
        Overrun(
            flag,
            f"the {unit} budget is used up ({spent:,} of {limit:,})",
            str(min(2 * spent or 1, MAX_NUMBER)),
        )
        for flag, unit, spent, limit in (
            ("--max-turns", "turn", turns, goal.max_turns),
            ("--max-tokens", "token", totals.tokens, goal.max_tokens),
            ("--max-cost-usd", "dollar", totals.cost_usd, goal.max_cost_usd),
        )
        if limit is not None and spent >= limit
    ]
    if goal.deadline is not None and now >= goal.deadline:
        found.append(
            Overrun("--deadline", f"the deadline {iso(goal.deadline)} has passed", iso(now // 1 + DAY))
        )
    return found


def charge(state: State, turn: Turn, now: float) -> str:
    """Put a turn's slots in the window, and return the key that holds them.

    They count from the turn's start, as its reservation did, so a late spend cannot overfill a window.
    """
    length, at = state.goal.window_hours * HOUR, turn.began_at
    if allowed_slots(state.goal) > EXACT_SPENDS:
        bucket = length / 1440
        at = math.ceil(at / bucket) * bucket  # up: a slot may free late, never early
    key = f"{at:.3f}"
    if key not in state.spends and len(state.spends) >= EXACT_SPENDS:
        for old in [old for old in state.spends if float(old) <= now - length]:
            del state.spends[old]
    state.spends[key] = state.spends.get(key, 0) + turn.spent_slots
    return key


def used(state: State) -> "Used":
    totals = state.totals
    return {"turns": totals.turns, "tokens": totals.tokens, "cost_usd": totals.cost_usd}


def _left(limit: int | None, spent: int) -> int | None:
    return None if limit is None else max(0, limit - spent)


def report(state: State, now: float, next_eligible_at: float | None) -> "Quota":
    goal, totals, slots = state.goal, state.totals, window(state, now)
    cost_left = None if goal.max_cost_usd is None else max(0, round(goal.max_cost_usd - totals.cost_usd, 9))
    return {
        "compute": goal.compute,
        "window_hours": goal.window_hours,
        "allowed_slots": slots.allowed,
        "spent_slots": slots.spent,
        "reserved_slots": slots.reserved,
        "next_eligible_at": optional_iso(next_eligible_at),
        "turns_left": _left(goal.max_turns, totals.turns + len(state.turns)),
        "tokens_left": _left(goal.max_tokens, totals.tokens),
        "cost_usd_left": cost_left,
        "deadline": optional_iso(goal.deadline),
    }
