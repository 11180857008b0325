"""The four effects of settling a turn. The commands and the turn driver each put them in order.

Every effect looks for its own receipt first and commits at most once, so any of them can be repeated.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from loopx.control_plane.effect_program import SettlementPlan, SettlementReceipt
from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.model.records import Todo, Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.model.vocabulary import StepKind, StepOwner
from loopx.control_plane.transitions import turns
from loopx.control_plane.transitions.subjects.kinds import is_open, kind_of
from loopx.control_plane.transitions.turns import Usage
from loopx.errors import LoopxError
from loopx.runtime import checks, closing
from loopx.runtime.context import Context
from loopx.runtime.proving import TIP_MOVED, Proof, Prover, require_prover
from loopx.runtime.transaction import Transaction

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check


class Effects:
    def __init__(self, ctx: Context, turn: Turn, usage: Usage) -> None:
        self.ctx = ctx
        self.turn = turn  # always as it was last read from the store
        self.usage = usage
        self.check: Check | None = None
        self.replayed = True  # until a step commits
        self._identity = turns.identity(ctx.goal_id, turn)
        self._is_validated = False
        self._proof: Proof | None = None

    def plan(self, owner: StepOwner, kinds: Sequence[StepKind]) -> SettlementPlan:
        return SettlementPlan.of(self._identity, owner, kinds, self._receipts)

    def _receipts(self) -> list[SettlementReceipt]:
        # Validation changes nothing, so its receipt is stored only with the writeback's.
        if self._is_validated and not self.turn.is_written_back:
            return [SettlementReceipt("validation", self._identity.effect_id)]
        return turns.receipts(self.ctx.goal_id, self.turn)

    def validate(self, report: Report) -> Todo | None:
        """Run the checks that the report calls for. Returns the todo as it was when checked."""
        with self.ctx.read() as tx:
            if self._is_written(tx, report):
                return None
            todo, root = kind_of(self.turn.subject).validate(tx.state, self.turn, report), self._root(tx)
            delivers = _delivers(tx.state, self.turn, report)
            if delivers:
                require_prover(self.ctx, tx.state.goal)
        prover = self.ctx.prover if delivers and not self.ctx.dry_run else None
        try:
            if todo and (prover is None or (todo.verify_by_agent and not prover.has_landed())):
                self.check = checks.require(self.ctx, todo, root, actor=self.turn.agent_id)
            if prover and (todo or prover.changed_paths() or prover.has_landed()):
                self._prove(prover, report, todo)
        except checks.CheckFailed as failure:
            self.check = failure.check
            raise
        self._is_validated = True
        return todo

    def _prove(self, prover: Prover, report: Report, todo: Todo | None) -> None:
        try:
            self._proof = prover.prove(report, todo)
        except checks.Unproved as failure:
            raise checks.recorded(self.ctx, self.turn.subject, failure, self.turn.agent_id) from None
        self.check = self._proof.check or self.check

    def write_back(self, report: Report, checked: Todo | None) -> None:
        """Proved work lands here, under the lock, so that nothing lands for a todo that stays open."""
        if self.ctx.prover and self._proof is None:
            report = report._replace(changed=self.ctx.prover.changed_paths())
        while True:
            try:
                return self._write_back(report, checked)
            except LoopxError as error:
                if error.code != TIP_MOVED:
                    raise
            finally:
                if self._proof:
                    self._proof.abandon()
                self._proof = None
            checked = self.validate(report)

    def _write_back(self, report: Report, checked: Todo | None) -> None:
        with self.ctx.write() as tx:
            if self._is_written(tx, report):
                return
            state = tx.state
            if todo := kind_of(self.turn.subject).validate(state, self.turn, report):
                checks.require_unchanged(checked, todo)
            proof = self._proof if _delivers(state, self.turn, report) else None
            turn = turns.record_usage(state, turns.write_back(state, self.turn, report, tx.now), self.usage)
            state.agents[turn.agent_id] = state.agent(turn.agent_id)._replace(seen_at=tx.now)
            if proof and not turn.left_open:
                tx.require_allowed()
                turn = _land(state, turn, proof)
            detail = {"outcome": report.outcome, "evidence": report.evidence, "check": self.check}
            self._commit(tx, "turn.reported", **detail, commit=turn.commit)

    def spend(self) -> None:
        with self.ctx.write() as tx:
            if not self.reload(tx).is_spent:
                turn = turns.spend(tx.state, turns.record_usage(tx.state, self.turn, self.usage), tx.now)
                self._commit(
                    tx, "turn.spent", slots=turn.spent_slots, tokens=turn.tokens, cost_usd=turn.cost_usd
                )

    def close_out(self) -> None:
        with self.ctx.read() as tx:
            if "terminal_closeout" in self.reload(tx).steps:
                return
            root = self._root(tx)
        try:
            self.check = closing.close_goal(self.ctx, closing.Closing(root, turn=self.turn)) or self.check
        except checks.CheckFailed as failure:
            self.check = failure.check
            raise
        self.replayed = False
        with self.ctx.read() as tx:
            self.reload(tx)

    def record_usage(self) -> None:
        """Tokens and cost are facts, kept even when they come late or the report is refused."""
        if self.usage == Usage():
            return
        with self.ctx.read() as tx:
            if turns.record_usage(tx.state.copy(), self.turn, self.usage) == self.turn:
                return
        with self.ctx.write() as tx:
            turn = turns.record_usage(tx.state, self.reload(tx), self.usage)
            if turn != self.turn:
                replayed = self.replayed
                self._commit(tx, "turn.usage", tokens=turn.tokens, cost_usd=turn.cost_usd)
                self.replayed = replayed

    def reload(self, tx: Transaction) -> Turn:
        self.turn = tx.state.turns.require(self.turn.turn_instance_id)
        return self.turn

    def _commit(self, tx: Transaction, event: str, **detail: object) -> None:
        turn = self.turn
        tx.commit(event, turn.subject, actor=turn.agent_id, turn_instance_id=turn.turn_instance_id, **detail)
        self.reload(tx)
        self.replayed = False

    def _is_written(self, tx: Transaction, report: Report) -> bool:
        turn = self.reload(tx)
        if turn.is_written_back and turn.report != report.fingerprint:
            raise LoopxError(
                "identity_mismatch",
                f"turn {turn.turn_instance_id} was already reported as {turn.outcome}; this report differs",
                "Begin a new turn for new work: `loopx quota should-run --begin-turn`. "
                f"To close the goal: `{tx.caller().close_goal().command}`.",
            )
        return turn.is_written_back

    def _root(self, tx: Transaction) -> str:
        if self.ctx.driven:
            return self.ctx.driven.root
        return self.turn.worktree or self.ctx.project_root(tx.state.goal)


def _land(state: State, turn: Turn, proof: Proof) -> Turn:
    landed = proof.land()
    if proof.landed_by:
        turns.store(state, state.turns.require(proof.landed_by)._replace(commit=landed.commit))
    if "tests_changed" in landed.flags and not state.todos.find(turn.subject):  # so nothing has the flag
        what = "edited or deleted a file that a check names, or existing tests"
        news = f"A turn on {turn.subject} {what}: `git show {landed.commit}`."
        state.news[f"tests_changed:{turn.subject}"] = news
    return turns.note_landing(state, turn, landed)


def _delivers(state: State, turn: Turn, report: Report) -> bool:
    is_for_files = kind_of(turn.subject).delivers_files and not turn.is_repair
    return report.outcome == "done" and is_for_files and is_open(state, turn.subject)
