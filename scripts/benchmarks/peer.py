"""The original LoopX, run as a black box beside this one."""

import json
import os
import shlex
import signal
import sys
from contextlib import suppress
from functools import partial

from scripts.benchmarks.plans import chained_turn
from scripts.benchmarks.scale import whole_turn
from scripts.benchmarks.states import serial
from scripts.benchmarks.timing import figure, heading, loopx, medians, run, timed

TURNS = 4  # after the warm-up; the original demands a replan after six
ASK = "quota should-run --agent-id a --codex-app"
PROGRESS = (
    "--classification progress --delivery-batch-scale implementation --delivery-outcome outcome_progress "
    "--delivery-boundary in_flight_continuation"
)


def compare(states, program):
    home, project = states.folder / "peer-home", states.folder / "peer-project"
    home.mkdir(), project.mkdir()
    if not program:
        run([sys.executable, "-m", "venv", home / "venv"])
        run([home / "venv/bin/pip", "install", "--quiet", "loopx==2.1.1"])
    program = os.path.abspath(program or home / "venv/bin/loopx")
    quiet = {"LOOPX_USAGE_PING": "0", "DO_NOT_TRACK": "1"}
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home), **quiet}

    def original(line):
        return run(
            [program, "--format", "json", *shlex.split(line), "--goal-id", "g"], project, env=environment
        )

    try:
        commit = "git -c user.name=bench -c user.email=bench@example.org commit -q --allow-empty -m Start"
        run(f"git init -q && {commit}", project, shell=True, env=environment)
        original("bootstrap --project . --objective Bench")
        original("register-agent --agent-id a --execute")
        added = [original(f"todo add --role agent --text 'Item {n}' --claimed-by a") for n in range(10)]
        _report(states, original, json.loads(added[0])["todo_id"])
    finally:
        for note in home.glob(
            "loopx-effect-runtime-*/runtime-*.json"
        ):  # the Node helper that it leaves running
            with suppress(ProcessLookupError):
                os.kill(json.loads(note.read_text())["pid"], signal.SIGTERM)


def _report(states, original, todo_id):
    ours, chained = states.get("todos", 10), states.get("todos", 10)
    loopx("quota should-run --begin-turn", chained)

    def original_turn():
        turn = f"--agent-id a --todo-id {todo_id} --turn-instance-id T{next(serial)}"
        lines = (
            f"quota should-run --codex-app {turn}",
            f"refresh-state {turn} {PROGRESS}",
            f"quota spend-slot {turn} --execute",
        )
        return sum(timed(original, line) for line in lines)

    heading("Against the original LoopX, 10 todos")
    sizes = len(original(ASK)), len(loopx(ASK, ours))
    times = medians(
        {
            "their should-run": partial(timed, original, ASK),
            "our should-run": partial(timed, loopx, ASK, ours),
            "our status, as text": partial(timed, loopx, "status --format text", ours),
        }
    )
    turns = {
        "their whole turn": original_turn,
        "our turn in two commands": partial(whole_turn, ours),
        "our turn in one command": partial(chained_turn, chained),
    }
    times |= medians(turns, TURNS)
    for name, spent in times.items():
        figure(name, spent, "ms")
    figure("their packet", sizes[0], "bytes")
    figure("our packet", sizes[1], "bytes")
    figure("should-run", times["their should-run"] / times["our should-run"], "times faster", at_least=12)
    for name, target in (("our turn in two commands", 10), ("our turn in one command", 25)):
        figure(name, times["their whole turn"] / times[name], "times faster", at_least=target)
    figure("the packet", sizes[0] / sizes[1], "times smaller", at_least=10)
    figure(
        "text status", times["our status, as text"] / times["their should-run"], "of their should-run", 0.4
    )
