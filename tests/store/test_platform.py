"""Windows' differences, simulated on this platform. No test here runs on Windows itself."""

import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from loopx.commands import Context, todo
from loopx.errors import LoopxError
from tests.store.harness import assert_sound, checkpoint_often, forget, play_turns, report

LIKE_WINDOWS = """
import os, signal, sys
{first}
sys.modules["fcntl"] = sys.modules["termios"] = sys.modules["pwd"] = sys.modules["resource"] = None
del os.killpg, os.setsid, os.getpgid, os.fork, os.getuid, signal.SIGHUP
from loopx.cli.main import main
main()
"""


def like_windows(world, *words, native_lock=True):
    """filelock has a lock of its own for Windows; imported first, its lock for Unix stands in for that."""
    program = LIKE_WINDOWS.format(first="import filelock" if native_lock else "")
    env = world.environment(PYTHONIOENCODING="cp1252", PYTHONUTF8="0")
    done = subprocess.run(
        [sys.executable, "-c", program, *words], cwd=world.project, env=env, capture_output=True
    )
    assert b"Traceback" not in done.stderr
    return done.returncode, done.stdout


def test_a_turn_works_without_fcntl_process_groups_or_a_utf8_console(bare):
    text = "写测试 \U0001f600"
    for words in (
        ["init", "--objective", text, "--format", "text"],
        ["todo", "add", text, "--verify", "echo checked"],
        ["quota", "should-run", "--begin-turn", "--format", "text"],
        ["status", "--format", "text"],
        ["settle", "--outcome", "done", "--evidence", text],
        ["doctor", "--repair", "--format", "text"],
    ):
        status, output = like_windows(bare, *words)
        assert (status, bool(output)) == (0, True), (words, output)
    assert text.encode() in like_windows(bare, "todo", "show", "todo-1")[1]
    assert bare.used()["turns"] == 1


def test_a_slow_check_is_ended_without_process_groups(world):
    world("goal set --check-timeout 0.2s")
    world.add("Work", "--todo-id slow --verify 'exec sleep 120'")
    status, output = like_windows(world, "todo", "complete", "slow")
    assert (status, b"timed out" in output) == (1, True), output


def test_with_no_lock_at_all_reads_work_and_nothing_is_written(world):
    before = world.journal.read_bytes()
    assert like_windows(world, "status", native_lock=False)[0] == 0
    status, output = like_windows(world, "todo", "add", "Work", native_lock=False)
    assert (status, b"storage_error" in output) == (1, True)
    assert world.journal.read_bytes() == before


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_where_the_filesystem_cannot_lock_nothing_is_written(world, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    world.add("First")
    before = world.files()
    monkeypatch.setattr(fcntl, "flock", refuse)
    for line in ("todo add Work", "goal create Other", "doctor --repair"):
        reply = world.attempt(line)
        assert (reply.code, "lock" in reply["error"]["message"]) == ("storage_error", True)
    assert world("status")["ok"]
    assert world.files() == before


def test_the_lock_files_outlive_every_command(world, tmp_path):
    world.add("First")
    locks = list(world.project.rglob("*lock"))
    for number, path in enumerate(locks):
        os.link(path, tmp_path / str(number))  # so that no new file can get the same inode
    world.turn()
    world.journal.write_bytes(b"noise\n")
    (world.project / ".loopx/loopx-state.json").unlink()
    world("doctor --repair --accept-loss")
    world("goal create Other")
    assert [path.samefile(tmp_path / str(number)) for number, path in enumerate(locks)] == [True, True]


def test_a_lock_file_removed_while_in_use_costs_no_commit(world):
    with Context(cwd=world.project).write() as tx:
        world.journal.with_name("lock").unlink()
        todo.add(Context(cwd=world.project), "Acknowledged")
        with pytest.raises(LoopxError) as refusal:
            tx.commit("late", text="would overwrite it")
    assert refusal.value.code == "busy"
    assert world("todo list")["total"] == 1


@pytest.mark.parametrize("held", ["checkpoint.jsonl", "index-"])
def test_a_file_that_a_reader_holds_open_fails_no_command_and_nothing_piles_up(world, monkeypatch, held):
    checkpoint_often(monkeypatch)
    play_turns(world, 2)
    open_files = list(world.journal.parent.glob(f"{held}*"))

    def sharing_violation(real):
        def call(*paths):
            if Path(paths[-1]) in open_files:
                raise PermissionError(errno.EACCES, "Access is denied")
            real(*paths)

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "remove"):
            patch.setattr(os, name, sharing_violation(getattr(os, name)))
        for number in range(2, 16):
            forget()
            play_turns(world, 1, first=number)
        names = [path.name for path in world.journal.parent.iterdir()]
        assert len(names) <= 10, names
        assert not any(name.endswith("-new") for name in names)
        assert world(report(3))["replayed"]
    play_turns(world, 1, first=16)
    assert world.used()["turns"] == 17
    assert_sound(world)
