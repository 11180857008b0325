"""A plan on disk: where it is, what it holds now, and changing it beside an owner who may be editing it."""

import hashlib
import os
import stat
from contextlib import suppress
from typing import NamedTuple

from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import MAX_IMPORT_BYTES
from loopx.runtime.context import Context
from loopx.store import discovery
from loopx.system import disk

BLOCK_BYTES = 512


class Contents(NamedTuple):
    digest: str
    files: dict[str, bytes]  # by their path in a plan that is a folder; a single file's name is ""


def name_of(root: str, path: str) -> str:
    """How a goal names a plan: the same in every worktree and clone of the project."""
    root, path = (os.path.realpath(discovery.in_main_worktree(place)) for place in (root, path))
    return os.path.relpath(path, root).replace(os.sep, "/") if discovery.is_within(path, root) else path


def linked_path(ctx: Context, state: State) -> str:
    """The goal's plan in the owner's checkout, whichever worktree the caller is in."""
    checkout = state.plan_file.checkout if state.plan_file else ""
    root = checkout if os.path.isdir(checkout) else ctx.project_root(state.goal)
    return os.path.join(root, state.goal.plan)


def load(path: str) -> Contents:
    files = {}
    with disk.typed_errors(path):
        for name in _markdown_files(path) if os.path.isdir(path) else [""]:
            with open(within(path, name), "rb") as file:
                files[name] = file.read(min(os.fstat(file.fileno()).st_size, MAX_IMPORT_BYTES) + 1)
    return Contents(digest_of(files), files)


def digest_of(files: dict[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, data in files.items():
        digest.update(os.fsencode(name))
        digest.update(data)
    return digest.hexdigest()


def within(path: str, name: str) -> str:
    return os.path.join(path, name) if name else path


def _markdown_files(folder: str) -> list[str]:
    parts = [part for part in ("", "tasks", "completed") if os.path.isdir(os.path.join(folder, part))]
    names = [(part, name) for part in parts for name in sorted(os.listdir(os.path.join(folder, part)))]
    return [os.path.join(part, name) for part, name in names if name.endswith(".md") and name[0] != "."]


def rewrite(path: str, old: bytes, new: bytes) -> bool:
    """Make the file `new` if it still is `old`. False if someone else has changed it."""
    with disk.typed_errors(path):
        return _patch(path, old, new) if len(old) == len(new) else _swap(os.path.realpath(path), old, new)


def _patch(path: str, old: bytes, new: bytes) -> bool:
    """Write only the bytes that differ, so that whatever is appended or saved over the file stays."""
    changed = [
        offset
        for start in range(0, len(old), BLOCK_BYTES)
        if old[start : start + BLOCK_BYTES] != new[start : start + BLOCK_BYTES]
        for offset in range(start, min(start + BLOCK_BYTES, len(old)))
        if old[offset] != new[offset]
    ]
    with open(path, "r+b", buffering=0) as file:
        if file.readall() != old:
            return False
        for offset in changed:
            file.seek(offset)
            file.write(new[offset : offset + 1])
    return True


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_mtime_ns, status.st_size


def _swap(path: str, old: bytes, new: bytes) -> bool:
    """Rename a whole copy over it. The slow part comes first, so that the last look is as late as can be."""
    temporary, before = path + disk.TEMPORARY, os.stat(path)
    try:
        with open(temporary, "wb", opener=disk.private) as file:
            file.write(new)
            file.flush()
            os.fsync(file.fileno())
        os.chmod(temporary, stat.S_IMODE(before.st_mode))
        with open(path, "r+b") as file:  # for writing, so that a read-only plan is refused here too
            is_same = file.read() == old
        if not is_same or _version(os.stat(path)) != _version(before):
            return False
        os.replace(temporary, path)
        return True
    finally:
        with suppress(FileNotFoundError):
            os.remove(temporary)
