"""The owner's repository, and what can be done with its objects alone: no file or ref changes here."""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from loopx.errors import LoopxError
from loopx.system import git, secrets

OLDEST_GIT = (2, 38)  # the first with merge-tree --write-tree
SIGNING_SECONDS = 30
SQUASH_CANDIDATES = 20
OR_NO_GIT = "or run with --no-git."

RefusalCode = Literal[
    "conflict",
    "conflict_markers",
    "nested_repository",
    "protected_path",
    "hook_failed",
    "setup_failed",
    "validation_failed",
]


class LandingRefusal(LoopxError):
    """The work cannot land as it is. Any other error is no fault of the work."""

    def __init__(self, code: RefusalCode, message: str, hint: str) -> None:
        super().__init__(code, secrets.mask(message.strip()), hint)


class GitCommit(NamedTuple):
    id: str
    tree: str


class Changeset(NamedTuple):
    """The change from `base` to its child `commit`. If it merges `merging` in, that is the second parent."""

    commit: GitCommit
    base: str
    merging: str | None = None


class Merge(NamedTuple):
    tree: str  # with markers where text conflicts
    conflicts: list[str]
    messages: str  # git's own, and empty if the merge is clean

    def leaves(self, commit: GitCommit) -> bool:
        """Whether the merge is clean, and adds nothing to `commit`."""
        return self.tree == commit.tree and not self.messages

    def require_clean(self, what: str) -> None:
        if self.messages:
            hint = (
                "Read those files again, keep what both sides meant, and remove the markers. A binary or "
                "deleted file has none: `git diff HEAD` shows what you would change in the landed work."
            )
            raise LandingRefusal("conflict", f"{what}:\n{self.messages}", hint)


def slug(name: str) -> str:
    """`name` as one part of a path or of a ref. Different names stay different."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "-", name)[:60]
    return name if plain == name else f"{plain}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"


class Repository:
    def __init__(self, project: str) -> None:
        self.project = os.path.realpath(project)
        version = git.line(self.project, "version")
        if tuple(int(number) for number in re.findall(r"\d+", version)[:2]) < OLDEST_GIT:
            message = f"landing needs git 2.38 or later, and this is {version}"
            raise LoopxError("git_too_old", message, f"Upgrade git, {OR_NO_GIT}")
        asked = ("--path-format=absolute", "--show-toplevel", "--git-common-dir", "--git-path", "hooks")
        found = git.run(self.project, "rev-parse", *asked, "--verify", "HEAD", accept=(0, 128))
        if found.exit_code:
            message = f"{project} is in no git repository with a commit: {found.errors.strip()}"
            raise LoopxError("no_repository", message, f"Commit the project, {OR_NO_GIT}")
        self.top, self.git_folder, self.hooks_folder, _ = found.output.removesuffix("\n").split("\n")
        self.subfolder = os.path.relpath(self.project, self.top)
        self.state_folder = os.path.join(self.git_folder, "loopx")  # out of reach of `git clean`

    def in_project(self, path: str) -> str:
        """A path of git's, relative to the project."""
        return os.path.relpath(os.path.join(self.top, path), self.project).replace(os.sep, "/")

    def resolve(self, revision: str) -> GitCommit:
        return GitCommit(*git.line(self.top, "rev-parse", f"{revision}^0", f"{revision}^{{tree}}").split())

    def is_ancestor(self, older: str, newer: str) -> bool:
        if older == newer:
            return True
        return git.run(self.top, "merge-base", "--is-ancestor", older, newer, accept=(0, 1)).exit_code == 0

    def has_absorbed(self, head: GitCommit, tip: GitCommit) -> bool:
        """Whether `tip` is in the history of `head`, or some commit there has all that it would add."""
        if self.is_ancestor(tip.id, head.id):
            return True
        options = ("-r", "-z", "--name-only", "--merge-base")
        own = git.run(self.top, "diff-tree", *options, head.id, tip.id, accept=(0, 128))
        if not own.output:
            return False
        path = ":(literal)" + git.fields(own.output)[0]  # a squash has touched each of these paths
        touching = git.line(self.top, "rev-list", "--reverse", head.id, f"^{tip.id}", "--", path).split()
        candidates = [head, *map(self.resolve, touching[:SQUASH_CANDIDATES])]
        return any(self.merge(each.id, tip.id).leaves(each) for each in candidates)

    @cached_property
    def identity(self) -> dict[str, str]:
        """Variables that name loopx as author and committer, where git knows of nobody."""
        variables: dict[str, str] = {}
        for role in ("AUTHOR", "COMMITTER"):
            if git.run(self.top, "var", f"GIT_{role}_IDENT", accept=(0, 128)).exit_code:
                variables |= {f"GIT_{role}_NAME": "loopx", f"GIT_{role}_EMAIL": "loopx@localhost"}
        return variables

    @cached_property
    def signs(self) -> bool:
        return git.line(self.top, "config", "--type=bool", "--default=false", "commit.gpgSign") == "true"

    def commit(
        self, tree: str, parents: Sequence[str | None], message: str, *, sign: bool = False
    ) -> GitCommit:
        arguments = ["commit-tree", tree, *(f"-p{parent}" for parent in parents if parent)]
        if not sign:
            return GitCommit(git.line(self.top, *arguments, stdin=message, variables=self.identity), tree)
        variables = {**self.identity, "GPG_TTY": ""}
        try:
            signed = git.run(
                self.top, *arguments, "-S", stdin=message, variables=variables, timeout=SIGNING_SECONDS
            )
        except LoopxError as error:
            hint = f"Unlock the key in gpg-agent or ssh-agent, turn commit.gpgSign off, {OR_NO_GIT}"
            raise LoopxError("signing_failed", f"cannot sign without a terminal: {error}", hint) from error
        return GitCommit(signed.output.strip(), tree)

    def work(self, tree: str, base: str, merging: str | None = None) -> Changeset:
        return Changeset(self.commit(tree, [base, merging], "Work that has not landed\n"), base, merging)

    def merge(self, ours: str, theirs: str) -> Merge:
        options = ("--write-tree", "--name-only", "-z", "--allow-unrelated-histories")
        result = git.run(self.top, "merge-tree", *options, ours, theirs, accept=(0, 1))
        if not result.output:  # status 1 also stands for a commit that is not there
            raise git.failure(self.top, "merge-tree", result.errors)
        listed, _, details = result.output.partition("\0\0")
        tree, *conflicts = listed.removesuffix("\0").split("\0")
        messages = [field for field in details.split("\0") if field.endswith("\n")]
        return Merge(tree, conflicts, "".join(text for text in messages if not text.startswith("Auto-merg")))

    def replay(self, work: Changeset, onto: GitCommit) -> Merge:
        """`onto` with the work's change made to it."""
        if onto.id == work.base:
            return Merge(work.commit.tree, [], "")
        # As another child of the base, `onto` merges the same way however its history was rewritten.
        return self.merge(work.commit.id, self.work(onto.tree, work.base).commit.id)

    def diff(self, old: str, new: str) -> str:
        options = ("-r", "--patch", "--find-renames")
        output = git.run(self.top, "-c", "core.quotePath=false", "diff-tree", *options, old, new).output
        return secrets.mask(os.fsencode(output).decode(errors="replace"))
