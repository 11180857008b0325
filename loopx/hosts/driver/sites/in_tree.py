"""Agents work in the owner's own tree, and nothing is committed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import Goal, Landed, Todo, Turn
from loopx.control_plane.model.vocabulary import Flag
from loopx.control_plane.transitions import goals
from loopx.errors import LoopxError
from loopx.hosts.driver.sites import silence
from loopx.hosts.driver.sites.base import Rules, Site, Workplace, too_slow
from loopx.runtime import checks
from loopx.runtime.context import Context
from loopx.system import settings
from loopx.workspace.snapshot import fingerprint

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check


def _note_green(ctx: Context, command: str) -> None:
    """Stored, because a turn that fails can leave the tree red, and the next must still mend it."""
    with ctx.write() as tx:
        if tx.state.totals.green_check != command:
            tx.state.totals = tx.state.totals._replace(green_check=command)
            tx.commit("check.green" if command else "check.red")


def _is_green(ctx: Context) -> bool:
    with ctx.read() as tx:
        return tx.state.totals.green_check == tx.state.goal.verify


class InTree(Site):
    def __init__(self, ctx: Context, rules: Rules) -> None:
        super().__init__(ctx, rules)
        # By its command, each check of the last todo's report, with the files that it left.
        self._after_last_todo: dict[str, tuple[str, Check]] = {}

    def prepare(self) -> list[str]:
        with self.ctx.write() as tx:
            if not (goal := tx.state.goal).works_in_tree:
                tx.state.goal = goal._replace(works_in_tree=True, branch="")
                tx.commit("goal.in_tree")
            is_known_red = goals.failed_check(tx.state) is not None
        if goal.verify and self.rules.verify_each and not (is_known_red or _is_green(self.ctx)):
            check = self.check_goal(goal)
            if check["exit_code"] is None:
                raise too_slow(goal)
            _note_green(self.ctx, goal.verify if check["passed"] else "")
        return []

    @contextmanager
    def workplace(self, turn: Turn) -> Iterator[Workplace]:
        yield _SharedTree(self, turn)

    def note_check(self, check: "Check") -> None:
        with self.ctx.read() as tx:
            is_last, root = len(tx.state.todos) == 1, self.ctx.work_root(tx.state.goal)
        if is_last and (files := fingerprint(root)):
            self._after_last_todo[check["command"]] = files, check

    def _just_run(self, command: str, goal: Goal) -> "Check | None":
        """Closing follows the last todo at once, and need not check the same files again."""
        files, check = self._after_last_todo.pop(command, (None, None))
        return check if files and files == fingerprint(self.ctx.work_root(goal)) else None

    def check_goal(self, goal: Goal) -> "Check":
        return self._just_run(goal.verify or "", goal) or super().check_goal(goal)

    def run_checks(self, commands: Sequence[str]) -> "list[Check]":
        goal = self.ctx.peek()
        root = self.ctx.work_root(goal)
        return [self._just_run(one, goal) or checks.run(one, root, goal.check_timeout) for one in commands]


class _InTreeProof(NamedTuple):
    check: "Check | None"
    flags: list[Flag]
    landed_by: None = None

    def land(self) -> Landed:
        return Landed(None, self.flags)

    def abandon(self) -> None:
        pass


class _SharedTree:
    has_conflicts = False
    gives_up: str | None = None
    obstacle: LoopxError | None = None

    def __init__(self, site: InTree, turn: Turn) -> None:
        self._site, self._ctx, self._turn = site, site.ctx, turn
        self.root = turn.worktree or site.ctx.project_root(site.ctx.peek())
        self.environment, self.notes = settings.environment(), list[str]()
        self._files_at_start: str | None = None

    def is_done_already(self) -> bool:
        is_done = silence.is_done_already(self._ctx, self._turn, self.root)
        with self._ctx.read() as tx:
            is_first_turn = not (is_done or tx.state.guard(self._turn.subject).turns)
        self._files_at_start = fingerprint(self.root) if is_first_turn else None
        return is_done

    def may_be_done(self, *, ended_well: bool) -> bool:
        return silence.may_be_done(self._ctx, self._turn, self.root, ended_well=ended_well)

    def has_landed(self) -> bool:
        return False

    def is_red_anyway(self) -> bool:
        return self._site.rules.verify_each and not _is_green(self._ctx)

    def changed_paths(self) -> list[str]:
        return []

    def check(self, commands: Sequence[str]) -> "list[Check]":
        return [checks.run(command, self.root, self._ctx.peek().check_timeout) for command in commands]

    def prove(self, report: Report, todo: Todo | None) -> _InTreeProof:
        if todo is None:
            return _InTreeProof(None, [])
        is_untouched = self._files_at_start is not None and fingerprint(self.root) == self._files_at_start
        flags: list[Flag] = ["no_change"] if is_untouched else []
        own = None
        if todo.verify and not todo.verify_by_agent:
            [own] = self.check([todo.verify])
            if not own["passed"]:
                raise checks.CheckFailed(own)
            self._site.note_check(own)
        command = self._ctx.peek().verify
        if command and self._site.rules.verify_each:
            [first] = [own] if own and own["command"] == command else self.check([command])
            flags += self._keep_green(first, expects_red=report.expects_red)
        return _InTreeProof(own, flags)

    def _keep_green(self, first: "Check", *, expects_red: bool) -> list[Flag]:
        """`first` is a run of the goal's check on the finished work. A failure that binds is run again."""
        command, is_binding = first["command"], _is_green(self._ctx) and not expects_red
        [last] = self.check([command]) if is_binding and not first["passed"] else [first]
        if is_binding and not last["passed"]:
            raise checks.broke_goal_check(last)
        _note_green(self._ctx, command if last["passed"] else "")
        self._site.note_check(last)
        if last["passed"]:
            return [] if first["passed"] else ["flaky"]
        return ["red"] if expects_red else []
