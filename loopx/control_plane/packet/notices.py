"""What the owner should hear, and whether they have heard it."""

from collections.abc import Iterable
from typing import NamedTuple

from loopx.control_plane.model.records import Gate
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import DAY, fingerprint
from loopx.control_plane.packet.steps import Caller
from loopx.control_plane.transitions import quota

REMIND_AFTER = DAY


class Notice(NamedTuple):
    key: str
    kind: str  # gate and budget stand until the owner acts; news is told once
    text: str
    command: str | None = None


def standing(state: State, caller: Caller, gates: Iterable[Gate], now: float) -> list[Notice]:
    if state.goal.status == "closed":
        return []
    goal, notices = state.goal, []
    if overruns := quota.overruns(state, now):
        limits = fingerprint(goal.max_turns, goal.max_tokens, goal.max_cost_usd, goal.deadline)
        reason = "; ".join(overrun.reason for overrun in overruns)
        text = f"{reason[0].upper()}{reason[1:]}."
        notices.append(Notice(f"budget:{limits}", "budget", text, caller.raise_budget(overruns).command))
    for gate in gates:
        notices.append(
            Notice(gate.gate_id, "gate", gate.question, f"{caller.answer_gate(gate).command} --approve")
        )
    return notices


def untold(state: State, notices: Iterable[Notice], now: float) -> list[Notice]:
    due = [n for n in notices if n.key not in state.told or now >= state.told[n.key] + REMIND_AFTER]
    return [*due, *(Notice(key, "news", text) for key, text in state.news.items())]


def mark_told(state: State, standing: Iterable[Notice], told: Iterable[Notice], now: float) -> None:
    for notice in told:
        if notice.kind != "news":
            state.told[notice.key] = now
        elif state.news.get(notice.key) == notice.text:
            del state.news[notice.key]
    # Marks that have lapsed and no longer stand for anything are dropped.
    current = {notice.key for notice in standing}
    for key in [key for key, at in state.told.items() if key not in current and now >= at + REMIND_AFTER]:
        del state.told[key]
