"""How amounts, times and outcomes are put for people: the same on a terminal, in Markdown and in HTML."""

import re
import time
from typing import TYPE_CHECKING

from loopx.control_plane.model.outcomes import OUTCOMES
from loopx.control_plane.model.values import DAY, HOUR, MINUTE, instant

if TYPE_CHECKING:
    from loopx.runtime.results.journal import TurnAction, TurnRow
    from loopx.runtime.results.status import CostFacts

COLOURS = {"good": "green", "waiting": "yellow", "bad": "red", "neutral": "", "active": "blue"}
FAILURES = {"ran": "failed", "check": "check failed", "landing": "not landed"}
TONES = {
    **{str(name): str(row.tone) for name, row in OUTCOMES.items()},
    "stalled": "bad",
    "expired": "bad",
    "running": "active",
    "voided": "neutral",
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def title(text: str, todo_id: str = "") -> str:
    """The first line, without a plan's own label and mark in front of it, as in `T014 [P]`."""
    first = text.strip().partition("\n")[0].strip()
    label = todo_id if re.search(r"\d", todo_id) else ""  # an id such as `docs` may well be the first word
    rest = first.removeprefix(label)
    bare = rest.lstrip(":. ") if label and rest != first and re.match(r"[:.]? ", rest) else first
    return bare.removeprefix("[P] ") or first


def tool_call(label: str) -> str:
    """An agent calls loopx by a long path of its turn's own, which would push the command out of sight."""
    return re.sub(r"'/[^']*/turn-\w+/bin/loopx'|(?<!\S)/\S*/turn-\w+/bin/loopx", "loopx", label)


def dollars(amount: float) -> str:
    """Something spent never reads as nothing."""
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def cost(amount: float, facts: "CostFacts") -> str:
    if facts["unknown_turns"]:
        return f"at least {dollars(amount)}" if amount else "unknown"
    return f"about {dollars(amount)}" if facts["is_estimate"] else dollars(amount)


def turn_cost(turn: "TurnRow") -> str:
    """Empty for a turn that has not been charged, and has told of no cost."""
    if turn["cost_usd"] is None:
        return "unknown" if turn["is_charged"] or turn["voided"] else ""
    return f"~{dollars(turn['cost_usd'])}" if turn["is_estimate"] else dollars(turn["cost_usd"])


def turn_cost_in_words(turn: "TurnRow") -> str:
    return turn_cost(turn).replace("unknown", "cost unknown").replace("~", "about ")


def outcome(turn: "TurnRow") -> str:
    if turn["is_running"]:
        return "running"
    if turn["voided"]:
        return "voided"
    return judged(turn["outcome"], stalled=turn["stalled"]) if turn["outcome"] else "expired"


def judged(claim: str, *, stalled: bool) -> str:
    """A success that moved nothing is not called one."""
    return "stalled" if stalled and claim in ("done", "progress") else claim


def label(action: "TurnAction") -> str:
    if action["failed"]:
        return FAILURES.get(action["kind"], action["kind"])
    return "check passed" if action["kind"] == "check" else action["kind"]


def span(seconds: float) -> str:
    """In its two largest units, as in 4m05s."""
    whole = max(0, int(seconds))
    units = ((DAY, "d", HOUR, "h"), (HOUR, "h", MINUTE, "m"), (MINUTE, "m", 1, "s"))
    for size, unit, smaller_size, smaller_unit in units:
        if whole >= size:
            return f"{whole // size}{unit}{whole % size // smaller_size:02}{smaller_unit}"
    return f"{whole}s"


def with_local_times(text: str) -> str:
    """The reason of a decision gives its times in UTC, as the packet does."""
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", lambda found: local(found[0], "%b %d %H:%M:%S %Z"), text)


def local(moment: str | float, form: str) -> str:
    return time.strftime(form, time.localtime(instant(moment) if isinstance(moment, str) else moment))
