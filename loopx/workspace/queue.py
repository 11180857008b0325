"""The merge queue. Each landing is checked on top of those ahead of it, and judged once they have landed."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from loopx.errors import LoopxError
from loopx.system import secrets
from loopx.workspace import locks
from loopx.workspace.branch import TRAILER, Branch
from loopx.workspace.changes import FileChange
from loopx.workspace.checks import Checker, CheckVerdict, WorkspaceCheck
from loopx.workspace.repository import Changeset, GitCommit, LandingRefusal, Repository

TICK_SECONDS = 0.05


class TipMoved(LoopxError):
    def __init__(self) -> None:
        super().__init__("tip_moved", "the branch moved after the work was checked", "Validate it again.")


@dataclass(eq=False)
class Landing:
    """Validated work at the head of the queue. Everyone behind waits until it is committed or abandoned."""

    _queue: "Queue"
    effect_id: str
    message: str
    onto: GitCommit | None = None  # what it was last built on
    result: GitCommit | None = None  # what that gave; `onto` itself if it changes nothing, or was refused
    verdicts: dict[str, CheckVerdict] = field(
        default_factory=dict
    )  # by command; none if it had landed before
    changes: list[FileChange] = field(default_factory=list)

    def commit(self) -> str | None:
        """Move the branch, at most once for an effect. Returns the commit, or None if nothing changed.

        Raises `TipMoved` if the owner or another process came first. It never runs a check.
        """
        return self._queue.commit(self)

    def abandon(self) -> None:
        self._queue.leave(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()


class Queue:
    def __init__(self, repository: Repository, branch: Branch, checker: Checker) -> None:
        self._repository = repository
        self._branch = branch
        self._checker = checker
        self._waiting: list[Landing] = []
        self._changed = threading.Condition()

    def validate(
        self, work: Changeset, message: str, effect_id: str, checks: Sequence[WorkspaceCheck]
    ) -> Landing:
        """The caller has refreshed the branch. A refusal is always about the work on the real tip."""
        landing = Landing(self, effect_id, _with_trailer(secrets.mask(message).replace("\0", ""), effect_id))
        if self._branch.find(effect_id):
            return landing
        with self._changed:
            self._waiting.append(landing)
        try:
            while not self._attempt(landing, work, checks):
                pass
        except BaseException:
            self.leave(landing)
            raise
        return landing

    def commit(self, landing: Landing) -> str | None:
        with landing:
            if self._branch.find(landing.effect_id) is None:
                if landing not in self._waiting or not landing.onto or not landing.result:
                    raise TipMoved
                is_landed = self._branch.land(landing.result, landing.onto, landing.effect_id)
                if not is_landed and self._branch.find(landing.effect_id) is None:
                    raise TipMoved
            return self._branch.find(landing.effect_id)

    def leave(self, landing: Landing) -> None:
        with self._changed:
            if landing in self._waiting:
                self._waiting.remove(landing)
            self._changed.notify_all()

    def _attempt(self, landing: Landing, work: Changeset, checks: Sequence[WorkspaceCheck]) -> bool:
        """Build and check on what is expected to land first. False if something else did."""
        onto, is_stale = self._wait(landing), False

        def outcome_counts() -> bool:
            """True once this landing is first, on `onto`. False as soon as it must be built on another."""
            nonlocal is_stale
            is_stale = is_stale or self._wait(landing, while_on=onto).tree != onto.tree
            return not is_stale

        try:
            result, message = self._build(landing, work, onto)
            if self._wait(landing).tree != onto.tree:
                return False
            landing.verdicts = {
                check.command: self._checker.require(result, check, onto, outcome_counts) for check in checks
            }
        except LandingRefusal:
            self._offer(landing, onto, onto)
            if outcome_counts():
                raise
            return False
        if not outcome_counts() or (tip := self._branch.tip).tree != onto.tree:
            return False
        if result == onto:
            result = tip
        elif tip != onto or self._repository.signs:
            parents = [tip.id, work.merging]
            result = self._repository.commit(result.tree, parents, message, sign=self._repository.signs)
        self._offer(landing, tip, result)
        return True

    def _build(self, landing: Landing, work: Changeset, onto: GitCommit) -> tuple[GitCommit, str]:
        def draft(tree: str, message: str) -> GitCommit:
            commit = onto
            if tree != onto.tree or work.merging:
                commit = self._repository.commit(tree, [onto.id, work.merging], message)
            self._offer(landing, onto, commit)
            return commit

        merge = self._repository.replay(work, onto)
        merge.require_clean("the work conflicts with what has landed since")
        commit = draft(merge.tree, landing.message)  # offered at once, so that slow hooks hold up nobody
        if commit == onto:
            return commit, landing.message
        tree, message = self._checker.apply_hooks(onto, merge.tree, landing.message)
        if (tree, message) != (merge.tree, landing.message):
            message = _with_trailer(message, landing.effect_id)
            commit = draft(tree, message)
        return commit, message

    def _offer(self, landing: Landing, onto: GitCommit, result: GitCommit) -> None:
        with self._changed:
            landing.onto, landing.result = onto, result
            self._changed.notify_all()

    def _expected(self, landing: Landing) -> GitCommit | None:
        """The tip once all those ahead have landed. None while one of them has to be built or rebuilt."""
        expected = self._branch.tip
        for ahead in self._waiting[: self._waiting.index(landing)]:
            if ahead.onto is None or ahead.result is None or ahead.onto.tree != expected.tree:
                return None
            expected = ahead.result
        return expected

    def _wait(self, landing: Landing, while_on: GitCommit | None = None) -> GitCommit:
        """The expected tip. As long as it has the tree of `while_on`, waits for those ahead to land."""
        with self._changed:
            while True:
                expected, is_first = self._expected(landing), self._waiting[0] is landing
                if expected and (is_first or while_on is None or expected.tree != while_on.tree):
                    return expected
                self._changed.wait(TICK_SECONDS)
                locks.stop_if_interrupted()


def _with_trailer(message: str, effect_id: str) -> str:
    """Git reads trailers in the last paragraph only. Ours joins the others there, as its only such one."""
    text, trailer = message.strip() or "Land a change", f"{TRAILER}: {effect_id}"
    body, gap, last_paragraph = text.rpartition("\n\n")
    lines = last_paragraph.split("\n")
    if gap and all(re.match(r"[A-Za-z0-9-]+: ", line) for line in lines):
        others = "".join(f"{line}\n" for line in lines if not line.lower().startswith(TRAILER.lower()))
        return f"{body}\n\n{others}{trailer}\n"
    return f"{text}\n\n{trailer}\n"
