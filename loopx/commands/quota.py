"""`quota`: the decision, and the budget behind it."""

import os
from typing import TYPE_CHECKING, Annotated, Literal

from loopx.control_plane.interpreters import goal_layers
from loopx.control_plane.interpreters.admission import admit, note_decision
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model import values
from loopx.control_plane.model.records import Turn
from loopx.control_plane.model.verdict import POLICY_VERSION, Request, Verdict
from loopx.control_plane.packet.building import packet
from loopx.control_plane.transitions import quota, turns
from loopx.control_plane.transitions.leases import DEFAULT_TTL
from loopx.errors import LoopxError
from loopx.runtime.context import Context, Result, Transaction
from loopx.runtime.options import Capabilities, Ttl
from loopx.runtime.signature import command

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Packet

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
    todo_id: Annotated[str | None, "Take this todo and no other.", values.identifier] = None,
    slots: Annotated[int, "Slots that the turn costs.", values.between(1, 10**9)] = 1,
    ttl: Ttl = DEFAULT_TTL,
    exit_code: Annotated[bool, "Exit 3 when the answer is not to run."] = False,
) -> "Packet":
    """Decide whether to run, and on what. It only reads, unless it is told to begin the turn.

    Example: loopx quota should-run --begin-turn
    """
    begins = begin_turn or turn_instance_id is not None
    # Inside the driver there is one turn, the driver's; asking shows it and opens no other.
    name = turn_instance_id or ctx.driver_turn or (fresh_turn_id() if begins else None)
    capabilities = list(dict.fromkeys(available_capability))
    while True:
        with ctx.open(write=begins) as tx:
            request, known = _request(tx, Request(tx.agent_id, capabilities, name, todo_id, slots))
            situation, verdict, finished = admit(tx.state, request, tx.now)
            if begins and finished and not ctx.dry_run:
                # A commit of its own, so that the decision's input is exactly the revision before it.
                _commit_finished(tx, finished)
                continue
            if begins and known is None:
                _record(tx, situation, verdict, values.duration(ttl), codex_app=codex_app)
            flags = [*["--slots", str(slots)] * (slots != 1), *["--ttl", ttl] * (ttl != DEFAULT_TTL)]
            caller = tx.caller(capabilities, codex_app=codex_app)
            result = packet(situation, verdict, caller, [fresh_turn_id(), *flags])
            if known and request.settled:
                result["receipts"] = turns.receipts(tx.state, known)
            return result


def _request(tx: Transaction, request: Request) -> tuple[Request, Turn | None]:
    """Check a request against the state, and find the turn that it names."""
    state, name = tx.state, request.turn_instance_id
    known = state.turns.find(name) if name else None
    if request.todo_id:
        state.todos.require(request.todo_id)
    if known:
        # A message or a monitor may have pre-empted the todo that the first call asked for.
        pre_empted = known.reason_code in ("inbox_message", "monitor_due")
        if known.agent_id != request.agent_id or not (pre_empted or request.todo_id in (None, known.subject)):
            raise LoopxError(
                "identity_mismatch",
                f"turn {name} is {known.agent_id}'s turn on {known.subject}",
                "Use a new --turn-instance-id for a new turn.",
            )
    if 0 < (allowed := quota.allowed_slots(state.goal)) < request.slots and not known:
        message = f"{request.slots} slots can never fit a window of {allowed}"
        raise LoopxError(
            "budget_rejected", message, "Ask for fewer --slots, or have the owner raise --compute."
        )
    return request._replace(settled=known is not None and "quota_spend" in known.steps), known


def _commit_finished(tx: Transaction, finished: list[Turn]) -> None:
    turn = finished[0]
    tx.commit(
        "turn.abandoned" if turn.outcome == "abandoned" else "turn.spent",
        turn.subject,
        actor=turn.agent_id,
        turn_instance_id=turn.turn_instance_id,
        outcome=turn.outcome,
        others=[other.turn_instance_id for other in finished[1:]] or None,
    )


def _record(tx: Transaction, situation: Situation, verdict: Verdict, ttl: float, *, codex_app: bool) -> None:
    state, request, name = tx.state, situation.request, None
    if not note_decision(state, tx.agent_id, verdict, tx.now):
        return
    if verdict.should_run:
        turn = turns.begin(state, request, verdict, ttl, tx.now)
        root = tx.ctx.work_root(state.goal)
        # Most turns begin at the project root; leaving that out lets the project move.
        worktree = "" if root == tx.ctx.holding_project else values.unicode(root)
        name = turns.store(state, turn._replace(worktree=worktree, codex_app=codex_app)).turn_instance_id
    decision = {"policy": POLICY_VERSION, "request": list(request), "verdict": verdict.summary()}
    event = "turn.begun" if name else "turn.refused"
    tx.commit(event, verdict.subject, actor=tx.agent_id, turn_instance_id=name, decision=decision)


@command
def status(ctx: Context) -> Result:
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
            "reason": verdict and verdict.reason,
            "quota": quota.report(tx.state, tx.now, verdict.until if verdict else None),
            "used": quota.used(tx.state),
        }


@command
def plan(ctx: Context) -> Result:
    """Rank goals for the next turn: those that may run first, by the unused share of their window.

    Example: loopx quota plan
    """
    rows: list[Result] = []
    for name in ctx.store.goal_ids():
        with ctx.for_goal(name).read() as tx:
            verdict, used = admit(tx.state, Request(tx.agent_id), tx.now)[1], quota.window(tx.state, tx.now)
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
def void(ctx: Context, *, turn_instance_id: Annotated[str, "The turn.", values.foreign_id]) -> Result:
    """Take back a turn's charge; an open turn is cancelled first. Tokens and cost stay recorded.

    Example: loopx quota void --turn-instance-id turn-1
    """
    with ctx.write() as tx:
        ctx.require_owner("void a turn", tx.state)
        turn = tx.state.turns.require(turn_instance_id)
        replayed = turn.voided
        if not replayed:
            turns.void(tx.state, turn, tx.now)
            tx.commit("turn.voided", turn.subject, turn_instance_id=turn_instance_id, counted=turn.counted)
        return tx.result(turn_instance_id=turn_instance_id, voided=True, replayed=replayed)


@command
def cooldown(
    ctx: Context, *, until: Annotated[str | Literal["none"], "When turns may open again.", values.instant]
) -> Result:
    """Open no turn until a time. `none` ends a cooldown.

    Example: loopx quota cooldown --until 2031-01-31T09:00:00Z
    """
    moment = 0 if until == "none" else values.instant(until)
    with ctx.write() as tx:
        if max(moment, tx.now) < tx.state.totals.cooldown_until:
            ctx.require_owner("shorten a cooldown", tx.state)
        if moment != tx.state.totals.cooldown_until:
            tx.state.set_totals(cooldown_until=moment)
            tx.state.touch(tx.now)
            tx.commit("quota.cooldown", until=until)
        return tx.result(cooldown_until=values.iso(moment) if moment else None)
