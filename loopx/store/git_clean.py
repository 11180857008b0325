"""Keeping a project's `.loopx` through `git clean -fdx` and `git stash -a`, which spare a nested repository.

The project's git must also ignore that repository, or `git add -A` fails on it. So `.loopx` becomes one
only when it is excluded. Until then `.loopx/goals` is one, hidden by the `.gitignore` beside it.
"""

import shutil
from pathlib import Path

from loopx.errors import LoopxError
from loopx.system import disk, git

EXCLUDE_ENTRY = b".loopx/"
SIGNATURE = b"# An empty repository, made by loopx so that `git clean` spares this folder.\n"
# Bare, so that git refuses to clean from inside the folder too.
CONFIG = SIGNATURE + b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n"


def protect(directory: str, *, is_new: bool) -> None:
    """The caller holds the store's lock."""
    state = Path(directory).absolute()
    project, goals = state.parent, state / "goals"
    in_repository = any((folder / ".git").exists() for folder in state.parents)
    if _is_users_repository(state) or _is_users_repository(goals):
        return
    if in_repository and _is_tracked(state, is_new=is_new):
        return
    if in_repository and _exclude(project):
        _make_repository(state)
        _remove_repository(goals)
    else:
        _make_repository(goals)
        _remove_repository(state)


def _git(project: Path, *words: str) -> str | None:
    """None where git is not installed, or cannot answer."""
    try:
        # A monitor is a program that an agent could name.
        return git.run(str(project), "-c", "core.fsmonitor=", *words, accept=(0, 1)).output
    except LoopxError:
        return None


def _is_tracked(state: Path, *, is_new: bool) -> bool:
    listing = _git(state.parent, "ls-files", "--", state.name)
    if listing is None:
        return not is_new and (state.parent / ".git/index").exists()  # git cannot say, so it may be
    return bool(listing)


def _exclude(project: Path) -> bool:
    """Have the project's git ignore `.loopx`. False if it cannot be made to."""
    if (project / ".git/HEAD").exists():
        path = project / ".git/info/exclude"
    else:  # a linked worktree, a submodule, or a folder below the top
        answer = _git(project, "rev-parse", "--git-path", "info/exclude")
        if answer is None:
            return False
        path = project / answer.rstrip("\r\n")
    try:
        if not path.exists() or EXCLUDE_ENTRY not in path.read_bytes().splitlines():
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                file.write(b"\n%s\n" % EXCLUDE_ENTRY)
    except OSError:  # an agent's sandbox may not write under .git
        return False
    # A `!` line in the project's .gitignore overrules the entry.
    return _git(project, "check-ignore", ".loopx") != ""


def _is_users_repository(folder: Path) -> bool:
    git = folder / ".git"
    if git.is_file():
        return True
    return (git / "config").exists() and not (git / "config").read_bytes().startswith(SIGNATURE)


def _make_repository(folder: Path) -> None:
    git = folder / ".git"
    for path in (git, git / "objects", git / "refs"):  # some ways of copying drop empty folders
        path.mkdir(0o700, exist_ok=True)
    for name, content in (("config", CONFIG), ("HEAD", b"ref: refs/heads/main\n")):
        if not (git / name).exists():
            disk.replace(str(git / name), [content])


def _remove_repository(folder: Path) -> None:
    if (folder / ".git/config").exists():
        shutil.rmtree(folder / ".git")
