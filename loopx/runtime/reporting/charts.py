"""The geometry of the page's two charts, in percent. They share one axis of time."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from loopx.control_plane.model.values import DAY, MINUTE, instant
from loopx.runtime.reporting import words

if TYPE_CHECKING:
    from loopx.runtime.results.journal import TurnRow

LONGEST_GAP = 0.15  # of the time worked; a longer wait is drawn this short, or one night would fill the chart
MOST_LANES = 16
TICKS = (0, 25, 50, 75, 100)


class Bar(NamedTuple):
    left: float
    width: float
    turn: "TurnRow"


class Gap(NamedTuple):
    left: float
    width: float
    seconds: float


class Charts(NamedTuple):
    lanes: dict[str, list[Bar]]  # by worker
    gaps: list[Gap]
    ticks: list[str]
    cost_line: str  # an SVG path, or empty if no cost is known
    top_usd: float
    shows_budget: bool  # then the top is the budget


def _period(turn: "TurnRow") -> tuple[float, float]:
    start = instant(turn["began_at"])
    return start, start + turn["seconds"]


def _interpolate(value: float, known: Sequence[float], wanted: Sequence[float]) -> float:
    index = min(max(bisect_right(known, value), 1), len(known) - 1)
    share = (value - known[index - 1]) / (known[index] - known[index - 1])
    return wanted[index - 1] + share * (wanted[index] - wanted[index - 1])


class Axis:
    def __init__(self, periods: Sequence[tuple[float, float]]) -> None:
        busy: list[tuple[float, float]] = []
        for start, end in sorted(periods):
            end = max(end, start + 0.001)
            if busy and start <= busy[-1][1]:
                busy[-1] = (busy[-1][0], max(end, busy[-1][1]))
            else:
                busy.append((start, end))
        longest = max(LONGEST_GAP * sum(end - start for start, end in busy), MINUTE)
        self.times, places, shortened = [*busy[0]], [0, busy[0][1] - busy[0][0]], []
        for (_, idle_since), (start, end) in pairwise(busy):
            resumed = places[-1] + min(start - idle_since, longest)
            if start - idle_since > longest:
                shortened.append((places[-1], start - idle_since))
            self.times += [start, end]
            places += [resumed, resumed + end - start]
        scale = 100 / places[-1]
        self._places = [place * scale for place in places]
        self.gaps = [Gap(round(at * scale, 3), round(longest * scale, 3), idle) for at, idle in shortened]

    def place(self, moment: float) -> float:
        return round(_interpolate(moment, self.times, self._places), 3)

    def label(self, place: float) -> str:
        length = self.times[-1] - self.times[0]
        clock = "%H:%M:%S" if length < 10 * MINUTE else "%H:%M"
        form = f"%b %d {clock}" if length > DAY / 2 else clock
        return words.local(_interpolate(place, self._places, self.times), form)


def lay_out(turns: "Sequence[TurnRow]", budget_usd: float | None) -> Charts:
    """There must be a turn."""
    periods = list(map(_period, turns))
    axis = Axis(periods)
    lanes: dict[str, list[Bar]] = {}
    costs = []
    for turn, (start, end) in zip(turns, periods, strict=True):
        left, right = axis.place(start), axis.place(end)
        has_lane = turn["agent_id"] in lanes or len(lanes) < MOST_LANES
        lane = lanes.setdefault(turn["agent_id"] if has_lane else "the others", [])
        lane.append(Bar(left, round(right - left, 3), turn))
        if turn["cost_usd"]:
            costs.append((right, turn["cost_usd"]))
    total = sum(dollars for _, dollars in costs)
    # A budget that is far off would flatten the line.
    top = budget_usd if budget_usd and total <= budget_usd <= 4 * total else total
    ticks = list(map(axis.label, TICKS))
    return Charts(lanes, axis.gaps, ticks, _steps(sorted(costs), top), top, top == budget_usd)


def _steps(costs: Sequence[tuple[float, float]], top: float) -> str:
    path, spent = ["M0 100"], 0.0
    for place, dollars in costs:
        spent += dollars
        path.append(f"H{place}V{100 - 100 * spent / top:.2f}")
    return "".join([*path, "H100"]) if costs else ""
