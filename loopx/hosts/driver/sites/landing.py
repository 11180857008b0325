"""One turn in a worktree: proving its work on top of the branch, and landing it."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import Landed, Todo, Turn
from loopx.control_plane.model.values import cut
from loopx.control_plane.model.vocabulary import Flag
from loopx.control_plane.transitions import turns
from loopx.errors import LoopxError
from loopx.hosts.driver.sites import silence
from loopx.hosts.driver.sites.base import Rules, was_cut_short
from loopx.hosts.driver.sites.branch_checks import Recorder
from loopx.hosts.driver.sites.messages import commit_message
from loopx.runtime import checks
from loopx.runtime.context import Context
from loopx.workspace.changes import changed_tests, touches_only_tests
from loopx.workspace.checks import CheckFailed
from loopx.workspace.queue import Landing
from loopx.workspace.repository import Refusal
from loopx.workspace.workspace import Workspace
from loopx.workspace.worktree import Worktree

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check

MOST_CONFLICTS = 3
OWN_TREE = (
    "You work in a git worktree of your own. Do not commit: when you report done, loopx merges and commits."
)


class Greenness:
    """Whether the goal's check passes on the branch's tip. While it does, every landing must keep it so."""

    def __init__(self) -> None:
        self._passing: str | None = None

    def holds(self, command: str) -> bool:
        return self._passing == command

    def note(self, command: str, *, passed: bool) -> None:
        self._passing = command if passed else None


class _Proof:
    def __init__(
        self, place: "TurnWorktree", landing: Landing, recorder: Recorder, own: str | None, goal: str | None
    ) -> None:
        self._place, self._landing, self._commands = place, landing, [*filter(None, [own, goal])]
        self._goal_result = recorder.result_of(goal) if goal else None
        self.check = recorder.result_of(own) if own else None
        self.expects_red = False

    @property
    def is_red(self) -> bool:
        return self._goal_result is not None and not self._goal_result["passed"]

    def land(self) -> Landed:
        place = self._place
        # Noted first: the next in the queue looks as soon as this one leaves it.
        if self._goal_result:
            place.greenness.note(self._goal_result["command"], passed=not self.is_red)
        commit = self._landing.commit()
        changes = (
            place.workspace.changes(commit) if commit and not self._landing.changes else self._landing.changes
        )
        flags: dict[Flag, object] = {
            "no_change": commit is None,
            "tests_changed": commit and changed_tests(changes, self._commands),
            "red": self.expects_red and self.is_red,
            "flaky": self._landing.flaky,
        }
        return Landed(commit, [flag for flag, applies in flags.items() if applies])

    def abandon(self) -> None:
        self._landing.abandon()


class TurnWorktree:
    def __init__(
        self,
        ctx: Context,
        workspace: Workspace,
        worktree: Worktree,
        turn: Turn,
        greenness: Greenness,
        rules: Rules,
    ) -> None:
        self.workspace, self.greenness = workspace, greenness
        self._ctx, self._worktree, self._turn, self._rules = ctx, worktree, turn, rules
        self.root, self.environment = worktree.folder, worktree.environment
        self.notes = _notes(worktree)
        self.gives_up: str | None = None
        self._effect_id = turns.identity(ctx.goal_id, turn).effect_id
        self._conflicts = 0
        self._lock = threading.RLock()  # an agent can ask for a check while its report is being proved

    def has_landed(self) -> bool:
        return self.workspace.find(self._effect_id) is not None

    def changed_paths(self) -> list[str]:
        with self._lock, suppress(LoopxError):  # a broken tree must not keep the turn from being settled
            return [change.path for change in self._worktree.changes()]
        return []

    def is_done_already(self) -> bool:
        with self._ctx.read() as tx:
            is_candidate = self._worktree.restored and was_cut_short(tx.state, self._turn.subject)
        command = silence.owners_check(self._ctx, self._turn) if is_candidate else None
        if not command or self._worktree.conflicts or self._passes_on_tip(command):
            return False
        try:
            return self.check([command])[0]["passed"]
        except checks.Unproved:
            return False

    def may_be_done(self, *, ended_well: bool) -> bool:
        command = silence.owners_check(self._ctx, self._turn)
        has_changes = bool(command and self.changed_paths())
        if not command or not (has_changes or ended_well):
            return False
        passes_without = self._passes_on_tip(command)
        if passes_without and not has_changes:
            silence.count_idle_pass(self._ctx, self._turn)
        return has_changes and not passes_without

    def _passes_on_tip(self, command: str) -> bool:
        try:
            self.workspace.check_tip([self._recorder().binding(command)])
        except CheckFailed:
            return False
        return True

    def _recorder(self) -> Recorder:
        return Recorder(self._ctx.peek().check_timeout)

    def check(self, commands: Sequence[str]) -> "list[Check]":
        recorder = self._recorder()
        with self._lock:
            for command in commands:
                try:
                    self._worktree.check([recorder.binding(command)])
                except CheckFailed:
                    pass
                except Refusal as refusal:
                    raise checks.Unproved(refusal.code, refusal.message, refusal.hint) from None
        return [recorder.result_of(command) for command in commands]

    def prove(self, report: Report, todo: Todo | None) -> _Proof:
        own = todo.verify if todo and not todo.verify_by_agent else None
        with self._lock:
            if self.gives_up:
                raise checks.Unproved(
                    "conflict", self.gives_up, "End now. Your edits are kept for the next turn."
                )
            if (
                report.expects_red
                and not self.has_landed()
                and not touches_only_tests(self._worktree.changes())
            ):
                hint = "Leave --expect-red out, or change nothing but tests."
                raise checks.Unproved(
                    "validation_failed", "--expect-red is for a change to tests alone", hint
                )
            while (proof := self._try(report, own)) is None:
                pass
        proof.expects_red = report.expects_red
        return proof

    def _try(self, report: Report, own: str | None) -> _Proof | None:
        """None if the goal's check turned out to bind otherwise than was thought."""
        with self._ctx.read() as tx:
            goal = tx.state.goal.verify if self._rules.verify_each else None
            message = commit_message(tx.state, self._turn, report)
        recorder = self._recorder()
        is_binding = bool(goal) and self.greenness.holds(goal or "") and not report.expects_red
        wanted = [recorder.binding(own)] if own and own != goal else []
        if goal and (is_binding or goal == own):
            wanted.append(recorder.binding(goal, repeat_alone=True))
        elif goal:
            wanted.append(recorder.only_looking([goal]))
        try:
            landing = self._worktree.validate(message, self._effect_id, wanted)
        except CheckFailed as failure:
            if failure.command == own:
                raise checks.CheckFailed(recorder.result_of(own)) from None
            if self.greenness.holds(failure.command) and self._passes_on_tip(failure.command):
                raise checks.broke_goal_check(recorder.result_of(failure.command)) from None
            self.greenness.note(failure.command, passed=False)  # it fails without this work too
            return None
        except Refusal as refusal:
            raise self._handed_back(refusal) from None
        proof = _Proof(self, landing, recorder, own, goal)
        if proof.is_red and not report.expects_red and self.greenness.holds(goal or ""):
            proof.abandon()  # one that landed meanwhile has made it pass
            return None
        return proof

    def _handed_back(self, refusal: Refusal) -> checks.Unproved:
        if refusal.code == "conflict":
            self._conflicts += 1
        if self._conflicts > MOST_CONFLICTS:
            self.gives_up = f"its work conflicted with what others landed {self._conflicts} times"
        return checks.Unproved(refusal.code, refusal.message, refusal.hint)


def _notes(worktree: Worktree) -> list[str]:
    notes = [OWN_TREE]
    if worktree.restored:
        notes.append("The unfinished edits of an earlier attempt are back in it; `git diff HEAD` shows them.")
    if worktree.conflicts:
        notes.append(
            f"It has conflicts to resolve first. Git said: {cut(' '.join(worktree.conflicts.split()), 800)}"
        )
    return notes
