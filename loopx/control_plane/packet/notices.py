"""What the owner should hear, and whether they have heard it."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from loopx.control_plane.interpreters.situation import LONG_WAIT
from loopx.control_plane.model.records import Gate
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import DAY, HOUR, fingerprint, iso
from loopx.control_plane.packet.steps import Caller
from loopx.control_plane.transitions import cooldowns, quota

REMIND_AFTER = DAY
IN_WORDS = "--text 'YOUR ANSWER'"
# News is told once. The others stand until their cause is gone, and are told again daily.
NoticeKind = Literal["news", "gate", "budget", "wait", "stopped", "paused"]


class Notice(NamedTuple):
    key: str
    kind: NoticeKind
    text: str
    command: str | None = None

    @property
    def message(self) -> str:
        return f"{self.text}\n{self.command}" if self.command else self.text


def standing(state: State, caller: Caller, gates: Iterable[Gate], now: float) -> list[Notice]:
    if state.goal.status == "closed":
        return []
    stopped = [Notice(key, "stopped", alert.text, alert.command) for key, alert in state.alerts.items()]
    return [*stopped, *_limits(state, caller, now), *_questions(caller, gates)]


def _questions(caller: Caller, gates: Iterable[Gate]) -> Iterator[Notice]:
    """loopx asks for a yes. What someone else asks may need words."""
    # Quoted once, as there may be thousands of gates. An id needs no quoting.
    before, _, after = caller.command("gate", "answer", "ID").partition(" ID ")
    for gate in gates:
        answer = IN_WORDS if gate.cause == "asked" else "--approve"
        yield Notice(gate.gate_id, "gate", gate.question, f"{before} {gate.gate_id} {after} {answer}")


def _limits(state: State, caller: Caller, now: float) -> Iterator[Notice]:
    goal = state.goal
    if overruns := quota.overruns(state, now):
        limits = fingerprint(goal.max_turns, goal.max_tokens, goal.max_cost_usd, goal.deadline)
        reason = "; ".join(overrun.reason for overrun in overruns)
        text = f"{reason[0].upper()}{reason[1:]}."
        yield Notice(f"budget:{limits}", "budget", text, caller.raise_budget(overruns).command)
    until, since = cooldowns.current(state)
    if since and until > max(now, since + LONG_WAIT):
        text = f"A rate limit or cooldown holds every turn off from {iso(since)} until {iso(until)}."
        yield Notice(
            f"wait:{since:.0f}", "wait", text, caller.command("quota", "cooldown", "--until", "none")
        )
    if (free_at := _full_long_window_until(state, now)) > now + LONG_WAIT:
        text = f"The window's slots are used up until {iso(free_at)}."
        raise_compute = caller.command("goal", "set", "--compute", str(2 * goal.compute))
        yield Notice(f"window:{free_at:.0f}", "wait", text, raise_compute)


def _full_long_window_until(state: State, now: float) -> float:
    """When the next slot frees in a full window of over a day; 0 for any other window."""
    if state.goal.window_hours * HOUR <= LONG_WAIT:
        return 0
    window = quota.window(state, now)
    return (
        (quota.slots_free_at(state, now, 1) or 0) if window.spent + window.reserved >= window.allowed else 0
    )


def untold(state: State, notices: Iterable[Notice], now: float) -> list[Notice]:
    due = [n for n in notices if n.key not in state.told or now >= state.told[n.key] + REMIND_AFTER]
    return [*due, *(Notice(key, "news", text) for key, text in state.news.items())]


def already_sent(state: State, notice: Notice, channel: str) -> int:
    """How many characters of an untold notice a channel has had."""
    return state.sent.get(_delivery(notice), {}).get(channel, 0)


def mark_sent(state: State, notice: Notice, channel: str, characters: int) -> None:
    progress = state.sent.get(_delivery(notice), {})
    state.sent[_delivery(notice)] = {**progress, channel: progress.get(channel, 0) + characters}


def _delivery(notice: Notice) -> str:
    return fingerprint(notice.key, notice.message)  # a notice whose text has changed starts again


def mark_told(state: State, standing: list[Notice], told: Iterable[Notice], now: float) -> None:
    for notice in told:
        if notice.kind != "news":
            state.told[notice.key] = now
        elif state.news.get(notice.key) == notice.text:
            del state.news[notice.key]
    # Marks that no longer stand for anything are dropped.
    current = {notice.key for notice in standing}
    for key in [key for key, at in state.told.items() if key not in current and now >= at + REMIND_AFTER]:
        del state.told[key]
    unfinished = {_delivery(notice) for notice in untold(state, standing, now)}
    for key in [key for key in state.sent if key not in unfinished]:
        del state.sent[key]
