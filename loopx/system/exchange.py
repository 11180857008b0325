"""Requests and answers as files in a folder: the way to a driver that works from every sandbox."""

import os
import sys
import time
from contextlib import suppress
from typing import NamedTuple

REQUEST, ANSWER = ".request", ".answer"
ALIVE = "alive"  # locked by the driver; a sandbox hides its process id, but not its lock
BELL = "bell"  # a FIFO that wakes the driver, which otherwise looks a few times a second
PATIENCE_SECONDS = 0.3  # before the first look at the lock, which costs an import
HEARTBEAT_SECONDS = 20  # some hosts end a command that is silent for long


class CommandRequest(NamedTuple):
    cwd: str
    checked: str  # as JSON, the result of the check that the driver asked this shell to run
    argv: list[str]

    def encode(self) -> bytes:
        return b"\0".join(map(os.fsencode, [self.cwd, self.checked, *self.argv]))

    @classmethod
    def decode(cls, data: bytes) -> "CommandRequest":
        cwd, checked, *argv = map(os.fsdecode, data.split(b"\0"))
        return cls(cwd, checked, argv)


def publish(path: str, data: bytes) -> None:
    """The other side sees all of it or nothing. It need not outlast a power cut, so nothing is synced."""
    with open(path + ".new", "wb") as file:
        file.write(data)
    os.replace(file.name, path)


def ask(folder: str, request: CommandRequest) -> bytes | None:
    """The driver's answer. None if the driver is gone; the request then stays for the next run."""
    name = os.path.join(folder, f"{time.time_ns()}-{os.urandom(4).hex()}")
    publish(name + REQUEST, request.encode())
    ring(folder)
    started = spoke_at = time.monotonic()
    while not os.path.exists(name + ANSWER):
        now = time.monotonic()
        if now - started > PATIENCE_SECONDS and not _is_alive(folder) and not os.path.exists(name + ANSWER):
            return None
        if now - spoke_at > HEARTBEAT_SECONDS:
            spoke_at = now
            print(
                f"loopx: still working ({now - started:.0f} s); wait for the answer",
                file=sys.stderr,
                flush=True,
            )
        time.sleep(min(0.05, max(0.0005, (now - started) / 20)))
    with open(name + ANSWER, "rb") as file:
        answer = file.read()
    with suppress(OSError):
        os.remove(name + ANSWER)
    return answer


def ring(folder: str) -> None:
    with suppress(OSError, AttributeError):  # Windows has no FIFOs
        bell = os.open(os.path.join(folder, BELL), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(bell, b".")
        finally:
            os.close(bell)


def waiting(folder: str) -> list[str]:
    """The paths of the requests that have no answer yet, oldest first, without their suffix."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [os.path.join(folder, name.removesuffix(REQUEST)) for name in names if name.endswith(REQUEST)]


def _is_alive(folder: str) -> bool:
    from filelock import lock_descriptor

    with suppress(FileNotFoundError), open(os.path.join(folder, ALIVE), "rb") as file:
        return not lock_descriptor(file.fileno(), blocking=False)
    return False
