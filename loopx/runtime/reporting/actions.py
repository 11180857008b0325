"""What was done in one turn: its transcript, merged with the checks and refusals that the journal has."""

from collections.abc import Iterator
from heapq import merge
from typing import TYPE_CHECKING, Any, NamedTuple

from loopx.agents import events, transcript
from loopx.control_plane.model.values import iso
from loopx.runtime.reporting import words
from loopx.runtime.reporting.turn_log import Happening, Story, TurnLog

if TYPE_CHECKING:
    from loopx.runtime.results.journal import Action, ActionKind, TurnShown

FAILURE_LINES, FAILURE_CHARACTERS = 8, 600
ACTION_OVERHEAD = 300  # characters that showing an action takes, beside its own text
NOT_DRIVEN = "No transcript: `loopx run` did not start this agent. This is what loopx was told."
NOT_HERE = "No transcript here: it was pruned, or is on another machine, or no agent was started."


class Deed(NamedTuple):
    at: float
    kind: "ActionKind"
    text: str
    output: str = ""
    failed: bool = False
    is_told_otherwise: bool = False  # loopx's own JSON, of which a refusal is an action by itself


def shown(log: TurnLog, story: Story, *, full: bool, most_characters: float = float("inf")) -> "TurnShown":
    """Without `full`, only a failure has output, and only its end."""
    turn, mask, path = story.turn, log.titles.mask, log.transcript(story.turn)
    recorded = (deed for one in story.happenings if (deed := _from_journal(one, has_transcript=bool(path))))
    heard = _from_transcript(path, turn.number, most_characters) if path else ()
    actions: list[Action] = [
        {
            "at": iso(deed.at),
            "kind": deed.kind,
            "text": mask(deed.text).strip(),
            "output": _output(mask(deed.output).rstrip(), deed, full=full),
            "failed": deed.failed,
        }
        for deed in merge(heard, recorded, key=lambda deed: deed.at)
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


def _output(output: str, deed: Deed, *, full: bool) -> str:
    if full:
        return output
    if not deed.failed or deed.is_told_otherwise:
        return ""
    end = "\n".join(output.split("\n")[-FAILURE_LINES:])[-FAILURE_CHARACTERS:]
    return end if end == output else f"…{end}"


def _created(log: TurnLog, name: str) -> str:
    if gate := log.tx.state.gates.find(name):
        return f"A question: {log.titles.of_text(gate.question)}"
    return f"A todo: {log.titles.of(name)}"


def _from_transcript(path: str, number: int, room: float) -> Iterator[Deed]:
    for at, event in transcript.read(path):
        if (deed := _from_event(at, event)) is None:
            continue
        if room <= 0:
            yield Deed(at, "printed", f"[The rest is left out here. `loopx log {number}` shows it.]")
            return
        yield deed
        room -= ACTION_OVERHEAD + len(deed.text) + len(deed.output)


def _from_event(at: float, event: events.Event) -> Deed | None:
    match event:
        case events.Said(text) if text.strip():
            return Deed(at, "said", text)
        case events.Printed(text) if text.strip():
            return Deed(at, "printed", text)
        case events.ToolCall():
            is_loopx = '{"ok":' in event.output[:100]
            return Deed(at, "ran", words.tool_call(event.label), event.output, event.failed, is_loopx)
        case events.Refused():
            return Deed(at, "refused", event.label, failed=True)
        case events.HostError():
            return Deed(at, "error", event.message, event.fix, failed=True)
    return None


def _from_journal(one: Happening, *, has_transcript: bool) -> Deed | None:
    check: Any = one.detail.get("check")
    text = str(one.detail.get("text", ""))
    if check:
        return Deed(one.at, "check", check["command"], check["output"], not check["passed"])
    if one.event == "landing.refused":
        why, _, details = text.partition("\n")
        return Deed(one.at, "landing", why, details, failed=True)
    if one.event in ("episode.noted", "episode.progress") and text:
        return Deed(one.at, "noted", text)
    if one.event == "episode.call" and not has_transcript:
        return Deed(one.at, "ran", text)
    if one.event == "command.refused" and not has_transcript:
        return Deed(one.at, "refused", text, failed=True)
    return None
