"""From a verdict to the steps that carry it out."""

from collections.abc import Iterator, Sequence
from typing import Any

from loopx.control_plane.effect_program import EffectStep
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.records import Gate
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.packet.scheduler import PAUSED
from loopx.control_plane.packet.steps import WORK, Caller
from loopx.control_plane.transitions import monitors, quota


def host_steps(
    situation: Situation, verdict: Verdict, caller: Caller, hint: dict[str, Any], *, notify: bool, most: int
) -> Iterator[EffectStep]:
    # The acknowledgement comes first: every later step may change the state and outdate its token.
    if (app := hint.get("codex_app")) and app["apply_needed"]:
        yield caller.scheduler_ack(hint["reset_token"], app["recommended_rrule"] or PAUSED)
    if notify:
        yield caller.notify()
    if verdict.row.cadence != "stopped":
        due = monitors.due_probes(situation.state, situation.now)
        yield from (caller.probe(monitor.monitor_id) for monitor in due[:most])
        if due and verdict.row.cadence != "active" and verdict.code != "turn_in_progress":
            yield caller.should_run()


def turn_steps(
    situation: Situation, verdict: Verdict, caller: Caller, gates: Sequence[Gate], begin: Sequence[str]
) -> list[EffectStep]:
    """`begin` is a fresh turn id, then the flags that opening the turn must repeat."""
    state, subject = situation.state, verdict.subject or ""
    turn = state.turn_of(caller.agent_id)
    if verdict.should_run and turn:
        return [WORK, caller.report(turn.turn_instance_id, subject)]
    if verdict.should_run:
        pinned = ["--todo-id", subject] if subject in state.todos else []
        return [caller.begin_turn(*begin, *pinned), WORK, caller.report(begin[0], subject)]
    if verdict.code == "settlement_unfinished" and turn:
        return [caller.spend(turn.turn_instance_id), caller.should_run()]
    if verdict.code == "turn_in_progress" and turn:
        name = turn.turn_instance_id
        resume = [] if verdict.concerns else [caller.begin_turn(name, kind="resume_turn"), WORK]
        return [*resume, caller.report(name, subject)]
    if verdict.code in ("turn_settled", "todo_unavailable"):
        return [caller.should_run()]
    if verdict.code == "budget_exhausted":
        return [caller.raise_budget(quota.overruns(state, situation.now))]
    if verdict.code == "goal_paused":
        return [caller.resume(situation.goal)]
    return [caller.answer_gate(gate) for gate in gates] if verdict.gate else []
