"""`gate`."""

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.interpreters.derived_gates import foreseen_gates, open_gates
from loopx.control_plane.model import values
from loopx.control_plane.model.records import Gate
from loopx.control_plane.model.vocabulary import AnswerDecision
from loopx.control_plane.transitions import gates, goals, todos, turns
from loopx.errors import LoopxError, usage
from loopx.runtime import views
from loopx.runtime.context import Context
from loopx.runtime.options import Capabilities, Limit, Offset
from loopx.runtime.plans.owed_ticks import tick_plan
from loopx.runtime.signature import command
from loopx.runtime.views import archived, excerpt

if TYPE_CHECKING:
    from loopx.runtime.results.waiting import GateAnswered, GateAsked, Gates


@command
def ask(
    ctx: Context,
    question: Annotated[str, "What the owner must decide.", values.text],
    *,
    blocks: Annotated[Sequence[str], "A todo that waits for the answer.", values.todo_reference] = (),
    blocks_agent: Annotated[Sequence[str], "An agent that waits for the answer.", values.identifier] = (),
    global_: Annotated[bool, "The whole goal waits."] = False,
) -> "GateAsked":
    """Ask the owner. Only what the gate names waits; other work goes on.

    Example: loopx gate ask "Publish to PyPI?" --blocks todo-1
    """
    with ctx.write() as tx:
        goals.require_unclosed(tx.state)
        for todo_id in blocks:
            todos.require_open(tx.state, todo_id)
        draft = Gate("", question, sorted(set(blocks)), sorted(set(blocks_agent)), global_)
        gate, added = gates.ask(tx.state, draft, tx.now)
        if added:
            tx.commit(
                "gate.asked", blocks[0] if blocks else None, gate_id=gate.gate_id, text=excerpt(question)
            )
        return {**tx.result(), "gate_id": gate.gate_id, "added": added}


@command
def answer(
    ctx: Context,
    gate_id: Annotated[str, "The gate's id.", values.identifier],
    *,
    approve: Annotated[bool, "Let the work go on."] = False,
    reject: Annotated[bool, "Cancel the gated todos, or pause the goal if the gate is wider."] = False,
    text: Annotated[
        str, "Your answer, for the agent.", values.Text(values.MAX_TEXT_BYTES, may_be_blank=True)
    ] = "",
) -> "GateAnswered":
    """Answer a gate. The agent sees the answer in its next packet.

    Example: loopx gate answer gate-1 --approve --text "Use the test index first"
    """
    if (approve and reject) or not (approve or reject or text.strip()):
        raise usage("give --approve, --reject or --text; not the first two together")
    decision: AnswerDecision = "approved" if approve else "answered"
    if reject:
        decision = "rejected"
    with ctx.write() as tx:
        gate = (
            tx.state.gates.get(gate_id)
            or foreseen_gates(tx.state, tx.now, most_alike=None).gates.get(gate_id)
            or tx.state.gates.require(gate_id)  # one that is answered already
        )
        if gate.decision and (gate.decision, gate.text) != (decision, text):
            raise LoopxError(
                "conflict",
                f"gate {gate_id} is already {gate.decision}",
                "To say more, use `loopx inbox send`.",
            )
        if decision == "answered" and gate.cause in gates.GRANTING:
            raise usage(f"gate {gate_id} needs --approve or --reject")
        if gate.decision is None:
            if gate.cause != "asked" and gate_id not in open_gates(tx.state, tx.now, most_alike=None).gates:
                for turn in turns.expired(tx.state, tx.now):  # finishing these is what opens it
                    turns.finish_for(tx.state, turn, tx.now)
            gates.answer(tx.state, gate, decision, text, tx.now)
            subject = gate.blocks[0] if gate.blocks else None
            tx.commit("gate.answered", subject, gate_id=gate_id, outcome=decision, text=excerpt(text) or None)
        result: GateAnswered = {
            **tx.result(),
            "gate_id": gate_id,
            "decision": decision,
            "replayed": gate.decision is not None,
        }
    tick_plan(ctx)
    return result


@command
def list_(
    ctx: Context,
    *,
    all_: Annotated[bool, "Include answered gates."] = False,
    available_capability: Capabilities = (),
    limit: Limit = 20,
    offset: Offset = 0,
) -> "Gates":
    """List the gates that wait for the owner, loopx's own included.

    Example: loopx gate list
    """
    with ctx.read() as tx:
        waiting = foreseen_gates(tx.state, tx.now, available_capability, most_alike=None).gates.values()
        found = list(chain(waiting, archived(tx, "gate") if all_ else ()))
    page = [views.gate(gate) for gate in found[offset : offset + limit]]
    return {"ok": True, "gates": page, "total": len(found), "offset": offset}
