"""What a reviewer is told: the plan as it was carried out, what deserves a look, and the change."""

from collections.abc import Iterator

from loopx.control_plane.model.records import Todo
from loopx.control_plane.model.values import first_line
from loopx.control_plane.model.vocabulary import Flag
from loopx.runtime.brief.layout import Part, Quote
from loopx.runtime.brief.scene import Scene
from loopx.system.secrets import mask

JOB = (
    "This turn reviews; it changes no files. Every todo is closed. Compare the whole change with the goal "
    "and the plan. A finding is something that was asked for and is missing, wrong or only faked, or a test "
    "that was weakened to pass. Matters of taste, and ideas beyond the plan, are not findings."
)
MEANINGS: dict[Flag, str] = {
    "no_change": "it changed no file",
    "tests_changed": "it edited or deleted existing tests, or a file that a check names",
    "red": "it landed with the goal's check failing",
    "flaky": "a check passed only when repeated",
    "regressed": "its check passed then, and fails now",
    "rewritten": "an agent rewrote its text",
}


def teach(scene: Scene) -> Iterator[Part]:
    yield JOB
    closed = sorted(scene.closed_todos, key=lambda todo: todo.serial)
    everything = scene.command("todo list --status all")
    if flagged := [f"{todo.todo_id}: {MEANINGS[flag]}" for todo in closed for flag in todo.flags]:
        yield Quote("Look at these first", "\n".join(flagged), everything, weight=4)
    yield from _regressions(scene)
    yield Quote("The todos", mask("\n".join(map(_row, closed))), everything, weight=4)
    yield f"`{scene.command('todo show ID')}` shows a todo's whole text, and what its agent said."
    if not scene.state.goal.branch:
        yield "The work is in this tree, and loopx has committed none of it."
        return
    whole = scene.command("diff --format text")  # as JSON, a patch is one long line
    yield f"`{whole}` shows the whole change. Add a todo's id to see only its part."
    if diff := scene.surroundings.diff:
        yield Quote("The change", mask(diff), whole, weight=8)


def _row(todo: Todo) -> str:
    ending = todo.proof if todo.status == "done" else todo.status
    return f"{todo.todo_id} ({ending}): {first_line(todo.text, 200)}"


def _regressions(scene: Scene) -> Iterator[Part]:
    failing = [
        f"{name}: {scene.state.todos.require(name).verify}\n{regression.output}"
        for name, regression in scene.state.regressions.items()
        if not regression.is_judged
    ]
    if failing:
        title = "These checks fail now. Each is a finding, unless a later todo was meant to outdate it"
        yield Quote(title, mask("\n\n".join(failing)), weight=4, keeps_end=True)
