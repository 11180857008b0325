"""`replay` and `explain`: decisions made again from their recorded input."""

from collections.abc import Iterator
from typing import Annotated, Any

from loopx.control_plane.interpreters import decision as interpreters
from loopx.control_plane.interpreters.admission import admit
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.interpreters.work_lane import propose_todo, work_lane
from loopx.control_plane.model import values
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import POLICY_VERSION, RANK, Request, Verdict
from loopx.control_plane.transitions import quota
from loopx.episode.chooser import MISMATCHES_SHOWN, judge
from loopx.errors import LoopxError, usage
from loopx.runtime.context import Context, Result, Transaction
from loopx.runtime.options import Capabilities
from loopx.runtime.signature import command
from loopx.store.codec import Commit
from loopx.store.snapshot import Snapshot

CANDIDATES_SHOWN = 10


def _each_with_its_input(tx: Transaction) -> Iterator[tuple[Commit, State]]:
    """Each commit, with the state just before it."""
    image = Snapshot()
    state = State(image)
    for commit in tx.ledger.commits():
        yield commit, state
        image.apply(commit)


def _situation(commit: Commit, state: State) -> Situation:
    return Situation(state, Request(*commit["detail"]["decision"]["request"]), commit["at"])


@command
def replay(ctx: Context) -> Result:
    """Make every recorded decision again from the journal. Exits 1 if any comes out differently.

    Example: loopx replay
    """
    total = replayed = other_policy = 0
    mismatches: list[Result] = []
    with ctx.read() as tx:
        for commit, state in _each_with_its_input(tx):
            detail = commit.get("detail", {})
            record = detail.get("decision") or detail.get("choice")
            if record is None:
                continue
            if record["policy"] != POLICY_VERSION:
                other_policy += 1
                continue
            if "decision" in detail:
                then, now = record["verdict"], interpreters.decide(_situation(commit, state)).summary()
            else:
                episode = state.episode(commit["subject"])
                then, now = record["result"], judge(record["question"], record["proposal"], episode)
            total, replayed = total + 1, replayed + (then == now)
            if then != now and len(mismatches) < MISMATCHES_SHOWN:
                mismatches.append({"revision": commit["rev"], "recorded": then, "replayed": now})
    result = {"replayed": replayed, "total": total, "mismatches": mismatches, "other_policy": other_policy}
    if not mismatches:
        return {"ok": True, **result}
    message = f"{total - replayed} of {total} decisions came out differently"
    error = LoopxError("replay_mismatch", message, "Run `loopx doctor`; if the state is sound, report a bug.")
    return {"ok": False, "error": error.as_json(), **result}


@command
def explain(
    ctx: Context,
    *,
    turn_instance_id: Annotated[
        str | None, "A past turn. Default: the decision now.", values.foreign_id
    ] = None,
    todo_id: Annotated[str | None, "Say why this todo was or was not chosen.", values.identifier] = None,
    available_capability: Capabilities = (),
) -> Result:
    """Show what each layer of the decision saw and did.

    Example: loopx explain --todo-id todo-1
    """
    if turn_instance_id and available_capability:
        raise usage("a past turn is explained with the capabilities that it had")
    with ctx.read() as tx:
        if todo_id:
            tx.state.todos.require(todo_id)
        if turn_instance_id is None:
            situation, _, _ = admit(tx.state, Request(tx.agent_id, available_capability), tx.now)
            return _explanation(situation, todo_id)
        tx.state.turns.require(turn_instance_id)
        commit, state = next(
            (commit, state)
            for commit, state in _each_with_its_input(tx)
            if commit["event"] == "turn.begun" and commit["detail"]["turn_instance_id"] == turn_instance_id
        )
        decision = commit["detail"]["decision"]
        past = {"recorded": decision["verdict"], "other_policy": decision["policy"] != POLICY_VERSION}
        return _explanation(_situation(commit, state), todo_id) | past


def _explanation(situation: Situation, todo_id: str | None) -> Result:
    verdict, seen, layers = interpreters.decide(situation), _seen(situation), []
    answer = None
    for layer in interpreters.GOAL_LAYERS:
        did = "not reached"
        if answer is None:
            answer = layer(situation)
            did = f"answered: {answer.reason}" if answer else "passed"
        layers.append({"layer": layer.__name__, "saw": seen[layer.__name__], "did": did})
    ready = filter(situation.is_ready, sorted(situation.state.todos.values()))
    trails = [] if answer else [_trail(situation, proposal) for proposal in work_lane(situation, ready)]
    did = "not reached" if answer else f"proposed {len(trails)} verdicts"
    layers.append({"layer": "work_lane", "saw": seen["work_lane"], "did": did})
    for index, rewriter in enumerate(interpreters.REWRITING_LAYERS):
        count = sum(trail[index] != trail[index + 1] for trail in trails)
        did = "not reached" if answer else f"rewrote {count}" if count else "passed"
        layers.append({"layer": rewriter.__name__, "saw": seen[rewriter.__name__], "did": did})
    best = sorted((trail[-1] for trail in trails), key=lambda candidate: RANK[candidate.code])
    return {
        "ok": True,
        "at": values.iso(situation.now),
        "should_run": verdict.should_run,
        **verdict.summary(),
        "reason": verdict.reason,
        "layers": layers,
        "candidates": [
            {"subject": one.subject, "reason_code": one.code, "reason": values.cut(one.reason, 300)}
            for one in best[:CANDIDATES_SHOWN]
        ],
        "todo": todo_id and _why(situation, verdict, todo_id),
    }


def _seen(situation: Situation) -> dict[str, dict[str, Any]]:
    state, goal = situation.state, situation.goal
    turn = state.turn_of(situation.request.agent_id or "")
    return {
        "lifecycle": {"status": goal.status, "compute": goal.compute},
        "recovery": {"agent_id": situation.request.agent_id, "open_turn": turn and turn.turn_instance_id},
        "quota": quota.report(state, situation.now, None),
        "work_lane": {
            name: len(getattr(state, name)) for name in ("todos", "messages", "monitors", "gates", "leases")
        },
        "capability_gate": {"available": sorted(situation.capabilities)},
        "episode_guard": {"stalled_subjects": sum(bool(guard.stalls) for guard in state.guards.values())},
    }


def _trail(situation: Situation, proposal: Verdict) -> list[Verdict]:
    """A proposal, then what each rewriting layer left of it."""
    trail = [proposal]
    for layer in interpreters.REWRITING_LAYERS:
        trail.append(layer(situation, trail[-1]))
    return trail


def _why(situation: Situation, verdict: Verdict, todo_id: str) -> Result:
    todo = situation.state.todos.get(todo_id)
    chosen = verdict.should_run and verdict.subject == todo_id
    if chosen:
        reason = verdict.reason
    elif todo is None:
        reason = f"{todo_id} was not open"
    elif (own := _trail(situation, propose_todo(situation, todo))[-1]).code != "todo_runnable":
        reason = own.reason
    elif verdict.code != "todo_runnable":
        reason = f"{todo_id} could run, but {verdict.reason}"
    elif situation.state.todos[verdict.subject or ""] < todo:
        reason = f"{todo_id} could run, but {verdict.subject} comes first, by priority and then age"
    else:
        reason = f"{todo_id} could run, but the caller asked for {verdict.subject}"
    return {"todo_id": todo_id, "chosen": chosen, "reason": reason}
