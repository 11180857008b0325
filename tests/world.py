"""A project with loopx state, driven through the command line: in this process, or as real processes."""

import io
import json
import os
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from loopx.cli.main import invoke

ROOT = Path(__file__).parent.parent
START = datetime(2030, 1, 1, tzinfo=UTC)
LOOPX = [sys.executable, "-m", "loopx"]


class Reply(dict):
    """A command's JSON, with its exit status."""

    status: int

    @property
    def steps(self):
        return self["next_effect"]["ordered_steps"]

    @property
    def kinds(self):
        return [step["kind"] for step in self.steps]

    @property
    def code(self):
        return self["error"]["code"]

    def step(self, kind):
        return next(step for step in self.steps if step["kind"] == kind)


def _reply(output, status):
    reply = Reply(json.loads(output))
    reply.status = status
    assert reply["ok"] == ("error" not in reply) == (status in (0, 3)), reply
    assert reply["ok"] or reply.code != "internal_error", reply
    return reply


def _words(line, more):
    words = shlex.split(line)
    return [*words[words[:1] == ["loopx"] :], *map(str, more)]


class World:
    """`line` is split as a shell would; `more` arguments are passed as they are. Set `now` to None for the
    real clock, and put variables in `env`."""

    def __init__(self, project):
        self.project = Path(project)
        self.project.mkdir(parents=True, exist_ok=True)
        self.now = START
        self.env = {}

    def environment(self, **extra):
        clock = {"LOOPX_NOW": self.now.isoformat()} if self.now else {}
        return {**os.environ, **clock, **self.env, **extra}

    def raw(self, line, *more, **env):
        """(stdout, exit status) of a command run in this process."""
        output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
        with (
            chdir(self.project),
            mock.patch.dict(os.environ, self.environment(**env)),
            redirect_stdout(output),
        ):
            status = invoke(_words(line, more))
        return output.buffer.getvalue().decode(), status

    def attempt(self, line, *more, **env):
        return _reply(*self.raw(line, *more, **env))

    def __call__(self, line, *more, **env):
        """Run a command that must succeed."""
        reply = self.attempt(line, *more, **env)
        assert reply["ok"], reply
        return reply

    def text(self, line, *more, **env):
        return self.raw(f"--format text {line}", *more, **{"COLUMNS": "80", **env})[0]

    def popen(self, line, *more, env=None, **options):
        options = {"stdout": subprocess.PIPE, "cwd": self.project, **options}
        return subprocess.Popen([*LOOPX, *_words(line, more)], env=self.environment(**env or {}), **options)

    def spawn(self, line, *more, **options):
        """Run a command as a real process."""
        return self.collect(self.popen(line, *more, **options))

    @staticmethod
    def collect(process, timeout=120):
        try:
            return _reply(process.communicate(timeout=timeout)[0], process.returncode)
        finally:
            process.kill()

    def wait(self, **duration):
        self.now += timedelta(**duration)

    def later(self, **duration):
        return (self.now + timedelta(**duration)).isoformat().replace("+00:00", "Z")

    def add(self, text, options=""):
        return self(f"todo add {options} --", text)["todo_id"]

    def ask(self, options=""):
        return self(f"quota should-run {options}")

    def begin(self, options=""):
        return self(f"quota should-run --begin-turn {options}")

    def turn(self, outcome="done", options="", agent="default"):
        """A whole turn, which must be offered."""
        packet = self.begin(f"--agent-id {agent}")
        assert packet["should_run"], packet["reason"]
        name = packet["turn"]["turn_instance_id"]
        return self(f"settle --agent-id {agent} --turn-instance-id {name} --outcome {outcome} {options}")

    def used(self):
        return self("quota status")["used"]

    @property
    def journal(self):
        return self.project / ".loopx/goals/g/journal.jsonl"

    def files(self):
        return {path: path.read_bytes() for path in self.project.rglob("*") if path.is_file()}
