import subprocess
import sys
from unittest import mock

import pytest

from loopx.episode import LongMemory

WRITER = """
import sys
from loopx.episode import LongMemory

memory = LongMemory(sys.argv[1], cap=1000)
print(flush=True)
sys.stdin.read()
for _ in range(15):
    memory.record("c", "shared", 1).record("c", sys.argv[2], -1).save()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory.json"


def test_an_item_keeps_its_last_episode_and_why(path):
    memory = LongMemory(path).begin("first").record(("customer", 17), ("tool", "ping"), 9, why="solved")
    memory.begin("second").save()
    assert dict(LongMemory(path).items(["customer", 17])) == {
        '["tool", "ping"]': {"score": 4.0, "n": 1, "last": "first", "why": "solved"}
    }


def test_forgetting_a_key_a_context_or_everything(path):
    memory = LongMemory(path)
    for context, key in [("a", "x"), ("a", "y"), ("a", "z"), ("ax", ""), ("b", "x")]:
        memory.record(context, key, 1)
    with pytest.raises(ValueError):
        memory.forget(key="x")
    assert (memory.forget("a", "x"), memory.forget("a", "x"), memory.forget("a")) == (1, 0, 2)
    assert LongMemory(memory.save().path).scores("ax") == {"": 1}
    assert memory.forget() == 2


def test_two_writers_keep_each_others_outcomes_and_their_own_episodes(path):
    one, other = LongMemory(path, decay=0.5), LongMemory(path, decay=0.5)
    one.begin("one").record("c", "early", 1).save()
    other.begin("other").record("c", "theirs", 1).save()
    one.record("c", "late", 1).save().save()
    found = {key: (item["score"], item["last"]) for key, item in LongMemory(path, decay=0.5).items("c")}
    assert found == {"early": (0.5, "one"), "theirs": (1, "other"), "late": (1, "one")}


def test_concurrent_processes_lose_nothing_and_a_reader_never_sees_half_a_file(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, name], **pipes) for name in "wxyz"]
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:  # all have loaded the empty memory; now they start together
        writer.stdin.close()
    while any(writer.poll() is None for writer in writers):
        assert sum(LongMemory(path).scores("c").values()) == 0
    assert [writer.returncode for writer in writers] == [0] * 4
    assert LongMemory(path).scores("c") == {"shared": 60, **dict.fromkeys("wxyz", -15)}


def test_a_failed_save_harms_nothing_and_can_be_repeated(path):
    memory = LongMemory(path).record("c", "k", 1).save().record("c", "k", 1)
    with mock.patch("os.fsync", side_effect=OSError("full")), pytest.raises(OSError):
        memory.save()
    assert LongMemory(path).scores("c") == {"k": 1}
    memory.save()
    assert LongMemory(path).scores("c") == {"k": 2}


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}', '{"format": 2, "rows": {}}'])
def test_another_kind_of_file_is_never_overwritten(path, content):
    memory = LongMemory(path).record("c", "k", 1)
    path.write_text(content)
    for attempt in (memory.save, lambda: LongMemory(path)):
        with pytest.raises(ValueError):
            attempt()
    assert path.read_text() == content


def test_bad_settings_and_outcomes_are_refused():
    memory = LongMemory()
    for attempt in (
        lambda: LongMemory(decay=1.5),
        lambda: LongMemory(cap=0),
        lambda: memory.record("c", "k", float("nan")),
        memory.save,
    ):
        with pytest.raises(ValueError):
            attempt()
    assert memory.scores("c") == {}
