"""The host's steps of a packet, none of which needs a model. The driver runs them as they are printed."""

import shlex
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from loopx.control_plane.effect_program import EffectStep
from loopx.errors import LoopxError
from loopx.hosts.driver.progress import Progress
from loopx.runtime import binding
from loopx.runtime.closing import NOT_FINISHED
from loopx.runtime.context import Context

NOTIFY_RETRY_SECONDS = 60


class Chores:
    """One worker at a time does them, and the others' packets are then out of date."""

    def __init__(self, progress: Progress, *, once: bool) -> None:
        self.progress, self.once = progress, once
        self.finished = 0  # how often a worker has done some
        self._lock = threading.Lock()
        self._notify_after = 0.0
        self._polled: set[str] = set()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            finally:
                self.finished += 1

    def do(self, ctx: Context, steps: Sequence[EffectStep], as_of: int, *, wait: bool) -> bool:
        """Returns whether to ask for a new packet. `as_of` is what `finished` was before this one."""
        if not steps or (self._lock.locked() and not wait):
            return False
        with self._lock:
            if self.finished != as_of:
                return True
            changed = [self._do_step(ctx, step) for step in steps]
            if any(changed):
                self.finished += 1
            return any(changed)

    def _do_step(self, ctx: Context, step: EffectStep) -> bool:
        call = binding.bind(shlex.split(step.command or "")[1:])
        assert call is not None, step
        if step.kind == "notify" and time.monotonic() < self._notify_after:
            return False
        if self.once and (monitor_id := call.arguments.get("monitor_id")):
            if monitor_id in self._polled:  # a tick must end, however short the cadence
                return False
            self._polled.add(monitor_id)
        try:
            self._say(binding.execute(ctx, call))
        except LoopxError as error:
            if step.on_failure != "continue":
                raise
            self._say_failure(step, error)
        return step.kind != "notify"

    def _say(self, result: Mapping[str, Any]) -> None:
        if error := result.get("error"):
            raise LoopxError(**error)
        for notice in result.get("notices", ()):
            self.progress.say(self.progress.for_owner(notice["text"], notice["command"]))
        if result.get("observation", "unchanged") != "unchanged":
            self.progress.say(f"{result['monitor_id']}: {result['observation']}")

    def _say_failure(self, step: EffectStep, error: LoopxError) -> None:
        if step.kind == "notify":  # the work goes on without the channel
            self._notify_after = time.monotonic() + NOTIFY_RETRY_SECONDS
            self.progress.say(f"could not notify the owner: {error.message}. {error.hint}")
        elif error.code in ("validation_failed", "monitor_closed", NOT_FINISHED):
            self.progress.say(error.message.partition("\n")[0])
        else:
            raise error
