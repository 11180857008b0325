"""The turn against the import floors, and how costs grow with open work and with history."""

from functools import partial

from loopx.commands import Context, todo
from scripts.benchmarks.states import add_todos, serial
from scripts.benchmarks.timing import FLOORS, figure, heading, loopx, medians, peak_megabytes, ratio, timed

ASK, BEGIN = "quota should-run", "quota should-run --begin-turn"
SETTLE = "settle --outcome done --evidence '12 tests pass'"


def whole_turn(project):
    spent = timed(loopx, BEGIN, project) + timed(loopx, SETTLE, project)
    todo.add(Context(cwd=project), f"Refill {next(serial)}")
    return spent


def turn(states):
    heading("One turn, 10 todos")
    project = states.get("todos", 10)
    lines = {"should-run": ASK, "should-run --begin-turn": BEGIN, "settle": SETTLE}
    measures = {name: partial(timed, loopx, line, project) for name, line in lines.items()}
    times = medians(
        {**FLOORS, **measures, "todo add": lambda: timed(loopx, f"todo add T{next(serial)}", project)}
    )
    for name in FLOORS:
        figure(name, times[name], "ms")
    ratio(times, "should-run", "read floor", 2)
    for name in ("should-run --begin-turn", "settle", "todo add"):
        ratio(times, name, "write floor", 2)
    for count, megabytes in ((10, 30), (10_000, 80)):
        project = states.get("todos", count)
        figure(f"packet, {count:,} todos", len(loopx(ASK, project)), "bytes", 3000)
        peak = max(peak_megabytes(line, project) for line in lines.values())
        figure(f"peak memory of a turn, {count:,} todos", peak, "MB", megabytes)


def growth(states):
    long = states.long
    projects = {
        "10 todos": (states.get("todos", 10), None),
        f"{long:,} settled turns": (states.get("turns", long), 1.2),
        "10,000 todos": (states.get("todos", 10_000), 2),
        **({"99,900 todos": (states.get("todos", 99_900), None)} if long >= 100_000 else {}),
    }
    for title, measure in (
        ("should-run", lambda project: timed(loopx, ASK, project)),
        ("A whole turn", whole_turn),
    ):
        heading(f"{title}, as the goal grows")
        times = medians({name: partial(measure, project) for name, (project, _) in projects.items()})
        for name, (_, limit) in projects.items():
            ratio(times, name, "10 todos", limit)

    heading("episode note")
    noted = {
        "10 todos": ("todos", 10),
        f"after {long:,} notes": ("notes", long),
        "10,000 todos": ("todos", 10_000),
    }
    notes = {
        name: partial(timed, loopx, "episode note act retry", states.get(*kind))
        for name, kind in noted.items()
    }
    times = medians({**FLOORS, **notes})
    for name in notes:
        ratio(times, name, "write floor", 2)

    add_todos(Context(cwd=(both := states.get("notes", long))), 10_000, prefix="more")
    cases = {
        "small": states.get("todos", 10),
        "50 goals": states.get("goals", 50),
        f"10,000 todos, {long:,} events": both,
    }
    for form in ("json", "text"):
        heading(f"status, {form}")
        times = medians(
            {**FLOORS, **{n: partial(timed, loopx, f"status --format {form}", p) for n, p in cases.items()}}
        )
        ratio(times, "small", "read floor", 2 if form == "json" else None)
        for name in list(cases)[1:]:
            ratio(times, name, "small", 3)


def whole_history(states):
    heading("Commands that read all history, per settled turn; and the newest page")
    for count in (states.long // 5, states.long):
        project = states.get("turns", count)
        for line in ("replay", "doctor", "export --force"):
            figure(f"{line.split()[0]}, {count:,} turns", 1000 * timed(loopx, line, project) / count, "us")
            figure("  peak memory", peak_megabytes(line, project), "MB")
        figure(
            f"history, {count:,} turns", medians({"": partial(timed, loopx, "history", project)})[""], "ms"
        )
    (project := states.get("todos", 10)).joinpath("PLAN.md").write_text(
        "".join(f"- [ ] Item {n}\n" for n in range(10_000))
    )
    figure("todo import, 10,000 Markdown items", timed(loopx, "todo import PLAN.md", project), "ms")
