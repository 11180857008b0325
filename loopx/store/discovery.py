"""Finding the state directory and the project from the current directory."""

import os
import stat
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from loopx.errors import LoopxError
from loopx.store import files
from loopx.system import disk

NAME = ".loopx"
PROJECT_FILE = "loopx.toml"
MANIFESTS = ("pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod", "pom.xml", "Gemfile")


class Found(NamedTuple):
    project: str
    state: str  # the directory that the project's `.loopx` is, or names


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
        if top.endswith((os.sep + NAME, os.path.join(os.sep + NAME, "goals"))):
            continue  # a repository only so that `git clean` leaves it alone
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
    if (top := worktree(directory)) is None:
        return directory
    return os.path.normpath(os.path.join(main_worktree(top), os.path.relpath(directory, top)))


def is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def in_worktree_of(cwd: str, root: str) -> str:
    """`root` as it is in the linked worktree that holds `cwd`; or else `root` itself."""
    top = worktree(cwd)
    if top is None or not is_within(inner := in_main_worktree(root), main := main_worktree(top)):
        return root
    return os.path.normpath(os.path.join(top, os.path.relpath(inner, main)))


def is_in_project(cwd: str, root: str) -> bool:
    """Whether `cwd` is at or below `root`, in any worktree of it, and in no repository of its own there."""
    cwd, root = (os.path.realpath(in_main_worktree(path)) for path in (cwd, root))
    top = worktree(cwd)
    return is_within(cwd, root) and (top is None or is_within(root, top))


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


def nearest(cwd: str) -> Found | None:
    """The nearest project with a `.loopx`."""
    for project in _projects(cwd):
        path = os.path.join(project, NAME)
        if not os.path.exists(path) or (project != cwd and os.stat(project).st_mode & stat.S_ISVTX):
            continue  # anyone can leave state, with commands in it, in a shared folder such as /tmp
        if os.path.isfile(path):
            return Found(project, _named_by(path))
        if files.holds_state(path):
            return Found(project, path)
    return None


def subproject(cwd: str) -> str | None:
    """The nearest folder with settings, or else with a manifest, if that is below its repository's top."""
    if (top := worktree(cwd)) is None:
        return None
    folders = list(takewhile(lambda folder: is_within(folder, top), _upward(cwd)))
    for names in ((PROJECT_FILE,), MANIFESTS):
        for folder in folders:
            if any(os.path.isfile(os.path.join(folder, name)) for name in names):
                return None if folder == top else folder
    return None


def user_directory() -> str:
    from platformdirs import user_state_dir

    return user_state_dir("loopx", appauthor=False)


def for_new_state(cwd: str) -> str:
    """Where `init` puts the state: this project's own, never that of a project further up."""
    top = worktree(cwd)
    project, found = main_worktree(top) if top else cwd, nearest(cwd)
    if found and (is_within(found.project, project) or is_within(found.project, top or cwd)):
        return found.state
    path = os.path.join(project, NAME)
    if os.path.isdir(path) and set(os.listdir(path)) - files.FIRST_NAMES:
        raise files.foreign(path)
    return path
