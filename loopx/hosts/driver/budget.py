"""The goal's budgets of cost and tokens, shared between the turns that are running."""

import threading
from itertools import islice
from typing import NamedTuple

from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Request
from loopx.control_plane.transitions.turns import Usage
from loopx.runtime.context import Context

SMALLEST_SHARE_USD = 1e-6


class _Running(NamedTuple):
    share_usd: float = 0
    used: Usage = Usage()


class Budget:
    def __init__(self, ctx: Context, workers: int) -> None:
        self._ctx, self._workers = ctx, workers
        self._running: dict[str, _Running] = {}
        self._lock = threading.Lock()

    def has_room(self) -> bool:
        """False while running turns hold, or have used, all that is left."""
        with self._lock:
            if not self._running:
                return True
            with self._ctx.read() as tx:
                free = self._free_usd(tx.state)
                return not self._is_gone(tx.state) and (free is None or free >= SMALLEST_SHARE_USD)

    def claim(self, turn_id: str) -> float | None:
        """A new turn's share of the dollars that are left. None if there is no limit."""
        with self._lock, self._ctx.read() as tx:
            share = self._free_usd(tx.state)
            if share is not None:
                idle_workers = self._workers - len(self._running) - 1
                ready = Situation(tx.state, Request(None), tx.now).ready_todos()
                untaken = (todo for todo in ready if todo.todo_id not in tx.state.leases)
                share = max(SMALLEST_SHARE_USD, share / (1 + len(list(islice(untaken, idle_workers)))))
            self._running[turn_id] = _Running(share or 0)
            return share

    def note(self, turn_id: str, used: Usage) -> None:
        with self._lock:
            self._running[turn_id] = self._running[turn_id]._replace(used=used)

    def release(self, turn_id: str) -> None:
        with self._lock:
            self._running.pop(turn_id, None)

    def is_gone(self) -> bool:
        with self._lock, self._ctx.read() as tx:
            return self._is_gone(tx.state)

    def _spent(self, state: State) -> tuple[int, float]:
        """Tokens and dollars, with what running turns have used and the state does not hold yet."""
        tokens, dollars = state.totals.tokens, state.totals.cost_usd
        for turn_id, running in self._running.items():
            turn = state.turns.require(turn_id)
            tokens += max(0, (running.used.tokens or 0) - turn.tokens)
            dollars += max(0, (running.used.cost_usd or 0) - turn.cost_usd)
        return tokens, dollars

    def _is_gone(self, state: State) -> bool:
        goal = state.goal
        if goal.max_tokens is None and goal.max_cost_usd is None:
            return False
        tokens, dollars = self._spent(state)
        has_no_tokens = goal.max_tokens is not None and tokens >= goal.max_tokens
        return has_no_tokens or (goal.max_cost_usd is not None and dollars >= goal.max_cost_usd)

    def _free_usd(self, state: State) -> float | None:
        if state.goal.max_cost_usd is None:
            return None
        _, dollars = self._spent(state)
        held = sum(max(0, one.share_usd - (one.used.cost_usd or 0)) for one in self._running.values())
        return state.goal.max_cost_usd - dollars - held
