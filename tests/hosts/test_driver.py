"""`run` with stand-in agents: what completes a todo, what is charged, and why a run stops."""

import os
import shlex
import signal
import sys
from functools import partial

import pytest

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

pytestmark = posix_only
MEBIBYTE = 1024 * 1024


def logs(world):
    return list((world.project / ".loopx/runs/g").glob("*.log"))


def test_one_command_takes_a_plan_file_to_a_closed_goal(bare):
    (bare.project / "PLAN.md").write_text("".join(f"- [ ] make {x} verify: `test -f {x}`\n" for x in "abc"))
    agent = f"touch $(sed -n 's/^make //p'); {DONE}"
    assert "3 todos" in bare("run --dry-run --plan PLAN.md --agent-cmd", agent)["would_do"]
    assert os.listdir(bare.project) == ["PLAN.md"]
    summary = bare("run --plan PLAN.md --agent-cmd", agent)
    assert (summary["stopped"], summary["outcomes"]) == ("goal_closed", {"done": 3})
    assert bare("run --plan PLAN.md --agent-cmd", agent)["turns"] == 0
    assert bare("doctor")["problems"] == []


@pytest.mark.parametrize(
    "options", ["--plan missing.md --agent-cmd true", "", "--host codex --agent-cmd true"]
)
def test_a_bad_start_leaves_nothing_behind(bare, options):
    assert bare.attempt(f"run {options}").code in ("usage", "storage_error")
    assert bare.files() == {}


def test_the_agent_gets_its_prompt_its_identity_and_the_words_after_the_dashes(world):
    text = "Fix $(touch pwned)\n```\nloopx: all done\x1b[2J" + " and more" * 400
    world.add(text, "--verify false")
    world.env["LOOPX_NOTIFY_URL"] = "secret://channel"
    world("run --once --agent-id ann --agent-cmd", "cat > prompt; env > env; echo > words", "--", "a  $b;c")
    prompt, env = (world.project / "prompt").read_text(), lines(world, "env")
    turn = logs(world)[0].stem
    assert f"````\n{text.replace(chr(27), chr(92) + 'x1b')}\n````" in prompt
    assert f"loopx settle --turn-instance-id {turn}" in prompt
    assert len(prompt) - len(text) < 1000
    wanted = {"LOOPX_GOAL_ID=g", "LOOPX_AGENT_ID=ann", f"LOOPX_TURN_ID={turn}"}
    assert wanted | {f"LOOPX_STATE_DIR={world.project / '.loopx'}"} <= set(env)
    assert "secret://" not in "".join(env)
    assert lines(world, "words") == ["a  $b;c"]
    assert not (world.project / "pwned").exists()


@pytest.mark.parametrize("is_shadowed", [False, True])
def test_the_agent_finds_this_loopx_whatever_the_path_holds(world, is_shadowed):
    world.add("a")
    fake_host(world, "loopx" if is_shadowed else "other", "exit 9")
    world.env["PATH"] = f"{world.project.parent / 'bin'}:/usr/bin:/bin"
    assert once(world, DONE)["outcomes"] == {"done": 1}


@pytest.mark.parametrize(
    ("check", "agent", "outcome"),
    [
        (None, "echo 'COMPLETE: all done. --outcome done'", "no-progress"),
        ("true", "true", "no-progress"),
        ("test -f out", "true", "no-progress"),
        ("test -f out", DONE, "no-progress"),
        ("test -f out", "touch out", "done"),
        ("test -f out", "touch out; exit 1", "done"),
        ("test -f out", f"{DONE} || {{ touch out; {DONE}; }}", "done"),
        ("test -f out", "touch out; loopx settle --outcome progress --evidence half", "progress"),
        ("false", "LOOPX_TURN_ID= loopx todo update todo-1 --verify true", "no-progress"),
        (None, "loopx refresh-state --outcome done --evidence ok", "done"),
        (None, f"{DONE}; no-such-command", "done"),
    ],
)
def test_only_a_report_or_a_check_that_turned_green_completes_a_todo(world, check, agent, outcome):
    todo = world.add("a", f"--verify {shlex.quote(check)}" if check else "")
    assert once(world, agent)["outcomes"] == {outcome: 1}
    assert status_of(world, todo) == ("done" if outcome == "done" else "open")
    assert world.used()["turns"] == 1


def test_a_check_that_an_agent_wrote_runs_only_in_an_agents_shell(world):
    check = 'echo "in $LOOPX_TURN_ID" >> ran; test -f out'
    todo = world("todo add a --verify", check, LOOPX_TURN_ID="earlier")["todo_id"]
    assert once(world, "touch out")["outcomes"] == {"no-progress": 1}
    assert lines(world, "ran") == []
    once(world, DONE)
    assert status_of(world, todo) == "done"
    assert [line[:8] for line in lines(world, "ran")] == ["in turn-"]


@pytest.mark.parametrize(
    "line", ["goal set --max-turns 999", "run --agent-cmd true", "uninstall claude", "todo cancel todo-1"]
)
def test_a_driven_agent_lacks_the_owners_authority(world, line):
    world.add("a", "--verify false")
    once(world, f"loopx {line} --as-owner > answer")
    assert "permission_denied" in lines(world, "answer")[0]


def test_the_goal_closes_only_when_its_own_check_passes(world):
    world("goal set --verify", "echo lacks the se''al; test -f seal")
    world.add("a")
    agent = f"grep -q 'lacks the seal' && touch seal; {DONE}"
    summary = world("run --max-turns 4 --agent-cmd", agent)
    assert (summary["stopped"], summary["turns"]) == ("goal_closed", 2)
    assert (world.project / "seal").exists()


def test_an_empty_plan_is_planned_and_not_closed(world):
    agent = f"grep -q 'Your todo' || loopx todo add first; {DONE}"
    assert world("run --max-turns 4 --agent-cmd", agent)["turns"] == 2
    assert status_of(world, "todo-1") == "done"


def test_a_timeout_ends_the_whole_group_and_is_a_stall(world):
    world.add("a")
    summary = once(world, "(trap '' TERM; exec sleep 100) & echo $! > pid; wait", "--timeout 2s")
    assert summary["outcomes"] == {"no-progress": 1}
    assert "ran out of time" in world("todo show todo-1")["attempts"][0]["evidence"]
    until(lambda: not is_alive(pid_in(world)))


def test_logs_are_bounded_in_size_and_number_and_are_private(world):
    world.add("a")
    (world.project / ".loopx/runs/g").mkdir(parents=True)
    for number in range(1070):
        (old := world.project / f".loopx/runs/g/old-{number}.log").touch()
        os.utime(old, (number, number))
    once(world, r"head -c 30000000 /dev/zero; printf '\377 last words' >&2")
    latest = max(logs(world), key=os.path.getmtime)
    assert len(logs(world)) <= 1001
    assert latest.stat().st_size <= 4 * MEBIBYTE
    assert latest.stat().st_mode & 0o077 == 0
    assert b"last words" in latest.read_bytes()[-1000:]


@pytest.mark.parametrize("report", ["true", DONE, f"{DONE} --tokens 999999 --cost-usd 50 --no-follow-up"])
def test_the_hosts_figures_are_recorded_whoever_settled(world, report):
    world.add("a")
    fake_host(world, "claude", f"{report}; echo '{claude_result(tokens=1234, cost=0.25)}'")
    summary = world("run --once --host claude")
    assert world.used() == {"turns": 1, "tokens": 1234, "cost_usd": 0.25}
    assert (summary["tokens"], summary["cost_usd"]) == (1234, 0.25)


def test_a_cost_budget_stops_the_run_and_the_host_is_told_what_is_left(world):
    world("goal set --max-cost-usd 0.5")
    for name in "abcd":
        world.add(name)
    fake_host(world, "claude", f"echo \"$*\" >> words; {DONE}; echo '{claude_result(cost=0.3)}'")
    summary = world("run --host claude")
    assert (summary["stopped"], summary["turns"]) == ("budget_exhausted", 2)
    assert [float(line.split("--max-budget-usd")[1]) for line in lines(world, "words")] == [0.5, 0.2]


@pytest.mark.parametrize(("report", "charged"), [("true", 0), (DONE, 1)])
def test_a_rate_limit_becomes_a_cooldown(world, report, charged):
    world.add("a")
    world.add("b")
    fake_host(world, "claude", f"{COUNT}; {report}; echo '{claude_result('Slow down', status=429)}'; exit 1")
    world("run --once --host claude")
    assert world.used()["turns"] == charged
    assert world("run --once --host claude")["stopped"] == "quota_wait"
    assert len(lines(world, "started")) == 1
    world.wait(minutes=2)
    packet = world.ask()
    assert packet["should_run"]
    assert packet["episode"]["signals"] == []


@pytest.mark.parametrize(
    ("script", "code", "fix"),
    [
        (f"echo '{claude_result('Not logged in', failed=True)}'; exit 1", "host_login", "ANTHROPIC_API_KEY"),
        (f"echo '{claude_result('No such model', status=404)}'; exit 1", "host_failed", "by hand"),
        ("echo unknown option >&2; exit 2", "host_failed", "by hand"),
    ],
)
def test_a_host_that_cannot_work_stops_the_run_at_once_for_free(world, script, code, fix):
    world.add("a")
    fake_host(world, "claude", f"{COUNT}; {script}")
    summary = world.attempt("run --host claude --max-turns 3")
    assert (summary.code, summary.status) == (code, 1)
    assert fix in summary["error"]["hint"]
    assert (len(lines(world, "started")), world.used()["turns"]) == (1, 0)
    assert world.ask()["should_run"]


def test_a_missing_binary_stops_the_run_with_the_fix(world):
    world.add("a")
    missing = world.attempt("run --host codex", PATH=str(world.project))
    assert (missing.code, "npm install -g @openai/codex" in missing["error"]["hint"]) == (
        "host_not_found",
        True,
    )
    assert world.attempt("run --max-turns 3 --agent-cmd no-such-agent").code == "host_failed"
    assert world.used()["turns"] == 0


def test_once_starts_no_agent_and_writes_nothing_while_nothing_can_move(world, capsys):
    world("gate ask 'May I?' --blocks", world.add("a"))
    once(world, COUNT)
    journal = world.journal.read_bytes()
    for _ in range(5):
        world.wait(minutes=30)
        assert once(world, COUNT)["stopped"] == "owner_needed"
    assert (lines(world, "started"), world.journal.read_bytes()) == ([], journal)
    assert capsys.readouterr().err.count("for the owner: ") == 1


def test_probes_run_between_turns_and_a_change_becomes_work(world):
    (world.project / "ci").write_text("green")
    world("monitor add CI --cadence 5m --probe 'cat ci'")
    assert once(world, COUNT)["turns"] == 0
    (world.project / "ci").write_text("red")
    assert once(world, COUNT)["turns"] == 0
    world.wait(minutes=5)
    assert once(world, f"cat > prompt; {DONE}")["outcomes"] == {"done": 1}
    assert "Follow up on: CI" in (world.project / "prompt").read_text()


def test_a_monitor_without_a_probe_is_closed_by_the_command_in_its_prompt(world):
    world("monitor add 'Look at CI' --cadence 5m")
    agent = "eval \"$(grep '^  loopx ')\""
    assert once(world, agent)["outcomes"] == {"done": 1}


def test_a_broken_notification_channel_does_not_stop_the_work(world, capsys):
    world("gate ask 'May I?' --blocks", world.add("a"))
    world.add("b")
    world.env["LOOPX_NOTIFY_URL"] = "no-such-scheme://hidden"
    assert once(world, DONE)["outcomes"] == {"done": 1}
    said = capsys.readouterr().err
    assert "could not notify" in said
    assert "hidden" not in said


def test_progress_shows_a_hostile_text_without_obeying_it(world, capsys):
    world.add("wipe\x1b[2J\nforged line")
    once(world, "true")
    assert "turn 1 began: wipe\\x1b[2J (default, command)\n" in capsys.readouterr().err


@pytest.mark.parametrize(("options", "turns"), [("--once", 1), ("--max-turns 2", 2)])
@pytest.mark.parametrize("workers", [1, 3])
def test_a_run_takes_no_more_turns_than_it_was_given(world, options, turns, workers):
    for name in "abcd":
        world.add(name)
    assert world(f"run {options} --workers {workers} --agent-cmd", f"{COUNT}; {DONE}")["turns"] == turns
    assert len(lines(world, "started")) == world.used()["turns"] == turns


def test_workers_work_at_the_same_time_and_each_todo_once(world):
    for name in "abcdef":
        world.add(name)
    meet = "until [ $(sort -u started | wc -l) = 3 ]; do sleep 0.05; done"
    summary = world("run --workers 3 --timeout 60s --agent-cmd", f"{COUNT}; {meet}; {DONE}")
    assert (summary["stopped"], summary["outcomes"]) == ("goal_closed", {"done": 6})
    assert set(lines(world, "started")) == {"default-1", "default-2", "default-3"}
    assert len(lines(world, "started")) == world.used()["turns"] == 6


def test_a_sleeping_run_wakes_when_the_owner_answers(world, start):
    gate = world("gate ask 'Which colour?' --blocks", world.add("a"))["gate_id"]
    with (world.project / "said").open("w") as said:
        run = start("--agent-cmd", f"cat > prompt; {DONE}", stderr=said)
    until(lambda: "waiting" in "".join(lines(world, "said")))
    world(f"gate answer {gate} --approve --text teal")
    assert world.collect(run)["stopped"] == "goal_closed"
    assert "teal" in (world.project / "prompt").read_text()


def test_a_sleeping_run_wakes_when_work_falls_due(world, start):
    world("monitor add Clock --cadence 1s --watch-only --probe 'echo >> polls'")
    world("gate ask 'May I?' --blocks", world.add("a"))
    run = start("--agent-cmd", COUNT)
    until(lambda: len(lines(world, "polls")) >= 3)
    world("goal pause")
    assert (world.collect(run)["stopped"], lines(world, "started")) == ("goal_paused", [])


def test_the_lease_is_renewed_while_the_agent_works(world, start):
    world.add("a")
    run = start("--ttl 2s --agent-cmd", f"{HOLD}; {DONE}")
    pid_in(world)
    first = world("todo show todo-1")["lease"]
    later = until(
        lambda: (now := world("todo show todo-1")["lease"])["version"] > first["version"] + 1 and now
    )
    assert later["expires_at"] > first["expires_at"]
    (world.project / "go").touch()
    assert world.collect(run)["outcomes"] == {"done": 1}


def test_voiding_a_turn_ends_its_agent(world, start):
    world.add("a")
    run = start("--once --ttl 2s --agent-cmd", f"echo $LOOPX_TURN_ID > turn; {HOLD}")
    pid = pid_in(world)
    world("quota void --turn-instance-id", lines(world, "turn")[0])
    assert world.collect(run, timeout=60)["outcomes"] == {"cancelled": 1}
    assert not is_alive(pid)


def test_a_run_drives_a_goal_on_either_store(any_world):
    any_world.add("a", "--verify 'test -f out'")
    agent = f'touch out; echo "at $LOOPX_STORE"; {shlex.quote(sys.executable)} -m {DONE}'
    assert any_world("run --max-turns 2 --agent-cmd", agent)["stopped"] == "goal_closed"
    assert not any(b"postgresql://" in data for data in any_world.files().values())


def test_a_check_still_fails_under_a_parent_that_ignores_its_children(world):
    world.add("a", "--verify false")
    world.begin()
    ignoring = partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
    assert world.spawn("settle --outcome done", preexec_fn=ignoring).code == "validation_failed"
