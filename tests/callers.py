"""The three ways in which a caller is an agent."""

import os
import shlex
from contextlib import chdir
from unittest import mock

from loopx.commands import Context, LoopxError
from loopx.runtime import binding
from tests.world import Reply

WAYS = ("driven", "mcp", "thread")
THREAD = "the-agents-thread"


class Agent:
    """Runs command lines as an agent. One that is driven has the turn that `begin` last opened for it."""

    def __init__(self, world, way="driven"):
        self.world, self.way, self.turn_id = world, way, "never-opened"
        if way == "thread":
            world("bind-agent-thread --thread-id", THREAD)

    def begin(self, options=""):
        if self.way != "driven":
            return self(f"quota should-run --begin-turn {options}")
        packet = self.world.begin(options)
        if packet["turn"]:
            self.turn_id = packet["turn"]["turn_instance_id"]
        return packet

    def attempt(self, line, *more):
        if self.way == "driven":
            return self.world.attempt(line, *more, LOOPX_TURN_ID=self.turn_id, LOOPX_AGENT_ID="default")
        if self.way == "thread":
            return self.world.attempt(line, *more, CODEX_THREAD_ID=THREAD)
        words = [*shlex.split(line.removeprefix("loopx ")), *map(str, more)]
        with chdir(self.world.project), mock.patch.dict(os.environ, self.world.environment()):
            try:
                return Reply(binding.execute(Context(via="mcp"), binding.bind(words)))
            except LoopxError as error:
                return Reply(ok=False, error=error.as_json())

    def __call__(self, line, *more):
        reply = self.attempt(line, *more)
        assert reply["ok"], reply
        return reply
