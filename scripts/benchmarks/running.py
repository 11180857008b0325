"""What a live `loopx run` costs: a forwarded command, its journal, and doing nothing."""

import json
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager
from functools import partial

import psutil

from loopx.commands import Context, gate
from scripts.benchmarks import landing
from scripts.benchmarks.plans import with_plan
from scripts.benchmarks.states import add_todos, serial
from scripts.benchmarks.timing import FLOORS, LOOPX, figure, heading, loopx, medians, ratio, run, timed

WATCHED_SECONDS = 10
SILENT = "sh -c 'command -v loopx > shim-$$; exec sleep 1000'"


@contextmanager
def live_run(project, workers, agent_command):
    argv = [LOOPX, "run", "--workers", str(workers), "--agent-cmd", agent_command]
    with subprocess.Popen(argv, cwd=project, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
        try:
            yield psutil.Process(driver.pid)
            assert driver.poll() is None, "the run ended while it was measured"
        finally:
            driver.send_signal(signal.SIGINT)


def _shims(project, count):
    """Waits for so many agents to start, and returns the `loopx` that each was given."""
    deadline = time.monotonic() + 120
    while len(found := [text for path in project.glob("shim-*") if (text := path.read_text())]) < count:
        assert time.monotonic() < deadline, "the agents did not start"
        time.sleep(0.1)
    return [text.strip() for text in found]


def forwarded(states):
    lines = ("todo show t-0", "episode note act tried-{n}", "lesson add 'Fact {n}'", "quota should-run")
    for count in (10, 10_000):
        heading(f"Commands forwarded from a driven agent, {count:,} todos")
        with live_run(project := states.get("todos", count), 1, SILENT):
            [shim] = _shims(project, 1)

            def ask(line, shim=shim, project=project):
                return timed(run, [shim, *shlex.split(line.format(n=next(serial)))], project)

            times = medians({**FLOORS, **{line: partial(ask, line) for line in lines}})
        for line in lines:
            ratio(times, line, "read floor", 1.5)


def journal(states):
    heading("Journal per settled turn")
    project, turns = states.get("turns", 100), 10
    before = _journal(project).stat().st_size
    for _ in range(turns):
        loopx("quota should-run --begin-turn", project)
        loopx("settle --outcome done --evidence '12 tests pass' --tokens 50000 --cost-usd 0.3", project)
    figure("from the command line", (_journal(project).stat().st_size - before) / turns, "bytes", 2500)
    lines = _journal(landing.through_loopx(states, landing.INSTANT).project).read_bytes().splitlines(True)
    begun = [index for index, line in enumerate(lines) if json.loads(line)["event"] == "turn.begun"]
    size = sum(map(len, lines[begun[-1 - turns] : begun[-1]]))
    figure("driven, checked, landed and ticked", size / turns, "bytes", 2500)


def _journal(project):
    return project / ".loopx/goals/g/journal.jsonl"


def idle(states):
    heading(f"A run's share of a core, over {WATCHED_SECONDS} s")
    waiting = {
        "1 worker, waiting": (states.get("todos", 10), 1),
        "8 workers, waiting": (states.get("todos", 10), 8),
        "8 workers, waiting, a plan of 10,000": (with_plan(states, 10_000), 8),
    }
    for name, (project, workers) in waiting.items():
        gate.ask(Context(cwd=project), "Go on?", global_=True)
        with live_run(project, workers, "true") as driver:
            figure(name, _share_of_a_core(driver), "%", 1)
    for workers in (1, 8):
        add_todos(Context(cwd=(project := states.get("todos", 10))), 8, chain=1, prefix="more")
        with live_run(project, workers, SILENT) as driver:
            _shims(project, workers)
            figure(f"{workers} at work, with silent agents", _share_of_a_core(driver), "%")


def _share_of_a_core(driver):
    driver.cpu_percent(3)
    while driver.cpu_percent(1) > 20:  # it is still starting
        pass
    return driver.cpu_percent(WATCHED_SECONDS)
