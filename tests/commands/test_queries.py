"""Queries change nothing: not on disk, and not in the goal that a long-lived process keeps in memory."""

import subprocess
import sys

import pytest

from loopx.commands import Context
from loopx.control_plane.interpreters.admission import admit
from loopx.control_plane.interpreters.derived_gates import foreseen_gates
from loopx.control_plane.model.verdict import Request
from tests import every_command

QUERIES = [
    "quota should-run",
    "quota should-run --agent-id bob --codex-app --close-when-finished",
    "quota status",
    "quota plan",
    "explain --todo-id todo-3",
    "explain --turn-instance-id turn-1",
    "status",
    "gate list --all",
    "goal list",
    "goal show",
    "todo list --status all",
    "todo show todo-3",
    "monitor list",
    "inbox list",
    "episode show",
    "memory scores",
    "history",
    "evidence",
    "replay",
    "doctor",
]


@pytest.fixture
def overdue(world):
    """A full goal whose open turn has expired. Finishing that turn would open a gate."""
    every_command.fill(world)
    world("goal set --todo-turn-limit 1")
    world.wait(hours=1)
    return world


def test_queries_write_nothing_and_give_the_same_answers_in_any_order(overdue):
    def answer(line):
        reply = overdue(line)
        reply.pop("next_effect", None)  # it proposes a random id for the next turn
        return reply

    before = overdue.files()
    forward = [answer(line) for line in QUERIES]
    assert [answer(line) for line in reversed(QUERIES)] == forward[::-1]
    assert overdue.files() == before


def test_deciding_and_foreseeing_leave_the_draft_alone(overdue):
    with Context(cwd=overdue.project, now=overdue.now.isoformat()).read() as tx:
        assert admit(tx.state, Request("default"), tx.now).displaced
        assert "turn_limit" in [gate.cause for gate in foreseen_gates(tx.state, tx.now).gates.values()]
        assert (bool(tx.state.changes), list(tx.state.turns)) == (False, ["turn-1"])


@pytest.mark.parametrize("name", every_command.SELF_CONTAINED)
def test_a_dry_run_writes_nothing_and_leaves_no_trace_in_memory(world, name):
    every_command.fill(world)
    line = every_command.example(world, name)
    before = world.files(), world("status")
    world(line, "--dry-run")
    assert (world.files(), world("status")) == before


LIST_MODULES = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
# Beyond what `import orjson` brings. Each of these is small; one more needs a measurement.
ALLOWED_LIBRARIES = {"math", "bisect", "fnmatch", "gc", "graphlib", "shlex", "typing", "zlib"}
MOST_OWN_MODULES = 90


def modules_after(world, code):
    argv = [sys.executable, "-c", LIST_MODULES + code]
    done = subprocess.run(argv, cwd=world.project, env=world.environment(), capture_output=True, check=True)
    return set(done.stderr.decode().split())


def test_should_run_imports_little(world):
    every_command.fill(world)
    ask = "from loopx.cli.main import invoke; sys.exit(invoke(['quota', 'should-run', '--agent-id', 'bob']))"
    added = modules_after(world, ask) - modules_after(world, "import orjson, re")
    own = {name for name in added if name.split(".")[0] == "loopx"}
    assert {name.split(".")[0].lstrip("_") for name in added - own} <= ALLOWED_LIBRARIES
    assert "loopx.commands.quota" in own
    assert len(own) <= MOST_OWN_MODULES
    assert not own & {"loopx.control_plane.shapes", "loopx.runtime.results"}
    assert not {name.split(".")[1] for name in own - {"loopx"}} & {"hosts", "backlog", "workspace"}
    assert {name for name in own if name.startswith("loopx.agents.")} <= {"loopx.agents.catalog"}
