"""An agent id's place on this machine: a locked file, a note that names its turn, and the transcripts.

The agent's session holds the lock too. So after the driver is killed the slot stays taken exactly as long
as the orphan lives, which no process id could tell from inside a sandbox.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from filelock import lock_descriptor, unlock_descriptor

from loopx.agents import catalog, session
from loopx.agents.catalog import ProgramName
from loopx.runtime.context import Context, Driven
from loopx.runtime.runs import TRANSCRIPT
from loopx.system import disk, settings

KEPT_TRANSCRIPTS = 1000
KEPT_TRANSCRIPT_BYTES = 200 * 1024 * 1024


def slots_in(directory: str) -> "list[WorkerSlot]":
    """Those that name a turn."""
    folder = os.path.join(directory, "slots")
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return [WorkerSlot(directory, name.removesuffix(".turn")) for name in names if name.endswith(".turn")]


def prune_transcripts(directory: str) -> None:
    with suppress(OSError):  # another run may be pruning too
        found = [entry for entry in os.scandir(directory) if entry.name.endswith(TRANSCRIPT)]
        found.sort(key=lambda entry: entry.stat().st_mtime, reverse=True)
        total = 0
        for count, entry in enumerate(found, 1):
            total += entry.stat().st_size
            if count > KEPT_TRANSCRIPTS or total > KEPT_TRANSCRIPT_BYTES:
                session.remove(entry.path)


class WorkerSlot:
    def __init__(self, directory: str, agent_id: str) -> None:
        self.directory, self.agent_id = directory, agent_id
        self._lock = os.path.join(directory, f"{agent_id}.lock")
        self._note = os.path.join(directory, "slots", f"{agent_id}.turn")

    @contextmanager
    def take(self, patience: float = 0) -> Iterator[int | None]:
        """The descriptor that holds the slot, or None if someone is in it."""
        os.makedirs(self.directory, 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(self._note), 0o700, exist_ok=True)
        with open(self._lock, "ab", opener=disk.private) as file:
            deadline = time.monotonic() + patience
            while not lock_descriptor(file.fileno(), blocking=False):
                if time.monotonic() >= deadline:
                    yield None
                    return
                time.sleep(0.02)
            try:
                yield file.fileno()
            finally:
                unlock_descriptor(file.fileno())

    def note(self, turn_id: str) -> None:
        """Say which turn is about to begin, so that a later run knows it for its own."""
        with open(self._note, "w", encoding="utf-8", opener=disk.private) as file:
            file.write(turn_id)

    def clear_note(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(self._note)

    def noted(self) -> str | None:
        with suppress(FileNotFoundError), open(self._note, encoding="utf-8", errors="replace") as file:
            return file.read() or None
        return None

    def transcript(self, turn_id: str) -> str:
        return os.path.join(self.directory, turn_id + TRANSCRIPT)

    def driven(self, turn_id: str, host: str, root: str, ctx: Context) -> Driven:
        """Who this slot's agent is, for the commands that it asks for."""
        is_lifted = settings.environment().get("LOOPX_OWNER_CHECKS_ONLY") == ""
        has_shell = is_lifted or catalog.load(cast(ProgramName, host or "command")).runs_any_command
        return Driven(turn_id, self.agent_id, has_shell, ctx.directory, ctx.work_root(ctx.peek()), root)
