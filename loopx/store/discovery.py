"""Finding the state directory and the project from the current directory."""

import os
import stat
from collections.abc import Iterator

from loopx.errors import LoopxError
from loopx.store import files
from loopx.system import disk

NAME = ".loopx"


def _upward(directory: str) -> Iterator[str]:
    yield directory
    while (parent := os.path.dirname(directory)) != directory:
        yield (directory := parent)


def _named_by(path: str, prefix: str = "") -> str:
    """The directory that a one-line file names, relative to that file."""
    with disk.typed_errors(path), open(path, encoding="utf-8-sig", errors="replace") as file:
        line = file.readline(4096).strip().removeprefix(prefix)
    if not line or "\0" in line:
        raise LoopxError("invalid_file", f"{path} names no directory", "Write one path in it, as UTF-8.")
    return os.path.normpath(os.path.join(os.path.dirname(path), line))


def worktree(directory: str) -> str | None:
    for top in _upward(directory):
        # Sandboxes and caches leave an empty `.git` about, which marks no repository.
        git = os.path.join(top, ".git")
        if os.path.getsize(git) if os.path.isfile(git) else os.path.lexists(os.path.join(git, "HEAD")):
            return top
    return None


def main_worktree(top: str) -> str:
    """The worktree that `top` is linked to, or `top` itself."""
    if os.path.isfile(link := os.path.join(top, ".git")):
        common = os.path.join(_named_by(link, "gitdir: "), "commondir")
        if os.path.isfile(common):  # a submodule has none
            repository = _named_by(common)
            return os.path.dirname(repository) if os.path.basename(repository) == ".git" else repository
    return top


def in_main_worktree(directory: str) -> str:
    top = worktree(directory)
    return (
        os.path.normpath(os.path.join(main_worktree(top), os.path.relpath(directory, top)))
        if top
        else directory
    )


def _projects(cwd: str) -> Iterator[str]:
    """The directories upward, those of a linked worktree's main worktree first."""
    top = worktree(cwd)
    if (twin := in_main_worktree(cwd)) != cwd:
        yield from _upward(twin)
    for directory in _upward(cwd):
        yield directory
        if directory == top and (parent := os.path.dirname(top)) != top:
            yield from _projects(parent)  # a submodule may sit in a linked worktree
            return


def nearest(cwd: str) -> tuple[str, str] | None:
    """The nearest project with a `.loopx`, and the state directory that it is or names."""
    for project in _projects(cwd):
        path = os.path.join(project, NAME)
        if not os.path.exists(path) or (project != cwd and os.stat(project).st_mode & stat.S_ISVTX):
            continue  # anyone can leave state, with commands in it, in a shared folder such as /tmp
        if os.path.isfile(path):
            return project, _named_by(path)
        if files.holds_state(path):
            return project, path
    return None


def user_directory() -> str:
    from platformdirs import user_state_dir

    return user_state_dir("loopx", appauthor=False)


def for_new_state(cwd: str) -> str:
    """Where `init` puts the state: this project's own, never that of a project further up."""
    top = worktree(cwd)
    project, found = main_worktree(top) if top else cwd, nearest(cwd)
    if found and (found[0] + os.sep).startswith((project + os.sep, (top or cwd) + os.sep)):
        return found[1]
    path = os.path.join(project, NAME)
    if os.path.isdir(path) and set(os.listdir(path)) - files.FIRST_NAMES:
        raise files.foreign(path)
    return path
