"""`run` when it is interrupted or killed, and what the next run makes of that."""

import os
import signal

import pytest

from tests.hosts.support import (
    COUNT,
    DONE,
    HOLD,
    claude_request,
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

pytestmark = posix_only


def kill(world, run):
    """kill -9 once a child holds still. Returns that child's process id."""
    pid = pid_in(world)
    run.kill()
    run.wait()
    return pid


def release(world, pid):
    (world.project / "go").touch()
    until(lambda: not is_alive(pid))


def run_when_free(world, agent, options=""):
    return until(lambda: (summary := once(world, agent, options))["stopped"] != "agent_busy" and summary)


def interruptible():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background inherits it as ignored


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("during", ["check", "agent"])
def test_an_interrupt_cancels_the_turn_and_leaves_nothing_running(world, start, name, during):
    world("todo add a --verify", HOLD if during == "check" else "false")
    run = start("--agent-cmd", HOLD, preexec_fn=interruptible)
    pid = pid_in(world)
    run.send_signal(getattr(signal, name))
    summary = world.collect(run)
    assert (summary.code, summary.status, summary["outcomes"]) == ("interrupted", 130, {"cancelled": 1})
    assert not is_alive(pid)
    assert world.used()["turns"] == 0
    assert world.ask()["should_run"]


def test_an_interrupt_keeps_a_report_that_was_made(world, start):
    world.add("a")
    run = start("--agent-cmd", f"loopx refresh-state --outcome done --evidence ok; {HOLD}")
    pid_in(world)
    run.terminate()
    assert world.collect(run)["outcomes"] == {"done": 1}
    assert world.used()["turns"] == 1


@pytest.mark.parametrize(
    ("check", "goal_check", "agent", "starts", "charged"),
    [
        pytest.param(f"{HOLD}; true", "true", DONE, 1, 1, id="before the agent"),
        pytest.param("true", "true", HOLD, 2, 2, id="before the report"),
        pytest.param("true", "true", f"{HOLD}; {DONE}", 1, 1, id="before the orphan's report"),
        pytest.param("true", "true", f"loopx refresh-state --outcome done; {HOLD}", 1, 1, id="before spend"),
        pytest.param("true", "true", f"{DONE}; {HOLD}", 1, 1, id="after the spend"),
        pytest.param(f"test -f started && {{ {HOLD}; }}", "true", "true", 1, 1, id="in the driver's check"),
        pytest.param("true", HOLD, DONE, 1, 1, id="in the goal's check"),
    ],
)
def test_after_kill_9_the_next_run_goes_on_from_what_was_committed(
    world, start, check, goal_check, agent, starts, charged
):
    world("todo add a --verify", check)
    world("goal set --verify", goal_check)
    release(world, kill(world, start("--agent-cmd", f"{COUNT}; {agent}")))
    assert world("run --max-turns 3 --agent-cmd", f"{COUNT}; {DONE}")["stopped"] == "goal_closed"
    assert (len(lines(world, "started")), world.used()["turns"]) == (starts, charged)
    assert world("quota status")["quota"]["spent_slots"] == charged
    assert world("doctor")["problems"] == []


@pytest.mark.parametrize("options", ["", "--agent-id other", "--workers 2"])
@pytest.mark.parametrize("is_past_its_lease", [False, True])
def test_no_second_agent_starts_on_work_that_an_orphan_holds(world, start, options, is_past_its_lease):
    world.add("a")
    pid = kill(world, start("--agent-cmd", f"{COUNT}; {HOLD}; {DONE}"))
    if is_past_its_lease:
        world.env["LOOPX_NOW"] = "2099-01-01T00:00:00Z"
    assert once(world, COUNT, options)["turns"] == 0
    release(world, pid)
    assert run_when_free(world, COUNT, options)["stopped"] == "goal_closed"
    assert (lines(world, "started"), world.used()["turns"]) == (["default"], 1)


@pytest.mark.parametrize("options", ["", "--agent-id other"])
def test_a_waiting_run_takes_over_when_the_orphan_dies(world, start, options):
    world.add("a")
    pid = kill(world, start("--agent-cmd", HOLD))
    with (world.project / "said").open("w") as said:
        run = start(f"{options} --agent-cmd", DONE, stderr=said)
    until(lambda: "waiting" in "".join(lines(world, "said")))
    os.kill(pid, signal.SIGKILL)
    assert world.collect(run)["stopped"] == "goal_closed"
    assert world.used()["turns"] == 2


@pytest.mark.parametrize("options", ["", "--agent-id other"])
def test_an_orphans_tokens_are_recorded_once(world, start, options):
    world.add("a")
    fake_host(world, "claude", f"{HOLD}; {DONE}; echo '{claude_result(tokens=77, cost=0.5)}'")
    release(world, kill(world, start("--host claude")))
    for _ in range(2):
        run_when_free(world, COUNT, options)
        assert world.used() == {"turns": 1, "tokens": 77, "cost_usd": 0.5}


def test_an_orphan_still_has_its_time_limit(world, start):
    world.add("a")
    start("--timeout 1s --agent-cmd", f"kill -9 $PPID; {HOLD}").wait()
    pid = pid_in(world)
    until(lambda: not is_alive(pid))
    run_when_free(world, DONE)
    assert status_of(world, "todo-1") == "done"
    assert "Its run was killed. The agent ran out of time" in world("log 1")["evidence"]


def test_an_orphan_that_meets_a_limit_rests_its_host(world, start):
    world.add("a")
    world.add("b")
    fake_host(world, "claude", f"{HOLD}; echo '{claude_request(1)}'; echo '{claude_result(status=429)}'")
    release(world, kill(world, start("--host claude")))
    run_when_free(world, DONE)
    assert world("log 1")["turn"]["outcome"] == "rate-limited"
    assert (world.ask("--host claude")["should_run"], world.ask("--host codex")["should_run"]) == (
        False,
        True,
    )


def test_the_owner_is_told_of_a_killed_runs_turns_before_and_after_the_next(world, start, capsys):
    world.add("Write the lexer")
    release(world, kill(world, start("--agent-cmd", f"{HOLD}; {DONE}")))
    assert world("report")["summary"][0].startswith("The run was killed with 1 turn open")
    assert "  needs you  " in world.text("status")
    world("run --agent-cmd", DONE)
    assert "turn 1 done: Write the lexer (left by an earlier run, " in capsys.readouterr().err


def test_a_daemon_that_an_agent_leaves_is_ended(world, start):
    world.add("a")
    world.add("b")
    daemon = f"python -c 'import os, sys; os.setsid(); os.system(sys.argv[1])' '{HOLD}' &"
    once(world, f"{daemon} until [ -f pid ]; do sleep 0.05; done; {DONE}")
    assert once(world, DONE)["stopped"] == "goal_closed"
    assert not is_alive(pid_in(world))
