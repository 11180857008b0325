"""One attempt at a todo in a worker's tree: from its shelf, through landing, and back to the shelf."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from loopx.errors import LoopxError
from loopx.system import git
from loopx.workspace import edits, snapshot
from loopx.workspace.branch import Branch
from loopx.workspace.changes import ChangeStatus, FileChange, matches
from loopx.workspace.checks import Checker, CheckVerdict, WorkspaceCheck
from loopx.workspace.edits import Edits
from loopx.workspace.linked_tree import OUR_MOVE, LinkedTree, TreeConfig, read_json, write_json
from loopx.workspace.queue import Landing, Queue
from loopx.workspace.repository import Changeset, GitCommit, LandingRefusal, Merge, slug

HAND_BACK_TRIES = 5
REFLOG_ENTRIES = 500


class Services(NamedTuple):
    config: TreeConfig
    branch: Branch
    checker: Checker
    queue: Queue
    leave_out: tuple[str, ...]
    protect: tuple[str, ...]


class AttemptRecord(NamedTuple):
    """On disk for as long as the tree may hold edits that are nowhere else."""

    todo: str
    base: str  # the commit that the files were edited from
    head: str  # where HEAD was then
    merging: str | None
    shelf: str | None  # the shelf that the files already include
    updating_to: str | None = None  # the tree that git is writing; if it is killed, the shelf is the truth
    validated: tuple[str, str, str] | None = None  # an effect, and the `base` and `head` once it has landed
    restored_as: str | None = None  # the tree that the shelf gave, where that had conflicts


def _broken(cause: str) -> LoopxError:
    return LoopxError("worktree_broken", cause, "End the turn. The next one repairs the worktree.")


class Worktree:
    """Its methods are for one thread at a time."""

    def __init__(self, services: Services, tree: LinkedTree) -> None:
        self.folder = tree.project
        self.environment: dict[str, str] = {}  # the whole environment for an agent that works here
        self.restored = False  # whether an earlier attempt's edits are back
        self.conflicts = ""  # git's messages, if restoring or catching up left any
        self._services = services
        self._repository = services.config.repository
        self._branch = services.branch
        self._tree = tree
        self._record = services.config.state_folder / f"{tree.name}.attempt"
        self._landing: Landing | None = None

    def changes(self) -> list[FileChange]:
        with self._edits() as (found, _):
            return edits.as_changes(self._repository, found.entries)

    def check(self, check: WorkspaceCheck) -> CheckVerdict:
        """Judge the work as it is now, unmerged, and land nothing."""
        _, work = self._landable()
        return self._services.checker.judge(work.commit, check)

    def validate(self, message: str, effect_id: str, checks: Sequence[WorkspaceCheck]) -> Landing:
        """Snapshot, merge, run hooks and checks. If the merge is refused, the tree then holds it."""
        self._abandon()
        self._branch.refresh()
        found, work = self._landable()
        try:
            self._landing = landing = self._services.queue.validate(work, message, effect_id, checks)
        except LandingRefusal:
            self._hand_back()
            raise
        landing.changes = edits.as_changes(self._repository, found.entries)
        if landing.result:  # else the effect had landed already, from an earlier snapshot
            self._save(self._attempt()._replace(validated=(effect_id, work.commit.id, found.head)))
        return landing

    def holds(self) -> str | None:
        """The todo whose attempt here has not been shelved."""
        recorded = read_json(self._record)
        return AttemptRecord(*recorded).todo if recorded else None

    def begin(self, todo: str, *, catch_up: bool) -> None:
        tip, name = self._branch.tip, self._branch.refs.shelf(todo)
        shelf = self._branch.refs.read(name).get(name)
        merge, merging = None, None
        if shelf:
            merge, merging = self._repository.replay(shelf.as_work(), tip), shelf.as_work().merging
        elif catch_up and (unmerged := self._branch.unmerged(tip)):
            _, merging = unmerged
            merge = self._repository.merge(tip.id, merging)
        self._tree.reset(tip.id, merge.tree if merge else None)
        attempt = AttemptRecord(todo, tip.id, tip.id, merging, shelf.commit.id if shelf else None)
        if shelf and merge and merge.messages:
            attempt = attempt._replace(restored_as=merge.tree)
        self._save(attempt)
        self.environment = self._tree.environment()
        self.restored = shelf is not None
        self.conflicts = merge.messages if merge else ""

    def shelve(self) -> None:
        """End the attempt, live or killed, and keep under its todo's ref whatever has not landed."""
        self._abandon()
        if self.holds() and os.path.isdir(self._tree.top):
            if self._attempt().validated:  # git may have moved the branch and then died
                self._branch.refresh()
            with self._edits() as (found, _):
                attempt = self._attempt()
                self._keep_abandoned_commits()
                if attempt.updating_to and attempt.shelf:
                    self._keep_if_edited(found, attempt.shelf, attempt.updating_to)
                elif found.tree != attempt.restored_as:  # else the next attempt must hear of the conflicts
                    self._put_on_shelf(self._work(found) if found.entries else None)
            for path in found.left_out + found.nested:
                self._tree.set_aside(path, slug(attempt.todo))
        self._record.unlink(missing_ok=True)

    def _abandon(self) -> None:
        if self._landing:
            self._landing.abandon()

    def _attempt(self) -> AttemptRecord:
        attempt = AttemptRecord(*read_json(self._record))
        if attempt.validated:
            effect_id, base, head = attempt.validated
            if self._branch.find(effect_id):  # only edits made after that snapshot are left
                return attempt._replace(base=base, head=head, merging=None, validated=None)
        return attempt

    def _save(self, attempt: AttemptRecord) -> None:
        write_json(self._record, attempt)

    def _work(self, found: Edits) -> Changeset:
        return self._repository.work(found.tree, found.base, self._attempt().merging)

    def _landable(self) -> tuple[Edits, Changeset]:
        if self._attempt().updating_to:
            raise _broken(f"git was stopped while it updated {self.folder}")
        with self._edits() as (found, _):
            conflicts = self._untouched(found.base).conflicts
            edits.require_landable(self._repository, found, self._services.protect, conflicts)
            return found, self._work(found)

    def _untouched(self, base: str) -> Merge:
        merging = self._attempt().merging
        return self._repository.merge(base, merging) if merging else Merge(base, [], "")

    @contextmanager
    def _edits(self) -> Iterator[tuple[Edits, dict[str, str]]]:
        """The edits as of now, and a copy of the index that holds them."""
        attempt = self._attempt()
        if not os.path.isdir(self._tree.top):
            raise _broken(f"{self._tree.top} was deleted")
        self._tree.verify(attempt.head)
        with snapshot.index_copy(str(self._tree.git_folder)) as index:
            snapshot.reveal_edits(self._tree.top, index)
            found = snapshot.status(self._tree.top, index)
            base = self._base(attempt, found.head)
            untouched = self._untouched(base)

            def is_left_out(path: str, status: ChangeStatus) -> bool:
                if status == "added" and path in self._services.checker.made:
                    return True
                is_named = matches(self._repository.in_project(path), self._services.leave_out)
                return is_named and path not in untouched.conflicts

            yield edits.read(self._tree, index, found, base, untouched.tree, is_left_out), index

    def _base(self, attempt: AttemptRecord, head: str) -> str:
        """After a switch to an older or newer commit, what that did to the files is not the agent's edit."""
        if head == attempt.head:
            return attempt.base
        sides = (head, attempt.head, self._branch.tip.id)
        fork = git.run(self._tree.top, "merge-base", *sides, accept=(0, 1, 128)).output.strip()
        return attempt.base if fork in ("", attempt.head) else fork

    def _put_on_shelf(self, work: Changeset | None) -> None:
        attempt, refs = self._attempt(), self._branch.refs
        name, new = refs.shelf(attempt.todo), work.commit.id if work else None
        if new == attempt.shelf:
            return
        with refs.writing():
            found = refs.read(name).get(name)
            if found and found.commit.id != attempt.shelf:  # this attempt did not start from that shelf
                if work is None:
                    return
                if found.commit.tree != work.commit.tree:
                    refs.keep(found.commit.id)
            if found or work:
                refs.swap(name, new, found.commit.id if found else None)
        self._save(attempt._replace(shelf=new, restored_as=None))

    def _keep_if_edited(self, found: Edits, before: str, after: str) -> None:
        """In a half-updated tree, a file that is neither as before nor as after may be the agent's."""

        def unlike(tree: str) -> set[str]:
            entries = edits.differences(self._tree.top, tree, found.tree)
            return {entry.path for entry in entries if entry.status != "deleted"}

        if unlike(before) & unlike(after):
            with self._branch.refs.writing():
                self._branch.refs.keep(self._work(found).commit.id)

    def _keep_abandoned_commits(self) -> None:
        """Commits that the agent made and then moved away from are only in this tree's reflog."""
        reflog = self._tree.git_folder / "logs" / "HEAD"
        if reflog.exists() and reflog.read_bytes().endswith(f"\t{OUR_MOVE}\n".encode()):
            return  # the usual case, which needs no process
        options = ("-g", f"-{REFLOG_ENTRIES}", "--no-show-signature", "--format=%H %gs", "HEAD", "--")
        rows = git.run(self._tree.top, "log", *options, accept=(0, 128)).output.split("\n")
        elsewhere = ("--not", "HEAD", "--branches", "--glob=refs/loopx")
        for row in rows:  # the latest first
            commit, _, action = row.partition(" ")
            if action == OUR_MOVE:
                return
            if action.startswith("commit") and git.line(self._tree.top, "rev-list", "-1", commit, *elsewhere):
                with self._branch.refs.writing():
                    self._branch.refs.keep(commit)

    def _hand_back(self) -> None:
        """Bring what has landed into the agent's files. Git refuses if it edits one of them meanwhile."""
        tip = self._branch.tip
        for _ in range(HAND_BACK_TRIES):
            if self._try_hand_back(tip):
                return
        message = f"the work was refused, and files in {self.folder} kept changing as it was handed back"
        raise LoopxError("busy", message, "Stop what is writing to them, then repeat the command.")

    def _try_hand_back(self, tip: GitCommit) -> bool:
        top = self._tree.top
        with self._edits() as (found, index):
            if found.base == tip.id:
                return True
            work = self._work(found)
            merge = self._repository.replay(work, tip)
            self._keep_abandoned_commits()
            self._put_on_shelf(work)
            attempt = self._attempt()
            self._save(attempt._replace(updating_to=merge.tree))
            for path in found.left_out:
                self._tree.set_aside(path, slug(attempt.todo))
                git.run(top, "checkout-index", "--quiet", "--", path, variables=index, accept=(0, 1))
            as_git_sees_it = snapshot.write_tree(top, found.unconverted, index)
            git.run(top, "update-index", "-q", "--refresh", variables=index)
            update = ("read-tree", "-m", "-u", "--no-recurse-submodules", as_git_sees_it, merge.tree)
            if git.run(top, *update, variables=index, accept=(0, 128)).exit_code:
                self._save(attempt)
                return False
        self._tree.stage(tip.id, merge.tree)
        self._save(attempt._replace(base=tip.id, head=tip.id, validated=None))
        if not found.nested:
            self._tree.update_submodules()
        return True
