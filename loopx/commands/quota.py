"""`quota`: the decision, and the budget behind it."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from loopx.control_plane.interpreters import goal_layers
from loopx.control_plane.interpreters.admission import admit, note_decision
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model import values
from loopx.control_plane.model.reasons import TABLE
from loopx.control_plane.model.records import Turn
from loopx.control_plane.model.verdict import POLICY_VERSION, Request, Verdict
from loopx.control_plane.packet.building import packet
from loopx.control_plane.packet.program import NextTurn
from loopx.control_plane.transitions import cooldowns, quota, turns
from loopx.control_plane.transitions.leases import DEFAULT_TTL
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.options import Capabilities, Ttl
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Packet
    from loopx.runtime.results.quota import CooldownSet, QuotaShown, RankedGoal, RankedGoals, Voided

AT_REST = ("paused", "terminal_no_followup")


def fresh_turn_id() -> str:
    return f"turn-{os.urandom(6).hex()}"


@command
def should_run(
    ctx: Context,
    *,
    available_capability: Capabilities = (),
    codex_app: Annotated[bool, "Add the schedule for a Codex App automation."] = False,
    begin_turn: Annotated[bool, "If the answer is to run, open the turn."] = False,
    turn_instance_id: Annotated[
        str | None, "Your id for the turn; implies --begin-turn.", values.foreign_id
    ] = None,
    todo_id: Annotated[str | None, "Take this todo and no other.", values.todo_reference] = None,
    slots: Annotated[int, "Slots that the turn costs.", values.between(1, 10**9)] = 1,
    ttl: Ttl = DEFAULT_TTL,
    close_when_finished: Annotated[
        bool, "When the last todo is done, close the goal and plan no more."
    ] = False,
    host: Annotated[
        Sequence[str],
        "An agent program that could take the turn. Each has its own cooldown.",
        values.identifier,
    ] = (),
    exit_code: Annotated[bool, "Exit 3 when the answer is not to run."] = False,
) -> "Packet":
    """Decide whether to run, and on what. It only reads, unless it is told to begin the turn.

    Example: loopx quota should-run --begin-turn
    """
    begins = begin_turn or turn_instance_id is not None
    # Inside the driver there is one turn, the driver's; asking shows it and opens no other.
    name = ctx.turn_id(turn_instance_id) or (fresh_turn_id() if begins else None)
    capabilities = list(dict.fromkeys(available_capability))
    flags = [] if slots == 1 else ["--slots", str(slots)]
    if ttl != DEFAULT_TTL:
        flags += ["--ttl", ttl]
    while True:
        with ctx.open(write=begins) as tx:
            request = Request(
                tx.agent_id, capabilities, name, todo_id, slots, closes_goal=close_when_finished, hosts=host
            )
            known = _known_turn(tx, request)
            if begins and known is None and ctx.driven_turn:  # its turn is in another goal
                ctx.require_owner("take another turn than the one that was opened for it")
            request = request._replace(settled=known is not None and known.is_spent)
            situation, decision, displaced = admit(tx.state, request, tx.now)
            if begins and displaced:
                # A commit of its own, so that the decision's input is exactly the revision before it.
                _finish(tx, displaced)
                continue
            if begins and known is None:
                _record(tx, request, decision.verdict, ttl, codex_app=codex_app)
            caller = tx.caller(capabilities, codex_app=codex_app)._replace(closes_goal=close_when_finished)
            result = packet(situation, decision.verdict, caller, NextTurn(fresh_turn_id(), flags))
            if known and known.is_spent:
                result["receipts"] = [receipt.as_json() for receipt in turns.receipts(ctx.goal_id, known)]
            return result


def _known_turn(tx: Transaction, request: Request) -> Turn | None:
    """Check a request against the state, and find the turn that it names."""
    state, name = tx.state, request.turn_instance_id
    known = state.turns.find(name) if name else None
    if request.todo_id:
        state.todos.require(request.todo_id)
    if known:
        # A message or a monitor may have pre-empted the todo that the first call asked for.
        pre_empted = TABLE[known.reason_code].pre_empts
        if known.agent_id != request.agent_id or not (pre_empted or request.todo_id in (None, known.subject)):
            raise LoopxError(
                "identity_mismatch",
                f"turn {name} is {known.agent_id}'s turn on {known.subject}",
                "Use a new --turn-instance-id for a new turn.",
            )
        tx.require_begun_here(known)
    if 0 < (allowed := quota.allowed_slots(state.goal)) < request.slots and not known:
        message = f"{request.slots} slots can never fit a window of {allowed}"
        raise LoopxError(
            "budget_rejected", message, "Ask for fewer --slots, or have the owner raise --compute."
        )
    return known


def _finish(tx: Transaction, displaced: list[Turn]) -> None:
    finished = [turns.finish_for(tx.state, turn, tx.now) for turn in displaced]
    turn = finished[0]
    tx.commit(
        "turn.abandoned" if turn.outcome == "abandoned" else "turn.spent",
        turn.subject,
        actor=turn.agent_id,
        turn_instance_id=turn.turn_instance_id,
        outcome=turn.outcome,
        others=[other.turn_instance_id for other in finished[1:]] or None,
    )


def _record(tx: Transaction, request: Request, verdict: Verdict, ttl: str, *, codex_app: bool) -> None:
    state, name = tx.state, None
    has_new_hosts = bool(request.hosts) and list(request.hosts) != list(state.totals.hosts)
    if not (note_decision(state, tx.agent_id, verdict, tx.now) or has_new_hosts):
        return
    if has_new_hosts:  # the owner is told of a cooldown only of these hosts
        state.totals = state.totals._replace(hosts=request.hosts)
    if verdict.should_run:
        turn = turns.begin(state, request, verdict, values.duration(ttl), tx.now)
        root = tx.ctx.work_root(state.goal)
        # Most turns begin at the project root; leaving that out lets the project move.
        worktree = "" if root == tx.ctx.holding_project else values.unicode(root)
        turn = turn._replace(worktree=worktree, codex_app=codex_app, ttl="" if ttl == DEFAULT_TTL else ttl)
        name = turns.store(state, turn._replace(machine=tx.machine)).turn_instance_id
    decision = {"policy": POLICY_VERSION, "request": list(request), "verdict": verdict.summary()}
    event = "turn.begun" if name else "turn.refused"
    tx.commit(event, verdict.subject, actor=tx.agent_id, turn_instance_id=name, decision=decision)


@command
def status(ctx: Context) -> "QuotaShown":
    """Show the window, the budgets and what has been used.

    Example: loopx quota status
    """
    with ctx.read() as tx:
        situation = Situation(tx.state, Request(None), tx.now)
        verdict = goal_layers.lifecycle(situation) or goal_layers.quota(situation)
        return {
            "ok": True,
            "goal_id": tx.state.goal.goal_id,
            "state": verdict.row.state if verdict else "eligible",
            "reason": verdict.reason if verdict else None,
            "quota": quota.report(tx.state, tx.now, verdict.until if verdict else None),
            "used": quota.used(tx.state),
        }


@command
def plan(ctx: Context) -> "RankedGoals":
    """Rank goals for the next turn: those that may run first, by the unused share of their window.

    Example: loopx quota plan
    """
    rows: list[RankedGoal] = []
    for name in ctx.store.goal_ids():
        with ctx.for_goal(name).read() as tx:
            admitted = admit(tx.state, Request(tx.agent_id), tx.now)
            verdict, used = admitted.decision.verdict, quota.window(admitted.situation.state, tx.now)
        unused = max(0, used.allowed - used.spent - used.reserved)
        rows.append(
            {
                "goal_id": name,
                "should_run": verdict.should_run,
                "state": verdict.row.state,
                "unused_share": unused / used.allowed if unused else 0.0,
                "allowed_slots": used.allowed,
                "spent_slots": used.spent,
            }
        )
    ranked = sorted(
        rows, key=lambda row: (not row["should_run"], row["state"] in AT_REST, -row["unused_share"])
    )
    return {"ok": True, "goals": ranked, "total": len(ranked)}


@command
def void(ctx: Context, *, turn_instance_id: Annotated[str, "The turn.", values.foreign_id]) -> "Voided":
    """Take back a turn's charge; an open turn is cancelled first. Tokens and cost stay recorded.

    Example: loopx quota void --turn-instance-id turn-1
    """
    with ctx.write() as tx:
        turn = tx.state.turns.require(turn_instance_id)
        replayed = turn.voided
        if not replayed:
            turns.void(tx.state, turn, tx.now)
            tx.commit("turn.voided", turn.subject, turn_instance_id=turn_instance_id, counted=turn.counted)
        return {**tx.result(), "turn_instance_id": turn_instance_id, "voided": True, "replayed": replayed}


@command
def cooldown(
    ctx: Context, *, until: Annotated[str | Literal["none"], "When turns may open again.", values.instant]
) -> "CooldownSet":
    """Open no turn until a time. `none` ends a cooldown.

    Example: loopx quota cooldown --until 2031-01-31T09:00:00Z
    """
    moment = 0 if until == "none" else values.instant(until)
    with ctx.write() as tx:
        if moment <= tx.now:
            cooldowns.end_for_hosts(tx.state, tx.now)
        if moment != tx.state.totals.cooldown_until:
            cooldowns.hold_off(tx.state, moment, tx.now)
            if not tx.actor.is_agent:  # the owner need not be told of a wait that they set
                tx.state.totals = tx.state.totals._replace(cooldown_since=0)
        if tx.state.changes:
            tx.state.touch(tx.now)
            tx.commit("quota.cooldown", until=until)
        return {**tx.result(), "cooldown_until": values.iso(moment) if moment else None}
