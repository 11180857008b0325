"""Runs checks and probes: bounded in time and output, and ended with everything they started."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, NamedTuple

from loopx.system import secrets
from loopx.system.process_tree import GRACE_SECONDS, ProcessTree, end_child

KEPT_BYTES = 1024 * 1024
TICK_SECONDS = 0.05

# Ctrl-C reaches only the main thread. Whoever catches it sets this, and every other thread's child stops too.
interrupted = threading.Event()


class Finished(NamedTuple):
    exit_code: int | None  # None: it was stopped
    output: str  # the end of it, if `is_whole` is false
    is_whole: bool = True


def shell(
    command: str | list[str],
    cwd: str,
    timeout: float,
    *,
    stderr: bool = True,
    env: Mapping[str, str] | None = None,
) -> Finished:
    """Run a shell line, or a program with its arguments."""
    # A file and no pipe: a child that leaves a process behind must not keep us reading.
    with tempfile.TemporaryFile("a+b", buffering=0) as output:
        try:
            return _run(command, cwd, timeout, stderr, env or os.environ, output)
        except OSError as error:
            return Finished(127, f"cannot start it in {cwd}: {error.strerror}")


def _run(
    command: str | list[str],
    cwd: str,
    timeout: float,
    stderr: bool,
    env: Mapping[str, str],
    output: IO[bytes],
) -> Finished:
    deadline, is_whole, tree = time.monotonic() + timeout, True, ProcessTree()
    with termination_as_interrupt():
        child = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT if stderr else subprocess.DEVNULL,
            env={**env, tree.variable: "1"},
            start_new_session=True,
        )
        tree.root = child.pid
        waiter = threading.Thread(target=child.wait, daemon=True)  # `wait` with a timeout would poll
        try:
            waiter.start()
            while waiter.is_alive() and time.monotonic() < deadline:
                waiter.join(TICK_SECONDS)
                tree.keep_track()
                is_whole &= _trim(output, 4 * KEPT_BYTES)
                if interrupted.is_set():
                    raise KeyboardInterrupt
            exit_code = child.returncode
        finally:
            end_child(child, tree)
            waiter.join(GRACE_SECONDS)
            is_whole &= _trim(output, KEPT_BYTES)
    output.seek(0)
    return Finished(exit_code, secrets.mask(output.read(KEPT_BYTES).decode(errors="replace")), is_whole)


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind as Ctrl-C does, so that no child is left running."""
    if threading.current_thread() is not threading.main_thread():  # only that one can handle signals
        yield
        return
    if hasattr(signal, "SIGCHLD") and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # inherited, it makes every child seem to exit with 0
    known = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in known if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _trim(output: IO[bytes], limit: int) -> bool:
    """Keep only the end of an output that has passed `limit`. Returns whether it was left whole."""
    size = output.seek(0, os.SEEK_END)
    if size > limit:
        output.seek(size - KEPT_BYTES)
        end = output.read(KEPT_BYTES)
        output.truncate(0)
        output.seek(0)
        output.write(end)
    return size <= limit
