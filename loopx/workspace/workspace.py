"""One branch of a project with its worktrees and merge queue: the way into this package.

workspace = Workspace(project, "loopx/parser", f"{project}/.loopx/worktrees")
workspace.preflight(checks, "A sample message")
workspace.start()
with workspace.attempt("worker-1", "T1") as worktree:
    ...  # an agent edits worktree.folder
    with worktree.validate("Parse dates", effect_id, checks) as landing:
        commit = landing.commit()
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from loopx.errors import LoopxError
from loopx.system import git
from loopx.system.process import Finished
from loopx.workspace import dependencies, edits, locks, snapshot
from loopx.workspace.branch import Branch
from loopx.workspace.changes import FileChange, matches
from loopx.workspace.checks import CHECK_TREE, Checker, CheckVerdict, WorkspaceCheck
from loopx.workspace.linked_tree import LinkedTree, TreeConfig, read_json, write_json
from loopx.workspace.preflight import Preflight
from loopx.workspace.queue import Landing, Queue
from loopx.workspace.refs import Ref
from loopx.workspace.repository import OR_NO_GIT, GitCommit, LandingRefusal, Repository, slug
from loopx.workspace.worktree import Services, Worktree


class Workspace:
    """Threads share one. Making it changes nothing. Paths and globs are relative to the project.

    Given neither `copy` nor `setup`, it takes both as they were at the last preflight.
    """

    def __init__(
        self,
        project: str,
        branch: str,
        folder: str,
        *,
        remote: str | None = None,
        copy: Sequence[str] | None = None,
        setup: str | None = None,
        leave_out: Sequence[str] = (),
        protect: Sequence[str] = (),
    ) -> None:
        self._repository = repository = Repository(project)
        self._branch = Branch(repository, branch, remote)
        trees = Path(os.path.realpath(folder), slug(branch))
        state_folder = self._branch.state_folder / "trees" / slug(repository.subfolder)
        if copy is None and setup is None:
            copy, setup = read_json(state_folder / "recipe") or ((), None)
        self._config = TreeConfig(repository, trees, state_folder, tuple(copy or ()), setup)
        self._checker = Checker(self._config)
        self._queue = Queue(repository, self._branch, self._checker)
        self._services = Services(
            self._config, self._branch, self._checker, self._queue, tuple(leave_out), tuple(protect)
        )

    def start(self) -> bool:
        """Cut the branch if need be. True if its work was merged or squashed, so that it starts again."""
        return self._branch.start()

    def preflight(self, checks: Sequence[WorkspaceCheck], message: str) -> dict[str, Finished]:
        """Refuse now what would fail every landing. A check may be red, if it is so in the checkout too."""
        with self._checker.free_tree() as tree:
            results = Preflight(self._config, self._checker, tree).run(checks)
        self._try_committing(message)
        write_json(self._config.state_folder / "recipe", [self._config.copy, self._config.setup])
        return results

    def _try_committing(self, message: str) -> None:
        head = self._repository.resolve("HEAD")
        self._repository.commit(head.tree, [head.id], message, sign=self._repository.signs)
        try:
            self._checker.apply_hooks(head, head.tree, message)
        except LandingRefusal as refusal:
            hint = f"Make the hook pass, install what it needs with `setup`, {OR_NO_GIT}"
            raise LoopxError(refusal.code, f"even with no change, {refusal}", hint) from refusal

    def uncommitted(self) -> list[str]:
        """The owner's changes that no worktree has."""
        found = snapshot.status(self._repository.top)
        provided = dependencies.installed(self._repository)
        paths = {path: self._repository.in_project(path) for path in found.paths}
        for path in found.untracked:
            if matches(path, provided) or matches(paths[path], self._config.copy):
                del paths[path]
        return [path for path in paths.values() if not matches(path, self._services.leave_out)]

    def tip(self) -> str:
        return self._branch.refresh().id

    def waiting_ref(self) -> str | None:
        """The private ref that holds the tip, while the branch is checked out or has commits to merge."""
        self._branch.refresh()
        return self._branch.refs.ahead if self._branch.lags else None

    def find(self, effect_id: str) -> str | None:
        """The commit that landed the effect, by any process or machine, as of the last look at the tip."""
        return self._branch.find(effect_id)

    def latest_effect(self, goal: str, subject: str) -> str | None:
        self._branch.refresh()
        return self._branch.latest_effect(goal, subject)

    def exists(self) -> bool:
        return self._branch.peek() is not None

    def is_unmerged(self, commit: str) -> bool:
        """Whether the commit is still here, and the checkout's HEAD has neither merged nor squashed it."""
        repository = self._repository
        if git.run(repository.top, "cat-file", "-e", commit, accept=(0, 1)).exit_code:
            return False
        return not repository.has_absorbed(repository.resolve("HEAD"), repository.resolve(commit))

    def was_started(self) -> bool:
        """By a run in this clone."""
        return (self._branch.state_folder / "origin").exists()

    def to_merge(self) -> GitCommit | None:
        """All the work: the tip, with the starting branch if that merges cleanly. None if HEAD has it all."""
        tip = self._branch.peek()
        if tip is None or self._repository.has_absorbed(self._repository.resolve("HEAD"), tip):
            return None
        if unmerged := self._branch.unmerged(tip):
            _, commit = unmerged
            if not (merge := self._repository.merge(tip.id, commit)).messages:
                return self._repository.work(merge.tree, tip.id, commit).commit
        return tip

    @contextmanager
    def attempt(self, worker: str, todo: str, *, catch_up: bool = False) -> Iterator[Worktree]:
        """The worker's tree at the tip, with the todo's shelved edits. What does not land is shelved again.

        With `catch_up`, it holds the merge that `catch_up()` could not land, and lands with both parents.
        """
        tree = LinkedTree(self._config, slug(worker))
        with tree.lock(wait=True):
            self._branch.refresh()
            worktree = Worktree(self._services, tree)
            worktree.shelve()
            for path in self._config.state_folder.glob("*.attempt"):
                self._collect_edits(LinkedTree(self._config, path.stem), todo)
            worktree.begin(todo, catch_up=catch_up)
            try:
                yield worktree
            finally:
                worktree.shelve()

    def _collect_edits(self, tree: LinkedTree, todo: str) -> None:
        """Whoever has that tree's lock is about to shelve the edits, and they must not be missed."""
        worktree = Worktree(self._services, tree)
        while worktree.holds() == todo:
            with tree.lock(wait=False) as is_free:
                if is_free:
                    worktree.shelve()
            locks.pause()

    def check(self, check: WorkspaceCheck, commit: GitCommit | None = None) -> CheckVerdict:
        """Judge a commit, by default the tip."""
        return self._checker.judge(commit or self._branch.refresh(), check)

    def standing(self, check: WorkspaceCheck) -> CheckVerdict:
        """How the tip stands. Unlike `check`, it does not try a tip again that has failed."""
        return self._checker.standing(self._branch.refresh(), check)

    def catch_up(self, effect_id: str, checks: Sequence[WorkspaceCheck]) -> Landing | None:
        """Validate one merge that the branch is owed, or None if there is none. A refusal needs a todo."""
        tip = self._branch.refresh()
        if not (unmerged := self._branch.unmerged(tip)):
            return None
        name, commit = unmerged
        merge = self._repository.merge(tip.id, commit)
        merge.require_clean(f"{name} conflicts with what has landed")
        work = self._repository.work(merge.tree, tip.id, commit)
        return self._queue.validate(work, f"Merge {name} into {self._branch.name}", effect_id, checks)

    def revert(self, commit: str, message: str, effect_id: str, checks: Sequence[WorkspaceCheck]) -> Landing:
        """Validate the undoing of a landed commit."""
        self._branch.refresh()
        work = self._repository.work(self._repository.resolve(f"{commit}^").tree, commit)
        return self._queue.validate(work, message, effect_id, checks)

    def require(self, commit: str) -> str:
        """A landed commit, which another machine may have made."""
        self._branch.peek()
        if git.run(self._repository.top, "cat-file", "-e", commit, accept=(0, 1)).exit_code:
            message = f"this repository does not have the commit {commit[:12]}"
            raise LoopxError("no_commit", message, f"Fetch {self._branch.name}, if it is still anywhere.")
        return commit

    def changes(self, commit: str) -> list[FileChange]:
        entries = edits.differences(self._repository.top, f"{commit}^", commit)
        return edits.as_changes(self._repository, entries)

    def diff_of_commit(self, commit: str) -> str:
        return self._repository.diff(f"{commit}^", commit)

    def diff_of_shelf(self, todo: str) -> str | None:
        name = self._branch.refs.shelf(todo)
        return self.diff_of_commit(name) if self._branch.refs.read(name) else None

    def diff_of_branch(self) -> str:
        """What merging the branch would add to the starting branch. Moves no ref."""
        if (tip := self._branch.peek()) is None:
            return ""
        origin = self._branch.origin()
        start = origin.branch if origin.branch and self._branch.refs.read(origin.branch) else origin.commit
        return self._repository.diff(git.line(self._repository.top, "merge-base", start, tip.id), tip.id)

    def has_trees(self) -> bool:
        return any(self._config.state_folder.glob("*.tree"))

    def has_private_tip(self) -> bool:
        return bool(self._branch.refs.read(self._branch.refs.ahead))

    def remove_trees(self, spare: Collection[str] = ()) -> None:
        """Those that are idle. `spare` names the workers whose agents may have outlived a killed driver."""
        names = {path.stem for path in self._config.state_folder.glob("*.tree")} - set(map(slug, spare))
        for tree in (LinkedTree(self._config, name) for name in names):
            with tree.lock(wait=False) as is_free:
                if is_free:
                    Worktree(self._services, tree).shelve()
                    if not tree.name.startswith(CHECK_TREE):
                        tree.set_aside_edited_copies()
                    tree.remove()
        with suppress(OSError):
            self._config.folder.rmdir()

    def clear(self, spare: Collection[str] = ()) -> list[str]:
        """Remove the idle trees, and the refs that hold nothing unlanded. Returns what is kept."""
        tip, refs = self._branch.refresh(), self._branch.refs
        self.remove_trees(spare)
        kept = []
        with refs.writing():
            found = refs.read(refs.private, refs.branch)
            branch = found.pop(refs.branch, None)
            for name, ref in found.items():
                if name == refs.ahead:
                    is_needed = branch is None or branch.commit != ref.commit
                else:
                    is_needed = self._adds_to(tip, ref)
                if is_needed:
                    kept.append(name)
                else:
                    refs.swap(name, None, ref.commit.id)
        return kept + [str(path) for path in self._config.folder.glob("kept.files")]

    def _adds_to(self, tip: GitCommit, ref: Ref) -> bool:
        return len(ref.parents) != 1 or not self._repository.replay(ref.as_work(), tip).leaves(tip)
