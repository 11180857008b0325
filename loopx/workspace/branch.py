"""The branch that work lands on: where its tip is, how it moves, and which effects it holds."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from loopx.errors import LoopxError
from loopx.system import disk, git
from loopx.workspace import linked_tree
from loopx.workspace.refs import Ref, Refs
from loopx.workspace.remote import Remote
from loopx.workspace.repository import GitCommit, Repository, slug

TRAILER = "Loopx-Effect"


class Origin(NamedTuple):
    """Where the branch was cut."""

    commit: str
    branch: str  # a full ref name; empty if HEAD was detached


class Branch:
    """Its tip is the private ref `ahead` if there is one, and otherwise the branch itself.

    `ahead` takes the landings while the branch is in use, and mirrors the remote's branch if there is one.
    """

    def __init__(self, repository: Repository, name: str, remote: str | None) -> None:
        self.name = name
        self.refs = Refs(repository, name)
        self.state_folder = Path(repository.state_folder, slug(name))
        self.tip = GitCommit("", "")  # as last seen
        self.lags = False  # whether the branch itself was then short of the tip
        self._repository = repository
        self._top = repository.top
        self._remote = Remote(repository.top, remote, self.refs.branch) if remote else None
        self._is_in_use = False

    def start(self) -> bool:
        """Cut the branch if need be. True if its work was merged or squashed, so that it starts again."""
        if git.run(self._top, "check-ref-format", "--branch", self.name, accept=(0, 128)).exit_code:
            raise LoopxError("usage", f"{self.name!r} cannot name a branch", "Choose another with --branch.")
        with self.refs.writing():
            self._refresh()
            self._push_local_commits()
            repository = self._repository
            head, had_work = repository.resolve("HEAD"), self.tip.id != self.origin().commit
            has_head = repository.is_ancestor(head.id, self.tip.id)
            is_absorbed = not has_head and repository.has_absorbed(head, self.tip)
            if is_absorbed or not (self.state_folder / "origin").exists():
                self._remember_origin(head.id)
            if not is_absorbed:
                return False
            if self._remote and not repository.is_ancestor(self.tip.id, head.id):
                # Only fast-forwards are pushed, so the squashed commits stay on as a second parent.
                message = "Start again after a squash\n"
                head = repository.commit(head.tree, [head.id, self.tip.id], message, sign=repository.signs)
            return self._move(head) and had_work

    def _push_local_commits(self) -> None:
        """A run without the remote, or the owner, may have added some. The next todos must see them."""
        if self._remote and self.lags:
            local = self.refs.read(self.refs.branch).get(self.refs.branch)
            if local and self._repository.is_ancestor(self.tip.id, local.commit.id):
                self._move(local.commit)

    def peek(self) -> GitCommit | None:
        """The tip, or None if the branch is gone. Unlike `refresh`, it moves and makes no branch."""
        theirs = self._remote.fetch() if self._remote else None
        found = self.refs.read(self.refs.ahead, self.refs.branch)
        ours = found.get(self.refs.ahead) or found.get(self.refs.branch)
        if theirs:
            return self._repository.resolve(theirs)
        return ours.commit if ours else None

    def refresh(self) -> GitCommit:
        with self.refs.writing():
            self._refresh()
            return self.tip

    def land(self, commit: GitCommit, onto: GitCommit, effect_id: str) -> bool:
        """Move the tip from `onto` to `commit`, unless the effect has landed. False: the tip is elsewhere."""
        with self.refs.writing():
            self._refresh()
            if self.find(effect_id):
                return True
            if self.tip != onto:
                return False
            return commit == onto or self._move(commit, effect_id)

    def find(self, effect_id: str) -> str | None:
        """The commit that holds the effect, as of the last refresh."""
        return self._recall(f"effects/{slug(effect_id)}")

    def latest_effect(self, goal: str, subject: str) -> str | None:
        """Of the effects `goal:*:subject:*`, the last to land, as of the last refresh."""
        return self._recall(f"subjects/{slug(f'{goal}:{subject}')}")

    def origin(self) -> Origin:
        """In a clone where no run has started the branch, that is HEAD."""
        recorded = self._recall("origin")
        return Origin(*json.loads(recorded)) if recorded else Origin("HEAD", "")

    def unmerged(self, tip: GitCommit) -> tuple[str, str] | None:
        """The name and commit of a branch that the tip has yet to merge: its own, or the starting one."""
        names = [name for name in (self.refs.branch, self.origin().branch) if name]
        found = self.refs.read(*names)
        for name in names:
            if name in found and not self._repository.is_ancestor(found[name].commit.id, tip.id):
                return name.removeprefix("refs/heads/"), found[name].commit.id
        return None

    def _refresh(self) -> None:
        while not self._try_refresh():
            pass

    def _try_refresh(self) -> bool:
        """Read the refs and note the tip. False if a ref had to be moved first: then read them again."""
        refs = self.refs
        found = refs.read(refs.branch, refs.ahead)
        branch, ahead = found.get(refs.branch), found.get(refs.ahead)
        if branch and linked_tree.is_ours(branch.checked_out_in):
            self._take_back(branch)
            return False
        if self._remote and not self._mirror(self._remote, branch, ahead):
            return False
        if ahead:
            return self._follow(ahead.commit, branch)
        if branch is None:
            refs.swap(refs.branch, self._cut(), None)
            return False
        self._note_tip(branch.commit)
        self.lags, self._is_in_use = False, refs.is_in_use(branch)
        return True

    def _take_back(self, branch: Ref) -> None:
        """An agent switched to the branch. What it committed there becomes its uncommitted work again."""
        folder = branch.checked_out_in
        switch = git.line(folder, "log", "-g", "-1", "--grep-reflog=^checkout: ", "--format=%H", "HEAD", "--")
        self.refs.swap(self.refs.branch, switch or branch.commit.id, branch.commit.id)
        git.run(folder, "update-ref", "--no-deref", "HEAD", switch or branch.commit.id)

    def _follow(self, tip: GitCommit, branch: Ref | None) -> bool:
        """Fast-forward the branch to the private tip, unless it is in use. False if a ref was moved."""
        shown = branch.commit.id if branch else None
        if shown and not self._remote and self._repository.is_ancestor(tip.id, shown):
            self.refs.swap(self.refs.ahead, None, tip.id)
            return False
        is_free = branch is None or not self.refs.is_in_use(branch)
        if is_free and shown != tip.id and self._repository.is_ancestor(shown or tip.id, tip.id):
            self.refs.swap(self.refs.branch, tip.id, shown)
            return False
        self._note_tip(tip)
        self.lags = shown != tip.id
        return True

    def _move(self, commit: GitCommit, effect_id: str | None = None) -> bool:
        old = self.tip.id
        if self._remote:
            refused = self._remote.push(commit.id)
            self._refresh()
            if refused and self.tip.id == old:
                raise refused
            return not refused
        if self.lags or self._is_in_use:
            moved = self.refs.swap(self.refs.ahead, commit.id, old if self.lags else None)
        elif (moved := self.refs.swap(self.refs.branch, commit.id, old)) and effect_id:
            # The usual case: all that a refresh would find out is known.
            self._index(effect_id, commit.id)
            self._record("indexed", commit.id)
            self.tip = commit
            return True
        self._refresh()
        return moved

    def _note_tip(self, tip: GitCommit) -> None:
        """Take `tip` as the tip, and index the effects of the commits that are new since the last one."""
        indexed = self._recall("indexed")
        if indexed != tip.id:
            shape = f"--format=%H %(trailers:key={TRAILER},valueonly,separator=%x20)"
            span = [tip.id, f"^{indexed}"] if indexed else [tip.id]
            options = ("--reverse", "--ignore-missing", "--no-show-signature", f"--grep=^{TRAILER}: ", shape)
            for row in git.run(self._top, "log", *options, *span, "--").output.splitlines():
                commit, _, effect_id = row.partition(" ")
                if effect_id:
                    self._index(effect_id, commit)
            self._record("indexed", tip.id)
        self.tip = tip

    def _cut(self) -> str:
        head = self._repository.resolve("HEAD").id
        self._remember_origin(head)
        self._record("indexed", head)
        return head

    def _remember_origin(self, head: str) -> None:
        name = git.run(self._top, "symbolic-ref", "--quiet", "HEAD", accept=(0, 1)).output.strip()
        self._record("origin", json.dumps(Origin(head, "" if name == self.refs.branch else name)))

    def _mirror(self, remote: Remote, branch: Ref | None, ahead: Ref | None) -> bool:
        """Whether `ahead` is where the remote's branch is. If not, takes a step towards that."""
        theirs, last_seen = remote.tip(), self._recall("mirrored")
        if theirs is None:
            first = branch.commit.id if branch and not last_seen else self._cut()
            if branch and branch.commit.id == last_seen and not self.refs.is_in_use(branch):
                self.refs.swap(self.refs.branch, first, last_seen)  # it was deleted there, and so is here
            if (refused := remote.push(first)) and remote.tip() is None:
                raise refused
        elif ahead and ahead.commit.id == theirs:
            if theirs != last_seen:
                self._record("mirrored", theirs)
            return True
        remote.fetch_into(self.refs.ahead)
        return False

    def _index(self, effect_id: str, commit: str) -> None:
        if len(parts := effect_id.split(":", 3)) == 4:
            goal, _, subject, _ = parts
            self._record(f"subjects/{slug(f'{goal}:{subject}')}", effect_id)
        self._record(f"effects/{slug(effect_id)}", commit)

    def _recall(self, name: str) -> str | None:
        path = self.state_folder / name
        return path.read_text() if path.exists() else None

    def _record(self, name: str, text: str) -> None:
        path = self.state_folder / name
        os.makedirs(path.parent, exist_ok=True)
        disk.replace(str(path), [text.encode()])
