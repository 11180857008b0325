"""What agents are told. Users' text is fenced, so that it cannot pass for loopx's own words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from loopx.control_plane.model.records import PLAN
from loopx.control_plane.model.values import inert
from loopx.control_plane.transitions import goals
from loopx.control_plane.transitions.subjects.kinds import text_of
from loopx.runtime.context import Context
from loopx.system.secrets import mask

OUTCOMES = """\
Outcomes: done (loopx runs the check; if it fails, fix that and repeat the command), progress, no-progress, \
or blocked with --question TEXT for the owner. Add --next-todo TEXT for work that you found. \
Only that command counts as a report."""

SKILL = f"""\
---
name: loopx
description: Work through this project's loopx goal one turn at a time. \
Use when asked to run, continue or check on the goal or plan.
---
<!-- Written by `loopx install`; `loopx uninstall` removes it. -->

loopx keeps the goal, its todos and its budget. It decides what is next; you do the work.

1. Once per session, run `loopx bind-agent-thread`.
2. Run `loopx quota should-run --begin-turn`. If `should_run` is false, run the steps in `next_effect` whose
   owner is `host`, tell the user the `reason`, and stop.
3. Do only the work in `selected_todo` or `subject`. Heed `gate_answers` and `episode.avoid`.
4. Run the packet's last step, adding the flags in `needs`. Then go to 2.

{OUTCOMES}

Steps whose owner is `user` are not yours. Add `--as-owner` only to pass on what the user has just told you.
"""

HEARTBEAT = """\
Run: {command}
Follow `next_effect.ordered_steps` in order, adding the flags that each step `needs`. \
Leave steps whose owner is `user` to the user. \
For `scheduler_ack`, first give this automation `scheduler_hint.codex_app.recommended_rrule` \
with automation_update (pause it if that is null); if you cannot, run the step's `on_failure` instead.
If `should_run` is false, do no other work, and say nothing unless `notify` printed something. \
If it is true, do one turn of work, settle it, and stop."""


def where(loopx: str) -> str:
    """A last paragraph for an agent whose shell may not find loopx by name."""
    return "" if loopx == "loopx" else f"\nWhere the shell does not find `loopx`, call it as {loopx}\n"


def _fenced(title: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{title}:\n{fence}\n{inert(text)}\n{fence}"


def _context(packet: Mapping[str, Any], whole_text: str | None) -> Iterator[str]:
    yield _fenced("The goal", packet["objective"])
    if work := packet["selected_todo"] or packet["subject"]:
        name = f"todo {work['todo_id']}" if "todo_id" in work else f"{work['kind']} {work['id']}"
        yield _fenced(f"This turn is about {name}", whole_text or work["text"])
        if packet["effective_action"] == "repair_bridge":
            yield f"Missing capabilities: {', '.join(packet['capability_gate']['missing'])}."
        elif work.get("verify"):
            yield _fenced("Its check", work["verify"])
        if work.get("last_result"):
            yield _fenced("The last result", work["last_result"])
        for answer in work["gate_answers"]:
            yield _fenced(f"The owner {answer['decision']}", f"{answer['question']}\n-> {answer['text']}")
        if work.get("more_answers"):
            yield f"The owner said more than fits here. Read it first: {work['more_answers']}"
        if work["attempts"]:
            yield _fenced(
                "Earlier turns",
                mask("\n".join(f"{one['outcome']}: {one['evidence']}" for one in work["attempts"])),
            )
    episode = packet["episode"]
    if episode["signals"]:
        yield _fenced(
            "Signs of a loop; try another way", "\n".join(one["message"] for one in episode["signals"])
        )
    if episode["memory"]:
        scores = (f"{score:+g} {action}" for action, score in episode["memory"].items())
        yield _fenced("What helped (+) or did not (-) before", "\n".join(scores))
    yield packet["recommended_action"]


def _steps(packet: Mapping[str, Any], *owners: str) -> Iterator[str]:
    for step in packet["next_effect"]["ordered_steps"]:
        if step["owner"] in owners:
            needs = "".join(f" {flag} {flag[2:].upper()}" for flag in step["needs"])
            yield f"  {step['command']}{needs}" if step["command"] else "  (do the work)"


class Surroundings(NamedTuple):
    """What the driver knows about the place in which its agent works."""

    loopx: str = "loopx"  # the word that calls loopx there
    advice: str = ""
    allowed: Sequence[str] | None = None  # the beginnings of the commands that it may run; None: any
    instructions: str = ""
    notes: Sequence[str] = ()


def for_turn(ctx: Context, packet: Mapping[str, Any], surroundings: Surroundings) -> str:
    """The prompt of a fresh agent whose turn is already open."""
    with ctx.read() as tx:
        turn = tx.state.turns.require(packet["turn"]["turn_instance_id"])
        whole_text = None if turn.subject == PLAN else text_of(tx.state, turn.subject)
        failed = goals.failed_check(tx.state) if turn.subject == PLAN else None
    parts = ["You are doing one turn of a long task that loopx manages. Do only this, report it, and end."]
    parts += [*_context(packet, whole_text), *surroundings.notes]
    if failed:
        parts.append(_fenced("The goal's check fails", f"$ {failed.command}\n{failed.output}"))
    if surroundings.instructions:
        parts.append(_fenced("The owner's instructions", surroundings.instructions))
    if surroundings.allowed is not None:
        parts.append(
            _fenced("Beside loopx, you may run commands that begin", "\n".join(surroundings.allowed))
        )
    parts.append(f"`{surroundings.loopx} check` runs the owner's checks. {surroundings.advice}")
    report = list(_steps(packet, "agent"))[-1].replace("loopx", surroundings.loopx, 1)
    parts.append(f"Before you end, report with:\n{report}")
    if packet["effective_action"] != "monitor_poll":
        parts.append(OUTCOMES)
    return "\n\n".join(parts) + "\n" + where(surroundings.loopx)


def for_thread(packet: Mapping[str, Any], loopx: str) -> str:
    """Where the goal stands, for an agent that runs its own turns."""
    parts = [f"loopx, goal {packet['goal_id']}: {packet['decision']} ({packet['reason_code']})."]
    parts += _context(packet, None)
    if not packet["should_run"]:
        parts.append(_fenced("Why", packet["reason"]))
    if steps := list(_steps(packet, "agent", "host")):
        parts += ["Next:\n" + "\n".join(steps), OUTCOMES]
    return "\n\n".join(parts) + "\n" + where(loopx)
