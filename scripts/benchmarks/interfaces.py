"""Every command through the CLI and Python; and the hooks, the MCP server and the driver."""

import asyncio
import json
import os
import shlex
import shutil
import statistics
import sys
from functools import partial

from loopx.cli.views import help_screen
from loopx.commands import Context, quota, todo
from loopx.runtime import catalog
from loopx.runtime.binding import COMMON, bind
from scripts.benchmarks import timing
from scripts.benchmarks.states import add_todos, serial, turn
from scripts.benchmarks.timing import FLOORS, LOOPX, figure, heading, loopx, medians, ratio, run, timed

ELSEWHERE = {"run", "hook", "mcp", "demo", "plan draft", "diff", "revert"}
HOLD = "task-lease acquire todo-1 --agent-id alice"
# What must happen before a command's own example can run, and lines to use in place of an example.
BEFORE = {
    "todo reopen": "todo cancel todo-1",
    "goal resume": "goal pause",
    "goal reopen": "goal close",
    "quota spend": "refresh-state --outcome progress",
    "restore": "export --output backup.jsonl",
    "uninstall": "install claude",
    **dict.fromkeys(("task-lease renew", "task-lease release", "task-lease transfer"), HOLD),
}
INSTEAD = {"doctor": "doctor", "install": "install claude", "goal set": "goal set --max-cost-usd 25"}


def _through_python(line, project):
    name, arguments = bind(shlex.split(line))
    ctx = Context(
        cwd=project, **{one.name: arguments.pop(one.name) for one in COMMON if one.name in arguments}
    )
    function = catalog.load(name)
    quota.status(Context(cwd=project))  # a program that uses the API has the goal loaded already
    return timed(function, ctx, **arguments)


def _on_a_fresh_copy(states, name, measure):
    project = states.get("busy", 10)
    (project / "PLAN.md").write_text("".join(f"- [ ] Item {n}\n" for n in range(10)))
    line = INSTEAD.get(name) or help_screen.describe(catalog.load(name))[1].removeprefix("loopx ")
    if name in BEFORE:
        _through_python(BEFORE[name], project)
    if name.startswith("scheduler"):
        line = line.replace(
            "5f1c09be7a", quota.should_run(Context(cwd=project))["scheduler_hint"]["reset_token"]
        )
    before = _stored_bytes(project)
    result = measure(line, project), _stored_bytes(project) != before
    shutil.rmtree(project)
    return result


def _stored_bytes(project):
    return sum(path.stat().st_size for path in project.rglob("*") if path.is_file())


def commands(states):
    heading("Every command, JSON, 10 todos: as a process, and [as a Python call]")
    for name in (name for name in catalog.COMMANDS if name not in ELSEWHERE):
        in_python = [_on_a_fresh_copy(states, name, _through_python) for _ in range(3)]
        floor = "write floor" if in_python[0][1] else "read floor"
        label = f"{name} [{statistics.median(spent for spent, _ in in_python):.1f} ms]"

        def as_process(name=name):
            return _on_a_fresh_copy(states, name, partial(timed, loopx))[0]

        ratio(medians({floor: FLOORS[floor], label: as_process}), label, floor, 2)


def hooks(states):
    def hook(kind, count, session, event):
        project = states.get(kind, count)
        loopx("bind-agent-thread --thread-id bound", project)

        def measure():
            call = {"tool_name": "Bash", "tool_input": {"command": f"pytest -k case{next(serial)}"}}
            payload = {
                "session_id": session,
                "hook_event_name": event,
                "tool_response": {"stdout": "ok"},
                **call,
            }
            later = {
                **os.environ,
                "LOOPX_NOW": f"{2100 + next(serial) % 5000}-01-01T00:00Z",
            }  # so that Stop blocks
            return timed(loopx, "hook claude", project, input=json.dumps(payload).encode(), env=later)

        return measure

    for count in (10, 10_000):
        heading(f"Hooks, {count:,} todos")
        events = ("SessionStart", "PreToolUse", "PostToolUse", "Stop")
        measures = {event: hook("todos", count, "bound", event) for event in events}
        times = medians({**FLOORS, **measures, "unbound": hook("todos", count, "other", "PostToolUse")})
        for name in (*events, "unbound"):
            ratio(
                times, name, "read floor" if name == "unbound" else "write floor", 2 if count == 10 else None
            )


def mcp(states):
    from mcp import Client, StdioServerParameters

    calls = {
        "should_run": {"begin_turn": True},
        "episode_note": {"kind": "act", "key": "ran pytest"},
        "settle": {"outcome": "done"},
        "todo_add": {"text": "More"},
        "todo_list": {},
    }

    async def session(project):
        times = {name: [] for name in calls}
        async with Client(StdioServerParameters(command=LOOPX, args=["mcp"], cwd=project)) as client:
            for _ in range(3 * timing.RUNS):
                for name, arguments in calls.items():
                    start = asyncio.get_running_loop().time()
                    arguments = {"text": f"More {next(serial)}"} if name == "todo_add" else arguments
                    assert not (await client.call_tool(name, arguments)).is_error
                    times[name].append(1000 * (asyncio.get_running_loop().time() - start))
        return times

    for count in (10, 10_000):
        heading(f"MCP over stdio, {count:,} todos")
        for name, spent in asyncio.run(session(states.get("todos", count))).items():
            figure(name, statistics.median(spent), "ms")


def python(states):
    for count in (100, 10_000):
        heading(f"Python API, {count:,} todos")
        ctx, is_small = Context(cwd=states.get("todos", count)), count == 100
        figure(
            "a decision",
            medians({"": partial(timed, quota.should_run, ctx)}, 200)[""],
            "ms",
            1 if is_small else None,
        )
        spent, rounds = 0, 500 if is_small else 100
        for _ in range(rounds):
            spent += timed(turn, ctx)
            todo.add(ctx, f"Refill {next(serial)}")
        figure("durable whole turns", 1000 * rounds / spent, "a second", at_least=200 if is_small else None)


def driver(states):
    heading("The driver")
    agent = f"{shlex.quote(LOOPX)} settle --outcome done"

    def drive(turns):
        project = states.get("todos", 10)
        add_todos(Context(cwd=project), 30, prefix="more")
        return timed(loopx, f"run --max-turns {turns} --agent-cmd {shlex.quote(agent)}", project)

    def agent_alone():
        project = states.get("todos", 10)
        quota.should_run(Context(cwd=project), begin_turn=True)
        return timed(run, agent, project, shell=True)

    times = medians({"few": partial(drive, 1), "many": partial(drive, 21), "agent": agent_alone}, 5)
    figure(
        "added to a turn, beyond the agent's own time",
        (times["many"] - times["few"]) / 20 - times["agent"],
        "ms",
        50,
    )
    project = states.get("todos", 10)
    loopx("gate ask Wait? --global", project)
    idle = partial(
        timed, run, [sys.executable, "-m", "loopx", "run", "--once", "--agent-cmd", "true"], project
    )
    ratio(
        medians({**FLOORS, "run --once, with nothing to do": idle}),
        "run --once, with nothing to do",
        "write floor",
    )
