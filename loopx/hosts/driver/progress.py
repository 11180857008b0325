"""What a run says while it works: a line per event on stderr, and on a terminal a live line per worker."""

import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any

from loopx.control_plane.model.values import inert
from loopx.system import secrets


class Progress(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._live: Any = None
        self._tasks: dict[str, Any] = {}
        self._last: dict[str, str] = {}
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            text = progress.TextColumn("{task.description}", markup=False)
            columns = (progress.SpinnerColumn(), progress.TimeElapsedColumn(), text)
            console = Console(stderr=True, markup=False, highlight=False, emoji=False)
            self._live = self.enter_context(progress.Progress(*columns, console=console, transient=True))

    def say(self, text: str) -> None:
        line = f"{time.strftime('%H:%M:%S')} {_flat(text)}"
        if self._live:
            self._live.console.print(line, soft_wrap=True)
        else:
            with suppress(OSError, UnicodeError):  # a closed log must not stop the work
                sys.stderr.write(line + "\n")
                sys.stderr.flush()

    def action(self, worker: str, label: str) -> None:
        """What an agent has just done. Off a terminal that would drown the log, and is in the transcript."""
        if self._live and worker in self._tasks:
            self._live.update(
                self._tasks[worker], description=_flat(f"{self._last[worker][:35]} > {label}")[:60]
            )

    def say_all(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.say(line)

    def doing(self, worker: str, text: str) -> None:
        if self._last.get(worker) == text:
            return
        self._last[worker] = text
        self.say(f"{worker}: {text}")
        if self._live:
            if worker in self._tasks:
                self._live.remove_task(self._tasks[worker])
            self._tasks[worker] = self._live.add_task(_flat(f"{worker}: {text}")[:60], total=None)


def _flat(text: str) -> str:
    return inert(secrets.mask(text)).replace("\n", " ")
