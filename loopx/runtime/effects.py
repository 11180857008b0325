"""The four effects of settling a turn. The commands and the turn driver each put them in order.

Every effect looks for its own receipt first and commits at most once, so any of them can be repeated.
"""

import os
from typing import NamedTuple

from loopx.control_plane.model.records import MESSAGE, Todo, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import goals, turns
from loopx.control_plane.transitions.outcomes import Report
from loopx.errors import LoopxError
from loopx.runtime import checks
from loopx.runtime.context import Context, Transaction


class Usage(NamedTuple):
    tokens: int | None = None
    cost_usd: float | None = None
    measured: bool = False


class Effects:
    def __init__(self, ctx: Context, turn: Turn, usage: Usage) -> None:
        self.ctx = ctx
        self.turn = turn
        self.usage = usage
        self.check: checks.Check | None = None
        self.replayed = True  # until a step commits

    def validate(self, report: Report) -> Todo | None:
        """Run the check that the report calls for. Returns the todo as it was when checked."""
        with self.ctx.read() as tx:
            if self._is_written(tx, report):
                return None
            todo, root = self._todo_to_prove(tx.state, report), self._root(tx.state)
            unanswered = self.turn.subject.startswith(MESSAGE) and not report.evidence.strip()
        if unanswered and report.outcome == "done":
            raise LoopxError("validation_failed", "the message has no reply", "Give the reply as --evidence.")
        if todo:
            checks.require(self.ctx, todo, root, actor=self.turn.agent_id, seen=self._keep_check)
        return todo

    def write_back(self, report: Report, checked: Todo | None) -> None:
        with self.ctx.write() as tx:
            if self._is_written(tx, report):
                return
            if todo := self._todo_to_prove(tx.state, report):
                checks.require_unchanged(checked, todo)
            turn = turns.write_back(tx.state, self.turn, report, tx.now)
            tx.state.set_agent(turn.agent_id, seen_at=tx.now, must_name_turn=turn.outcome == "abandoned")
            turn = turns.record_usage(tx.state, turn, *self.usage)
            self._commit(
                tx, turn, "turn.reported", outcome=report.outcome, evidence=report.evidence, check=self.check
            )

    def spend(self) -> None:
        with self.ctx.write() as tx:
            if not self._reload(tx).steps:
                message = f"turn {self.turn.turn_instance_id} has no writeback"
                raise LoopxError("writeback_missing", message, "Report it with `loopx settle`.")
            if "quota_spend" not in self.turn.steps:
                turn = turns.spend(tx.state, turns.record_usage(tx.state, self.turn, *self.usage), tx.now)
                self._commit(
                    tx, turn, "turn.spent", slots=turn.spent_slots, tokens=turn.tokens, cost_usd=turn.cost_usd
                )

    def close_out(self) -> None:
        with self.ctx.read() as tx:
            if not self._may_close(tx):
                return
            goal, root = tx.state.goal, self._root(tx.state)
        check = None
        if goal.status != "closed":
            check = checks.require(self.ctx, goal, root, actor=self.turn.agent_id, seen=self._keep_check)
        with self.ctx.write() as tx:
            if self._may_close(tx):
                checks.require_unchanged(goal, tx.state.goal)
                turn = turns.close_out(tx.state, self.turn, tx.now)
                self._commit(tx, turn, "goal.closed", check=check)

    def record_usage(self) -> None:
        """Tokens and cost are facts, kept even when they come late or the report is refused."""
        if self.usage[:2] in ((None, None), (self.turn.tokens, self.turn.cost_usd)):
            return
        with self.ctx.write() as tx:
            turn = turns.record_usage(tx.state, self._reload(tx), *self.usage)
            if turn != self.turn:
                replayed = self.replayed
                self._commit(tx, turn, "turn.usage", tokens=turn.tokens, cost_usd=turn.cost_usd)
                self.replayed = replayed

    def _commit(self, tx: Transaction, turn: Turn, event: str, **detail: object) -> None:
        tx.commit(event, turn.subject, actor=turn.agent_id, turn_instance_id=turn.turn_instance_id, **detail)
        self.turn, self.replayed = turn, False

    def _reload(self, tx: Transaction) -> Turn:
        self.turn = tx.state.turns.require(self.turn.turn_instance_id)
        return self.turn

    def _is_written(self, tx: Transaction, report: Report) -> bool:
        turn = self._reload(tx)
        if turn.steps and turn.report != report.fingerprint:
            raise LoopxError(
                "identity_mismatch",
                f"turn {turn.turn_instance_id} was already reported as {turn.outcome}; this report differs",
                "Begin a new turn for new work: `loopx quota should-run --begin-turn`.",
            )
        return bool(turn.steps)

    def _todo_to_prove(self, state: State, report: Report) -> Todo | None:
        closes = report.outcome == "done" and self.turn.reason_code == "todo_runnable"
        return state.todos.get(self.turn.subject) if closes else None

    def _may_close(self, tx: Transaction) -> bool:
        """False if this turn has closed the goal already. Raises if something forbids it."""
        if "terminal_closeout" in self._reload(tx).steps:
            return False
        if tx.state.goal.status == "paused":
            raise LoopxError(
                "terminal_closeout_rejected", "the owner has paused the goal", "Wait for the owner."
            )
        if tx.state.goal.status == "active" and (left := goals.open_work(tx.state, tx.now)):
            listed = ", ".join(left[:10]) + (f" and {len(left) - 10} more" if len(left) > 10 else "")
            raise LoopxError(
                "terminal_closeout_rejected",
                f"the goal has open work: {listed}",
                "The turn itself is settled. Go on with `loopx quota should-run`.",
            )
        return True

    def _root(self, state: State) -> str:
        worktree = self.turn.worktree
        return worktree if os.path.isdir(worktree) else self.ctx.project_root(state.goal)

    def _keep_check(self, check: checks.Check) -> None:
        self.check = check
