"""What the working files hold now: as a git tree, or as a fingerprint that tells whether any has changed."""

import hashlib
import math
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from loopx.errors import LoopxError
from loopx.system import git

# Never anyone's work, whether or not the project ignores them.
NOT_WORK = re.compile(
    r"(?:^|/)(?:\.git|\.loopx|__pycache__|\.(?:pytest|mypy|ruff)_cache|\.hypothesis|\.venv|node_modules)(?:/|$)"
)
FINGERPRINT_SECONDS = 1.0
BLOCK_BYTES = 1024 * 1024
SUBMODULE_MODE = "160000"
ANY_LINE_ENDS = ("-c", "core.safecrlf=false")  # or a file with the other kind could not even be kept
FIELDS_BEFORE_PATH = {"1": 8, "u": 10}  # of an ordinary and an unmerged entry in `status --porcelain=v2`


class Status(NamedTuple):
    """How a working tree differs from its HEAD. Paths are relative to its top."""

    head: str
    changed: list[str]
    untracked: list[str]
    nested: list[str]  # repositories whose own files no tree can hold: untracked ones, and edited submodules
    unconverted: list[str]  # untouched, but committed before a rule that would convert them, as for line ends

    @property
    def paths(self) -> list[str]:
        return sorted({*self.changed, *self.untracked, *self.nested})


def status(top: str, index: dict[str, str] | None = None) -> Status:
    options = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "-uall")
    output = git.run(top, "status", *options, "--ignore-submodules=none", variables=index).output
    head, changed, untracked, nested, unconverted = "", [], [], [], []
    for entry in git.fields(output):
        kind, rest = entry.split(" ", 1)
        if path := _unconverted_path(top, entry):
            unconverted.append(path)
        elif kind in FIELDS_BEFORE_PATH:
            _, _, submodule, *_, path = entry.split(" ", FIELDS_BEFORE_PATH[kind])
            changed.append(path)
            if ("M" in submodule or "U" in submodule) and status(os.path.join(top, path)).paths:
                nested.append(path)
        elif kind == "#":
            if rest.startswith("branch.oid "):
                head = rest.removeprefix("branch.oid ")
        elif not is_litter(top, rest, head):
            if rest.endswith("/"):
                nested.append(rest.removesuffix("/"))
            else:
                untracked.append(rest)
    return Status(head, changed, untracked, nested, unconverted)


def _unconverted_path(top: str, entry: str) -> str | None:
    """The path of a file that git calls modified, although it has the very bytes that are committed."""
    if not entry.startswith("1 .M N"):
        return None
    *_, mode, _, _, blob, path = entry.split(" ", FIELDS_BEFORE_PATH["1"])
    return path if _describe(os.path.join(top, path), lambda: math.inf) == f"{mode} {blob}" else None


def reveal_edits(top: str, index: dict[str, str]) -> None:
    """In an `index_copy`, lift the marks that keep git from looking at a file. `core.ignoreStat` sets one."""
    entries = git.fields(git.run(top, "ls-files", "-z", "-v", variables=index).output)
    assumed = [entry[2:] for entry in entries if entry.startswith("h ")]
    skipped = [entry[2:] for entry in entries if entry.startswith(("s ", "S "))]
    # What a sparse checkout leaves out has not been deleted.
    present = [path for path in skipped if os.path.lexists(os.path.join(top, path))]
    if listed := "".join(path + "\0" for path in assumed + present):
        for option in ("--no-assume-unchanged", "--no-skip-worktree"):
            git.run(top, "update-index", option, "-z", "--stdin", stdin=listed, variables=index)


def is_litter(top: str, new_path: str, base: str) -> bool:
    """Packages that the commit or tree `base` holds, such as vendored ones or fixtures, are work."""
    above, packages, _ = f"/{new_path}".partition("/node_modules/")
    if packages and _holds(top, base, f"{above}{packages}".strip("/")):
        return False
    return bool(NOT_WORK.search(new_path)) or _is_placeholder(os.path.join(top, new_path))


@lru_cache(maxsize=256)
def _holds(top: str, base: str, path: str) -> bool:
    return bool(git.run(top, "rev-parse", "--verify", "--quiet", f"{base}:{path}", accept=(0, 1)).output)


def _is_placeholder(path: str) -> bool:
    """While a command runs, Claude Code's sandbox puts empty read-only files where it denies writes."""
    try:
        found = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(found.st_mode) and found.st_size == 0 and not found.st_mode & 0o222


@contextmanager
def index_copy(git_folder: str) -> Iterator[dict[str, str]]:
    """The variables that make git use a throwaway copy of the index in `git_folder`."""
    import tempfile

    # In there, a copy that a kill leaves behind goes when the worktree does.
    with tempfile.TemporaryDirectory(prefix="loopx-index-", dir=git_folder) as folder:
        copy = os.path.join(folder, "index")
        with suppress(FileNotFoundError), open(os.path.join(git_folder, "index"), "rb") as source:
            with open(copy, "wb") as target:
                target.write(source.read())
            # Git rereads a file that is as new as the index. A newer copy would hide an edit of that instant.
            written = os.fstat(source.fileno()).st_mtime_ns
            os.utime(copy, ns=(written, written))
        yield {"GIT_INDEX_FILE": copy}


def write_tree(top: str, paths: list[str], index: dict[str, str]) -> str:
    """Bring `paths` up to date in an `index_copy`, and store its tree."""
    if paths:
        listed = "".join(path + "\0" for path in paths)
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        git.run(top, *ANY_LINE_ENDS, "update-index", *options, stdin=listed, variables=index)
    return git.line(top, "write-tree", variables=index)


def fingerprint(folder: str) -> str | None:
    """Equal for two calls when no file under `folder` has changed between them. None: it cannot tell quickly.

    It follows content, so staging, committing or touching a file changes nothing. It writes nothing.
    """
    deadline = time.monotonic() + FINGERPRINT_SECONDS

    def seconds_left() -> float:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    try:
        return _describe_folder(folder, seconds_left, is_repository=True) or "empty"
    except OSError:
        return None


def _describe_folder(folder: str, seconds_left: Callable[[], float], *, is_repository: bool) -> str:
    """A digest of what git lists in `folder`, or where git lists nothing, of all that it holds."""
    known = _listed_by_git(folder, seconds_left()) if is_repository else {}
    if not known:
        known = dict.fromkeys(os.listdir(folder), "")
    lines = []
    for path in sorted(known):
        if NOT_WORK.search(path):
            continue
        if description := known[path] or _describe(os.path.join(folder, path), seconds_left):
            lines.append(f"{path}\0{description}\0")
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest() if lines else ""


def _listed_by_git(folder: str, timeout: float) -> dict[str, str]:
    """Each path with its mode and blob id, or with "" where the index cannot vouch for it."""
    options = ("-z", "-v", "--stage", "--modified", "--others", "--exclude-standard")
    try:
        output = git.run(folder, "ls-files", *options, timeout=timeout).output
    except LoopxError:
        return {}
    known = {}
    for entry in git.fields(output):  # a modified file is listed twice, as "H" and then as "C"
        tag, rest = entry.split(" ", 1)
        if tag == "?":
            known[rest.removesuffix("/")] = ""
            continue
        details, path = rest.split("\t", 1)
        mode, blob, _ = details.split(" ")
        known[path] = f"{mode} {blob}" if tag == "H" and mode != SUBMODULE_MODE else ""
    return known


def _describe(path: str, seconds_left: Callable[[], float]) -> str:
    """A file's mode and blob id, as git would stage it; a folder's digest; "" for anything else."""
    seconds_left()
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    if stat.S_ISDIR(found.st_mode):
        return _describe_folder(path, seconds_left, is_repository=os.path.exists(os.path.join(path, ".git")))
    blob = hashlib.sha1(b"blob %d\0" % found.st_size, usedforsecurity=False)
    if stat.S_ISLNK(found.st_mode):
        blob.update(os.fsencode(os.readlink(path)))
        return f"120000 {blob.hexdigest()}"
    if not stat.S_ISREG(found.st_mode) or _is_placeholder(path):
        return ""
    with open(path, "rb") as file:
        while block := file.read(BLOCK_BYTES):
            seconds_left()
            blob.update(block)
    mode = "100755" if found.st_mode & stat.S_IXUSR else "100644"
    return f"{mode} {blob.hexdigest()}"
