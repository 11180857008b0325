"""Release 0.1 itself, taken from this repository's history, beside today's loopx."""

import json
import subprocess
import sys

import pytest

from tests.postgres_server import sql
from tests.store.format_1 import contents, kept_places, load, place
from tests.store.harness import assert_sound, until
from tests.world import ROOT

RELEASE = "cbff3d03c9924036dff9f8a6bd7929815b2e691f"
# A long-lived process that runs a command for each line of its input. When the line ends in "slowly", it
# waits for another line between checking the format and locking the goal.
PROGRAM = """
import sys
from loopx.cli.main import invoke
from loopx.store import files, postgres

def pausing(real):
    def call(*arguments, **options):
        if words[-1] == "slowly" and options.get("lock", True):
            words.append("once")
            print('"paused"', flush=True)
            input()
        return real(*arguments, **options)
    return call

assert files.codec.FORMAT == 1
files._locked = pausing(files._locked)
postgres.PostgresStore._head = pausing(postgres.PostgresStore._head)
for line in sys.stdin:
    words = line.split()
    invoke(["--goal-id", "g", *words])
    sys.stdout.flush()
"""
WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE, "loopx"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy of the project lacks its git history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture
def release(source, any_bare):
    """Starts 0.1 on a state, and gives a function that sends it a line and returns its answer."""
    processes = []

    def start(state):
        env = any_bare.environment(PYTHONPATH=str(source), LOOPX_LOCK_TIMEOUT="3m", **state)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=any_bare.project, env=env, **pipes)
        processes.append(process)

        def ask(line):
            print(line, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        return ask

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_it_is_refused_after_a_migration_and_goes_on_in_the_kept_copy(any_bare, release):
    world = load(any_bare)
    ask = release(place(world))
    assert ask("todo add Before")["added"]
    world.add("New")
    after = contents(place(world))
    for line in ("status", "todo add Late", "doctor --repair"):
        assert ask(line)["error"]["code"] == "state_newer"
    assert ask("settle --agent-id alice --outcome done")["error"]["code"] == "state_newer"

    [kept] = kept_places(world)
    ask = release(kept)
    assert [todo["text"] for todo in ask("todo list")["todos"]] == ["Grammar", "Manual", "Before"]
    assert ask("settle --agent-id alice --outcome done")["ok"]
    assert ask("doctor")["problems"] == []
    assert contents(place(world)) == after


def test_a_write_that_saw_the_old_format_never_follows_a_new_line(any_bare, release, start):
    world, url = load(any_bare), any_bare.env.get("LOOPX_STORE")
    ask = release(place(world))
    assert ask("status")["ok"]  # so that it remembers the goal
    assert ask("todo add slowly") == "paused"
    migrating = start(lambda: world("todo add New", LOOPX_LOCK_TIMEOUT="3m"))
    if url:  # its transaction has begun, so the migration waits for it
        until(lambda: sql(url, WAITING), 0.02)
        assert ask("go on")["added"]
        assert migrating.result()["added"]
    else:
        assert migrating.result()["added"]
        assert ask("go on")["error"]["code"] == "state_newer"
    assert ask("todo add Late")["error"]["code"] == "state_newer"
    added = [todo["text"] for todo in world("todo list")["todos"]][2:]
    assert added == (["slowly", "New"] if url else ["New"])
    assert_sound(world)


def test_a_busy_writer_keeps_what_was_acknowledged_and_ends_up_refused(any_bare, release, start):
    world = load(any_bare)
    ask, acknowledged = release(place(world)), ["Grammar", "Manual", "New"]
    assert ask("status")["ok"]
    migrating = start(lambda: world("todo add New", LOOPX_LOCK_TIMEOUT="3m"))
    while (reply := ask(f"todo add {(text := f'Old{len(acknowledged)}')}"))["ok"]:
        acknowledged.append(text)
        assert len(acknowledged) < 2000
    assert reply["error"]["code"] == "state_newer"
    assert migrating.result()["added"]
    assert sorted(todo["text"] for todo in world("todo list --limit 1000")["todos"]) == sorted(acknowledged)
    assert_sound(world)
