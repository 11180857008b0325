"""The brief: a packet, and what the state knows around it, as one text for an agent."""

from collections.abc import Iterator, Mapping
from typing import Any

from loopx.control_plane.model.records import PLAN
from loopx.control_plane.transitions.subjects.kinds import KINDS
from loopx.runtime.brief import background
from loopx.runtime.brief.jobs import JOBS, OTHER
from loopx.runtime.brief.layout import Part, Quote, render
from loopx.runtime.brief.scene import Scene, Surroundings
from loopx.runtime.context import Context
from loopx.runtime.views import archived
from loopx.system.secrets import mask

ANYWHERE = Surroundings()
CHAINED = " --begin-next --format brief"


def attach(ctx: Context, result: Mapping[str, Any]) -> Mapping[str, Any]:
    """A result that is a packet, or holds one, with its brief as `brief`."""
    if "should_run" in result and "next_effect" in result:
        return {**result, "brief": write(ctx, result)}
    if "packet" not in result:
        return result
    again = ", as it was before; this repeat changed nothing" if result["replayed"] else ""
    lines = [f"Turn {result['turn_instance_id']} is settled as {result['outcome']}{again}."]
    lines += filter(None, [result.get("left_open"), result.get("stalled")])
    if result["created"]:
        lines.append(f"It added {', '.join(result['created'][:10])}.")
    return {**result, "brief": write(ctx, result["packet"], lead=" ".join(lines))}


def where(loopx: str) -> str:
    """A last paragraph for an agent whose shell may not find loopx by name."""
    return "" if loopx == "loopx" else f"\nWhere the shell does not find `loopx`, call it as {loopx}\n"


def write(
    ctx: Context,
    packet: Mapping[str, Any],
    surroundings: Surroundings = ANYWHERE,
    *,
    is_driven: bool = False,
    lead: str = "",
) -> str:
    """`lead` tells of the turn that was settled in beginning this one, and makes the report do the same."""
    with ctx.derive(goal_id=packet["goal_id"], dry_run=False).read() as tx:
        state, turn = tx.state, tx.state.turn_of(packet["agent_id"])
        caller = tx.caller()._replace(
            agent_id=packet["agent_id"], is_driven=is_driven or bool(ctx.driven_turn)
        )
        has_shell = surroundings.allowed is None if is_driven else tx.actor.has_shell
        subject, stuck = _subject(packet)
        code = packet["reason_code"]
        if turn and any(step["kind"] == "resume_turn" for step in packet["next_effect"]["ordered_steps"]):
            subject, stuck, code = turn.subject, list(turn.stuck), turn.reason_code
        scene = Scene(
            state,
            tx.now,
            packet,
            caller,
            surroundings,
            subject or PLAN,
            stuck,
            has_shell,
            archived(tx, "todo"),
        )
        parts: list[Part] = [lead]
        if subject is None:
            parts += _no_work(scene)
            outcomes = ""
        else:
            job = JOBS.get(code, OTHER)
            parts += [*_opening(scene), *background.goal(scene), *job.teach(scene), *_around(scene)]
            outcomes = job.outcomes
        parts += [*_steps(scene, outcomes, is_chained=bool(lead)), where(surroundings.loopx).strip()]
    return render(parts)


def _subject(packet: Mapping[str, Any]) -> tuple[str | None, list[str]]:
    if todo := packet["selected_todo"]:
        return todo["todo_id"], []
    if (work := packet["subject"]) is None:
        return None, []
    prefix = next(kind.prefix for kind in KINDS if kind.name == work["kind"])
    return prefix + work["id"].removeprefix(prefix), work.get("stuck", [])


def _opening(scene: Scene) -> Iterator[Part]:
    if scene.caller.is_driven:
        yield "You are doing one turn of a long task that loopx manages. Do only this, report it, and end."
    elif scene.packet["should_run"]:
        yield f"loopx, goal {scene.caller.goal_id}: do only this turn's work."
    else:
        yield f"loopx, goal {scene.caller.goal_id}: a turn of this agent is open. If it is not yours, wait."


def _no_work(scene: Scene) -> Iterator[Part]:
    packet = scene.packet
    advice = packet["recommended_action"]
    yield f"loopx, goal {packet['goal_id']}: do no work ({packet['reason_code']}). {advice}"
    yield Quote("Why", mask(packet["reason"]))
    if wake := packet["scheduler_hint"]["next_wake_at"]:
        yield f"Ask again at {wake}."


def _around(scene: Scene) -> Iterator[Part]:
    yield from background.attempts(scene, next(iter(scene.stuck), scene.subject))
    yield from background.owners_words(scene)
    yield from background.neighbours(scene)
    surroundings = scene.surroundings
    if surroundings.allowed is not None:
        title = "Beside loopx, you may run only commands that begin with one of these"
        yield Quote(title, "\n".join(surroundings.allowed), weight=3)
    yield " ".join(filter(None, [*surroundings.notes, surroundings.advice]))


def _steps(scene: Scene, outcomes: str, *, is_chained: bool) -> Iterator[Part]:
    """Each command stands on a line of its own, after two spaces."""
    steps = scene.packet["next_effect"]["ordered_steps"]
    reports = [step for step in steps if step["owner"] == "agent" and step["needs"]]
    owners = () if scene.caller.is_driven else ("agent", "host")
    first = [step for step in steps if step["owner"] in owners and step["command"] and step not in reports]
    if first:
        lines = [line for step in first for line in _step_lines(scene, step)]
        yield "\n".join(["Before the work, run:" if reports else "Run:", *lines])
    for step in reports:
        needs = "".join(f" {flag} {flag[2:].upper()}" for flag in step["needs"])
        chain = CHAINED if is_chained and step["kind"] == "settle" else ""
        title = "Before you end, report with" if scene.caller.is_driven else "Report with"
        yield f"{title}:\n  {_called(scene, step['command'])}{needs}{chain}\n{outcomes or OTHER.outcomes}"
    if scene.caller.is_driven and reports:
        yield "Only that command counts as a report. If it is refused, mend the cause and repeat it."


def _step_lines(scene: Scene, step: Mapping[str, Any]) -> Iterator[str]:
    if step["kind"] == "scheduler_ack":
        rule = scene.packet["scheduler_hint"]["codex_app"]["recommended_rrule"]
        change = f"give this automation the rule {rule}" if rule else "pause this automation"
        yield f"(First {change}, with automation_update. If you cannot, run `{step['on_failure']}` instead.)"
    asks = " --format brief" if step["kind"] == "should_run" else ""
    yield f"  {_called(scene, step['command'])}{asks}"


def _called(scene: Scene, command: str) -> str:
    return command.replace("loopx", scene.surroundings.loopx, 1) if scene.caller.is_driven else command
