"""Follows a session to its end after its driver was killed. A shell from `child.py` starts this."""

import json
import os
import time
from contextlib import suppress

import psutil

from loopx.agents import record
from loopx.agents.child import HANDOVER_VARIABLE, Child, Handover, Pipes
from loopx.agents.session import Session, Watcher
from loopx.system import process, process_tree, secrets
from loopx.system.process_tree import ProcessTree

ANNOUNCEMENT_SECONDS = 2


class Orphan(Child):
    """Only a parent learns an exit code, so an orphan's stays None."""

    def __init__(self, handover: Handover) -> None:
        super().__init__(
            Pipes(handover.stdout, handover.stderr, handover.stdin), ProcessTree(handover.tree_variable)
        )
        self.tree.root = _announced_pid(handover.pid_path)
        self._process: psutil.Process | None = None
        if self.tree.root:
            with suppress(psutil.Error):
                self._process = psutil.Process(self.tree.root)

    def has_exited(self) -> bool:
        return self._process is None or not process_tree.is_running(self._process)


def _announced_pid(path: str) -> int | None:
    deadline = time.monotonic() + ANNOUNCEMENT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError), open(path, "rb") as file:
            return int(file.read())
        time.sleep(process.TICK_SECONDS)
    return None


def main() -> None:
    handover = Handover(*json.loads(os.environ.pop(HANDOVER_VARIABLE)))
    for name, value in handover.secrets.items():
        secrets.remember(name, value)
    orphan, saved = Orphan(handover), record.load(handover.transcript_path)
    if saved is None or saved.result.ending != "lost":
        orphan.end()
        return
    session = Session.resumed(saved, handover.transcript_path, Watcher())
    if orphan.tree.root is None:
        orphan.end()
        session.conclude("not_started")
        return
    with process.termination_as_interrupt():
        session.follow(orphan)


if __name__ == "__main__":
    main()
