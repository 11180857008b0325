"""Text output: the console, the progress bar and the live screen."""

import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from rich.console import Console, Group
from rich.text import Text

from loopx.cli.views import render

SLOW = {
    "todo import": "Importing",
    "plan show": "Reading",
    "plan sync": "Merging",
    "replay": "Replaying",
    "doctor": "Checking",
    "export": "Exporting",
    "restore": "Restoring",
    "demo": "Running the demo",
}
WATCH_SECONDS = 1


def _console(*, stderr: bool = False) -> Console:
    stream: Any = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="replace")  # for a console that is not UTF-8
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def attend(name: str, work: Callable[[], Mapping[str, Any]], *, watch: bool) -> Mapping[str, Any]:
    """Do the work, with a progress bar if it can be long, or again and again on a live screen."""
    if watch:
        from rich.live import Live

        console, result = _console(), work()
        with suppress(KeyboardInterrupt), Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                live.update(Group(*render.lines(name, result, console.width)), refresh=True)
                time.sleep(WATCH_SECONDS)
                result = work()
        return result
    if name in SLOW and sys.stderr.isatty():
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        with Progress(
            SLOW[name], BarColumn(), TimeElapsedColumn(), console=_console(stderr=True), transient=True
        ) as bar:
            bar.add_task("", total=None)
            return work()
    return work()


def show(name: str, result: Mapping[str, Any]) -> None:
    console = _console(stderr=set(result) == {"ok", "error"})
    # Left unwrapped, so that a command can be copied whole.
    console.print(Text("\n").join(render.lines(name, result, console.width)), soft_wrap=True)
