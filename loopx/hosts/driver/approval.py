"""Which `loopx.toml` counts. An edit that an agent may have made waits for the owner.

A copy of the last version that was the owner's is kept out of agents' reach, beside a mark for each run
that has started agents since the file was last seen unchanged.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from loopx.errors import LoopxError
from loopx.runtime import projects, runs
from loopx.runtime.context import Context
from loopx.store import discovery
from loopx.store.discovery import PROJECT_FILE
from loopx.system import disk, settings

HELD = (
    f"{PROJECT_FILE} changed while agents were at work, so its earlier version still counts. "
    "Read the change, and accept it if it is yours."
)


class ProjectSettings:
    def __init__(self, ctx: Context) -> None:
        self.root = discovery.in_worktree_of(ctx.cwd, projects.here(ctx))
        self.path = os.path.join(self.root, PROJECT_FILE)
        self._folder = runs.private_folder(self.root, "settings")
        self._copy = os.path.join(self._folder, PROJECT_FILE)

    def is_held(self) -> bool:
        return bool(self._marks()) and settings.read_text(self.path) != settings.read_text(self._copy)

    def text(self) -> str:
        return settings.read_text(self._copy if self.is_held() else self.path)

    def accept(self, text: str) -> None:
        with disk.typed_errors(self._folder):
            os.makedirs(self._folder, 0o700, exist_ok=True)
            if text != settings.read_text(self._copy):
                disk.replace(self._copy, [text.encode()])
            self._remove_marks_of_ended_runs()

    @contextmanager
    def exposed(self, text: str) -> Iterator[None]:
        """While agents may edit the file. `text` is what this run goes by."""
        if not self.is_held():
            self.accept(text)
        with runs.locked_mark(self._folder, "exposed") as mark:
            try:
                yield
            finally:
                with suppress(OSError, LoopxError):
                    if self.is_held():  # this run's mark stays, and stands for the earlier ones
                        self._remove_marks_of_ended_runs()
                    else:
                        os.remove(mark)

    def _remove_marks_of_ended_runs(self) -> None:
        for mark in filter(runs.is_abandoned, self._marks()):
            with suppress(FileNotFoundError):  # another run was quicker
                os.remove(mark)

    def _marks(self) -> list[str]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        return [os.path.join(self._folder, name) for name in names if name.endswith(runs.MARK)]
