"""What runs leave on this machine: their folder, and the mark that tells a killed run from an ended one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from loopx.control_plane.model.records import Alert, Goal
from loopx.control_plane.model.values import fingerprint
from loopx.runtime.context import Context
from loopx.store import discovery
from loopx.system import disk

MARK, TRANSCRIPT = ".run", ".log"


def folder(ctx: Context, goal: Goal) -> str:
    # A database may hold another goal of the same name later, and this machine's notes must not fit it.
    name = f"{goal.goal_id}-{goal.created_at:.0f}" if ctx.store_url else goal.goal_id
    return os.path.join(ctx.directory, "runs", name)


def private_folder(root: str, purpose: str, *more: str) -> str:
    """A place for notes about a project that no clean-up in it removes, and no sandboxed agent can write."""
    # Under `.git` it also goes when the whole checkout does.
    git = os.path.join(discovery.main_worktree(discovery.worktree(root) or root), ".git")
    home = os.path.join(git, "loopx") if os.path.isdir(git) else discovery.user_directory()
    return os.path.join(home, purpose, fingerprint(os.path.realpath(root), *more))


@contextmanager
def locked_mark(directory: str, text: str) -> Iterator[str]:
    """Make a file that stays locked for as long as this process is in the block."""
    from filelock import lock_descriptor

    os.makedirs(directory, 0o700, exist_ok=True)
    path = os.path.join(directory, os.urandom(6).hex() + MARK)
    with open(path, "wb", buffering=0, opener=disk.private) as file:
        lock_descriptor(file.fileno(), blocking=True)
        file.write(text.encode(errors="replace"))  # only now, as an empty mark counts as not yet locked
        yield path


@contextmanager
def marked_as_running(runs_folder: str, command: str) -> Iterator[None]:
    """Hold a mark that names the command. Only a kill leaves it behind."""
    with locked_mark(runs_folder, command) as path:
        try:
            yield
        finally:
            with suppress(OSError):
                os.truncate(path, 0)  # Windows cannot remove it while it is open
                os.remove(path)


def is_abandoned(mark: str) -> bool:
    return bool(_left_in(mark))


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
