"""An agent's process and its pipes, and beside it the keeper: a shell that waits in case we are killed."""

import errno
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from loopx.agents.excerpts import Secrets
from loopx.agents.lines import CHUNK_BYTES
from loopx.agents.program import Invocation, Json, Launch
from loopx.agents.reader import Stream
from loopx.system import process_tree
from loopx.system.process_tree import ProcessTree

QUEUED_CHUNKS = 32
QUEUED_MESSAGES = 1000
# The keeper's stdin is a pipe from us. It ends only if we die, and only then is a Python started.
KEEPER = 'read -r never; exec "$@"'
# The agent writes down its own process id, since we might be killed before we could.
ANNOUNCED = 'echo $$ > "$0"; exec "$@"'
HANDOVER_VARIABLE = "LOOPX_HANDOVER"


class Output(NamedTuple):
    stream: Stream
    chunk: bytes  # empty at the end


class Handover(NamedTuple):
    """What the keeper is told, in its environment and so never on disk."""

    transcript_path: str
    pid_path: str
    tree_variable: str
    stdout: int
    stderr: int
    stdin: int | None
    secrets: Secrets


class Pipes:
    """Our ends of an agent's pipes. Threads serve them, since Windows cannot wait on several at once."""

    def __init__(self, stdout: int, stderr: int, stdin: int | None) -> None:
        self._arrived: queue.Queue[Output | None] = queue.Queue(QUEUED_CHUNKS)
        self._outgoing: queue.Queue[Json | None] = queue.Queue()
        self._is_closed = False
        self.open_streams = 2
        _in_background(self._read, "stdout", stdout)
        _in_background(self._read, "stderr", stderr)
        if stdin is not None:
            _in_background(self._write, stdin)

    def _read(self, stream: Stream, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            while not self._is_closed:
                chunk = pipe.read(CHUNK_BYTES)
                self._arrived.put(Output(stream, chunk))
                if not chunk:
                    return

    def _write(self, descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "wb") as pipe:
            while (message := self._outgoing.get()) is not None:
                pipe.write(json.dumps(message).encode() + b"\n")
                pipe.flush()

    def next_output(self, timeout: float) -> Output | None:
        with suppress(queue.Empty):
            output = self._arrived.get(timeout=timeout)
            if output and not output.chunk:
                self.open_streams -= 1
            return output
        return None

    def wake(self) -> None:
        with suppress(queue.Full):
            self._arrived.put_nowait(None)

    def send(self, message: Json) -> None:
        if self._outgoing.qsize() < QUEUED_MESSAGES:  # otherwise the agent has stopped reading
            self._outgoing.put(message)

    def close(self) -> None:
        self._is_closed = True
        self._outgoing.put(None)
        while not self._arrived.empty():  # frees a thread that waits for room
            self._arrived.get_nowait()


def _in_background(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


class Child:
    """What a session follows: a process of ours, or an orphan."""

    def __init__(self, pipes: Pipes, tree: ProcessTree) -> None:
        self.pipes, self.tree = pipes, tree
        self.exit_code: int | None = None

    def has_exited(self) -> bool:
        raise NotImplementedError

    def end(self) -> None:
        self.tree.end()

    def close(self) -> None:
        self.pipes.close()


class OwnChild(Child):
    def __init__(self, invocation: Invocation, launch: Launch, transcript_path: str, known: Secrets) -> None:
        """Raises OSError if it cannot be started."""
        tree = ProcessTree(prefix=invocation.kept_prefix)
        path = os.pathsep.join([os.path.dirname(launch.loopx), launch.environment.get("PATH", os.defpath)])
        environment = {**launch.environment, **invocation.environment, "PATH": path, "PWD": launch.cwd}
        environment[tree.variable] = "1"
        command, pid_path = _found(invocation.command, path), os.path.join(launch.scratch_dir, "agent.pid")
        self._keeper: subprocess.Popen[bytes] | None = None
        with ExitStack() as theirs, ExitStack() as on_failure:
            stdout, their_stdout = _pipe(on_failure, theirs)
            stderr, their_stderr = _pipe(on_failure, theirs)
            stdin: int | None = None
            if invocation.stdin is None:
                their_stdin, stdin = _pipe(theirs, on_failure)
            else:  # a file, so that the whole prompt is there even if we are killed
                prompt = theirs.enter_context(tempfile.TemporaryFile(dir=launch.scratch_dir))
                prompt.write(invocation.stdin.encode(errors="replace"))
                prompt.seek(0)
                their_stdin = prompt.fileno()
            lock: list[int] = []
            if os.name == "posix" and process_tree.has_sessions():
                lock = [] if launch.lock_descriptor is None else [launch.lock_descriptor]
                with suppress(FileNotFoundError):
                    os.remove(pid_path)
                transcript_path = os.path.abspath(transcript_path)
                handover = Handover(transcript_path, pid_path, tree.variable, stdout, stderr, stdin, known)
                self._keeper = _start_keeper(handover, lock)
                on_failure.callback(self._dismiss_keeper)
                words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
                command = ["/bin/sh", "-c", ANNOUNCED, pid_path, *words]
            self._process = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                cwd=launch.cwd,
                env=environment,
                stdin=their_stdin,
                stdout=their_stdout,
                stderr=their_stderr,
                pass_fds=lock,
                start_new_session=True,
            )
            on_failure.pop_all()
        tree.root = self._process.pid
        super().__init__(Pipes(stdout, stderr, stdin), tree)
        _in_background(self._wait)

    def _wait(self) -> None:
        self.exit_code = self._process.wait()
        self.pipes.wake()

    def has_exited(self) -> bool:
        return self.exit_code is not None

    def end(self) -> None:
        process_tree.end_child(self._process, self.tree)

    def close(self) -> None:
        self._dismiss_keeper()
        super().close()

    def _dismiss_keeper(self) -> None:
        if self._keeper:
            self._keeper.kill()
            self._keeper.communicate()


def _found(command: str | Sequence[str], path: str) -> str | list[str]:
    if isinstance(command, str):
        return command
    program = shutil.which(command[0], path=path)
    if program is None:
        raise FileNotFoundError(errno.ENOENT, "it is not on the PATH", command[0])
    return [os.path.abspath(program), *command[1:]]


def _pipe(closes_reading_end: ExitStack, closes_writing_end: ExitStack) -> tuple[int, int]:
    reading, writing = os.pipe()
    closes_reading_end.callback(os.close, reading)
    closes_writing_end.callback(os.close, writing)
    return reading, writing


def _start_keeper(handover: Handover, lock: list[int]) -> "subprocess.Popen[bytes]":
    ends = [end for end in (handover.stdout, handover.stderr, handover.stdin) if end is not None]
    return subprocess.Popen(
        ["/bin/sh", "-c", KEEPER, "loopx-keeper", sys.executable, "-m", "loopx.agents.keeper"],
        cwd=Path(__file__).parents[2],  # so that it imports this very loopx, and nothing from the project
        env={**os.environ, HANDOVER_VARIABLE: json.dumps(handover)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[*ends, *lock],
        start_new_session=True,
    )
