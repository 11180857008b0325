"""The driver carries out its agent's loopx commands."""

import json
import subprocess
import sys
import tracemalloc

import pytest

from loopx.hosts.driver.desk import Desk
from loopx.system import exchange
from tests.hosts.support import (
    COUNT,
    DONE,
    HOLD,
    claude_result,
    fake_host,
    is_alive,
    lines,
    once,
    pid_in,
    posix_only,
    status_of,
    until,
)
from tests.world import World

pytestmark = posix_only


def answer(world, name="answer"):
    return json.loads((world.project / name).read_text())


def test_the_agent_needs_no_store_and_no_variable(any_world):
    any_world.add("a", "--verify 'test -f out'")
    agent = f'env > env; touch out; env -i "$(command -v loopx)" {DONE.removeprefix("loopx")}'
    assert once(any_world, agent)["stopped"] == "goal_closed"
    assert not [line for line in lines(any_world, "env") if line.startswith("LOOPX_STORE")]


@pytest.mark.parametrize(
    "call",
    ['env -i "$(command -v loopx)"', "LOOPX_TURN_ID= loopx", f"LOOPX_TURN_ID= {sys.executable} -m loopx"],
)
def test_its_authority_does_not_hang_on_a_variable(world, call):
    world.add("a")
    once(world, f"{call} goal set --max-turns 999 > answer")
    assert answer(world)["error"]["code"] == "permission_denied"


def test_it_cannot_pass_for_a_peer_or_have_the_driver_write_files(world):
    world.add("a")
    world.add("b", "--claimed-by peer")
    once(world, "loopx todo update todo-2 --clear claimed-by --agent-id peer > one; loopx export > two")
    assert [answer(world, name)["error"]["code"] for name in ("one", "two")] == ["permission_denied"] * 2


def test_the_owners_check_runs_in_the_driver_and_an_agents_own_in_its_shell(world):
    world.add("a", "--verify 'echo ${MARK:-driver} >> ran'")
    mine = "loopx todo add b --verify 'echo ${MARK:-driver} >> ran' && loopx todo complete todo-2"
    once(world, f"export MARK=agent; {mine} && {DONE}")
    # The owner's runs before the turn and for its report. Closing finds the same files, and runs no more.
    assert lines(world, "ran") == ["driver", "agent", "driver"]
    assert status_of(world, "todo-2") == "done"


def test_exit_statuses_help_text_and_usage_errors_come_through(world):
    world.add("a", "--verify false")
    script = f"""{DONE} > refused; echo $? >> statuses; loopx todo add > usage; echo $? >> statuses
        loopx settle --help > help; loopx todo list --format text > text"""
    once(world, script)
    assert lines(world, "statuses") == ["1", "2"]
    assert answer(world, "refused")["failure"]["kind"] == "validation_failed"
    assert "--outcome" in "".join(lines(world, "help"))
    assert lines(world, "text")[0].startswith("[ ] P2 todo-1 a")


def test_check_runs_the_owners_checks_and_settles_nothing(world):
    world("goal set --verify 'echo whole; test -f other'")
    world.add("a", "--verify 'test -f out'")
    once(world, "loopx check > first; touch out other; loopx check > second; loopx settle --outcome progress")
    first, second = answer(world, "first"), answer(world, "second")
    assert [one["passed"] for one in first["checks"] + second["checks"]] == [False, False, True, True]
    assert (first["error"]["code"], first["checks"][1]["output"]) == ("validation_failed", "whole\n")
    assert status_of(world, "todo-1") == "open"


def test_a_request_outlives_its_client_and_a_repeat_joins_it(world):
    world.add("a", "--verify 'test -f out && echo run >> runs && until test -f go; do sleep 0.05; done'")
    world.add("b")  # or the check would run again, before closing
    first = f"touch out; {DONE} & until test -f runs; do sleep 0.05; done; kill $!"
    waiting = 'until test $(ls "$LOOPX_EXCHANGE" | grep -c "request$") = 2; do sleep 0.05; done; sleep 0.3'
    assert once(world, f"{first}; ({waiting}; touch go) & {DONE} > answer")["outcomes"] == {"done": 1}
    assert (lines(world, "runs"), answer(world)["ok"]) == (["run"], True)


def test_a_report_is_carried_out_although_its_agent_has_gone(world):
    world.add("a", "--verify 'test -f out && touch checking && sleep 1'")
    summary = once(world, f"touch out; {DONE} & until test -f checking; do sleep 0.05; done")
    assert summary["outcomes"] == {"done": 1}
    assert world("todo show todo-1")["todo"]["evidence"] == "ok"


def test_time_in_a_check_counts_against_no_limit(world):
    world.add("a", "--verify 'test -f out && sleep 4'")
    assert once(world, f"touch out; {DONE} && touch after", "--timeout 3s --idle-timeout 3s")["turns"] == 1
    assert (world.project / "after").exists()


def test_with_the_driver_dead_the_report_is_kept_and_a_question_is_refused(world, start):
    world.add("a")
    run = start("--agent-cmd", f"{HOLD}; loopx todo list > asked; loopx todo add b; {DONE} > answer")
    pid = pid_in(world)
    run.kill()
    (world.project / "go").touch()
    until(lambda: not is_alive(pid))
    assert (answer(world, "asked")["error"]["code"], answer(world)["ok"]) == ("driver_gone", True)
    assert status_of(world, "todo-1") == "open"
    assert world("run --agent-cmd", f"{COUNT}; {DONE}")["stopped"] == "goal_closed"
    assert (len(lines(world, "started")), world("todo show todo-2")["todo"]["added_by"]) == (1, "agent")


@pytest.mark.parametrize("configured", [{}, {"LOOPX_GOAL_ID": "g"}])
def test_an_mcp_server_that_lost_its_variables_is_still_that_turns_agent(any_world, configured):
    any_world.add("a")
    client = f"""
import asyncio, sys
from mcp import Client, StdioServerParameters
async def main():
    server = StdioServerParameters(command=sys.executable, args=["-m", "loopx", "mcp"], env={configured})
    async with Client(server) as client:
        await client.call_tool("todo_add", dict(text="-b", write_scope=["x", "y"]))
        await client.call_tool("settle", dict(outcome="done", evidence="over MCP"))
asyncio.run(main())"""
    (any_world.project / "client.py").write_text(client)
    assert once(any_world, f"{sys.executable} client.py", "--agent-id ann")["outcomes"] == {"done": 1}
    added = any_world("todo show todo-2")["todo"]
    assert (added["text"], added["write_scopes"], added["added_by"]) == ("-b", ["x", "y"], "agent")


def test_a_host_without_a_shell_cannot_add_a_check_whatever_its_variables_say(world):
    world.add("a")
    fake_host(
        world,
        "claude",
        f"LOOPX_OWNER_CHECKS_ONLY= loopx todo add b --verify x > answer; echo '{claude_result()}'",
    )
    world("run --once --host claude")
    assert answer(world)["error"]["code"] == "permission_denied"


def test_however_it_spells_the_state_it_is_still_an_agent(world, tmp_path):
    world.add("a")
    other = World(tmp_path / "other")
    other("init --objective Other")
    call = f'env -i HOME={world.project} "$(command -v loopx)"'
    once(
        world,
        f"{call} goal set --max-turns 999 --state-dir={other.project}/.loopx > answer; "
        f"{call} {DONE.removeprefix('loopx')} '--state-dir=~/.loopx'",
    )
    assert (answer(world)["error"]["code"], status_of(world, "todo-1")) == ("permission_denied", "done")


def test_the_driver_does_not_read_its_own_input_for_the_agent(world, start):
    world.add("a")
    script = "echo '- [ ] b' | tee more.md | loopx todo import /dev/stdin > answer; loopx todo import more.md"
    run = start("--once --agent-cmd", script, stdin=subprocess.PIPE)
    with run.stdin:  # open and silent, as a terminal is
        run.wait(30)
    assert answer(world)["error"]["code"] == "usage"
    assert [todo["text"] for todo in world("todo list")["todos"]] == ["a", "b"]


def test_what_was_refused_because_the_driver_was_dead_is_not_done_later(world, start):
    world.env["LOOPX_VERIFY_EACH"] = "0"
    world("goal set --verify 'echo ran >> ran'")
    world.add("a")
    world.add("b")
    world("gate ask Wait? --blocks todo-2")
    run = start("--agent-cmd", f"{HOLD}; loopx check > answer; {DONE}")
    pid = pid_in(world)
    run.kill()
    (world.project / "go").touch()
    until(lambda: not is_alive(pid))
    once(world, "true")
    assert (answer(world)["error"]["code"], status_of(world, "todo-1")) == ("driver_gone", "done")
    assert lines(world, "ran") == []


def test_a_result_that_cannot_be_sent_is_an_error_and_no_hang(world, monkeypatch):
    world.add("a")
    monkeypatch.setattr("loopx.hosts.driver.requests._execute", lambda *_: {"ok": True, "path": "\udcff"})
    once(world, "loopx status > answer", "--timeout 10s")
    assert answer(world)["error"]["code"] == "internal_error"


def test_the_desk_keeps_no_answer_that_it_will_not_need(tmp_path):
    desk = Desk(str(tmp_path), lambda _: bytes(1_000_000), lambda: None)
    with desk.serving():
        tracemalloc.start()
        for number in range(40):
            exchange.ask(str(tmp_path), exchange.CommandRequest("", "", [str(number)]))
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert kept < 10_000_000
