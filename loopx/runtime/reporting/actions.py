"""What was done in one turn: its transcript, merged with the checks and refusals that the journal has."""

from collections.abc import Iterator
from heapq import merge
from typing import TYPE_CHECKING, Any, NamedTuple

from loopx.agents import events, transcript
from loopx.control_plane.model.values import iso
from loopx.runtime.reporting import words
from loopx.runtime.reporting.turn_log import Story, TurnEvent, TurnLog

if TYPE_CHECKING:
    from loopx.runtime.results.journal import ActionKind, TurnAction, TurnShown

FAILURE_LINES, FAILURE_CHARACTERS = 8, 600
ACTION_OVERHEAD = 300  # characters that showing an action takes, beside its own text
NOT_DRIVEN = "No transcript: `loopx run` did not start this agent. This is what loopx was told."
NOT_HERE = "No transcript here: it was pruned, or is on another machine, or no agent was started."


class TimedAction(NamedTuple):
    at: float
    kind: "ActionKind"
    text: str
    output: str = ""
    failed: bool = False
    is_loopx_result: bool = False  # a refusal in it is shown as an action of its own, so not here


def shown(log: TurnLog, story: Story, *, full: bool, most_characters: float = float("inf")) -> "TurnShown":
    """Without `full`, only a failure has output, and only its end."""
    turn, mask, path = story.turn, log.titles.mask, log.transcript(story.turn)
    recorded = (action for one in story.events if (action := _from_journal(one, has_transcript=bool(path))))
    heard = _from_transcript(path, turn.number, most_characters) if path else ()
    actions: list[TurnAction] = [
        {
            "at": iso(action.at),
            "kind": action.kind,
            "text": mask(action.text).strip(),
            "output": _output(mask(action.output).rstrip(), action, full=full),
            "failed": action.failed,
        }
        for action in merge(heard, recorded, key=lambda action: action.at)
    ]
    note = NOT_HERE if turn.host else NOT_DRIVEN
    return {
        "ok": True,
        "goal_id": log.tx.state.goal.goal_id,
        "turn": log.row(story),
        "actions": actions,
        "transcript": path,
        "note": None if path else note,
        "evidence": mask(story.evidence),
        "left_open": turn.left_open and mask(turn.left_open),
        "created": [_created(log, name) for name in turn.created],
    }


def _output(output: str, action: TimedAction, *, full: bool) -> str:
    if full:
        return output
    if not action.failed or action.is_loopx_result:
        return ""
    end = "\n".join(output.split("\n")[-FAILURE_LINES:])[-FAILURE_CHARACTERS:]
    return end if end == output else f"…{end}"


def _created(log: TurnLog, name: str) -> str:
    if gate := log.tx.state.gates.find(name):
        return f"A question: {log.titles.of_text(gate.question)}"
    return f"A todo: {log.titles.of(name)}"


def _from_transcript(path: str, number: int, room: float) -> Iterator[TimedAction]:
    for at, event in transcript.read(path):
        if (action := _from_event(at, event)) is None:
            continue
        if room <= 0:
            yield TimedAction(at, "printed", f"[The rest is left out here. `loopx log {number}` shows it.]")
            return
        yield action
        room -= ACTION_OVERHEAD + len(action.text) + len(action.output)


def _from_event(at: float, event: events.Event) -> TimedAction | None:
    match event:
        case events.Said(text) if text.strip():
            return TimedAction(at, "said", text)
        case events.Printed(text) if text.strip():
            return TimedAction(at, "printed", text)
        case events.ToolCall():
            is_loopx = '{"ok":' in event.output[:100]
            return TimedAction(at, "ran", words.tool_call(event.label), event.output, event.failed, is_loopx)
        case events.Refused():
            return TimedAction(at, "refused", event.label, failed=True)
        case events.HostError():
            return TimedAction(at, "error", event.message, event.fix, failed=True)
    return None


def _from_journal(one: TurnEvent, *, has_transcript: bool) -> TimedAction | None:
    check: Any = one.detail.get("check")
    text = str(one.detail.get("text", ""))
    if one.event == "turn.reported" and one.detail.get("outcome") != "done":
        return None  # any check in it has failed, which is an event of its own
    if check:
        return TimedAction(one.at, "check", check["command"], check["output"], not check["passed"])
    if one.event == "landing.refused":
        why, _, details = text.partition("\n")
        return TimedAction(one.at, "landing", why, details, failed=True)
    if one.event in ("episode.noted", "episode.progress") and text:
        return TimedAction(one.at, "noted", text)
    if one.event == "episode.call" and not has_transcript:
        return TimedAction(one.at, "ran", text)
    if one.event == "command.refused" and not has_transcript:
        return TimedAction(one.at, "refused", text, failed=True)
    return None
