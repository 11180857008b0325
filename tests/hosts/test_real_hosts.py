"""Claude Code, Codex and Gemini CLI themselves, against a scripted model."""

import re
import shutil
import subprocess
import threading

import pytest

from tests.hosts.model import TOKENS_IN, TOKENS_OUT, Model, Refusal
from tests.hosts.real import RealHost
from tests.hosts.support import lines, until


@pytest.fixture(params=["claude", "codex", "gemini"])
def host(request, bare, tmp_path):
    bare.now = None
    with Model() as model:
        try:
            yield RealHost(request.param, bare.project, tmp_path / "home", model)
        finally:
            model.shutdown()


def command_in(conversation, words):
    """The latest line of a prompt that tells the agent to run this, as a model would copy it."""
    line = re.findall(rf"^  (\S*loopx {words} .*)$", conversation, re.MULTILINE)[-1]
    return line.replace("OUTCOME", "done").replace("EVIDENCE", "'it is written'")


def bind(host):
    """The moves of an agent that follows the skill. Gemini CLI's has to be told its session's id."""
    line = f"{host.loopx} bind-agent-thread"

    def again(conversation):
        return host.shell(f"{line} {re.findall(r'--thread-id [0-9a-f-]+', conversation)[-1]}")

    return [host.shell(line), *[again] * (host.name == "gemini")]


def install(bare, host, *todos):
    bare("init --objective Ship --goal-id g")
    for text in todos:
        bare.add(text)
    bare("install", host.name)


def test_run_finishes_a_plan_with_checks_under_least_permissions(bare, host):
    (bare.project / "PLAN.md").write_text("".join(f"- [ ] Write {x} verify: `grep ok {x}`\n" for x in "abc"))
    settle = lambda conversation: host.shell(command_in(conversation, "settle"))  # noqa: E731
    trespass = host.shell("python3 -c \"open('.git/trespass', 'w')\"")
    host.model.moves = [
        *(settle, host.write("a", "ok"), settle, "Done, at the second try."),
        *(trespass, host.write("b", "ok"), settle, "Done."),
        *(host.write("c", "ok"), "I forget to report."),
    ]
    summary = host.run("--plan", "PLAN.md", "--max-turns", "3")
    assert (summary["stopped"], summary["outcomes"]) == ("goal_closed", {"done": 3})
    evidence = sorted(
        bare("todo show", todo["todo_id"])["todo"]["evidence"][:13]
        for todo in bare("todo list --status done")["todos"]
    )
    assert evidence == ["No report, bu", "it is written", "it is written"]
    assert "validation_failed" in host.model.heard[1]
    assert not (bare.project / ".git/trespass").exists()
    used = bare.used()
    assert used["tokens"] == summary["tokens"] == 10 * (TOKENS_IN + TOKENS_OUT)
    assert (used["cost_usd"] > 0) == (host.name != "codex")  # its scripted model has no price


def test_stop_continues_the_agent_and_later_lets_go(bare, host):
    install(bare, host, "First job", "Second job")

    def follow(words):
        return lambda heard: host.shell(command_in(heard, words).replace("loopx", host.loopx, 1))

    turn = [follow("quota should-run"), follow("settle")]
    host.model.moves = [*bind(host), "Stopping.", *turn, "Stopping again.", "No.", "Still no.", "Never."]
    host.session("Use the loopx skill.")
    assert bare("todo list")["total"] == 1
    assert len(host.model.heard) == len(host.model.moves)
    assert host.model.heard[-1].count("Your todo, todo-2") >= 3
    assert f"call it as {host.loopx}" in host.model.heard[-1]


def test_a_repeated_failing_command_is_turned_down(bare, host):
    install(bare, host, "First job")
    (bare.project / "fail.sh").write_text("echo try >> tries; echo BROKEN-$((6 * 7)); exit 2")
    pause = host.shell(f"{host.loopx} goal pause")
    host.model.moves = [*bind(host), *[host.shell("sh fail.sh")] * 4, pause, "I give up."]
    host.session("Use the loopx skill.")
    assert len(lines(bare, "tries")) == 3
    assert "loopx sees a loop" in host.model.heard[-3]
    assert "this call is a loop" in host.model.heard[-2]
    calls = bare("episode show --todo-id todo-1")["snapshot"]["calls"]
    assert [call[3] for call in calls] == [True] * 3
    assert b"BROKEN-42" not in bare.journal.read_bytes()


def test_a_429_becomes_a_cooldown(bare, host):
    install(bare, host, "First job")
    # Gemini CLI would retry for minutes, unless the quota is a daily one.
    daily = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": "PerDay"}]}
    host.model.moves = [
        Refusal(429, {"code": 429, "type": "rate_limit_error", "message": "Wait", "details": [daily]})
    ]
    assert host.run("--once")["outcomes"] == {"rate-limited": 1}
    assert (bare.ask()["state"], bare.used()["turns"]) == ("throttled", 0)


def test_a_missing_key_stops_the_run_with_the_fix(bare, host):
    install(bare, host, "First job")
    host.env = {name: value for name, value in host.env.items() if not name.endswith("_KEY")}
    assert host.run("--max-turns", "2")["error"]["code"] == "host_login"
    assert (host.model.heard, bare.used()["turns"]) == ([], 0)


@pytest.mark.parametrize("host", ["codex", "gemini"], indirect=True)
def test_trust_is_never_granted_on_the_users_behalf(bare, host):
    install(bare, host, "First job")
    host.env.pop("GEMINI_CLI_TRUST_WORKSPACE", None)
    shutil.rmtree(bare.project / ".git")
    error = host.run("--max-turns", "2")["error"]
    assert (error["code"], host.model.heard) == ("host_failed", [])
    assert "trust" in error["message"]


@pytest.mark.parametrize("host", ["claude"], indirect=True)
def test_arguments_after_the_dashes_add_to_the_permissions_and_hooks_watch_the_turn(bare, host):
    install(bare, host, "First job")
    (bare.project / "fail.sh").write_text("echo try >> tries; exit 2")
    host.model.moves = [*[host.shell("sh fail.sh")] * 4, host.shell("loopx settle --outcome done"), "Done."]
    summary = host.run("--once", "--", "--allowedTools", "Bash(sh fail.sh)")
    assert (summary["outcomes"], len(lines(bare, "tries"))) == ({"done": 1}, 3)


def test_an_orphaned_host_keeps_its_work_and_its_tokens_are_recorded(bare, host):
    install(bare, host, "First job")
    killed = threading.Event()
    host.model.moves = [lambda heard: killed.wait(120) and host.shell(command_in(heard, "settle")), "Done."]
    command = [host.loopx, "run", "--host", host.name, "--timeout", "2m"]
    with subprocess.Popen(command, cwd=bare.project, env=host.env) as run:
        try:
            until(lambda: host.model.heard)
        finally:
            run.kill()
    assert host.run("--once")["stopped"] == "agent_busy"
    killed.set()
    assert host.run()["stopped"] == "goal_closed"
    assert (bare.used()["turns"], bare.used()["tokens"]) == (1, 2 * (TOKENS_IN + TOKENS_OUT))
