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
from loopx.commands import Context, lesson, monitor, quota, todo
from loopx.hosts.hooks import HANDLERS
from loopx.hosts.mcp_server import READ_ONLY, TOOLS
from loopx.runtime import catalog
from loopx.runtime.binding import COMMON, bind
from scripts.benchmarks import landing, runners, timing
from scripts.benchmarks.states import add_todos, serial, turn
from scripts.benchmarks.timing import FLOORS, LOOPX, figure, heading, loopx, medians, ratio, run, timed

ELSEWHERE = {"run", "hook", "mcp", "demo", "plan draft", "diff", "revert", "chat sync"}
LOCK_WITHOUT_A_CHANGE = {"memory forget", "settings accept"}  # in their examples
GEMINIS = ("BeforeTool", "AfterTool", "AfterAgent")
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


def _on_a_fresh_copy(states, count, name, measure):
    project = states.get("busy", count)
    (project / "PLAN.md").write_text("".join(f"- [ ] Item {n}\n" for n in range(count)))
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
    heading("Every command, JSON, 10 todos: as a process, and [as a Python call]; then with 10,000 todos")
    for name in (name for name in catalog.COMMANDS if name not in ELSEWHERE):
        in_python = [_on_a_fresh_copy(states, 10, name, _through_python) for _ in range(3)]
        floor = "write floor" if in_python[0][1] or name in LOCK_WITHOUT_A_CHANGE else "read floor"
        label = f"{name} [{statistics.median(spent for spent, _ in in_python):.1f} ms]"

        def as_process(count, name=name):
            return _on_a_fresh_copy(states, count, name, partial(timed, loopx))[0]

        times = medians({floor: FLOORS[floor], label: partial(as_process, 10)})
        ratio(times, label, floor, 2)
        ratio({**times, "  large": as_process(10_000)}, "  large", floor)


def branch_commands(states):
    for count in (0, 20_000):
        heading(f"Commands on a goal with 21 landed todos, and {count:,} more files")
        project = landing.through_loopx(states, landing.INSTANT, more_files=landing.many_files(count)).project
        run_there = partial(
            timed, loopx, cwd=project, env={**os.environ, "HOME": str(project.parent / "home")}
        )
        last = todo.list_(Context(cwd=project), status="done")["todos"][0]["todo_id"]
        lines = ("diff", f"diff {last}", "log", "log 1", "report", "report --html report.html", "status")
        times = medians({**FLOORS, **{line: partial(run_there, line) for line in lines}})
        times["revert"] = run_there(f"revert {last}")
        for line in (*lines, "revert"):
            ratio(times, line, "read floor")


def hooks(states):
    def hook(project, event, output, session="bound"):
        payload = {
            "session_id": session,
            "hook_event_name": event,
            "tool_name": "run_shell_command" if event in GEMINIS else "Bash",
            "tool_input": {"command": f"pytest -k case{next(serial)}"},
            "tool_response": {"stdout": output},
        }
        later = {"LOOPX_NOW": f"{2100 + next(serial) % 5000}-01-01T00:00Z"}  # so that Stop blocks
        line = "hook gemini" if event in GEMINIS else "hook claude"
        return timed(loopx, line, project, input=json.dumps(payload).encode(), env=os.environ | later)

    for count, files, lines in ((10, 10, 1), (10_000, 20_000, 25_000)):
        output = "tests/test_grammar.py::test_case PASSED\n" * lines
        heading(f"Hooks: {count:,} todos, {files:,} files in git, {len(output):,} bytes from the tool")
        project = states.get("todos", count)
        runners.new_repository(project, landing.many_files(files), runners.new_home(project / ".loopx/home"))
        loopx("bind-agent-thread --thread-id bound", project)
        measures = {event: partial(hook, project, event, output) for event in HANDLERS}
        times = medians({**FLOORS, **measures, "unbound": partial(hook, project, "PostToolUse", output, "x")})
        for event in HANDLERS:
            ratio(times, event, "write floor", 2 if count == 10 else None)
        ratio(times, "unbound", "read floor", 2 if count == 10 else None)


def _tool_calls(ctx):
    """Every tool with its arguments, in an order that can be repeated."""
    n = next(serial)
    lesson_id = lesson.add(ctx.derive(via="mcp"), f"Old fact {n}")["lesson_id"]
    monitor_id = monitor.add(ctx.derive(via="mcp"), f"Build {n}", watch_only=True)["monitor_id"]
    return {
        "todo_add": {"text": f"More {n}", "todo_id": f"more{n}"},
        "todo_update": {"todo_id": f"more{n}", "text": f"Much more {n}"},
        "todo_show": {"todo_id": f"more{n}"},
        "gate_ask": {"question": f"May agent {n} go on?", "blocks_agent": [f"agent{n}"]},
        "todo_cancel": {"todo_id": f"more{n}"},
        "lesson_add": {"text": f"Fact {n}"},
        "lesson_remove": {"lesson_id": lesson_id},
        "monitor_poll": {"monitor_id": monitor_id, "result": "green"},
        "monitor_remove": {"monitor_id": monitor_id},
        "should_run": {"begin_turn": True},
        "episode_note": {"kind": "act", "key": "ran pytest"},
        "episode_progress": {"reason": f"Test {n} passes"},
        "check": {},
        "settle": {"outcome": "done"},
        "quota_spend": {},
        **{name: {} for name in READ_ONLY if name != "todo_show"},
    }


def mcp(states):
    from mcp import Client, StdioServerParameters

    async def session(project):
        times = {name: [] for name in TOOLS}
        async with Client(StdioServerParameters(command=LOOPX, args=["mcp"], cwd=project)) as client:
            for _ in range(timing.RUNS):
                todo.add(ctx := Context(cwd=project), f"Refill {next(serial)}")
                for name, arguments in _tool_calls(ctx).items():
                    start = asyncio.get_running_loop().time()
                    result = await client.call_tool(name, arguments)
                    times[name].append(1000 * (asyncio.get_running_loop().time() - start))
                    assert not result.is_error, (name, result)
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

    times = medians({"few": partial(drive, 1), "many": partial(drive, 21)}, 5)
    figure("a turn in the tree, whose agent only reports", (times["many"] - times["few"]) / 20, "ms", 50)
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
