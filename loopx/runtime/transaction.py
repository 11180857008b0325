"""One goal at one time: the state that a command works on, and its commit."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from loopx.control_plane.effect_records import EffectStep
from loopx.control_plane.model.records import Retry, Turn
from loopx.control_plane.model.state import Changes, State
from loopx.control_plane.model.values import fingerprint
from loopx.control_plane.packet.steps import WORK, Caller, next_effect
from loopx.control_plane.transitions import authority
from loopx.errors import LoopxError
from loopx.runtime import threads
from loopx.store import codec
from loopx.store.protocol import Ledger

if TYPE_CHECKING:
    from loopx.runtime.context import Context
    from loopx.runtime.results.base import Changed


class Transaction:
    """Changes that are not committed are thrown away."""

    def __init__(self, ctx: "Context", ledger: Ledger, *, is_writing: bool = False) -> None:
        self.ctx = ctx
        self.ledger = ledger
        self.state = State(ledger)
        self.now = ctx.clock(ledger)
        self.actor = ctx.actor(self.state, is_writing=is_writing)
        self.agent_id = self.actor.agent_id
        self.known_agent = ctx.named_agent or threads.bound_agent(self.state)

    def commit(
        self, event: str, subject: str | None = None, *, actor: str | None = None, **detail: object
    ) -> None:
        """Write the changes as one commit, if the caller may make them.

        With no change and no detail there is nothing to write.
        """
        state, ledger = self.state, self.ledger
        authority.judge(state, self.actor, self.now)
        if self.ctx.dry_run:
            state.changes.before.clear()  # judged; the draft stays for the command's later steps
        if self.ctx.dry_run or not (state.changes or detail):
            return
        is_named = self.actor.is_agent or (self.known_agent and not self.ctx.as_owner)
        commit = {
            "rev": ledger.revision + 1,
            "at": self.now,
            "actor": actor or (self.agent_id if is_named else "owner"),
            "event": event,
            "subject": subject,
            "peak": ledger.peak if ledger.peak > self.now else None,
            "detail": {name: value for name, value in detail.items() if value is not None} or None,
            **codec.encode_changes(state.changes),
        }
        ledger.has_draft = True  # until the append is known to have worked
        ledger.append({name: value for name, value in commit.items() if value is not None})
        ledger.has_draft, state.changes = False, Changes()

    def require_allowed(self) -> None:
        """Refuse the changes so far, before an effect that a refused commit could not take back."""
        for refused in authority.refusals(self.state, self.actor, self.now) if self.actor.is_agent else ():
            raise authority.refusal(self.actor, *refused)

    def try_out(self, change: Callable[[State], object]) -> None:
        """Refuse now a change that the caller could not commit later. It changes nothing."""
        trial = self.state.copy()
        change(trial)
        authority.judge(trial, self.actor, self.now)

    def is_by(self, turn: Turn) -> bool:
        """Whether the caller is known to be this turn's agent, and not just anyone with the default id."""
        return turn.agent_id == self.agent_id and bool(self.known_agent or self.actor.is_agent)

    @property
    def machine(self) -> str:
        """The host's name, to tell apart callers that share a database and the default agent id."""
        if not self.ctx.store_url or self.agent_id != "default":
            return ""
        import socket

        return socket.gethostname()

    def require_begun_here(self, turn: Turn) -> None:
        # A driven agent was handed its turn, and may work in a container with a name of its own.
        is_foreign = turn.machine not in ("", self.machine) and not self.ctx.driven_turn
        if is_foreign and not turn.is_written_back:
            raise LoopxError(
                "identity_mismatch",
                f"turn {turn.turn_instance_id} was begun by the agent `default` on {turn.machine}",
                "Give each machine its own --agent-id, or LOOPX_AGENT_ID.",
            )

    def caller(self, capabilities: Sequence[str] = (), *, codex_app: bool = False) -> Caller:
        ctx = self.ctx
        return Caller(
            ctx.goal_id,
            self.agent_id,
            ctx.explicit_directory,
            capabilities,
            codex_app,
            is_driven=bool(ctx.driven_turn),
        )

    def result(self) -> "Changed":
        """What every answer to a change holds. It points at the next decision."""
        caller = self.caller()
        return {"ok": True, "goal_id": caller.goal_id, "next_effect": next_effect(self._next_steps(caller))}

    def _next_steps(self, caller: Caller) -> list[EffectStep]:
        """A driven agent asks for no other turn: it has one to finish."""
        if not caller.is_driven:
            return [caller.should_run()]
        turn = self.state.turns.get(self.ctx.driven_turn or "")
        if turn is None or turn.is_written_back:
            return []
        return [WORK, caller.report(turn.turn_instance_id, turn.subject)]


class Once:
    """Makes a command safe to repeat under an idempotency key. Without a key it does nothing."""

    def __init__(self, tx: Transaction, key: str | None, command: str, *arguments: object) -> None:
        self._retries = tx.state.retries
        self._name = key and f"{command}/{key}"
        self._request = fingerprint(*arguments)
        stored = self._retries.find(self._name) if self._name else None
        if stored and stored.request != self._request:
            message = f"the key {key} was already used with other arguments"
            raise LoopxError("identity_mismatch", message, "Use a new --idempotency-key.")
        self.is_repeat = stored is not None
        self.result: Any = stored.result if stored else None

    def keep(self, result: object = None) -> None:
        """Call this before the commit, so that the change and its record are one."""
        self.result = result
        if self._name:
            self._retries.archive(self._name, Retry(self._request, result))
