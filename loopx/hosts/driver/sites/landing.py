"""One turn in a worktree: proving its work on top of the branch, and landing it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import Landed, Todo, Turn
from loopx.control_plane.model.values import cut
from loopx.control_plane.model.vocabulary import Flag
from loopx.control_plane.transitions import turns
from loopx.errors import LoopxError
from loopx.hosts.driver.sites import silence
from loopx.hosts.driver.sites.base import PROVED, Rules
from loopx.hosts.driver.sites.messages import commit_message
from loopx.runtime import branches, checks
from loopx.runtime.context import Context
from loopx.system import process
from loopx.workspace.changes import changed_tests, touches_only_tests
from loopx.workspace.checks import CheckRefusal
from loopx.workspace.queue import Landing
from loopx.workspace.repository import LandingRefusal
from loopx.workspace.workspace import Workspace
from loopx.workspace.worktree import Worktree

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check

MOST_CONFLICTS = 3
OWNERS_TO_MEND = ("push_failed", "signing_failed")
OWN_TREE = (
    "You work in a git worktree of your own. Do not commit: when you report done, loopx merges and commits. "
    "Do not use `git stash`, which you share with the owner."
)


class _LandingProof(NamedTuple):
    workspace: Workspace
    landing: Landing
    check: "Check | None"
    landed_by: str | None
    commands: list[str]
    is_red: bool
    noting_obstacle: Callable[[], AbstractContextManager[None]]

    def land(self) -> Landed:
        with self.noting_obstacle():
            commit, landing = self.landing.commit(), self.landing
        had_landed = landing.result is None
        changes = self.workspace.changes(commit) if commit and had_landed else landing.changes
        flags: dict[Flag, object] = {
            "no_change": commit is None,
            "tests_changed": commit and changed_tests(changes, self.commands),
            "red": self.is_red,
            "flaky": any(one.passed and one.was_repeated for one in landing.verdicts.values()),
        }
        return Landed(commit, [flag for flag, applies in flags.items() if applies])

    def abandon(self) -> None:
        self.landing.abandon()


class TurnWorktree:
    def __init__(
        self, ctx: Context, workspace: Workspace, worktree: Worktree, turn: Turn, rules: Rules
    ) -> None:
        self._ctx, self._workspace, self._worktree = ctx, workspace, worktree
        self._turn, self._rules = turn, rules
        self.root, self.environment = worktree.folder, worktree.environment
        self.notes, self.has_conflicts = _notes(worktree), bool(worktree.conflicts)
        self.gives_up: str | None = None
        self.obstacle: LoopxError | None = None
        self._conflicts = 0
        self._lock = threading.RLock()  # an agent can ask for a check while its report is being proved

    def has_landed(self) -> bool:
        return self._turn_that_landed() is not None

    def _turn_that_landed(self) -> Turn | None:
        """The turn whose commit for this work is on the branch, and not in the journal.

        It is an earlier one if that was taken back after a crash, perhaps by another machine.
        """
        effect_id = self._workspace.latest_effect(self._ctx.goal_id, self._turn.subject)
        if effect_id is None:
            return None
        if effect_id == self._effect_id(self._turn):
            return self._turn
        with self._ctx.read() as tx:
            is_for_todo = self._turn.subject in tx.state.todos and not self._turn.is_repair
            earlier = tx.state.turns.find(effect_id.split(":", 3)[-1]) if is_for_todo else None
        return earlier if earlier and earlier.commit is None else None

    def _effect_id(self, turn: Turn) -> str:
        return turns.identity(self._ctx.goal_id, turn).effect_id

    def changed_paths(self) -> list[str]:
        with self._lock, suppress(LoopxError):  # a broken tree must not keep the turn from being settled
            return [change.path for change in self._worktree.changes()]
        return []

    def is_done_already(self) -> bool:
        is_candidate = self._worktree.restored and silence.was_cut_short(self._ctx, self._turn)
        command = silence.owners_check(self._ctx, self._turn) if is_candidate else None
        if not command or self.has_conflicts or self._passes_on_tip(command):
            return False
        try:  # the whole validation: if only the real landing refused it, no turn would ever start an agent
            self._validate(PROVED, command, self._effect_id(self._turn)).abandon()
        except checks.Unproved as refusal:
            self.notes.append(f"As they are, those edits cannot land: {_in_a_line(refusal.message)}")
            return False
        return True

    def may_be_done(self, *, ended_well: bool) -> bool:
        command = silence.owners_check(self._ctx, self._turn)
        has_changes = bool(command and self.changed_paths())
        if not command or not (has_changes or ended_well) or process.interrupted.is_set():
            return False
        passes_without = self._passes_on_tip(command)
        if passes_without and not has_changes:
            silence.count_idle_pass(self._ctx, self._turn)
        return has_changes and not passes_without

    def _passes_on_tip(self, command: str) -> bool:
        return self._workspace.standing(branches.check_of(command, self._ctx.peek())).passed

    def is_red_anyway(self) -> bool:
        kept = branches.kept_green(self._ctx.peek())
        return any(not self._workspace.standing(check).passed for check in kept)

    def check(self, commands: Sequence[str]) -> "list[Check]":
        goal = self._ctx.peek()
        with self._lock:
            try:
                verdicts = {one: self._worktree.check(branches.check_of(one, goal)) for one in commands}
            except LandingRefusal as refusal:
                raise checks.Unproved(refusal.code, refusal.message, refusal.hint) from None
        return [branches.as_result(command, verdict.finished) for command, verdict in verdicts.items()]

    def prove(self, report: Report, todo: Todo | None) -> _LandingProof:
        own = todo.verify if todo and not todo.verify_by_agent else None
        with self._lock:
            landed = self._turn_that_landed()
            if landed is None:
                self._require_fit(report)
            landing = self._validate(report, own, self._effect_id(landed or self._turn))
        goal_check, verdicts = self._ctx.peek().verify, landing.verdicts
        is_green = not goal_check or (goal_check in verdicts and verdicts[goal_check].passed)
        return _LandingProof(
            self._workspace,
            landing,
            check=branches.as_result(own, verdicts[own].finished) if own and own in verdicts else None,
            landed_by=landed.turn_instance_id if landed and landed is not self._turn else None,
            commands=[command for command in (own, goal_check) if command],
            is_red=report.expects_red and not is_green,
            noting_obstacle=self._noting_obstacle,
        )

    @contextmanager
    def _noting_obstacle(self) -> Iterator[None]:
        """Such an error goes to the agent, who can only try again. Unless that helps, the owner must hear."""
        self.obstacle = None
        try:
            yield
        except LoopxError as error:
            if error.code in OWNERS_TO_MEND:
                self.obstacle = error
            raise

    def _require_fit(self, report: Report) -> None:
        if self.gives_up:
            raise checks.Unproved(
                "conflict", self.gives_up, "End now. Your edits are kept for the next turn."
            )
        if report.expects_red and not touches_only_tests(self._worktree.changes()):
            hint = "Leave --expect-red out, or change nothing but tests."
            raise checks.Unproved("validation_failed", "--expect-red is for a change to tests alone", hint)

    def _validate(self, report: Report, own: str | None, effect_id: str) -> Landing:
        with self._ctx.read() as tx:
            goal, message = tx.state.goal, commit_message(tx.state, self._turn, report)
        wanted = [branches.check_of(own, goal)._replace(repeat_alone=own == goal.verify)] if own else []
        if self._rules.verify_each and own != goal.verify:
            for check in branches.kept_green(goal):
                wanted.append(check._replace(binds="never") if report.expects_red else check)
        try:
            with self._noting_obstacle():
                return self._worktree.validate(message, effect_id, wanted)
        except CheckRefusal as failure:
            result = branches.as_result(failure.command, failure.finished)
            if failure.command == own:
                raise checks.CheckFailed(result) from None
            raise checks.broke_goal_check(result) from None
        except LandingRefusal as refusal:
            raise self._handed_back(refusal) from None

    def _handed_back(self, refusal: LandingRefusal) -> checks.Unproved:
        if refusal.code == "conflict":
            self._conflicts += 1
        if self._conflicts > MOST_CONFLICTS:
            self.gives_up = f"its work conflicted with what others landed {self._conflicts} times"
        return checks.Unproved(refusal.code, refusal.message, refusal.hint)


def _in_a_line(text: str) -> str:
    return cut(" ".join(text.split()), 800)


def _notes(worktree: Worktree) -> list[str]:
    notes = [OWN_TREE]
    if worktree.restored:
        notes.append("The unfinished edits of an earlier attempt are back in it; `git diff HEAD` shows them.")
    if worktree.conflicts:
        notes.append(f"It has conflicts to resolve first. Git said: {_in_a_line(worktree.conflicts)}")
    return notes
