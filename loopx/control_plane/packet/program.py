"""From a verdict to the steps that carry it out."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from loopx.control_plane.effect_records import EffectStep
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.records import Gate
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.packet.scheduler import PAUSED
from loopx.control_plane.packet.steps import WORK, Caller
from loopx.control_plane.transitions import monitors, quota

if TYPE_CHECKING:
    from loopx.control_plane.shapes import SchedulerHint


class NextTurn(NamedTuple):
    """How a packet that opened no turn says to open one."""

    turn_instance_id: str
    flags: Sequence[str] = ()


def host_steps(
    situation: Situation, verdict: Verdict, caller: Caller, hint: "SchedulerHint", *, notify: bool, most: int
) -> Iterator[EffectStep]:
    if caller.is_driven:
        return  # the driver is the host
    # The acknowledgement comes first: every later step may change the state and outdate its token.
    if (app := hint.get("codex_app")) and app["apply_needed"]:
        yield caller.scheduler_ack(hint["reset_token"], app["recommended_rrule"] or PAUSED)
    if notify:
        yield caller.notify()
    if verdict.row.cadence != "stopped":
        due = monitors.due_probes(situation.state, situation.now)
        yield from (caller.probe(monitor) for monitor in due[:most])
        if due and verdict.row.cadence != "active" and verdict.code != "turn_in_progress":
            yield caller.should_run()


def turn_steps(
    situation: Situation, verdict: Verdict, caller: Caller, gates: Sequence[Gate], next_turn: NextTurn
) -> list[EffectStep]:
    state, subject = situation.state, verdict.subject or ""
    turn = state.turn_of(caller.agent_id)
    match verdict.row.program:
        case "turn" if turn:
            return [WORK, caller.report(turn.turn_instance_id, subject)]
        case "turn":
            pinned = ["--todo-id", subject] if subject in state.todos else []
            begin = caller.begin_turn(next_turn.turn_instance_id, *next_turn.flags, *pinned)
            return [begin, WORK, caller.report(next_turn.turn_instance_id, subject)]
        case "resume_turn" if turn:
            resume = [caller.begin_turn(turn.turn_instance_id, kind="resume_turn"), WORK]
            report = caller.report(turn.turn_instance_id, subject)
            return [report] if verdict.can_only_settle else [*resume, report]
        case _ if caller.is_driven:
            return []  # its one turn is over, and the driver does the rest
        case "spend" if turn:
            return [caller.spend(turn.turn_instance_id), caller.should_run()]
        case "close_goal":
            return [caller.close_goal(), caller.should_run()]
        case "ask_again":
            return [caller.should_run()]
        case "raise_budget":
            return [caller.raise_budget(quota.overruns(state, situation.now))]
        case "resume_goal":
            return [caller.resume(situation.goal)]
    return [caller.answer_gate(gate) for gate in gates] if verdict.gate else []
