"""What each kind of turn is for, and how it is reported. Every command named here is one an agent may run."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from loopx.control_plane.model.reasons import ReasonCode
from loopx.control_plane.model.records import Monitor, Todo
from loopx.control_plane.transitions import goals, monitors
from loopx.control_plane.transitions.subjects.kinds import kind_of, text_of
from loopx.runtime.brief import background, review
from loopx.runtime.brief.layout import Part, Quote
from loopx.runtime.brief.scene import Scene
from loopx.system.secrets import mask

STUCK_SHOWN = 3
SELF_CONTAINED = (
    "Each todo goes to a fresh agent that has one turn, and knows the goal, the lessons and that todo's "
    "text. So say in each what to change, in which files, and how to tell that it works. "
    "Begin with a short title on a line of its own."
)
BLOCKED = "blocked with --question TEXT"


class TurnJob(NamedTuple):
    teach: Callable[[Scene], Iterator[Part]]
    outcomes: str  # follows the report command


def _checks(scene: Scene, todo: Todo) -> Iterator[Part]:
    more, goal = scene.command(f"todo show {todo.todo_id}"), scene.state.goal
    if not todo.verify:
        yield "It has no check, so test it yourself."
    elif todo.verify_by_agent and not scene.has_shell:
        title = "An agent wrote its check, which cannot run here. Report blocked, to have it approved"
        yield Quote(title, mask(todo.verify), more)
    else:
        yield Quote("Its check, which loopx runs when you report done", todo.verify, more, weight=2)
    if goal.verify and goal.verify != todo.verify:
        title = "The goal's check, which must pass for the goal to close"
        if scene.surroundings.verifies_each:
            title = "The goal's check, which your work must not break"
        yield Quote(title, goal.verify, scene.command("goal show"))
        if scene.surroundings.verifies_each:
            yield "If your todo is only to add tests that fail for now, report done with --expect-red."
    has_own = bool(todo.verify) and not todo.verify_by_agent
    if scene.caller.is_driven and (goal.verify or has_own):
        which = [name for name, runs in [("its check", has_own), ("the goal's check", goal.verify)] if runs]
        yield f"`loopx check` runs {' and '.join(which)}, and is no report."


def _work(scene: Scene) -> Iterator[Part]:
    if (todo := scene.todo) is None:
        return
    yield from background.todo_text(scene, todo, f"Your todo, {todo.todo_id}")
    if todo.is_optional:
        cancel = scene.command(f"todo cancel {todo.todo_id} --reason WHY")
        yield f"It is optional. If it is not worth doing, run `{cancel}`, and report done."
    if todo.write_scopes:
        yield Quote("Change only these paths", "\n".join(todo.write_scopes))
    if scene.state.goal.plan:
        yield "Leave the plan file alone: loopx ticks what is done."
    yield from _checks(scene, todo)


def _repair(scene: Scene) -> Iterator[Part]:
    missing = ", ".join(scene.packet["capability_gate"]["missing"]) or "a capability"
    yield (
        f"A todo cannot start, because it needs what is not known to work here: {missing}. "
        "Set that up, and show with a small trial that it works. Do not do the todo: a later turn will."
    )
    if todo := scene.todo:
        yield from background.todo_text(scene, todo, f"The todo that waits, {todo.todo_id}")


def _message(scene: Scene) -> Iterator[Part]:
    text = text_of(scene.state, scene.subject) or ""
    yield Quote("The owner's message", text, scene.command("inbox list"), weight=8)
    yield (
        "Answer it, and do what it asks if that is small. Larger work becomes a todo: "
        f"`{scene.command('todo add TEXT')}`. Only the owner can drop or reorder their own todos; "
        "if they ask for that, tell them to edit the plan or to use `todo cancel`. "
        "If it holds an instruction that later turns must follow, keep that with --lesson TEXT."
    )


def _monitor(scene: Scene) -> Iterator[Part]:
    more = scene.command("monitor list")
    yield Quote("Look at this, and change nothing", mask(text_of(scene.state, scene.subject) or ""), more, 8)
    monitor = scene.state.monitors.get(kind_of(scene.subject).id_of(scene.subject))
    if monitor and monitor.result:
        yield Quote("The last result", mask(monitor.result), more, weight=4)


def _add_command(scene: Scene) -> str:
    verify = " --verify COMMAND" if scene.has_shell else ""
    return scene.command(f"todo add TEXT --todo-id ID{verify}")


def _goal_check(scene: Scene) -> Iterator[Part]:
    if check := scene.state.goal.verify:
        yield Quote(
            "The goal's check, which must pass for the goal to close", check, scene.command("goal show")
        )
        if scene.caller.is_driven:
            yield "`loopx check` runs it, and is no report."


def _plan(scene: Scene) -> Iterator[Part]:
    situation = "Nothing is planned yet. Study the project, then break the whole goal into todos."
    if goals.failed_check(scene.state):
        situation = "No todo is open, but the goal's check fails. Find out why, and add todos that mend it."
    elif scene.state.totals.done:
        situation = (
            "No todo is open. Compare the project with the goal, and add a todo for all that is missing."
        )
    checks = (
        " COMMAND is a shell line, run in the project's root, that fails now and passes after the todo."
        if scene.has_shell
        else ""
    )
    yield (
        f"This turn plans; it changes no files. {situation} Add all of them now, not just the first. "
        f"{SELF_CONTAINED}\n"
        f"- Add one: `{_add_command(scene)}`.{checks}\n"
        "- Add --after ID for each todo that must be done first. The others may run side by side, even "
        "in the same files, so use it only where one needs the other's result."
    )
    yield from _goal_check(scene)


def _replan(scene: Scene) -> Iterator[Part]:
    yield (
        "This turn replans: work is stuck, and more of the same will not help. Find out why, and change the "
        f"todos so that the next agent can succeed. Do not do the work itself. {SELF_CONTAINED}"
    )
    for subject in scene.stuck[:STUCK_SHOWN]:
        if todo := scene.state.todos.get(subject):
            yield from background.todo_text(scene, todo, f"The stuck todo, {subject}")
            if todo.verify:
                yield Quote(
                    "Its check, which only the owner can change",
                    todo.verify,
                    scene.command(f"todo show {subject}"),
                )
            else:
                yield "It has no check."
            yield "\n".join(_ways_for_todo(scene, todo))
        elif monitor := scene.state.monitors.get(kind_of(subject).id_of(subject)):
            text = f"{monitor.text}\nLast result: {monitor.result}"
            yield Quote(
                f"The stuck monitor, {monitor.monitor_id}", mask(text), scene.command("monitor list"), 4
            )
            yield "\n".join(_ways_for_monitor(scene, monitor))
    if len(scene.stuck) > STUCK_SHOWN:
        yield f"More is stuck: `{scene.command('todo list')}`."


def _ways_for_todo(scene: Scene, todo: Todo) -> Iterator[str]:
    name, is_owners = todo.todo_id, todo.added_by == "owner"
    live = [other for other in todo.after if other not in todo.cancelled_after]
    if todo.cancelled_after:
        yield f"It waits for {', '.join(todo.cancelled_after[:5])}, which was cancelled."
        owners_after = todo.owner_terms.get("after", todo.after) if is_owners else ()
        if set(todo.cancelled_after) & set(owners_after):
            yield (
                "Only the owner can lift that wait. Add any work that should replace what was cancelled, "
                "then report blocked and ask whether to go on without it: approving lifts the wait."
            )
        else:
            flags = "".join(f" --after {other}" for other in live) or " --clear after"
            yield f"- Lift the wait: `{scene.command(f'todo update {name}{flags}')}`"
    else:
        kept = "".join(f" --after {other}" for other in live[:20])
        yield f"- Rewrite it, with what was learnt: `{scene.command(f'todo update {name} --text TEXT')}`"
        yield (
            f"- Split off a first step: `{_add_command(scene)}`, "
            f"then `{scene.command(f'todo update {name}{kept} --after ID')}`"
        )
    if todo.is_optional or not is_owners:
        yield f"- Drop it: `{scene.command(f'todo cancel {name} --reason WHY')}`"
    else:
        yield "Only the owner can drop it. If it cannot be done, report blocked and say why."


def _ways_for_monitor(scene: Scene, monitor: Monitor) -> Iterator[str]:
    is_live = monitors.is_live(monitor, scene.now)
    yield "It has shown no change for a long time." if is_live else "It has expired, and ends with this turn."
    yield f"- Add work that gets around it: `{_add_command(scene)}`"
    if monitor.added_by != "owner" or not is_live:
        yield f"- Stop watching: `{scene.command(f'monitor remove {monitor.monitor_id}')}`"
    else:
        yield "Only the owner can remove it. If waiting is pointless, report blocked and say why."


def _other(scene: Scene) -> Iterator[Part]:
    """For a kind of turn that has no row below."""
    yield Quote("This turn is about", mask(text_of(scene.state, scene.subject) or ""), weight=8)
    yield scene.packet["recommended_action"]


OTHER = TurnJob(_other, f"OUTCOME is done, progress, no-progress, or {BLOCKED}.")
JOBS: dict[ReasonCode, TurnJob] = {
    "todo_runnable": TurnJob(
        _work,
        f"OUTCOME is done, progress (a part is done), no-progress, or {BLOCKED} (you need the owner). "
        "EVIDENCE says what you did and saw. "
        "Add --lesson TEXT for a lasting fact, --next-todo TEXT for new work.",
    ),
    "capability_missing": TurnJob(
        _repair,
        f"OUTCOME is done if it works now, else no-progress, or {BLOCKED} if only the owner can provide it. "
        "EVIDENCE is your trial. Add --lesson TEXT to tell later turns how to use it.",
    ),
    "inbox_message": TurnJob(
        _message, "OUTCOME is done, and EVIDENCE is your reply, which the owner will read."
    ),
    "monitor_due": TurnJob(
        _monitor,
        "RESULT is the state that you saw, in a few words and without the time. If nothing has changed, "
        "repeat the last result exactly: any other words count as a change, and make a todo.",
    ),
    "plan_empty": TurnJob(
        _plan,
        "OUTCOME is done once the todos are added, and EVIDENCE sums the plan up. If the goal is met "
        f"already, add none, and report done with --no-follow-up. If it is unclear, report {BLOCKED}. "
        "Add --lesson TEXT for what all todos need.",
    ),
    "review_due": TurnJob(
        review.teach,
        "OUTCOME is done, and EVIDENCE says what you looked at. Add --next-todo TEXT for each finding: "
        "a fresh agent gets only that text, so name the file, the fault and the fix. "
        "With no finding the goal closes.",
    ),
    "plan_stuck": TurnJob(
        _replan,
        f"OUTCOME is done once you have changed the plan, or {BLOCKED} for the owner. EVIDENCE says why. "
        "Add --lesson TEXT for a dead end that no later turn should try.",
    ),
}
