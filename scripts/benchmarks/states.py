"""Projects to measure on, built through the product's own commands."""

import itertools
import json
import shutil

from loopx.commands import (
    Context,
    backlog,
    episode,
    gate,
    goal,
    lesson,
    monitor,
    quota,
    scheduler,
    settlement,
    todo,
)
from loopx.control_plane.model.values import instant

serial = itertools.count()


def new_goal(ctx):
    goal.init(ctx, objective="Ship the parser", max_turns="none", compute=1000)


def add_todos(ctx, count, *, chain=10, prefix="t"):
    """In chains of dependencies, at mixed priorities."""
    with open(f"{ctx.cwd}/issues.jsonl", "w") as file:
        for n in range(count):
            after = [{"depends_on_id": f"{prefix}-{n - 1}", "type": "blocks"}] if n % chain else []
            title = f"Handle case {n} of the grammar, with a test"
            issue = {"id": f"{prefix}-{n}", "title": title, "priority": n // 10 % 5, "dependencies": after}
            print(json.dumps(issue), file=file)
    backlog.import_(ctx, "issues.jsonl")


def turn(ctx):
    quota.should_run(ctx, begin_turn=True)
    assert settlement.settle(ctx, outcome="done", evidence="12 tests pass", tokens=50_000, cost_usd=0.3)["ok"]


def add_checklist(ctx, count, fields, text=""):
    """Todos `t0`, `t1`, ... through an exported checklist, which can hold any field."""
    with open(f"{ctx.cwd}/TODO.md", "w") as file:
        for n in range(count):
            own = fields.format(n=n, time=instant("2100-01-01T00:00Z") - 60 * n)
            print(f"- [ ] Item {n} {text}<!-- loopx todo_id=t{n} {own} -->", file=file)
    backlog.import_(ctx, "TODO.md")


def _turns(ctx, count):
    for batch in range(count // 100):
        add_todos(ctx, 100, prefix=f"old{batch}")
        for _ in range(100):
            turn(ctx)
    add_todos(ctx, 10)


def _notes(ctx, count):
    add_todos(ctx, 10)
    for n in range(count):
        episode.note(ctx, "act", f"tried approach {n % 1000}")


def _goals(ctx, count):
    add_todos(ctx, 10)
    for n in range(count - 1):
        new_goal(other := ctx.derive(goal_id=f"g{n}"))
        add_todos(other, 10)


def _busy(ctx, count):
    """Something for every command's example to act on, among `count` todos and a tenth as many turns."""
    for n in range(count // 10):
        todo.add(ctx, f"Old {n}", todo_id=f"old{n}")
        turn(ctx)
    for n in range(10):
        todo.add(ctx, f"Handle case {n}")
    if count > 10:
        add_todos(ctx, count - 10)
    lesson.add(ctx, "The tests need PYTHONPATH=src")
    quota.should_run(ctx, turn_instance_id="turn-1", todo_id="todo-3")
    gate.ask(ctx, "Publish?", blocks=["todo-2"])
    monitor.add(ctx, "CI", watch_only=True)
    scheduler.bind_agent_thread(ctx, thread_id="bound")


BUILDERS = {
    "todos": add_todos,
    "turns": _turns,
    "notes": _notes,
    "goals": _goals,
    "busy": _busy,
}


class States:
    def __init__(self, folder, keep, long, rivals=None):
        self.folder, self.built, self.long, self.rivals = folder, keep or folder, long, rivals

    def get(self, kind, count):
        """A copy of its own of a project with `count` of `kind`."""
        source = self.built / f"{kind}-{count}"
        if not source.exists():
            shutil.rmtree(draft := self.built / "draft", ignore_errors=True)
            draft.mkdir(parents=True)
            new_goal(ctx := Context(cwd=draft, goal_id="g"))
            BUILDERS[kind](ctx, count)
            draft.rename(source)
        return shutil.copytree(source, self.folder / f"copy-{next(serial)}")
