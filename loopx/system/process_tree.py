"""Finds and ends everything that one child process started, and nothing else.

A process is a member if it is in the child's session, descends from a member, or has the tree's mark in its
environment. The mark finds those that left the session and lost their parent.
"""

import os
import signal
import subprocess
import time
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

GRACE_SECONDS = 2
POLL_SECONDS = 0.005
TRACKING_SECONDS = 1
MOST_ROUNDS = 20  # other programs may start processes faster than we can look at them


def has_sessions() -> bool:
    return hasattr(os, "killpg")


def _all_pids() -> set[int]:
    if os.path.exists("/proc/self/stat"):  # this spares most checks the 20 ms of importing psutil
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}
    import psutil

    return set(psutil.pids())


class ProcessTree:
    """Make it before the child, start the child in a new session with `variable` set, then set `root`.

    Given a `variable`, it takes over a tree that is already running.
    """

    def __init__(self, variable: str | None = None, prefix: str = "") -> None:
        # The mark is in the name, so that a tree inside a tree carries both.
        self.variable = variable or f"{prefix}LOOPX_TREE_{os.urandom(8).hex().upper()}"
        self.root: int | None = None
        self._older = _all_pids() if has_sessions() and variable is None else set()
        self._members: dict[int, psutil.Process] = {}
        self._tracked: set[int] = set()  # the processes that `keep_track` has judged
        self._looked_at = time.monotonic()

    def keep_track(self) -> None:
        """Call this often. A member that was seen once stays one, even without session, parent or mark."""
        if time.monotonic() > self._looked_at + TRACKING_SECONDS:
            # Each is judged once here, or every tree would read all the others' processes each second.
            pids = _all_pids() if has_sessions() else set()
            if new := pids - self._older - self._tracked:
                self._members = self._still_running()
                self._adopt(new)
            self._older &= pids
            self._tracked = pids
            self._looked_at = time.monotonic()

    def members(self) -> "list[psutil.Process]":
        """Those alive now."""
        if not has_sessions():
            return []
        self._members = self._still_running()
        judged = set(self._members)
        for _ in range(MOST_ROUNDS):  # again, since one may fork and exit while we look
            pids = _all_pids()
            self._older &= pids
            if not (new := pids - self._older - judged):
                break
            judged |= new
            self._adopt(new)
        return list(self._members.values())

    def _still_running(self) -> "dict[int, psutil.Process]":
        return {pid: member for pid, member in self._members.items() if is_running(member)}

    def _adopt(self, pids: set[int]) -> None:
        import psutil

        children: dict[int, list[psutil.Process]] = {}
        for pid in pids:
            with suppress(psutil.Error, OSError):
                candidate = psutil.Process(pid)
                if not is_running(candidate):
                    continue
                candidate.create_time()  # psutil keeps it, so that `_send` can ask after the process has gone
                children.setdefault(candidate.ppid(), []).append(candidate)
                if self._has_session_or_mark(candidate):
                    self._members[pid] = candidate
        parents = list(self._members)
        while parents:
            for child in children.pop(parents.pop(), []):
                self._members[child.pid] = child
                parents.append(child.pid)

    def _has_session_or_mark(self, candidate: "psutil.Process") -> bool:
        session = os.getsid(candidate.pid)
        if session == self.root or session in self._members:
            return True
        if session in (0, os.getsid(0)):  # the kernel's, or our own
            return False
        # In the middle of an exec, a process shows neither arguments nor environment.
        for _ in range(MOST_ROUNDS):
            has_started = bool(candidate.cmdline())
            if environment := candidate.environ():
                return self.variable in environment
            if has_started:
                break
            time.sleep(POLL_SECONDS)
        return False

    def end(self) -> None:
        """SIGTERM to every member, a grace, then SIGKILL."""
        if not (members := self.members()):
            return
        try:
            _send(members, signal.SIGTERM)
            deadline = time.monotonic() + GRACE_SECONDS
            while members and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
                members = [member for member in members if is_running(member)] or self.members()
        finally:  # a second Ctrl-C only cuts the grace short
            self._kill()

    def _kill(self) -> None:
        for _ in range(MOST_ROUNDS):
            if not (members := self.members()):
                return
            _send(members, signal.SIGKILL)
            time.sleep(POLL_SECONDS)


def is_running(process: "psutil.Process") -> bool:
    import psutil

    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _send(members: "list[psutil.Process]", number: int) -> None:
    import psutil

    # Parents first, or a shell would see its command end and start the next one.
    for member in sorted(members, key=lambda member: (member.create_time(), member.pid)):
        with suppress(psutil.Error):
            member.send_signal(number)  # psutil makes sure that the id has not been reused


def end_child(child: "subprocess.Popen[bytes]", tree: ProcessTree) -> None:
    """End a child and all that it started. On Windows that is possible only while the child lives."""
    if has_sessions():
        tree.end()
    elif child.returncode is None:
        with suppress(OSError):
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(child.pid)], capture_output=True)
        child.kill()
