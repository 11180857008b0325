"""Inputs whose cost could grow faster than they do, each at a size and at ten times that size."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from loopx.commands import Context, audit, backlog, episode, goal, quota, settlement, task_lease, todo
from scripts.benchmarks.states import add_checklist, new_goal, serial
from scripts.benchmarks.timing import heading, medians, ratio

LINEAR = 15  # ten times the work, with room for sorting and for the machine's caches
CONSTANT = 2


class Case(NamedTuple):
    title: str
    size: int
    prepare: Callable  # fills an empty goal to a size, and returns an action that can be repeated
    at_most: float = LINEAR


def _import(ctx, name, text):
    Path(ctx.cwd, name).write_text(text)
    backlog.import_(ctx, name)
    return partial(backlog.import_, ctx, name)


def _finished_plan(ctx, count):
    """Items are ticked in runs of twenty. The others are done afterwards, each in a commit of its own."""
    items = (f"- [{'x' if n % 40 < 20 else ' '}] Item {n}\n" for n in range(count))
    import_again = _import(ctx, "PLAN.md", "".join(items))
    for row in todo.list_(ctx, limit=count)["todos"]:
        todo.complete(ctx, row["todo_id"])
    return import_again


def _unclosed_fences(ctx, size):
    piece = "> ```\nx\n"
    return _import(ctx, "PLAN.md", "- [ ] Item\n\n# Notes\n\n" + piece * (size // len(piece)))


def _distinct_notes(ctx, count):
    def note_a_hundred():
        for _ in range(100):
            episode.note(ctx, "act", f"tried approach {next(serial)}")

    todo.add(ctx, "Work")
    for _ in range(count // 100):
        note_a_hundred()
    return note_a_hundred


def _scoped_leases(ctx, count):
    """Each held todo is followed by one that its scope keeps waiting, and the last todo is free."""
    add_checklist(ctx, 2 * count + 1, "write_scopes=src/part{n}/*.py")
    for n in range(count):
        scope = f"src/part{2 * n + 1}"
        task_lease.acquire(ctx.derive(agent_id=f"peer{n}"), f"t{2 * n}", write_scope=[scope], ttl="1d")


def _turn_among_leases(ctx, count):
    _scoped_leases(ctx, count)

    def turn():
        assert quota.should_run(ctx, begin_turn=True)["selected_todo"]["todo_id"] == f"t{2 * count}"
        settlement.settle(ctx, outcome="progress", evidence=f"step {next(serial)}")

    return turn


def _explain_among_leases(ctx, count):
    _scoped_leases(ctx, count)
    return partial(audit.explain, ctx)


def _waiting_for_credentials(ctx, count):
    add_checklist(ctx, count, "required_capabilities=credentials")
    assert quota.should_run(ctx)["interaction_contract"]["user_channel"]["total"] == count
    return partial(quota.should_run, ctx)


CASES = [
    Case("Import a finished, half-ticked plan again: items", 2000, _finished_plan),
    Case("Import quoted, unclosed code fences: bytes", 10_000, _unclosed_fences),
    Case("A hundred episode notes with distinct keys: earlier notes", 1000, _distinct_notes, CONSTANT),
    Case("A turn among leases with write scopes: leases", 120, _turn_among_leases),
    Case("explain among leases with write scopes: leases", 120, _explain_among_leases),
    Case("A decision among todos that wait for credentials: todos", 9990, _waiting_for_credentials),
]


def prepared(case, folder, size):
    folder.mkdir()
    new_goal(ctx := Context(cwd=folder, goal_id="g"))
    goal.set_(ctx, todo_turn_limit=10**6)
    return case.prepare(ctx, size)


def _busy_time(action):
    """Milliseconds of processor time, to which other programs on the machine add little."""
    start = time.process_time()
    action()
    return 1000 * (time.process_time() - start)


def tenfold(states):
    for case in CASES:
        heading(case.title)
        small, large = f"{case.size:,}", f"{10 * case.size:,}"
        actions = {
            name: prepared(case, states.folder / f"growth-{next(serial)}", size)
            for name, size in ((small, case.size), (large, 10 * case.size))
        }
        times = medians({name: partial(_busy_time, action) for name, action in actions.items()}, 3)
        ratio(times, small, small)
        ratio(times, large, small, case.at_most)
