"""Agents work in worktrees, and what they finish lands on the goal's branch."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from loopx.control_plane.model.records import REVIEW, Goal, Turn
from loopx.control_plane.model.values import cut_middle, some
from loopx.control_plane.transitions import todos
from loopx.errors import LoopxError
from loopx.hosts.driver.sites.base import Rules, Site, Workplace, too_slow
from loopx.hosts.driver.sites.branch_checks import Recorder
from loopx.hosts.driver.sites.landing import Greenness, TurnWorktree
from loopx.hosts.driver.slots import slots_in
from loopx.runtime import runs
from loopx.runtime.closing import NOT_FINISHED
from loopx.runtime.context import Context
from loopx.runtime.run_settings import PROJECT_FILE, RunSettings
from loopx.store import discovery
from loopx.system import disk
from loopx.workspace.checks import CheckFailed
from loopx.workspace.queue import TipMoved
from loopx.workspace.repository import Refusal
from loopx.workspace.workspace import Workspace

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check

SAMPLE_MESSAGE = "Add the first part of the plan"


def open_workspace(ctx: Context, goal: Goal, branch: str, settings: RunSettings) -> Workspace:
    project = ctx.driven.project if ctx.driven else ctx.work_root(goal)
    return Workspace(
        project,
        branch,
        _worktrees_folder(ctx, project),
        remote=settings.get("remote"),
        copy=settings.get("copy", ()),
        setup=settings.get("setup"),
        leave_out=[PROJECT_FILE, *filter(None, [goal.plan])],
        protect=settings.get("protect", ()),
    )


def _worktrees_folder(ctx: Context, project: str) -> str:
    """Inside the project, because hosts trust what is there."""
    own = os.path.join(discovery.in_main_worktree(project), discovery.NAME)
    return os.path.join(ctx.directory if os.path.isfile(own) else own, "worktrees")


class OnBranch(Site):
    def __init__(self, ctx: Context, rules: Rules, branch: str, settings: RunSettings) -> None:
        super().__init__(ctx, rules)
        goal = ctx.peek()
        self.branch, self.workspace = branch, open_workspace(ctx, goal, branch, settings)
        self.greenness, self._remote = Greenness(), settings.get("remote") or ""
        self._folder = _worktrees_folder(ctx, ctx.work_root(goal))
        self._is_started = False

    def start(self) -> list[str]:
        if self._is_started:
            return []
        with disk.typed_errors(self._folder):
            os.makedirs(self._folder, 0o700, exist_ok=True)
            if not os.path.exists(ignore := os.path.join(self._folder, ".gitignore")):
                disk.replace(ignore, [b"*\n"])
        has_restarted, self._is_started = self.workspace.start(), True
        return [f"{self.branch} was merged, so it starts again from HEAD"] if has_restarted else []

    def prepare(self) -> list[str]:
        lines, goal = self.start(), self.ctx.peek()
        recorder = Recorder(goal.check_timeout)
        # Without a check of the goal's, a todo's must show that a worktree is fit for work.
        with self.ctx.read() as tx:
            own = (todo.verify for todo in sorted(tx.state.todos.values()) if not todo.verify_by_agent)
            command = goal.verify or next(filter(None, own), None)
        self.workspace.preflight([recorder.binding(command)] if command else [], SAMPLE_MESSAGE)
        if goal.verify and recorder.result_of(goal.verify)["exit_code"] is None:
            raise too_slow(goal)
        if goal.verify and self.rules.verify_each:
            self.greenness.note(goal.verify, passed=self.check_at_start(goal))
            if not self.greenness.holds(goal.verify):
                lines.append("the goal's check fails now; once it has passed, every landing must keep it so")
        with self.ctx.write() as tx:
            landing = tx.state.goal._replace(branch=self.branch, remote=self._remote, works_in_tree=False)
            if landing != tx.state.goal:
                tx.state.goal = landing
                tx.commit("goal.branch", text=self.branch)
        if uncommitted := self.workspace.uncommitted():
            lines.append(f"agents will not see what is not committed: {some(uncommitted)}")
        return [f"work lands on {self.branch}", *lines]

    @contextmanager
    def workplace(self, turn: Turn) -> Iterator[Workplace]:
        self.start()
        with self.ctx.read() as tx:
            todo = tx.state.todos.get(turn.subject)
        # What a reviewer edits is kept like any edit, but no later review should see it.
        shelf = turn.turn_instance_id if turn.subject == REVIEW else turn.subject
        with self.workspace.attempt(
            turn.agent_id, shelf, catch_up=bool(todo and todo.catches_up)
        ) as worktree:
            yield TurnWorktree(self.ctx, self.workspace, worktree, turn, self.greenness, self.rules)

    def check_goal(self, goal: Goal) -> "Check":
        self.start()
        recorder, command = Recorder(goal.check_timeout), goal.verify or ""
        with suppress(CheckFailed):
            self.workspace.check_tip([recorder.binding(command, repeat_alone=True)])
        return recorder.result_of(command)

    def run_checks(self, commands: Sequence[str]) -> "list[Check]":
        recorder = Recorder(self.ctx.peek().check_timeout)
        if commands:
            self.workspace.check_tip([recorder.only_looking(commands, tries=2)])
        return [recorder.results[command] for command in commands]

    def diff(self) -> str:
        return self.workspace.diff_of_branch()

    def catch_up(self) -> None:
        self.start()
        goal = self.ctx.peek()
        checks = [Recorder(goal.check_timeout).binding(goal.verify, repeat_alone=True)] if goal.verify else []
        while True:
            tip = self.workspace.tip()
            try:
                landing = self.workspace.catch_up(f"{goal.goal_id}:merge:{tip[:12]}", checks)
                if landing is None:
                    return
                landing.commit()
            except TipMoved:
                continue
            except Refusal as refusal:
                self._add_merge_todo(f"merge-{tip[:7]}", refusal)
                return

    def _add_merge_todo(self, todo_id: str, refusal: Refusal) -> None:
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

    def leave(self, *, is_for_good: bool) -> list[str]:
        if not self._is_started:
            return []
        lines = []
        if ahead := self.workspace.waiting_ref():
            lines.append(
                f"{self.branch} is checked out, so it was not moved. Take the rest with `git merge {ahead}`"
            )
        if is_for_good:
            orphans = [slot.agent_id for slot in slots_in(runs.folder(self.ctx, self.ctx.peek()))]
            if kept := self.workspace.clear(spare=orphans):
                lines.append(f"edits that have not landed are kept in {some(kept)}")
        return lines
