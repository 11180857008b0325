"""Text output: the console, the progress bar and the live screen."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from rich.console import Console, Group
from rich.text import Text

from loopx.cli.views import render
from loopx.control_plane.model.values import inert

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
DOCUMENTS = ("diff", "report")
WATCH_SECONDS = 1


def console(*, stderr: bool = False) -> Console:
    stream: Any = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="replace")  # for a console that is not UTF-8
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def attend(name: str, work: Callable[[], Mapping[str, Any]], *, watch: bool) -> Mapping[str, Any]:
    """Do the work, with a progress bar if it can be long, or again and again on a live screen."""
    if watch:
        from rich.live import Live

        screen, result = console(), work()
        with suppress(KeyboardInterrupt), Live(console=screen, screen=True, auto_refresh=False) as live:
            while True:
                live.update(Group(*render.lines(name, result, screen.width)), refresh=True)
                time.sleep(WATCH_SECONDS)
                result = work()
        return result
    if name in SLOW and sys.stderr.isatty():
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        with Progress(
            SLOW[name], BarColumn(), TimeElapsedColumn(), console=console(stderr=True), transient=True
        ) as bar:
            bar.add_task("", total=None)
            return work()
    return work()


def print_lines(to: Console, lines: Iterable[Text]) -> None:
    if shown := list(lines):
        # Left unwrapped, so that a command can be copied whole.
        to.print(Text("\n").join(shown), soft_wrap=True)


def show(name: str, result: Mapping[str, Any]) -> None:
    to = console(stderr=set(result) == {"ok", "error"})
    if name in DOCUMENTS and "text" in result and not to.is_terminal:
        # Tabs and line ends stay as they are, so that a patch still applies.
        sys.stdout.buffer.write("\r\n".join(map(inert, result["text"].split("\r\n"))).encode())
    else:
        print_lines(to, render.lines(name, result, to.width))
