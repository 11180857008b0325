"""Locks that die with their holder, and the removal of git's, which do not."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from filelock import lock_descriptor, unlock_descriptor

from loopx.system import process

POLL_SECONDS = 0.002
STALE_SECONDS = 5.0  # a live git holds a lock for milliseconds
PACKING_SECONDS = 30.0  # but `git gc` may need a while for very many refs


@contextmanager
def locked(path: str, *, wait: bool = True) -> Iterator[bool]:
    """Keep out other threads and processes. Without `wait`, yields False if one of them has the lock."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab") as file:
        while not lock_descriptor(file.fileno(), blocking=False):
            if not wait:
                yield False
                return
            pause()
        try:
            yield True
        finally:
            unlock_descriptor(file.fileno())


def pause() -> None:
    stop_if_interrupted()
    time.sleep(POLL_SECONDS)


def stop_if_interrupted() -> None:
    if process.interrupted.is_set():
        raise KeyboardInterrupt


def outwait(git_locks: Iterable[str]) -> None:
    """Wait for each of git's lock files to go, and remove one that a killed git has left."""
    for path in git_locks:
        patience = PACKING_SECONDS if os.path.basename(path).startswith("packed-refs") else STALE_SECONDS
        with suppress(FileNotFoundError, NotADirectoryError):
            while abs(time.time() - os.stat(path).st_mtime) < patience:
                pause()
            os.remove(path)
