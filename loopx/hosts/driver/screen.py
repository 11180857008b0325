"""The lines at the bottom of a terminal that show a run as it is now."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from loopx.control_plane.model.values import inert, some
from loopx.runtime.reporting import needs, words
from loopx.runtime.transaction import Transaction
from loopx.system import secrets

if TYPE_CHECKING:
    from loopx.hosts.driver.progress import AtWork

BAR_CELLS = 16
MOST_NEEDS = 2
LONGEST_NAME = 16


def _row(*parts: tuple[str, str]) -> Text:
    """One line, whatever the texts hold, and cut to the screen when it is drawn."""
    flat = ((inert(secrets.mask(text)).replace("\n", " ").replace("\t", " "), style) for text, style in parts)
    return Text.assemble(*flat, no_wrap=True, overflow="ellipsis")


@contextmanager
def opened() -> "Iterator[Screen | None]":
    """None for a terminal that cannot move its cursor."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    if not console.is_interactive:
        yield None
        return
    live = Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    live.start()
    console.show_cursor()  # or a run that is killed or suspended would leave the shell without one
    try:
        yield Screen(live)
    finally:
        with suppress(OSError):  # the terminal has gone
            live.stop()


class Screen:
    def __init__(self, live: Live) -> None:
        self._live, self._console = live, live.console
        self._totals: list[Text] = []
        self._needs: list[Text] = []
        self._shown: list[Text] = []

    def print(self, clock: str, text: str, tone: str) -> None:
        prose, marker, command = text.partition("  loopx ")
        head, colon, rest = prose.partition(":")
        event = Text.assemble((head, words.COLOURS[tone]), colon, rest)
        rows = list(event.wrap(self._console, max(20, self._console.width - len(clock) - 1)))
        if marker:  # left unwrapped, so that it can be copied whole
            rows.append(Text(f"loopx {command}", "cyan"))
        margin = "\n" + " " * (len(clock) + 1)
        self._console.print(Text.assemble((clock, "dim"), " ", Text(margin).join(rows)), soft_wrap=True)

    def take_in(self, tx: Transaction, capabilities: Sequence[str]) -> None:
        state, totals, limit = tx.state, tx.state.totals, tx.state.goal.max_cost_usd
        total = totals.done + len(state.todos)
        full = BAR_CELLS * totals.done // total if total else 0
        cost = words.cost(totals.cost_usd, needs.cost_facts(state)).replace("unknown", "cost unknown")
        is_nearly_spent = limit is not None and totals.cost_usd >= 0.9 * limit
        totals_row = _row(
            ("█" * full, "green"),
            ("░" * (BAR_CELLS - full), "dim"),
            (f"  {totals.done:,} of {total:,} done", "bold"),
            (" · ", "dim"),
            (
                cost if limit is None else f"{cost} of {words.dollars(limit)}",
                "red" if is_nearly_spent else "",
            ),
            (f" · {words.count(totals.turns, 'turn')}", "dim"),
        )
        self._totals = [totals_row]
        first, count = needs.of_owner(tx, capabilities, MOST_NEEDS)
        self._needs = []
        for need in first:
            self._needs.append(_row(("Needs you: ", "bold yellow"), (need["text"], "")))
            if need["command"]:
                self._needs.append(Text(f"  {inert(need['command'])}", "cyan", overflow="fold"))
        if count > len(first):
            self._needs.append(_row((f"and {count - len(first)} more: loopx status", "dim")))

    def draw(self, working: "Mapping[str, AtWork]", waiting: Mapping[str, str]) -> None:
        room = max(2, self._console.height - len(self._needs) - 6)
        workers = [*_at_work(working, with_actions=2 * len(working) <= room), *_idle(waiting)]
        if len(workers) > room:
            workers[room - 1 :] = [_row((f"and {len(workers) - room + 1} more", "dim"))]
        rows = [Text(), *self._totals, *(workers or [_row(("checking…", "dim"))]), *self._needs]
        if rows != self._shown:
            self._shown = rows
            self._live.update(Group(*rows), refresh=True)


def _at_work(working: "Mapping[str, AtWork]", *, with_actions: bool) -> Iterator[Text]:
    cells = min(LONGEST_NAME, max(map(len, working), default=0))
    for name, work in sorted(working.items()):
        yield _row(
            (f"{name[-cells:]:<{cells}} ", "bold"),
            (f"{words.span(time.monotonic() - work.since):>6}  ", "blue"),
            (f"turn {work.number}  " if work.number else "", "dim"),
            (work.title, ""),
        )
        if with_actions and work.action:
            yield _row((f"{'':<{cells + 9}}└ {work.action}", "dim"))


def _idle(waiting: Mapping[str, str]) -> Iterator[Text]:
    for reason in dict.fromkeys(waiting.values()):
        names = sorted(name for name in waiting if waiting[name] == reason)
        who = some(names) if len(names) <= 2 else f"{len(names)} workers"
        yield _row((who, "bold dim"), (f" waiting: {reason}", "dim"))
