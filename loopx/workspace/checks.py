"""Running checks and commit hooks on exactly one commit, in trees where no agent works."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from loopx.system import git
from loopx.system.process import Finished
from loopx.workspace import locks
from loopx.workspace.linked_tree import LinkedTree, TreeConfig
from loopx.workspace.repository import GitCommit, LandingRefusal
from loopx.workspace.snapshot import ANY_LINE_ENDS

CHECK_TREE = "check+"  # no worker's tree has a plus in its name
COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
HOOK_ROUNDS = 3  # a hook that reformats usually fails, and passes the next time


class WorkspaceCheck(NamedTuple):
    command: str  # names the check: a tree that has passed it is not checked again
    run: Callable[[str, dict[str, str]], Finished]  # given the project's folder and the whole environment
    repeat_alone: bool = False
    binds: Literal["always", "while_green", "never"] = "always"  # when its failure refuses a landing


class CheckVerdict(NamedTuple):
    finished: Finished
    was_repeated: bool = False

    @property
    def passed(self) -> bool:
        return self.finished.exit_code == 0


class CheckRefusal(LandingRefusal):
    def __init__(self, command: str, finished: Finished) -> None:
        ended = "timed out" if finished.exit_code is None else f"exited {finished.exit_code}"
        message = f"the check `{command[:200]}` {ended}\n{finished.output[-2000:]}"
        super().__init__("validation_failed", message, "Fix what it reports, then repeat the command.")
        self.command = command
        self.finished = finished


class Checker:
    def __init__(self, config: TreeConfig) -> None:
        self.made: set[str] = set()  # untracked files that checks have left behind
        self.passed: dict[tuple[str, str], CheckVerdict] = {}  # by tree and command
        self.red: dict[tuple[str, str], CheckVerdict] = {}  # likewise, the tips that are known to fail
        self._config = config
        self._shared_folder = Path(config.repository.state_folder)

    @contextmanager
    def free_tree(self) -> Iterator[LinkedTree]:
        """The first that nobody uses, so there are only as many as have been needed at once."""
        for number in itertools.count(1):
            tree = LinkedTree(self._config, f"{CHECK_TREE}{number}")
            with tree.lock(wait=False) as is_free:
                if is_free:
                    yield tree
                    return

    def judge(
        self, commit: GitCommit, check: WorkspaceCheck, worth_repeating: Callable[[], bool] = lambda: True
    ) -> CheckVerdict:
        if known := self.passed.get((commit.tree, check.command)):
            return known
        with self.free_tree() as tree:
            verdict = CheckVerdict(self.run(tree, commit, check))
        if not verdict.passed and check.repeat_alone and worth_repeating():
            with self.free_tree() as tree:
                verdict = CheckVerdict(self.run(tree, commit, check, alone=True), was_repeated=True)
        if verdict.passed:
            self.passed[commit.tree, check.command] = verdict
        return verdict

    def standing(self, commit: GitCommit, check: WorkspaceCheck) -> CheckVerdict:
        """Like `judge`, but it remembers a failure too."""
        key = (commit.tree, check.command)
        verdict = self.passed.get(key) or self.red.get(key) or self.judge(commit, check)
        self.note(commit, check, verdict)
        return verdict

    def note(self, tip: GitCommit, check: WorkspaceCheck, verdict: CheckVerdict) -> None:
        known = self.passed if verdict.passed else self.red
        known[tip.tree, check.command] = verdict

    def require(
        self, commit: GitCommit, check: WorkspaceCheck, onto: GitCommit, counts: Callable[[], bool]
    ) -> CheckVerdict:
        """Judge a landing. `counts` waits until `onto` is the tip, and is false if it never will be."""

        def binds() -> bool:
            if check.binds == "while_green":
                return self.standing(onto, check).passed
            return check.binds == "always"

        verdict = self.judge(commit, check, lambda: counts() and binds())
        if not verdict.passed:
            if not counts() or binds():
                raise CheckRefusal(check.command, verdict.finished)
            self.note(commit, check, verdict)
        return verdict

    def run(
        self, tree: LinkedTree, commit: GitCommit, check: WorkspaceCheck, *, alone: bool = False
    ) -> Finished:
        tree.reset(commit.id)
        with self._alone() if alone else self._among_others(tree):
            finished = check.run(tree.project, tree.environment())
        tree.verify(commit.id)
        left = git.fields(git.run(tree.top, "ls-files", "-z", "--others", "--exclude-standard").output)
        self.made.update(left)
        return finished

    @contextmanager
    def _among_others(self, tree: LinkedTree) -> Iterator[None]:
        with ExitStack() as running:
            with locks.locked(str(self._shared_folder / "alone.lock")):
                running.enter_context(
                    locks.locked(str(self._shared_folder / "running" / tree.git_folder.name))
                )
            yield

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Lets no check start in this repository, and waits for those that are running."""
        with locks.locked(str(self._shared_folder / "alone.lock")), ExitStack() as others:
            for path in self._shared_folder.glob("running/*"):
                others.enter_context(locks.locked(str(path)))
            yield

    def apply_hooks(self, parent: GitCommit, tree_id: str, message: str) -> tuple[str, str]:
        """The tree and the message as the repository's commit hooks leave them."""
        folder = self._config.repository.hooks_folder
        if not any(os.access(os.path.join(folder, name), os.X_OK) for name in COMMIT_HOOKS):
            return tree_id, message
        with self.free_tree() as tree:
            tree.reset(parent.id, tree_id)
            for _ in range(HOOK_ROUNDS):
                staged, refusal = tree_id, self._hook(tree, "pre-commit")
                # This stages only files that the work changed.
                git.run(tree.top, *ANY_LINE_ENDS, "update-index", "--remove", "--again")
                tree_id = git.line(tree.top, "write-tree")
                if not refusal or tree_id == staged:
                    break
            file = tree.git_folder / "COMMIT_EDITMSG"
            file.write_bytes(os.fsencode(message))
            refusal = refusal or self._hook(tree, "prepare-commit-msg", str(file), "message")
            if refusal := refusal or self._hook(tree, "commit-msg", str(file)):
                raise refusal
            return tree_id, os.fsdecode(file.read_bytes())

    def _hook(self, tree: LinkedTree, name: str, *arguments: str) -> LandingRefusal | None:
        command = ["git", "hook", "run", "--ignore-missing", name, "--", *arguments]
        variables = {**self._config.repository.identity, "GIT_EDITOR": ":"}
        if complaint := tree.run(command, tree.top, variables):
            message = f"the repository's {name} hook refused the commit:\n{complaint}"
            return LandingRefusal("hook_failed", message, "Fix what it reports, then repeat the command.")
        return None
