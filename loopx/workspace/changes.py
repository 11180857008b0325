"""What a change touches. Pure; paths are relative to the project."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

ChangeStatus = Literal["added", "edited", "deleted"]

TEST_PATH = re.compile(
    r"(^|/)(tests?|specs?|e2e|testdata|__tests__|__snapshots__)/"
    r"|(^|/)(test_[^/]*|tests?\.\w+|conftest\.py)$"
    r"|([._](test|spec)|[a-z]Tests?)\.\w+$"
)
# Quoted text, or a run of characters that means nothing to the shell or to pytest's `file::test`.
COMMAND_WORD = re.compile(r""""([^"]*)"|'([^']*)'|([^\s"';&|<>()=:]+)""")


class FileChange(NamedTuple):
    path: str
    status: ChangeStatus  # a rename is a deletion and an addition


def with_parents(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]


def matches(path: str, globs: Iterable[str]) -> bool:
    """Whether a glob names the path or a folder above it. `*` crosses folders, and `**/` may be none."""
    patterns = [posixpath.normpath(glob).lstrip("/") for glob in globs]
    patterns += [pattern.replace("**/", "") for pattern in patterns]
    names = with_parents(path)
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns for name in names)


def changed_tests(changes: Sequence[FileChange], commands: Iterable[str] = ()) -> list[str]:
    """The existing tests, and files that one of `commands` names, that were edited or deleted."""
    named = {posixpath.normpath(word) for command in commands for word in _words(command)}
    existing = [change.path for change in changes if change.status != "added"]
    return [path for path in existing if TEST_PATH.search(path) or path in named]


def touches_only_tests(changes: Sequence[FileChange]) -> bool:
    return bool(changes) and all(TEST_PATH.search(change.path) for change in changes)


def _words(command: str) -> list[str]:
    words = []
    for double_quoted, single_quoted, bare in COMMAND_WORD.findall(command):
        quoted = double_quoted or single_quoted
        words += [bare] if bare else [quoted, *_words(quoted)]  # as in sh -c "..."
    return words
