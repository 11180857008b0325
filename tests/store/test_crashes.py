"""Every mutating command is killed, or meets a full disk, at each of its write points; then it is repeated.

The clock is fixed, so an undisturbed run of the same command says exactly what the journal must hold.
"""

import os
import resource
import shutil
import signal
import stat
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from loopx.runtime.catalog import COMMANDS
from tests.postgres_server import sql
from tests.store.faults import copy_of, full_from, killed_at, rewinder, write_points
from tests.store.format_1 import load
from tests.store.harness import SOAK, Child, assert_sound, checkpoint_often, forget, parse, play_turns
from tests.world import World

REPORT = "--agent-id busy --turn-instance-id open --outcome done --evidence ok --next-todo More --tokens 5"
MUTATING = {
    "init": "--objective New --goal-id h",
    "goal create": "New --goal-id h",
    "restore": "h.loopx.jsonl",
    "doctor": "--repair",
    "goal set": "--max-turns 9",
    "goal pause": "",
    "goal resume": "",
    "goal close": "",
    "goal reopen": "",
    "goal move": "",
    "todo add": "New",
    "todo import": "PLAN.md",
    "plan sync": "PLAN.md",
    "lesson add": "New",
    "lesson remove": "lesson-1",
    "todo update": "free --priority P1",
    "todo complete": "free",
    "todo cancel": "free",
    "todo reopen": "w0",
    "quota should-run": "--turn-instance-id new",
    "quota spend": "--agent-id half --turn-instance-id half",
    "quota void": "--turn-instance-id t0",
    "quota cooldown": "--until 2031-01-01T00:00:00Z",
    "settle": REPORT,
    "refresh-state": REPORT,
    "task-lease acquire": "free --idempotency-key k",
    "task-lease renew": "leased --agent-id holder --ttl 2h --idempotency-key k",
    "task-lease release": "leased --agent-id holder --idempotency-key k",
    "task-lease transfer": "leased --agent-id holder --to other --idempotency-key k",
    "gate ask": "Sure? --blocks free",
    "gate answer": "gate-1 --approve",
    "monitor add": "Other --cadence 5m",
    "monitor poll": "monitor-1 --result red",
    "monitor remove": "monitor-1",
    "inbox send": "Hello --message-id m",
    "notify": "",
    "scheduler ack": "--reset-token {token} --applied-rrule FREQ=MINUTELY;INTERVAL=30",
    "scheduler fail": "--reset-token {token}",
    "bind-agent-thread": "--thread-id thread",
    "episode note": "act tried --todo-id free",
    "episode progress": "moved --todo-id free",
    "episode set": "failing 3 --todo-id free",
    "episode choose": "--option a --option b --proposal a --rule b --todo-id free",
    "memory record": "goal other --outcome 1",
    "memory forget": "goal",
}
FIRST = {"lesson remove": "lesson add Old", "goal resume": "goal pause", "goal reopen": "goal close"}
# Each call of these is an event of its own, so a repeat after the commit is a second one.
COUNTED_EACH_TIME = ("episode ", "memory record", "monitor poll")
# These only read the state, or write to it through the commands above.
OTHERS = {
    *(name for name in COMMANDS if name.endswith((" list", " show", "status", " scores", " plan"))),
    *("log", "report", "history", "evidence", "explain", "replay", "export", "schema", "heartbeat-prompt"),
    *("run", "hook", "mcp", "demo", "install", "uninstall", "check", "settings accept", "plan draft"),
    *("diff", "revert"),  # they need a branch; see tests/landing
    "chat sync",  # tests/chat kills it at each write
}
# In the quick run, only these also write a checkpoint with every commit.
WITH_CHECKPOINTS = ("settle", "quota should-run", "todo complete")
QUICK_ON_POSTGRES = ("settle", "quota should-run", "restore", "doctor")  # one for each way to write there


def journals(world):
    if url := world.env.get("LOOPX_STORE"):
        rows = sql(url, "SELECT goal_id, line FROM loopx_journal ORDER BY goal_id, revision")
        return [(goal, commit) for goal, line in rows for commit in parse(line)]
    paths = world.project.glob(".loopx/goals/[!.]*/journal.jsonl")
    return [(path.parent.name, commit) for path in sorted(paths) for commit in parse(path.read_bytes())]


def try_every_point(original, line, *, counts_twice=False):
    rewind, on_files = rewinder(original), "LOOPX_STORE" not in original.env
    clean = rewind()
    before = journals(clean)
    points = write_points(clean, line)
    once = journals(clean)
    clean(line)
    twice = journals(clean)
    assert counts_twice or twice == once
    assert ("after fsync" if on_files else "after COMMIT") in points
    for fault in (killed_at, full_from):
        for point, name in enumerate(points):
            if fault is full_from and name.startswith("after"):
                continue
            world = rewind()
            acknowledged = fault(point, world, line)
            left = journals(world)
            assert left == once[: max(len(before), len(left))], (fault, point, name)
            assert left == once or not acknowledged
            if left:
                assert world("doctor")["ok"]
            world(line)
            assert journals(world) == (twice if left == once else once), (fault, point, name)
            forget()
            assert world("doctor")["ok"]
            if on_files:
                assert (world.project / ".loopx/.gitignore").read_text() == "*\n"
    if SOAK:
        print(f"\n{len(points)} write points")


@pytest.fixture(scope="module")
def busy_project(tmp_path_factory):
    """A goal with something for every command to act on."""
    with mock.patch.dict(os.environ, {"PATH": os.defpath}, clear=True):
        other = World(tmp_path_factory.mktemp("other"))
        world = World(tmp_path_factory.mktemp("busy") / "project")
        other("init --objective Other --goal-id h")
        play_turns(other, 1)
        other("export --output", world.project / "h.loopx.jsonl")
        world("init --objective Ship --goal-id g")
        play_turns(world, 1)
        world("doctor --repair")
        shutil.rmtree(world.project / ".loopx/backups")
        for name in ("one", "two", "free", "leased", "gated"):
            world(f"todo add {name} --todo-id {name}")
        world.ask("--agent-id busy --turn-instance-id open")
        world.ask("--agent-id half --turn-instance-id half")
        world("refresh-state --agent-id half --outcome done")
        world("task-lease acquire leased --agent-id holder")
        world("gate ask May? --blocks gated")
        world("monitor add Watch --cadence 1h")
        world("memory record goal tried --outcome -1")
        (world.project / "PLAN.md").write_text("- [ ] Parent\n  - [ ] Child\n- [x] Done\n")
        world("export")
    return world.project


def test_every_command_is_accounted_for():
    assert set(COMMANDS) == set(MUTATING) | OTHERS


@pytest.mark.soak
@pytest.mark.parametrize(
    ("store", "name"),
    [
        *(("files", name) for name in MUTATING),
        *(("postgres", name) for name in MUTATING if SOAK or name in QUICK_ON_POSTGRES),
    ],
)
def test_a_fault_at_every_write_point_then_a_retry(busy_project, tmp_path, monkeypatch, request, store, name):
    world = copy_of(busy_project, tmp_path / "project")
    if store == "postgres":
        world.env["LOOPX_STORE"] = request.getfixturevalue("database")
        world("restore g.loopx.jsonl")
    if SOAK or name in WITH_CHECKPOINTS:
        checkpoint_often(monkeypatch)
    if name in FIRST:
        world(FIRST[name])
    line = f"{name} {MUTATING[name]}".format(token=world.ask()["scheduler_hint"]["reset_token"])
    try_every_point(world, line, counts_twice=name.startswith(COUNTED_EACH_TIME))


def test_a_fault_in_the_very_first_init(any_bare):
    if "LOOPX_STORE" in any_bare.env:
        any_bare("goal list")  # makes the empty tables
    try_every_point(any_bare, "init --objective Ship --goal-id g")


def test_a_fault_between_the_steps_of_a_closeout(any_world):
    any_world.add("Last")
    any_world.ask("--turn-instance-id t")
    try_every_point(any_world, "settle --turn-instance-id t --outcome done --no-follow-up")


def test_an_interrupted_salvage_can_be_repeated(world):
    play_turns(world, 1)
    world("doctor --repair")
    play_turns(world, 1, first=1)
    shutil.rmtree(world.project / ".loopx/backups")
    world.journal.write_bytes(world.journal.read_bytes().replace(b"Work 0", b"Worm 0"))
    line, rewind = "doctor --repair --accept-loss", rewinder(world)
    points = write_points(rewind(), line)
    for point in range(len(points)):
        copy = rewind()
        killed_at(point, copy, line)
        copy(line)
        assert copy.used()["turns"] == 2, points[point]
        assert world.journal.read_bytes() in copy.files().values()


def test_data_is_synced_before_it_is_named_or_acknowledged(bare, monkeypatch):
    checkpoint_often(monkeypatch)
    synced, renamed, fsync, replace = {}, [], os.fsync, os.replace

    def is_synced(path):
        status = os.stat(path)
        return synced.get(status.st_ino) == (status.st_size, status.st_mtime_ns)

    def noting(descriptor):
        fsync(descriptor)
        status = os.fstat(descriptor)
        synced[status.st_ino] = (status.st_size, status.st_mtime_ns)

    monkeypatch.setattr(os, "fsync", noting)
    monkeypatch.setattr(os, "replace", lambda old, new: (renamed.append(is_synced(old)), replace(old, new)))
    bare("init --objective Ship --goal-id g")
    assert all(map(is_synced, [bare.journal, *bare.journal.parents[:4]]))
    for line in ("todo add Work", "quota should-run --begin-turn", "settle --outcome done"):
        bare(line)
        assert is_synced(bare.journal)
    assert renamed
    assert all(renamed)


def test_a_short_write_by_the_kernel_is_taken_back(world):
    before = world.journal.read_bytes()

    def add():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 500,) * 2)
        return world.attempt("todo add", "x" * 2000).code

    assert Child(add).result() == "storage_error"
    assert world.journal.read_bytes() == before
    assert world("todo add", "x" * 2000)["added"]
    assert_sound(world)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_read_only_directory_is_read_and_refuses_writes(is_old):
    reads = ["status", "quota should-run", "todo list --status all", "history", "doctor", "replay"]
    writes = ["todo add More", "quota should-run --begin-turn", "goal create Other", "doctor --repair"]

    def unprivileged():
        os.chdir(world.project)
        if os.geteuid() == 0:  # root writes anywhere
            os.setuid(65534)
        return [world.attempt(line).get("error", {}).get("code") for line in reads + writes]

    with tempfile.TemporaryDirectory() as folder:
        world = World(folder)
        if is_old:
            load(world)
        else:
            world("init --objective Ship --goal-id g")
            play_turns(world, 1)
        with tempfile.TemporaryDirectory() as other:
            warm = copy_of(folder, other)
            for line in reads + writes:  # another user may be unable to read the modules
                warm(f"--goal-id {'new' if 'create' in line else 'g'} {line}")
        before, paths = world.files(), [Path(folder), *Path(folder).rglob("*")]
        for path in paths:
            path.chmod(0o555)
        assert Child(unprivileged).result() == [None] * len(reads) + ["storage_error"] * len(writes)
        assert world.files() == before
        for path in paths:
            path.chmod(stat.S_IRWXU)
        assert world("todo add More")["added"]
