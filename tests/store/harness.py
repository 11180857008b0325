"""What the store tests share: real processes, and a reading of the journal that uses none of loopx's code."""

import json
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
import zlib
from collections import Counter
from pathlib import Path

from loopx.runtime import catalog
from loopx.store import files, snapshot

SOAK = os.environ.get("LOOPX_TEST_SOAK") == "1"
PATIENCE_SECONDS = 1800 if SOAK else 180


def size(quick, full):
    return full if SOAK else quick


def forget():
    """Make the next command in this process read the state as a new process would."""
    files._idle.clear()
    if postgres := sys.modules.get("loopx.store.postgres"):
        postgres._idle_ledgers.clear()


def checkpoint_often(monkeypatch, tail_bytes=0):
    monkeypatch.setattr(snapshot, "LONGEST_TAIL_BYTES", tail_bytes)


def until(condition, pause=0.005):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return found


class Child:
    """A function in a process of its own. Forked, so that hundreds of them start in seconds."""

    def __init__(self, function, *arguments):
        for name in ("todo add", "settle", "quota should-run"):
            catalog.load(name)
        __import__("filelock")
        self._answer, self._status = tempfile.TemporaryFile(buffering=0), None  # noqa: SIM115
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if self.pid:
            return
        try:
            forget()
            self._answer.write(json.dumps({"value": function(*arguments)}).encode())
        except BaseException:
            self._answer.write(json.dumps({"error": traceback.format_exc()}).encode())
        finally:
            os._exit(0)

    def has_ended(self):
        if self._status is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._status = os.waitstatus_to_exitcode(ended[1])
        return self._status is not None

    def result(self):
        """What the function returned, or None if the process was killed."""
        until(self.has_ended, 0.001)
        with self._answer as answer:
            answer.seek(0)
            outcome = json.loads(answer.read()) if self._status == 0 else {"value": None}
        assert "error" not in outcome, outcome["error"]
        return outcome["value"]

    def kill(self):
        if not self.has_ended():
            os.kill(self.pid, signal.SIGKILL)
        return None if self._answer.closed else self.result()


class Log:
    """Records that many processes add to, each whole even if its writer is killed."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def add(self, *record):
        with self.path.open("ab", buffering=0) as file:
            file.write(b"\n" + json.dumps(record).encode())

    def read(self, kind):
        records = [json.loads(line) for line in self.path.read_bytes().split(b"\n") if line.endswith(b"]")]
        return [record[1:] for record in records if record[0] == kind]

    @property
    def size(self):
        return self.path.stat().st_size


def sealed(fields):
    body = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()[:-1]
    return body + b',"crc":"%08x"}\n' % zlib.crc32(body)


def parse(data):
    """The whole lines of a journal or an export, each checked against its checksum."""
    commits = []
    for line in data.split(b"\n")[:-1]:
        commits.append(json.loads(line))
        assert commits[-1].pop("crc") == f"{zlib.crc32(line[: line.rindex(b',')]):08x}"
    return commits


def journal(world, goal="g"):
    """A goal's commits, from either store."""
    with tempfile.TemporaryDirectory() as folder:
        world(f"export --goal-id {goal} --output", path := Path(folder, "export"))
        commits = parse(path.read_bytes())[1:]
    assert [commit["rev"] for commit in commits] == list(range(1, len(commits) + 1))
    return commits


def turn_events(commits, event):
    return Counter(one["detail"]["turn_instance_id"] for one in commits if one["event"] == event)


def assert_sound(world):
    forget()
    assert world("doctor")["problems"] == []
    replay = world("replay")
    assert replay["replayed"] == replay["total"]


def import_todos(world, count):
    (world.project / "PLAN.md").write_text("".join(f"- [ ] Item {number}\n" for number in range(count)))
    world("todo import PLAN.md")


def play_turns(world, count, first=0):
    """Turn `t7` finishes todo `w7`."""
    for number in range(first, first + count):
        world(f"todo add 'Work {number}' --todo-id w{number} --priority P0")
        world(f"quota should-run --turn-instance-id t{number}")
        world(report(number))


def report(number):
    return f"settle --turn-instance-id t{number} --outcome done --evidence 'proof {number}' --tokens 10"
