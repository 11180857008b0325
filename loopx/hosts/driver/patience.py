"""Work that was paid for is worth waiting for a store that is away."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from loopx.errors import LoopxError
from loopx.system import process

Value = TypeVar("Value")
PATIENCE_SECONDS = 300
PAUSE_SECONDS = 0.5


def patiently(action: Callable[[], Value], codes: Sequence[str] = ("busy",)) -> Value:
    """Repeat `action` while it is refused with one of `codes`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return action()
        except LoopxError as error:
            if error.code not in codes or time.monotonic() > deadline or process.interrupted.is_set():
                raise
            time.sleep(PAUSE_SECONDS)
