"""`mcp`, with the official client over stdio."""

import asyncio
import json

import pytest

from tests.hosts.support import status_of
from tests.world import LOOPX

mcp = pytest.importorskip("mcp")


def converse(world, conversation):
    async def connect():
        server = mcp.StdioServerParameters(
            command=LOOPX[0], args=[*LOOPX[1:], "mcp"], cwd=world.project, env=world.environment()
        )
        async with mcp.Client(server) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                reply = json.loads(result.content[0].text)
                assert result.is_error != reply["ok"]
                return reply

            await conversation(call, (await client.list_tools()).tools)

    asyncio.run(asyncio.wait_for(connect(), 120))


def test_a_client_completes_a_turn(world):
    world.add("a", "--verify 'echo noise on stdout; test -f out'")

    async def conversation(call, tools):
        assert len(tools) <= 24
        assert all(tool.description for tool in tools)
        assert next(tool for tool in tools if tool.name == "settle").input_schema["required"] == ["outcome"]
        packet = await call("should_run", begin_turn=True)
        assert packet["selected_todo"]["todo_id"] == "todo-1"
        assert (await call("settle", outcome="done"))["error"]["code"] == "validation_failed"
        (world.project / "out").touch()
        replies = [await call("settle", outcome="done", evidence="made", tokens=5) for _ in range(2)]
        assert [reply["replayed"] for reply in replies] == [False, True]
        assert (await call("gate_ask", question="More?", whole_goal=True))["gate_id"]

    converse(world, conversation)
    assert (status_of(world, "todo-1"), world.used()["turns"], world.used()["tokens"]) == ("done", 1, 5)


def test_owner_actions_and_bad_arguments_are_refused_and_change_nothing(world):
    world("todo add theirs --verify 'touch ran'", LOOPX_TURN_ID="earlier")
    world.add("checked", "--verify false")
    world.begin()
    before = world.files()
    refusals = [
        ("permission_denied", "settle", {"outcome": "done"}),
        ("permission_denied", "todo_add", {"text": "b", "verify": "touch ran"}),
        ("permission_denied", "todo_update", {"todo_id": "todo-2", "verify": "true"}),
        ("permission_denied", "todo_update", {"todo_id": "todo-2", "clear": ["verify"]}),
        ("permission_denied", "todo_cancel", {"todo_id": "todo-2"}),
        ("usage", "todo_cancel", {"todo_id": "todo-2", "as_owner": True}),
        ("usage", "gate_answer", {}),
        ("usage", "todo_add", {}),
        ("usage", "todo_add", {"text": ["b"]}),
        ("usage", "todo_add", {"text": "b", "priorty": "P0"}),
        ("usage", "should_run", {"goal_id": "../g"}),
    ]

    async def conversation(call, tools):
        for code, tool, arguments in refusals:
            assert (await call(tool, **arguments))["error"]["code"] == code, arguments

    converse(world, conversation)
    assert world.files() == before
