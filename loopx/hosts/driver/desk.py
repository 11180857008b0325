"""The driver's side of an agent's loopx commands. A request outlives its client, and a repeat joins it."""

import os
import select
import shlex
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from filelock import lock_descriptor

from loopx.hosts import forwarding
from loopx.store import discovery
from loopx.system import disk, exchange
from loopx.system.exchange import ANSWER, REQUEST, CommandRequest

LOOK_SECONDS = 0.1
SLOW_SECONDS = 2
MOST_AT_ONCE = 8


class TurnFolder(NamedTuple):
    """What a turn needs on disk while it runs. The agent may write only in `exchange`."""

    path: str

    @classmethod
    def of(cls, turn_id: str, runs_folder: str) -> "TurnFolder":
        # Outside the project if possible: the shim is an allowed command, so an agent must not edit it.
        home = os.path.join(discovery.user_directory(), "turns")
        try:
            os.makedirs(home, 0o700, exist_ok=True)
        except OSError:
            home = runs_folder
        return cls(os.path.join(home if os.access(home, os.W_OK) else runs_folder, turn_id))

    @property
    def exchange(self) -> str:
        return os.path.join(self.path, "exchange")

    @property
    def scratch(self) -> str:
        return os.path.join(self.path, "scratch")

    @property
    def shim(self) -> str:
        return os.path.join(self.path, "bin", "loopx")

    def create(self) -> None:
        for folder in (self.path, self.exchange, self.scratch, os.path.dirname(self.shim)):
            os.makedirs(folder, 0o700, exist_ok=True)
        # With the turn's id, a command that the driver hands back is an agent's too.
        variables = {"LOOPX_EXCHANGE": self.exchange, "LOOPX_TURN_ID": os.path.basename(self.path)}
        given = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        scripts = {self.shim: f'#!/bin/sh\n{given} exec {shlex.quote(sys.executable)} -P -m loopx "$@"\n'}
        if os.name == "nt":
            given = "".join(f'@set "{name}={value}"\n' for name, value in variables.items())
            scripts[self.shim + ".cmd"] = f'{given}@"{sys.executable}" -P -m loopx %*\n'
        for path, script in scripts.items():
            with open(path, "wb") as file:
                file.write(os.fsencode(script))
            os.chmod(path, 0o500)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def carry_out_kept(folder: str, carry_out: Callable[[CommandRequest], bytes]) -> None:
    """Carry out, in order, the reports that were made while no driver was there, and drop other requests."""
    for name in exchange.waiting(folder):
        data = _read_request(name)
        if data and forwarding.is_kept(CommandRequest.decode(data).argv):
            carry_out(CommandRequest.decode(data))
        os.remove(name + REQUEST)


def _read_request(name: str) -> bytes | None:
    with suppress(OSError), open(name + REQUEST, "rb") as file:
        data = file.read()
        return data if b"\0" in data else None
    return None


class _Job:
    def __init__(self, name: str) -> None:
        self.clients = [name]
        self.answer: bytes | None = None
        self.files: str | None = None  # their fingerprint after a slow job


class Desk:
    """Serves the requests in `folder`. `files` gives the fingerprint of the agent's files, if it can."""

    def __init__(
        self, folder: str, carry_out: Callable[[CommandRequest], bytes], files: Callable[[], str | None]
    ) -> None:
        self._folder, self._carry_out, self._files = folder, carry_out, files
        self._jobs: dict[bytes, _Job] = {}
        self._running: set[Future[None]] = set()
        self._taken: set[str] = set()
        self._lock = threading.Lock()
        self._is_open = True

    def is_busy(self) -> bool:
        return bool(self._running)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """On leaving, whatever was asked is finished first, even if nobody waits for it any more."""
        with open(os.path.join(self._folder, exchange.ALIVE), "wb", opener=disk.private) as alive:
            lock_descriptor(alive.fileno(), blocking=True)
            with self._bell() as wait, ThreadPoolExecutor(MOST_AT_ONCE + 1) as pool:
                listening = pool.submit(self._listen, pool, wait)
                try:
                    yield
                finally:
                    self._is_open = False
                    exchange.ring(self._folder)
                    listening.result()

    @contextmanager
    def _bell(self) -> Iterator[Callable[[], None]]:
        try:
            os.mkfifo(path := os.path.join(self._folder, exchange.BELL), 0o600)
        except (OSError, AttributeError):  # a system or a filesystem without FIFOs
            yield lambda: time.sleep(LOOK_SECONDS / 10)
            return
        with open(path, "r+b", buffering=0) as bell:

            def wait() -> None:
                if select.select([bell], [], [], LOOK_SECONDS)[0]:
                    bell.read(4096)

            yield wait

    def _listen(self, pool: ThreadPoolExecutor, wait: Callable[[], None]) -> None:
        while True:
            is_last_look = not self._is_open
            for name in exchange.waiting(self._folder):
                if name not in self._taken and (data := _read_request(name)):
                    self._taken.add(name)
                    self._take(pool, name, data)
            if is_last_look:
                return
            wait()

    def _take(self, pool: ThreadPoolExecutor, name: str, data: bytes) -> None:
        with self._lock:
            job = self._jobs.get(data)
            if job and job.answer is None:
                job.clients.append(name)
                return
        if job and job.answer and self._was_missed(job):
            job.clients.append(name)
            self._answer(name, job.answer)
            return
        job = self._jobs[data] = _Job(name)
        future = pool.submit(self._work, job, data)
        self._running.add(future)
        future.add_done_callback(self._running.discard)

    def _was_missed(self, job: _Job) -> bool:
        """Whether the host ended every client of a slow job, and its answer still holds."""
        is_unread = all(os.path.exists(name + ANSWER) for name in job.clients)
        return is_unread and job.files == self._files()

    def _work(self, job: _Job, data: bytes) -> None:
        started = time.monotonic()
        answer = self._carry_out(CommandRequest.decode(data))
        job.files = self._files() if time.monotonic() - started > SLOW_SECONDS else None
        with self._lock:
            job.answer = answer
            if job.files is None:  # a repeat will be carried out afresh
                del self._jobs[data]
            for name in job.clients:
                self._answer(name, answer)

    def _answer(self, name: str, answer: bytes) -> None:
        with suppress(OSError):  # the agent can remove what is in this folder
            exchange.publish(name + ANSWER, answer)
            os.remove(name + REQUEST)
