"""Reading and moving the branch and the private refs that go with it."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from loopx.system import disk, git
from loopx.workspace import locks
from loopx.workspace.repository import Changeset, GitCommit, Repository, slug

SHARED_LOCKS = ("packed-refs.lock", "packed-refs.new", "reftable/tables.list.lock")


class Ref(NamedTuple):
    commit: GitCommit
    parents: list[str]
    checked_out_in: str

    def as_work(self) -> Changeset:
        return Changeset(self.commit, *self.parents)


class Refs:
    def __init__(self, repository: Repository, branch: str) -> None:
        self._repository = repository
        self.branch = f"refs/heads/{branch}"
        self.private = f"refs/loopx/{slug(branch)}"
        self.ahead = f"{self.private}/ahead"  # the tip, while the branch itself cannot show it
        self.shelves = f"{self.private}/shelf"

    def shelf(self, todo: str) -> str:
        return f"{self.shelves}/{slug(todo)}"

    def read(self, *names: str) -> dict[str, Ref]:
        """Those of the refs that exist. A folder's name stands for all that it holds."""
        shape = "--format=%(refname)%00%(objectname)%00%(tree)%00%(parent)%00%(worktreepath)"
        found = {}
        for row in git.run(self._repository.top, "for-each-ref", shape, *names).output.split("\n")[:-1]:
            name, commit, tree, parents, worktree = row.split("\0")
            found[name] = Ref(GitCommit(commit, tree), parents.split(), worktree)
        return found

    def is_in_use(self, branch: Ref) -> bool:
        """Whether someone has the branch checked out, or is rebasing it, which detaches their HEAD."""
        folder = self._repository.git_folder
        for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
            for name in glob.glob(pattern, root_dir=folder):
                with suppress(FileNotFoundError):
                    if os.fsdecode(Path(folder, name).read_bytes()).strip() == self.branch:
                        return True
        return bool(branch.checked_out_in)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Makes this loopx's only writer of refs, with no lock of a killed git in the way."""
        folder = self._repository.git_folder
        with disk.typed_errors(folder), locks.locked(os.path.join(folder, "loopx", "refs.lock")):
            private = glob.glob(f"{self.private}/**/*.lock", root_dir=folder, recursive=True)
            names = [f"{self.branch}.lock", *SHARED_LOCKS, *private]
            locks.outwait(os.path.join(folder, name) for name in names)
            yield

    def swap(self, name: str, new: str | None, old: str | None) -> bool:
        """Compare and swap, while `writing`. None stands for no ref. False: the ref was not at `old`."""
        change = [name, new] if new else ["-d", name]
        top = self._repository.top
        result = git.run(top, "update-ref", "-m", "loopx", *change, old or "", accept=(0, 1, 128))
        if result.exit_code == 0:
            return True
        now = self.read(name).get(name)
        if (now.commit.id if now else None) == old:
            raise git.failure(top, "update-ref", result.errors)
        return False

    def keep(self, commit: str) -> None:
        """Hold on to work that has no other place, while `writing`."""
        self.swap(f"{self.private}/kept/{commit[:12]}", commit, None)
