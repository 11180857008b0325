"""`replay` and `explain`: decisions made again from their recorded input."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.interpreters import decision as interpreters
from loopx.control_plane.interpreters.admission import admit
from loopx.control_plane.interpreters.decision import Decision
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.interpreters.work_lane import propose_todo
from loopx.control_plane.model import values
from loopx.control_plane.model.reasons import RANK
from loopx.control_plane.model.records import Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import POLICY_VERSION, Request, Verdict
from loopx.control_plane.transitions import quota
from loopx.episode.chooser import MISMATCHES_SHOWN, judge
from loopx.errors import LoopxError, usage
from loopx.runtime.context import Context
from loopx.runtime.options import Capabilities
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction
from loopx.store.codec import Commit
from loopx.store.snapshot import Snapshot

if TYPE_CHECKING:
    from loopx.runtime.results.audit import Explained, PastExplained, Replayed, WhyNot

CANDIDATES_SHOWN = 10


def _each_with_its_input(tx: Transaction) -> Iterator[tuple[Commit, State]]:
    """Each commit, with the state just before it."""
    snapshot = Snapshot()
    state = State(snapshot)
    for commit in tx.ledger.commits():
        yield commit, state
        snapshot.apply(commit)


def _situation(commit: Commit, state: State) -> Situation:
    return Situation(state, Request(*commit["detail"]["decision"]["request"]), commit["at"])


@command
def replay(ctx: Context) -> "Replayed":
    """Make every recorded decision again from the journal. Exits 1 if any comes out differently.

    Example: loopx replay
    """
    result: Replayed = {"ok": True, "replayed": 0, "total": 0, "mismatches": [], "other_policy": 0}
    with ctx.read() as tx:
        for commit, state in _each_with_its_input(tx):
            detail = commit.get("detail", {})
            record = detail.get("decision") or detail.get("choice")
            if record is None:
                continue
            if record["policy"] != POLICY_VERSION:
                result["other_policy"] += 1
                continue
            now: object
            if "decision" in detail:
                then = record["verdict"]
                now = interpreters.decide(_situation(commit, state)).verdict.summary()
            else:
                episode = state.episode(commit["subject"])
                then, now = record["result"], judge(record["question"], record["proposal"], episode)
            result["total"] += 1
            if then == now:
                result["replayed"] += 1
            elif len(result["mismatches"]) < MISMATCHES_SHOWN:
                result["mismatches"].append({"revision": commit["rev"], "recorded": then, "replayed": now})
    if result["mismatches"]:
        message = (
            f"{result['total'] - result['replayed']} of {result['total']} decisions came out differently"
        )
        error = LoopxError(
            "replay_mismatch", message, "Run `loopx doctor`; if the state is sound, report a bug."
        )
        result["ok"], result["error"] = False, error.as_json()
    return result


@command
def explain(
    ctx: Context,
    *,
    turn_instance_id: Annotated[
        str | None, "A past turn. Default: the decision now.", values.foreign_id
    ] = None,
    todo_id: Annotated[str | None, "Say why this todo was or was not chosen.", values.todo_reference] = None,
    available_capability: Capabilities = (),
) -> "Explained | PastExplained":
    """Show what each layer of the decision saw and did.

    Example: loopx explain --todo-id todo-1
    """
    if turn_instance_id and available_capability:
        raise usage("a past turn is explained with the capabilities that it had")
    with ctx.read() as tx:
        if todo_id:
            tx.state.todos.require(todo_id)
        if turn_instance_id is None:
            admitted = admit(tx.state, Request(tx.agent_id, available_capability), tx.now, judge_all=True)
            return _explanation(admitted.situation, admitted.decision, todo_id)
        tx.state.turns.require(turn_instance_id)
        commit, state = next(
            (commit, state)
            for commit, state in _each_with_its_input(tx)
            if commit["event"] == "turn.begun" and commit["detail"]["turn_instance_id"] == turn_instance_id
        )
        recorded, situation = commit["detail"]["decision"], _situation(commit, state)
        past: PastExplained = {
            **_explanation(situation, interpreters.decide(situation, judge_all=True), todo_id),
            "recorded": recorded["verdict"],
            "other_policy": recorded["policy"] != POLICY_VERSION,
        }
        return past


def _explanation(situation: Situation, decision: Decision, todo_id: str | None) -> "Explained":
    verdict, did = decision.verdict, _what_each_layer_did(decision)
    best = sorted((candidate.verdict for candidate in decision.candidates), key=lambda one: RANK[one.code])
    return {
        "ok": True,
        "at": values.iso(situation.now),
        "should_run": verdict.should_run,
        **verdict.summary(),
        "reason": verdict.reason,
        "layers": [
            {"layer": layer, "saw": saw, "did": did.get(layer, "not reached")}
            for layer, saw in _what_each_layer_saw(situation).items()
        ],
        "candidates": [
            {"subject": one.subject, "reason_code": one.code, "reason": values.cut(one.reason, 300)}
            for one in best[:CANDIDATES_SHOWN]
        ],
        "todo": _why(situation, verdict, todo_id) if todo_id else None,
    }


def _what_each_layer_did(decision: Decision) -> dict[str, str]:
    did: dict[str, str] = {}
    for goal_layer in interpreters.GOAL_LAYERS:
        if goal_layer.__name__ == decision.answered_by:
            return did | {goal_layer.__name__: f"answered: {decision.verdict.reason}"}
        did[goal_layer.__name__] = "passed"
    did["work_lane"] = f"proposed {len(decision.candidates)} verdicts"
    for layer in interpreters.REWRITING_LAYERS:
        count = sum(layer.__name__ in candidate.rewritten_by for candidate in decision.candidates)
        did[layer.__name__] = f"rewrote {count}" if count else "passed"
    return did


def _what_each_layer_saw(situation: Situation) -> dict[str, object]:
    state, goal, agent_id = situation.state, situation.goal, situation.request.agent_id
    turn = state.turn_of(agent_id)
    return {
        "lifecycle": {"status": goal.status, "compute": goal.compute},
        "recovery": {"agent_id": agent_id, "open_turn": turn.turn_instance_id if turn else None},
        "quota": quota.report(state, situation.now, None),
        "work_lane": {
            "todos": len(state.todos),
            "messages": len(state.messages),
            "monitors": len(state.monitors),
            "gates": len(state.gates),
            "leases": len(state.leases),
        },
        "capability_gate": {"available": sorted(situation.capabilities)},
        "episode_guard": {"stalled_subjects": sum(guard.stalls > 0 for guard in state.guards.values())},
    }


def _verdict_on(situation: Situation, todo: Todo) -> Verdict:
    return interpreters.rewrite(situation, propose_todo(situation, todo)).verdict


def _why(situation: Situation, verdict: Verdict, todo_id: str) -> "WhyNot":
    todo = situation.state.todos.get(todo_id)
    chosen = verdict.should_run and verdict.subject == todo_id
    if chosen:
        reason = verdict.reason
    elif todo is None:
        reason = f"{todo_id} was not open"
    elif (own := _verdict_on(situation, todo)).code != "todo_runnable":
        reason = own.reason
    elif verdict.code != "todo_runnable":
        reason = f"{todo_id} could run, but {verdict.reason}"
    elif situation.state.todos[verdict.subject or ""] < todo:
        reason = f"{todo_id} could run, but {verdict.subject} comes first, by priority and then age"
    else:
        reason = f"{todo_id} could run, but the caller asked for {verdict.subject}"
    return {"todo_id": todo_id, "chosen": chosen, "reason": reason}
