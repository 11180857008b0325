"""Agents work in worktrees, and what they finish lands on the goal's branch."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from loopx.control_plane.model.records import REVIEW, Goal, Turn
from loopx.control_plane.model.values import cut_middle, some
from loopx.control_plane.transitions import todos
from loopx.errors import LoopxError
from loopx.hosts.driver.sites.base import Rules, Site, Workplace, too_slow
from loopx.hosts.driver.sites.landing import TurnWorktree
from loopx.hosts.driver.slots import WorkerSlot, slots_in
from loopx.runtime import branches, runs
from loopx.runtime.closing import NOT_FINISHED
from loopx.runtime.context import Context
from loopx.runtime.run_settings import RunSettings
from loopx.runtime.views import archived
from loopx.store import discovery
from loopx.workspace import locks
from loopx.workspace.queue import TipMoved
from loopx.workspace.remote import Unreachable
from loopx.workspace.repository import LandingRefusal

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check

SAMPLE_MESSAGE = "Add the first part of the plan"
LOOK_SECONDS = 0.05
SEEN_BY_JEST = "while this runs, Jest and `node --test` in your checkout also find the tests under .loopx"


class OnBranch(Site):
    def __init__(
        self, ctx: Context, rules: Rules, branch: str, settings: RunSettings, *, must_nest: bool
    ) -> None:
        super().__init__(ctx, rules)
        self.branch, self._remote = branch, settings.get("remote") or ""
        goal = ctx.peek()._replace(branch=branch, remote=self._remote)
        self._project = branches.project_of(ctx, goal)
        self._folder = branches.trees_folder(ctx, goal, must_nest=must_nest)
        self._runs_folder = runs.folder(ctx, goal)
        self.workspace = branches.for_run(ctx, goal, self._folder, settings)
        self._is_started = False

    def _start(self) -> bool:
        """Whether the branch starts again, its work having been merged."""
        if self._is_started:
            return False
        branches.make_trees_folder(self._folder)
        has_restarted, self._is_started = self.workspace.start(), True
        return has_restarted

    def prepare(self) -> list[str]:
        goal, lines = self.ctx.peek(), [f"work lands on {self.branch}"]
        try:
            was_deleted = not self.workspace.exists() and bool(goal.branch)
        except Unreachable as error:
            if goal.remote == self._remote:  # it has worked before
                raise
            raise LoopxError(
                "no_remote", error.message, "Correct --remote, or mend the access to it."
            ) from None
        self._preflight(goal)
        if self._start() or was_deleted:
            lines.append(f"it was {'deleted' if was_deleted else 'merged'}, so it starts again from HEAD")
        if was_deleted and (commit := self._last_commit()) and self.workspace.is_unmerged(commit):
            lines.append(
                f"HEAD lacks work that had landed there, and its todos stay done. To keep it, merge "
                f"{commit[:12]}; to have a todo done again, `loopx todo reopen` it"
            )
        if goal.verify and self.rules.verify_each:
            verdict = self.workspace.standing(branches.repeated(goal.verify, goal))
            if verdict.finished.exit_code is None:
                raise too_slow(goal)
            if not verdict.passed:
                lines.append("the goal's check fails now; once it has passed, every landing must keep it so")
        with self.ctx.write() as tx:
            landing = tx.state.goal._replace(branch=self.branch, remote=self._remote, works_in_tree=False)
            if landing != tx.state.goal:
                tx.state.goal = landing
                tx.commit("goal.branch", text=self.branch)
        if uncommitted := self.workspace.uncommitted():
            lines.append(f"agents will not see what is not committed: {some(uncommitted)}")
        if branches.is_node_project(self._project) and discovery.is_within(self._folder, self._project):
            lines.append(SEEN_BY_JEST)
        return lines

    def _last_commit(self) -> str | None:
        with self.ctx.read() as tx:
            return next((todo.commit for todo in archived(tx, "todo") if todo.commit), None)

    def _preflight(self, goal: Goal) -> None:
        # Without a check of the goal's, a todo's must show that a worktree is fit for work.
        with self.ctx.read() as tx:
            own = (todo.verify for todo in sorted(tx.state.todos.values()) if not todo.verify_by_agent)
            command = goal.verify or next(filter(None, own), None)
        branches.make_trees_folder(self._folder)
        had_trees = self.workspace.has_trees()
        try:
            checks = [branches.check_of(command, goal)] if command else []
            results = self.workspace.preflight(checks, SAMPLE_MESSAGE)
            if goal.verify and results[goal.verify].exit_code is None:
                raise too_slow(goal)
        except BaseException:
            if not had_trees:
                self.workspace.remove_trees()
            raise

    @contextmanager
    def workplace(self, turn: Turn) -> Iterator[Workplace]:
        self._start()
        with self.ctx.read() as tx:
            todo = tx.state.todos.get(turn.subject)
        while any(self._lingers(slot, turn) for slot in slots_in(self._runs_folder)):
            locks.stop_if_interrupted()
            time.sleep(LOOK_SECONDS)
        # What a reviewer edits is kept like any edit, but no later review should see it.
        shelf = turn.turn_instance_id if turn.subject == REVIEW else turn.subject
        with self.workspace.attempt(
            turn.agent_id, shelf, catch_up=bool(todo and todo.catches_up)
        ) as worktree:
            yield TurnWorktree(self.ctx, self.workspace, worktree, turn, self.rules)

    def _lingers(self, slot: WorkerSlot, turn: Turn) -> bool:
        """Whether an earlier agent on the same work may still edit. An orphan holds no lock on its tree."""
        if turn.is_written_back or slot.agent_id == turn.agent_id or (name := slot.noted()) is None:
            return False
        with self.ctx.read() as tx:
            earlier = tx.state.turns.find(name)
        if earlier is None or earlier.subject != turn.subject or not earlier.is_written_back:
            return False
        with slot.take() as descriptor:
            return descriptor is None

    def run_checks(self, commands: Sequence[str]) -> "list[Check]":
        self._start()
        goal = self.ctx.peek()
        verdicts = {command: self.workspace.check(branches.repeated(command, goal)) for command in commands}
        return [branches.as_result(command, verdict.finished) for command, verdict in verdicts.items()]

    def diff(self) -> str:
        return self.workspace.diff_of_branch()

    def catch_up(self) -> None:
        self._start()
        goal = self.ctx.peek()
        while True:
            tip = self.workspace.tip()
            # Ancestry tells whether a merge is still owed, so no two of them need the same id.
            effect_id = f"{goal.goal_id}:merge:{os.urandom(6).hex()}"
            try:
                if (landing := self.workspace.catch_up(effect_id, branches.kept_green(goal))) is None:
                    break
                landing.commit()
            except TipMoved:
                continue
            except LandingRefusal as refusal:
                self._add_merge_todo(f"merge-{tip[:7]}", refusal)
                break
        self._reopen_reverted()

    def _add_merge_todo(self, todo_id: str, refusal: LandingRefusal) -> None:
        text = (
            f"Merge the starting branch into {self.branch}\n\n"
            "It has moved on, and your tree already holds the merge. Mend what is wrong with it, keeping "
            f"what both sides meant. loopx makes the commit.\n\n{cut_middle(refusal.message, 4000)}"
        )
        with self.ctx.write() as tx:
            if tx.state.todos.find(todo_id):
                return  # the owner has cancelled it, and will merge by hand
            todo = todos.draft(text, tx.now, "P0", todo_id)._replace(catches_up=True)
            todos.insert(tx.state, [todo], tx.now)
            tx.commit("todo.added", todo_id, text=text.partition("\n")[0])
        raise LoopxError(
            NOT_FINISHED, f"the starting branch must be merged in: {todo_id}", "The run goes on."
        )

    def _reopen_reverted(self) -> None:
        """A `revert` that was killed between git and the journal has left its todo done."""
        with self.ctx.write() as tx:
            for todo in [todo for todo in archived(tx, "todo") if todo.status == "done"]:
                if self.workspace.find(branches.reversal_id(tx.state.goal, todo)):
                    todos.reopen(tx.state, todo, tx.now, "Its change was reverted.")
                    tx.commit("todo.reverted", todo.todo_id)

    def leave(self, *, is_for_good: bool) -> list[str]:
        has_leftovers = is_for_good and (self.workspace.has_trees() or self.workspace.has_private_tip())
        if not (self._is_started or has_leftovers):
            return []
        lines = []
        try:
            if ahead := self.workspace.waiting_ref():
                lines.append(
                    f"{self.branch} is in use, so it was not moved. For the rest: `git merge {ahead}`"
                )
            orphans = [slot.agent_id for slot in slots_in(self._runs_folder)]
            kept = self.workspace.clear(spare=orphans) if is_for_good else []
        except Unreachable:
            return lines  # the next run clears up
        if refs := [name for name in kept if name.startswith("refs/") and name != ahead]:
            lines.append(f"edits that have not landed are kept in {some(refs)}")
        if folders := [name for name in kept if not name.startswith("refs/")]:
            lines.append(f"agents' edits to files that never land, such as the plan, are in {some(folders)}")
        return lines
