"""`status` as one screen: first what needs the owner, then where each goal stands."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from rich.text import Text

from loopx.cli.views.lines import Part, cut_to, line, needs, one_line, word
from loopx.control_plane.model.values import DAY, HOUR, MINUTE, instant
from loopx.runtime.reporting import words
from loopx.runtime.reporting.needs import KILLED
from loopx.runtime.results.status import GoalStatusView, Holder

Row = tuple[str, list[Part]]
BUDGETS: tuple[tuple[str, Literal["turns", "cost_usd", "tokens"], str], ...] = (
    ("Turns", "turns", "{:,}"),
    ("Cost", "cost_usd", "${:,.2f}"),
    ("Tokens", "tokens", "{:,}"),
)
BAR_CELLS = 20
MOST_GOALS = 15
MOST_NEEDS = 5
# Heights differ as well as colours, so that the line reads without colour.
SPARKS = {"d": ("█", "green"), "p": ("▆", "green"), "b": ("▄", "yellow"), "s": ("▁", "red")}


def screen(result: Mapping[str, Any], width: int) -> Iterator[Text]:
    goals: list[GoalStatusView] = result["goals"]
    yield from _needs(goals, width)
    if len(goals) == 1:
        yield from _one_goal(goals[0], width)
        return
    name_width = min(24, max((len(goal["goal_id"]) for goal in goals), default=0))
    for goal in goals[:MOST_GOALS]:
        done, total = _progress(goal)
        label, style = _headline(goal)
        yield one_line(
            width,
            (f"{goal['goal_id'][:name_width]:<{name_width}} ", "bold"),
            (f"{label:<9} ", style),
            *_bar(done, total, 10, "green"),
            f" {f'{done}/{total}':<9} {goal['used']['turns']:>4} turns {_cost(goal):<8} ",
            *_sparkline(goal["recent_outcomes"][-10:]),
        )
    if len(goals) > MOST_GOALS:
        yield line((f"and {len(goals) - MOST_GOALS} more goals: loopx goal list", "dim"))
    if not goals:
        yield line("No goals yet. Start one: loopx run --plan PLAN.md --host claude")


def _needs(goals: list[GoalStatusView], width: int) -> Iterator[Text]:
    first = [need.copy() for goal in goals for need in goal["needs_owner"]]
    names = [goal["goal_id"] for goal in goals for _ in goal["needs_owner"]]
    if len(goals) > 1:
        for need, name in zip(first, names, strict=True):
            need["text"] = f"{name}: {need['text']}"
    return needs(first[:MOST_NEEDS], sum(goal["needs_owner_total"] for goal in goals), width, most_rows=2)


def _work_rows(goal: GoalStatusView, now: float) -> Iterator[Row]:
    done, total = _progress(goal)
    others = {
        "watched": goal["monitors"],
        "unread": goal["unanswered_messages"],
        "cancelled": goal["todos"]["cancelled"],
    }
    also = "".join(f", {count} {name}" for name, count in others.items() if count)
    yield "Todos", [*_bar(done, total, BAR_CELLS, "green"), f"  {done:,} of {total:,} done{also}"]
    if goal["branch"]:
        yield "Branch", [goal["branch"]]
    for holder in goal["holders"]:
        turn = f", turn {holder['turn']}" if holder["turn"] else ""
        lapsed = f" (expired {_relative(holder['expires_at'], now)})" if _is_lapsed(holder, goal) else ""
        yield "Working", [(holder["agent_id"], "bold"), turn, (lapsed, "red"), f": {holder['title']}"]
    if goal["holders_total"] > len(goal["holders"]):
        yield "", [f"and {goal['holders_total'] - len(goal['holders'])} more"]
    if goal["should_run"]:
        yield "Next", [goal["next"] or goal["reason"]]
    elif goal["status"] == "active":
        yield "Waiting", [goal["reason"]]
        if goal["until"]:
            yield "Until", [f"{goal['until'][:16].replace('T', ' ')} UTC, {_relative(goal['until'], now)}"]


def _is_lapsed(holder: Holder, goal: GoalStatusView) -> bool:
    return instant(holder["expires_at"]) <= instant(goal["now"])


def _cost(goal: GoalStatusView) -> str:
    return words.cost(goal["used"]["cost_usd"], goal["cost"])


def _budget_rows(goal: GoalStatusView, now: float) -> Iterator[Row]:
    for label, key, form in BUDGETS:
        used, limit = goal["used"][key], goal["limits"][key]
        amount = _cost(goal) if key == "cost_usd" else form.format(used)
        if amount == "unknown":  # an empty bar would say that nothing was spent
            yield label, [amount, ("" if limit is None else f", of {form.format(limit)}", "dim")]
        elif limit is not None:
            yield label, [*_bar(used, limit, BAR_CELLS), f"  {amount} of {form.format(limit)}"]
        elif used or key != "tokens":
            yield label, [amount, (", no limit", "dim")]
    quota = goal["quota"]
    slots, allowed = quota["spent_slots"] + quota["reserved_slots"], quota["allowed_slots"]
    window = f"  {slots:,} of {allowed:,} slots in {quota['window_hours']:g}h"
    yield "Window", [*_bar(slots, allowed, BAR_CELLS), window]
    if quota["deadline"]:
        yield "Deadline", [f"{quota['deadline']}, {_relative(quota['deadline'], now)}"]


def _recent_rows(goal: GoalStatusView, now: float) -> Iterator[Row]:
    if goal["latest_turns"]:
        yield "Recent", [*_sparkline(goal["recent_outcomes"]), ("  (tall: done, flat: a stall)", "dim")]
    outcomes = [words.judged(turn["outcome"], stalled=turn["stalled"]) for turn in goal["latest_turns"]]
    number_cells = max((len(str(turn["number"])) for turn in goal["latest_turns"]), default=0)
    outcome_cells = max(map(len, outcomes), default=0)
    for turn, outcome in zip(goal["latest_turns"], outcomes, strict=True):
        yield (
            "",
            [
                (f"{_relative(turn['at'], now):<9}", "dim"),
                (f"turn {turn['number']:<{number_cells}}  " if turn["number"] else "", "dim"),
                word(f"{outcome:<{outcome_cells}}  "),
                turn["title"],
                (f"  {turn['evidence']}", "dim"),
            ],
        )
    for text in goal["refused"]:
        yield "Refused", [text]
    if goal["refused"]:
        yield "", [('To allow a command, add it to `allow = ["..."]` in loopx.toml', "dim")]
    for text in goal["news"]:
        yield "News", [text]
    if goal["news"]:
        yield "", [(f"`loopx notify` shows the news in full ({goal['news_total']}), and clears it", "dim")]
    for signal in goal["signals"]:
        yield "Loop", [(f"{cut_to(signal['title'], 20)}: ", "red"), signal["message"]]


def _one_goal(goal: GoalStatusView, width: int) -> Iterator[Text]:
    yield one_line(width, (goal["goal_id"], "bold"), "  ", _headline(goal), "  ", goal["objective"])
    for section in (_work_rows, _budget_rows, _recent_rows):
        rows = list(section(goal, instant(goal["now"])))
        if rows and section is not _work_rows:
            yield line()
        yield from (one_line(width, (f"{label:<9}", "dim"), *parts) for label, parts in rows)


def _progress(goal: GoalStatusView) -> tuple[int, int]:
    return goal["todos"]["done"], goal["todos"]["done"] + goal["todos"]["open"]


def _headline(goal: GoalStatusView) -> tuple[str, str]:
    if goal["status"] == "closed":
        return "closed", "green"
    if goal["state"] in ("paused", "throttled"):
        return goal["state"], "yellow"
    was_killed = any(need["key"] == KILLED for need in goal["needs_owner"])
    if goal["holders"] and not was_killed:
        return "working", "green"
    if any(need["kind"] == "stopped" for need in goal["needs_owner"]):
        return "needs you", "yellow"
    if goal["should_run"]:
        return "ready", "green"
    return ("needs you", "yellow") if goal["needs_owner"] else ("waiting", "blue")


def _bar(used: float, limit: float, cells: int, style: str = "") -> list[Part]:
    share = min(1, used / limit) if limit else 0
    full = max(int(share * cells), 1 if used else 0)
    return [("█" * full, style or ("red" if share >= 0.9 else "blue")), ("░" * (cells - full), "dim")]


def _sparkline(outcomes: str) -> list[Part]:
    return [SPARKS.get(letter, ("·", "dim")) for letter in outcomes]


def _relative(moment: str, now: float) -> str:
    seconds = instant(moment) - now
    units = ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"))
    size, unit = next(((size, unit) for size, unit in units if abs(seconds) >= size), (1, "s"))
    span = f"{int(abs(seconds) // size)}{unit}"
    return f"in {span}" if seconds > 0 else f"{span} ago"
