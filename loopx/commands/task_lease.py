"""`task-lease`: the second adapter of the settlement algebra. Its plan is validation, then one write."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.effect_program import (
    SettlementIdentity,
    SettlementPlan,
    SettlementReceipt,
    SettlementResult,
)
from loopx.control_plane.model import values
from loopx.control_plane.model.records import Lease
from loopx.control_plane.transitions import goals, leases, todos, turns
from loopx.errors import LoopxError
from loopx.runtime import views
from loopx.runtime.context import Context
from loopx.runtime.options import Key, TodoId, Ttl
from loopx.runtime.settling import steps_through
from loopx.runtime.signature import AtMost, command
from loopx.runtime.transaction import Transaction

if TYPE_CHECKING:
    from loopx.runtime.results.todos import LeaseSettled

Version = Annotated[int | None, "Refuse unless the lease has this version (0: no lease).", values.between(0)]


@command
def acquire(
    ctx: Context,
    todo_id: TodoId,
    *,
    idempotency_key: Key = None,
    ttl: Ttl = leases.DEFAULT_TTL,
    write_scope: Annotated[
        Sequence[str], "A path or glob to hold too.", leases.write_scope, AtMost(100)
    ] = (),
    expected_version: Version = None,
) -> "LeaseSettled":
    """Hold a todo, and the paths that it writes, against other agents.

    Example: loopx task-lease acquire todo-1 --agent-id alice --write-scope src/parser
    """
    seconds = values.duration(ttl)

    def validate(tx: Transaction) -> Lease:
        _require_eligible(tx, todo_id, tx.agent_id)
        _require_version(tx.state.leases.get(todo_id), expected_version)
        scopes = sorted({*turns.scopes_of(tx.state, todo_id), *write_scope})
        return _unopposed(tx, Lease(todo_id, tx.agent_id, 0, tx.now + seconds, scopes))

    arguments = [seconds, sorted(set(write_scope)), expected_version]
    return _settle(ctx, "acquire", todo_id, idempotency_key, arguments, validate, _take)


@command
def renew(
    ctx: Context,
    todo_id: TodoId,
    *,
    idempotency_key: Key = None,
    ttl: Ttl = leases.DEFAULT_TTL,
    expected_version: Version = None,
) -> "LeaseSettled":
    """Make your lease, or your turn's, last for --ttl from now. It gets a new version.

    Example: loopx task-lease renew todo-1 --agent-id alice --ttl 2h
    """
    seconds = values.duration(ttl)

    def validate(tx: Transaction) -> Lease:
        lease = _own_lease(tx, todo_id, expected_version)
        if lease.turn_instance_id is None:  # a turn may finish, whatever the owner has changed
            _require_eligible(tx, todo_id, tx.agent_id)
        return lease._replace(expires_at=tx.now + seconds)

    def write(tx: Transaction, lease: Lease) -> Lease:
        return leases.grant(tx.state, lease)

    return _settle(ctx, "renew", todo_id, idempotency_key, [seconds, expected_version], validate, write)


@command
def release(
    ctx: Context, todo_id: TodoId, *, idempotency_key: Key = None, expected_version: Version = None
) -> "LeaseSettled":
    """Give up your lease.

    Example: loopx task-lease release todo-1 --agent-id alice
    """

    def validate(tx: Transaction) -> Lease:
        return _without_turn(_own_lease(tx, todo_id, expected_version))

    def write(tx: Transaction, lease: Lease) -> Lease:
        return tx.state.leases.pop(todo_id)

    return _settle(ctx, "release", todo_id, idempotency_key, [expected_version], validate, write)


@command
def transfer(
    ctx: Context,
    todo_id: TodoId,
    *,
    to: Annotated[str, "The agent that takes it over.", values.identifier],
    idempotency_key: Key = None,
    ttl: Ttl = leases.DEFAULT_TTL,
    expected_version: Version = None,
) -> "LeaseSettled":
    """Hand your lease to another agent.

    Example: loopx task-lease transfer todo-1 --agent-id alice --to bob
    """
    seconds = values.duration(ttl)

    def validate(tx: Transaction) -> Lease:
        lease = _without_turn(_own_lease(tx, todo_id, expected_version))
        _require_eligible(tx, todo_id, to)
        return _unopposed(tx, lease._replace(agent_id=to, expires_at=tx.now + seconds))

    return _settle(
        ctx, "transfer", todo_id, idempotency_key, [to, seconds, expected_version], validate, _take
    )


def _settle(
    ctx: Context,
    action: str,
    todo_id: str,
    key: str | None,
    arguments: list[object],
    validate: Callable[[Transaction], Lease],
    write: Callable[[Transaction, Lease], Lease],
) -> "LeaseSettled":
    with ctx.write() as tx:
        state, receipt_id = tx.state, f"{action}/{key}"
        request = values.fingerprint(tx.agent_id, todo_id, *arguments)
        stored = state.lease_receipts.find(receipt_id) if key else None
        # One key may serve a lease's whole life, yet each action is an effect of its own.
        name = key if key and action == "acquire" else f"{action}-{key or state.totals.lease_version}"
        identity = SettlementIdentity(ctx.goal_id, tx.agent_id, todo_id, name)
        kinds = steps_through("durable_writeback")
        earned = list(kinds) if stored else []  # a lease has no record of its steps but its one commit

        def check(_: None) -> Lease:
            if stored is None:
                lease = validate(tx)
                earned.append("validation")
                return lease
            first_request, first_lease = stored
            if first_request != request:
                message = f"the key {key} was already used to {action} with other arguments"
                raise LoopxError("identity_mismatch", message, "Use a new --idempotency-key.")
            return Lease(*first_lease)

        def commit(lease: Lease) -> Lease:
            if stored is None:
                open_turns = set(state.turns)
                lease = write(tx, lease)
                if key:
                    state.lease_receipts.archive(receipt_id, [request, list(lease)])
                _commit(tx, action, lease, sorted(open_turns.difference(state.turns)))
                earned.append("durable_writeback")
            return lease

        def receipts() -> list[SettlementReceipt]:
            return [SettlementReceipt(kind, identity.effect_id) for kind in earned]

        plan = SettlementPlan.of(identity, "agent", kinds, receipts)
        result = SettlementResult[None]().bind(plan.step("validation", check))
        return _result(tx, todo_id, result.bind(plan.step("durable_writeback", commit)), bool(stored))


def _commit(tx: Transaction, action: str, lease: Lease, finished: list[str]) -> None:
    tx.state.agents[tx.agent_id] = tx.state.agent(tx.agent_id)._replace(seen_at=tx.now)
    if action != "renew":
        tx.state.touch(tx.now)
    tx.commit(
        f"lease.{action}",
        lease.subject,
        actor=tx.agent_id,
        version=lease.version,
        finished_turns=finished or None,
    )


def _result(
    tx: Transaction, todo_id: str, result: SettlementResult[Lease], is_repeat: bool
) -> "LeaseSettled":
    lease, current = result.value, tx.state.leases.get(todo_id)
    # A replayed receipt says what happened then; `held` says whether that lease still stands.
    held = bool(lease and current and current.version == lease.version and current.expires_at > tx.now)
    return {
        **tx.result(),
        **result.as_json(),
        "todo_id": todo_id,
        "version": lease.version if lease else None,
        "lease": views.lease(lease) if lease else None,
        "held": held,
        "replayed": is_repeat and lease is not None,
    }


def _take(tx: Transaction, lease: Lease) -> Lease:
    turns.retake(tx.state, lease.subject, lease.write_scopes, tx.now)
    return leases.grant(tx.state, lease)


def _unopposed(tx: Transaction, lease: Lease) -> Lease:
    """Refuse if a live lease is in the way, other than the version that this one replaces."""
    for other in leases.in_the_way(tx.state, lease.subject, lease.write_scopes):
        if other.expires_at > tx.now and other.version != lease.version:
            held = f"{other.agent_id} holds {other.subject} until {values.iso(other.expires_at)}"
            if other.subject == lease.subject:
                hint = "Wait or take another todo. To extend your own lease, use `loopx task-lease renew`."
                raise LoopxError("lease_held", held, hint)
            hint = "Wait until that work is settled or released, or take another todo."
            raise LoopxError(
                "write_scope_conflict", f"{held}, over {', '.join(other.write_scopes[:5])}", hint
            )
    return lease


def _require_eligible(tx: Transaction, todo_id: str, agent_id: str) -> None:
    goals.require_unclosed(tx.state)
    todo = todos.require_open(tx.state, todo_id)
    if agent_id in todo.excluded_agents or todo.claimed_by not in (None, agent_id):
        why = (
            f"excludes {agent_id}" if agent_id in todo.excluded_agents else f"is claimed by {todo.claimed_by}"
        )
        raise LoopxError(
            "permission_denied", f"{todo_id} {why}", "Take another todo, or change it with `todo update`."
        )


def _require_version(lease: Lease | None, expected: int | None) -> None:
    version = lease.version if lease else 0
    if expected not in (None, version):
        message = f"the lease has version {version}, not {expected}"
        raise LoopxError("version_mismatch", message, "See who holds it now with `loopx todo show`.")


def _own_lease(tx: Transaction, todo_id: str, expected: int | None) -> Lease:
    lease = tx.state.leases.get(todo_id)
    if lease is None:
        tx.state.todos.require(todo_id)
        raise LoopxError(
            "lease_not_found", f"nobody holds {todo_id}", f"Use `loopx task-lease acquire {todo_id}`."
        )
    if lease.agent_id != tx.agent_id:
        message = f"{lease.agent_id} holds {todo_id}, not {tx.agent_id}"
        raise LoopxError("permission_denied", message, "Wait for the lease to expire.")
    _require_version(lease, expected)
    return lease


def _without_turn(lease: Lease) -> Lease:
    if lease.turn_instance_id:
        message = f"the lease belongs to the open turn {lease.turn_instance_id}"
        raise LoopxError("turn_open", message, "Settle the turn; `--outcome cancelled` costs nothing.")
    return lease
