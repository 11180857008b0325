"""What runs leave on this machine: their folder, and the mark that tells a killed run from an ended one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from loopx.control_plane.model.records import Alert, Goal
from loopx.runtime.context import Context
from loopx.system import disk

MARK = ".run"


def folder(ctx: Context, goal: Goal) -> str:
    # A database may hold another goal of the same name later, and this machine's notes must not fit it.
    name = f"{goal.goal_id}-{goal.created_at:.0f}" if ctx.store_url else goal.goal_id
    return os.path.join(ctx.directory, "runs", name)


@contextmanager
def marked_as_running(runs_folder: str, command: str) -> Iterator[None]:
    """Hold a locked file that names the command. Only a kill leaves it behind, and then unlocked."""
    from filelock import lock_descriptor

    os.makedirs(runs_folder, 0o700, exist_ok=True)
    path = os.path.join(runs_folder, os.urandom(6).hex() + MARK)
    try:
        with open(path, "wb", buffering=0, opener=disk.private) as file:
            lock_descriptor(file.fileno(), blocking=True)
            file.write(command.encode(errors="replace"))
            try:
                yield
            finally:
                file.truncate(0)
    finally:
        with suppress(OSError):
            os.remove(path)


def killed_run(ctx: Context, goal: Goal, *, forget: bool = False) -> Alert | None:
    """Word of a run that was killed before it could tell anyone."""
    found = None
    with suppress(OSError):
        for entry in os.scandir(folder(ctx, goal)):
            if entry.name.endswith(MARK) and (command := _left_in(entry.path)):
                found = Alert(
                    "A run was killed, or its machine went down, before the goal was finished.", command
                )
                if forget:
                    os.remove(entry.path)
    return found


def _left_in(path: str) -> str:
    from filelock import lock_descriptor

    with suppress(OSError), open(path, "rb") as file:
        return file.read().decode(errors="replace") if lock_descriptor(file.fileno(), blocking=False) else ""
    return ""
