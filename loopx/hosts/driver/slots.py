"""An agent id's place on this machine: a locked file, a note that names its turn, and the turns' logs.

The agent process inherits the lock. So after the driver is killed the slot stays taken exactly as long as
the orphan lives, which no process id could tell from inside a sandbox.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

from filelock import lock_descriptor, unlock_descriptor

from loopx.hosts import adapters
from loopx.system import disk, process

KEPT_LOGS = 50
# Starts the agent with the slot, which arrives as stderr, and beside it a watchdog without. The watchdog
# ends an orphan's group when its time is up; being in that group, it cannot hit a reused process id.
WATCHED = """
( (trap '' TERM; left=$1
   while [ "$left" -gt 0 ] && kill -0 $$; do sleep 1; left=$((left - 1)); done
   kill 0; sleep 2; kill -9 0) & ) </dev/null >/dev/null 2>&1
shift; exec "$@" 7>&2 2>&1
"""
WATCHDOG_SLACK_SECONDS = 3  # a driver that is alive goes first


def watched(command: str | list[str], descriptor: int, timeout: float) -> dict[str, Any]:
    """Arguments for `process.run`, such that the command keeps its slot and time limit if we are killed."""
    if os.name != "posix":
        return {"command": command}
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    seconds = str(int(timeout) + WATCHDOG_SLACK_SECONDS)
    return {"command": ["/bin/sh", "-c", WATCHED, "loopx", seconds, *words], "stderr": descriptor}


class Note(NamedTuple):
    turn_id: str
    host: str | None


def slots_in(directory: str) -> "list[WorkerSlot]":
    names = os.listdir(directory) if os.path.isdir(directory) else []
    return [WorkerSlot(directory, name.removesuffix(".turn")) for name in names if name.endswith(".turn")]


class WorkerSlot:
    def __init__(self, directory: str, agent_id: str) -> None:
        self.agent_id = agent_id
        self.directory = directory
        self._lock = os.path.join(directory, f"{agent_id}.lock")
        self._note = os.path.join(directory, f"{agent_id}.turn")

    @contextmanager
    def take(self) -> Iterator[int | None]:
        """The descriptor that holds the slot, or None if someone is in it."""
        os.makedirs(self.directory, 0o700, exist_ok=True)
        with open(self._lock, "ab", opener=disk.private) as file:
            if not lock_descriptor(file.fileno(), blocking=False):
                yield None
                return
            try:
                yield file.fileno()
            finally:
                unlock_descriptor(file.fileno())  # also for any daemon that the agent left behind

    def note(self, turn_id: str, host: str | None) -> None:
        """Say which turn is about to begin, so that a later run knows it for its own."""
        with open(self._note, "w", encoding="utf-8", opener=disk.private) as file:
            file.write(f"{turn_id} {host or ''}")

    def clear_note(self) -> None:
        self.note("", None)

    def noted(self) -> Note | None:
        with suppress(FileNotFoundError), open(self._note, encoding="utf-8", errors="replace") as file:
            turn_id, _, host = file.read().partition(" ")
            return Note(turn_id, host or None) if turn_id else None
        return None

    def result_in_log(self, note: Note) -> adapters.Reading | None:
        """What an agent that we did not see to its end had printed. None if it was never started."""
        with suppress(FileNotFoundError), open(self.log_path(note.turn_id), "rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - process.KEPT_BYTES))
            return adapters.read(note.host, None, log.read().decode(errors="replace"))
        return None

    def log_path(self, turn_id: str) -> str:
        return os.path.join(self.directory, f"{turn_id}.log")

    def new_log(self, turn_id: str) -> BinaryIO:
        with suppress(OSError):  # another worker may be pruning too
            logs = [entry for entry in os.scandir(self.directory) if entry.name.endswith(".log")]
            for entry in sorted(logs, key=lambda entry: entry.stat().st_mtime)[:-KEPT_LOGS]:
                os.remove(entry)
        return open(self.log_path(turn_id), "a+b", buffering=0, opener=disk.private)
