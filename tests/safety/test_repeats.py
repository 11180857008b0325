"""Nothing is recorded, done or paid for twice: not after a lost answer, a change or a restart."""

import io
import json
import subprocess
from unittest import mock

import pytest

from tests.callers import THREAD, Agent
from tests.hosts.support import until
from tests.postgres_server import PostgresServer, why_unavailable
from tests.safety.support import git, goal_status, lines_of, needs, tick, todo


@pytest.mark.parametrize(
    ("line", "other"),
    [
        ("episode note act retry", "episode note act other"),
        ("episode progress moved", "episode progress again"),
        ("episode set count 1", "episode set count 2"),
        ("episode choose --option a --option b --proposal a", "episode choose --option a --option c"),
        ("memory record goal retry --outcome 1", "memory record goal retry --outcome 2"),
        ("monitor poll monitor-1 --result red", "monitor poll monitor-1 --result blue"),
    ],
)
def test_a_key_makes_a_repeat_safe(world, line, other):
    world.add("Work")
    world("monitor add CI")
    world("monitor poll monitor-1 --result green")
    first = world(line, "--idempotency-key", "k")
    journal = world.journal.read_bytes()
    assert {**world(line, "--idempotency-key", "k"), "replayed": None} == {**first, "replayed": None}
    assert world.attempt(other, "--idempotency-key", "k").code == "identity_mismatch"
    assert world.journal.read_bytes() == journal


@pytest.mark.parametrize("probe", ["", "--probe 'echo ran >> runs; wc -l < runs'"])
def test_a_printed_poll_can_be_repeated(world, probe):
    world(f"monitor add CI --cadence 1h {probe}")
    for _ in range(2):
        step = world.begin().step("monitor_poll")
        line = step["command"] + "".join(f" {flag} green" for flag in step["needs"])
        assert not world(line)["replayed"]
        journal = world.journal.read_bytes()
        assert world(line)["replayed"]
        assert world.journal.read_bytes() == journal
        world.wait(hours=1)
    assert len(lines_of(world.project / "runs")) == (2 if probe else 0)


def observe(world, text):
    (world.project / "news").write_text(text)
    world.wait(hours=1)
    return world("monitor poll monitor-1")["created"]


def test_a_monitor_has_one_open_follow_up_and_no_change_is_missed(world):
    world("monitor add News --cadence 1h --probe 'cat news'")
    world("gate ask Wait? --global")
    [name] = [name for hour in range(48) for name in observe(world, f"hour {hour}")]
    assert world("monitor list")["monitors"][0]["result"] == "hour 47"
    world("gate answer gate-1 --approve")
    world.begin()
    assert observe(world, "during the turn") == []
    assert world("settle --outcome done")["left_open"]
    world.turn()
    assert todo(world, name)["status"] == "done"
    assert len(observe(world, "afterwards")) == 1


def is_turned_down(world, line, output="1 failed"):
    """Run a call in a bound thread, with the hooks around it."""

    def send(event):
        call = {"tool_name": "Bash", "tool_input": {"command": line}, "tool_response": output}
        payload = json.dumps({"hook_event_name": event, "session_id": THREAD, **call})
        with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(payload.encode()))):
            return world.raw("hook claude")[0]

    if send("PreToolUse"):
        return True
    subprocess.run(["sh", "-c", line], cwd=world.project, check=True)
    send("PostToolUse")
    return False


@pytest.mark.parametrize("has_git", [False, True])
@pytest.mark.parametrize("change", ["by a script", "from outside", "in the output", "none"])
def test_a_call_is_turned_down_only_if_files_and_output_are_unchanged(world, change, has_git):
    if has_git:
        git(world.project, "init", "-q")
    world.add("Work")
    Agent(world, "thread")
    code, answers = world.project / "code.py", []
    code.touch()
    for number in range(5):
        if change == "by a script":
            assert not is_turned_down(world, f"sh <<E\nprintf {number} | dd of=code.py 2>/dev/null\nE")
        if change == "from outside":
            code.write_text(str(number))
        output = f"{9 - number} failed" if change == "in the output" else "1 failed"
        answers.append(is_turned_down(world, "true pytest", output))
    assert answers == ([False, False, False, True, True] if change == "none" else [False] * 5)


@pytest.mark.parametrize("agent_command", ["exit 1", "exit 0"])
def test_a_check_that_failed_once_by_chance_proves_nothing(world, agent_command):
    name = world.add("Work", "--verify 'test -e ../tried || ! touch ../tried'")
    for _ in range(2):
        tick(world, agent_command)
    assert (todo(world, name)["status"], goal_status(world)) == ("open", "active")


def test_another_todos_edits_do_not_prove_a_flaky_check(world):
    name = world.add("Work", "--verify 'test -e ../tried || ! touch ../tried'")
    tick(world, "true")
    (world.project / "other-work").touch()
    tick(world, "true")
    assert todo(world, name)["status"] == "open"


@pytest.mark.parametrize("name", ["INT", "KILL"])
def test_work_that_was_finished_before_an_interrupt_is_recognised(world, name):
    work = world.add("Work", "--verify 'test -f made'")
    agent_command = "echo yes >> ../started; touch made; until [ -e ../go ]; do sleep 0.05; done"
    run = world.popen("run --agent-cmd", agent_command)
    try:
        until((world.project / "made").exists)
        subprocess.run(["kill", f"-{name}", str(run.pid)], check=True)
        run.communicate(timeout=60)
    finally:
        (world.project.parent / "go").touch()
        run.kill()
    until(lambda: tick(world, agent_command)["stopped"] == "goal_closed")
    assert (todo(world, work)["status"], lines_of(world.project.parent / "started")) == ("done", ["yes"])


def test_a_check_that_always_passed_is_put_to_the_owner_after_two_silent_turns(world):
    name = world.add("Work", "--verify true")
    for _ in range(3):
        tick(world, "true")
        world.wait(hours=1)
    [question] = needs(world)
    world(question["command"])
    assert (todo(world, name)["status"], world.used()["turns"]) == ("done", 2)


@pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable()))
def test_a_run_waits_out_a_restart_of_the_database(bare):
    outside = bare.project.parent
    agent_command = (
        "echo yes >> ../started; touch made; until [ -e ../down ]; do sleep 0.05; done; touch ../over"
    )
    with PostgresServer() as server:
        bare.env["LOOPX_STORE"], bare.now = server.new_database(), None
        bare("init --objective Ship --goal-id g")
        bare.add("Work", "--verify 'test -f made'")
        run = bare.popen("run --agent-cmd", agent_command)
        try:
            until((bare.project / "made").exists)
            server.kill()
            (outside / "down").touch()
            until((outside / "over").exists)
            with pytest.raises(subprocess.TimeoutExpired):
                run.wait(4)
            server.start()
            summary = bare.collect(run)
        finally:
            (outside / "down").touch()
            run.kill()
    assert (summary["stopped"], summary["outcomes"]) == ("goal_closed", {"done": 1})
    assert lines_of(outside / "started") == ["yes"]
