"""Whole runs on the five real programs, against a scripted model."""

import json
import os
import shlex
import subprocess
import time

import pytest

from loopx.agents import transcript
from loopx.runtime import wiring
from tests.hosts.model import Limit, Silence, Use
from tests.hosts.real import NAMES, calling, settle, write_plan
from tests.hosts.support import lines, settings_file, until
from tests.world import World

LOOPBACK_CHECK = "python3 -c \"import socket; socket.create_server(('127.0.0.1', 0)); open('a')\""


@pytest.mark.parametrize("name", NAMES)
def test_a_plan_becomes_a_closed_goal_with_the_tokens_that_were_served(bare, hosts, name):
    host = hosts(name)
    write_plan(bare, "Write a verify: `sh test.sh a`", "Write b verify: `sh test.sh b`")
    (bare.project / "test.sh").write_text('grep -q ok "$1" && echo "PASSED-$1"')
    host.model.moves = [
        *(host.write("a", "ok"), host.shell("sh test.sh a"), settle(host), "Done."),
        *(calling(host, "check"), host.write("b", "ok"), settle(host), "Done."),
    ]
    summary = host.run("--plan", "PLAN.md", "--max-turns", "2")
    assert (summary["stopped"], summary["outcomes"]) == ("goal_closed", {"done": 2})
    assert "PASSED-a" in host.model.heard[2]
    assert "validation_failed" in host.model.heard[5]
    side_calls = 2 * (host.model.tokens_in + host.model.tokens_out) if name == "opencode" else 0
    assert host.model.served - side_calls <= bare.used()["tokens"] <= host.model.served
    first = bare("todo list --status done")["todos"][-1]["todo_id"]
    assert "sh test.sh a" in [call[2] for call in bare("episode show --todo-id", first)["snapshot"]["calls"]]


def test_codex_works_on_postgresql_with_a_check_that_opens_a_socket(bare, hosts, database):
    host = hosts("codex")
    host.env["LOOPX_STORE"] = database
    write_plan(bare, f"Write a verify: `{LOOPBACK_CHECK}`")
    host.model.moves = [host.write("a", "ok"), host.shell("env"), settle(host), "Done."]
    assert host.run("--plan", "PLAN.md", "--max-turns", "1")["stopped"] == "goal_closed"
    assert '"ok":true' in host.model.heard[3]
    assert "postgresql://" not in host.model.heard[3]


@pytest.mark.parametrize("name", ["claude", "gemini", "opencode"])
def test_a_refused_command_is_shown_and_then_allowed_by_the_setting(bare, hosts, name):
    host = hosts(name, per_session=True)
    write_plan(bare, "Lint")
    (bare.project / "lint.sh").write_text("echo linted >> ran")
    host.model.moves = [host.shell("sh lint.sh"), "I stop."]
    host.run("--plan", "PLAN.md", "--once")
    assert (bare("status")["goals"][0]["refused"], lines(bare, "ran")) == (["sh lint.sh"], [])
    settings_file(bare, "allow = ['sh lint.sh']")
    host.run("--once")
    assert (bare("status")["goals"][0]["refused"], lines(bare, "ran")) == ([], ["linted"])


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_turn_that_goes_silent_is_ended_and_leaves_its_transcript_and_tokens(bare, hosts, name):
    host = hosts(name)
    write_plan(bare, "Write a")
    host.model.moves = [host.write("a", "ok"), Silence()]
    summary = host.run("--plan", "PLAN.md", "--once", "--idle-timeout", "15s")
    assert (summary["outcomes"], summary["tokens"]) == ({"no-progress": 1}, host.model.served)
    [log] = [entry.path for entry in os.scandir(summary["logs"]) if entry.name.endswith(".log")]
    assert "ToolCall" in {type(entry.event).__name__ for entry in transcript.read(log)}


def test_claude_meets_its_limit_codex_takes_over_and_claude_returns(bare, hosts):
    claude, codex = hosts("claude"), hosts("codex")
    claude.subscribe()
    claude.env |= codex.env
    write_plan(bare, "First", "Second", "Third")
    resets = []

    def limit(heard):
        resets.append(int(time.time()) + 3600)
        return Limit(resets[0])

    claude.model.moves = [settle(claude), "Done.", limit]
    codex.model.moves = [settle(codex), "Done."]
    command = [claude.loopx, "run", "--plan", "PLAN.md", "--host", "claude,codex"]
    summary = json.loads(claude.start(*command, "--max-turns", "2").stdout)
    assert (summary["outcomes"], len(codex.model.heard)) == ({"done": 2, "rate-limited": 1}, 2)
    assert not bare.ask("--host claude")["should_run"]

    claude.model.moves = [*claude.model.heard, settle(claude), "Done."]
    claude.env["LOOPX_NOW"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(resets[0] + 1))
    assert json.loads(claude.start(*command).stdout)["stopped"] == "goal_closed"
    assert (len(codex.model.heard), bare.used()["turns"]) == (2, 3)


@pytest.mark.soak
@pytest.mark.parametrize(
    "name", ["claude", "codex", "gemini"] if os.environ.get("LOOPX_TEST_SOAK") else ["codex"]
)
def test_eight_workers_overshoot_five_dollars_by_at_most_a_request_each(bare, hosts, name):
    host = hosts(name)
    write_plan(bare, *(f"Item {number}" for number in range(20)))
    models = ("scripted", "claude-sonnet-4-5", "gemini-2.5-flash")
    settings_file(bare, "[prices]\n" + "".join(f"'{one}' = {{ input = 4, output = 0 }}\n" for one in models))
    host.model.tokens_in, host.model.tokens_out = (
        50_000,
        0,
    )  # 20 cents, which is also what Claude Code reckons

    def another_look(heard):
        time.sleep(2)  # the bound holds only if the driver can stop an agent before its next answer
        return host.shell(f"git log -{len(host.model.heard)}")

    host.model.moves = [another_look]
    summary = host.run("--plan", "PLAN.md", "--workers", "8", "--max-cost-usd", "5")
    print(f"{name}: ${host.model.answers * 0.2:.2f} served, ${summary['cost_usd']:.2f} recorded")
    assert summary["stopped"] == "budget_exhausted"
    assert 5 <= summary["cost_usd"] <= host.model.answers * 0.2 + 1e-6 <= 5 + 8 * 0.2


@pytest.mark.soak
@pytest.mark.parametrize("name", NAMES if os.environ.get("LOOPX_TEST_SOAK") else ["codex"])
def test_a_long_check_completes(bare, hosts, name):
    """Codex hands a command back after ten seconds. The report stands although nobody waits."""
    host, seconds = hosts(name), 600 if os.environ.get("LOOPX_TEST_SOAK") else 12
    bare("init --objective Ship")
    bare("goal set --check-timeout 20m")
    bare.add("Write a", f"--verify 'test -f a && sleep {seconds}'")
    host.model.moves = [host.write("a", "ok"), settle(host), "Done."]
    with subprocess.Popen([host.loopx, "run", *host.options], cwd=bare.project, env=host.env) as run:
        until(lambda: run.poll() is not None, seconds + 200)
    assert bare("todo show todo-1")["todo"]["evidence"] == "it is written"


@pytest.mark.parametrize("name", ["gemini"])
def test_a_bound_threads_shell_is_an_agents_although_it_has_no_session_id(bare, hosts, name):
    host = hosts(name)
    bare("init --objective Ship")
    bare("bind-agent-thread --thread-id thread")
    host.model.moves = [host.shell(f"{host.loopx} goal set --max-turns 999"), "Done."]
    host.session("Raise the budget.")
    assert "permission_denied" in host.model.heard[-1]


@pytest.mark.parametrize("configured", ["", "env = { LOOPX_LOCK_TIMEOUT = '20s' }"])
def test_codex_reports_over_mcp_to_the_driver_on_postgresql(bare, hosts, database, configured):
    host = hosts("codex")
    host.env["LOOPX_STORE"] = database
    with (host.home / ".codex/config.toml").open("a") as settings:
        settings.write(f"[mcp_servers.loopx]\ncommand = '{host.loopx}'\nargs = ['mcp']\nrequired = true\n")
        settings.write(f"default_tools_approval_mode = 'approve'\n{configured}\n")
    write_plan(bare, "Report")
    host.model.moves = [Use("settle", {"outcome": "done", "evidence": "over MCP"}, "mcp__loopx"), "Done."]
    summary = host.run("--plan", "PLAN.md", "--once", "--agent-id", "ann")
    assert summary["outcomes"] == {"done": 1}, host.model.heard[-1][-600:]


def test_codex_is_hooked_and_driven_in_a_linked_worktree(bare, hosts, tmp_path):
    host, linked = hosts("codex"), World(tmp_path / "linked")
    git = ["git", "-C", bare.project, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    subprocess.run([*git, "worktree", "add", "-q", linked.project], check=True)
    bare("init --objective Ship")
    bare.add("Write a", "--verify 'test -f a'")
    bare.add("Second job")
    linked.now, host.project = None, linked.project
    assert "--add-dir" not in bare("install codex")["then"]
    assert "reads no hooks in this worktree" in next(wiring.problems(str(linked.project)))
    start = shlex.split(linked("install codex")["then"].split("`")[1])
    assert not list(wiring.problems(str(linked.project)))

    host.model.moves = [host.write("a", "ok"), settle(host), "Done."]
    assert host.run("--once", "--no-git")["outcomes"] == {"done": 1}
    assert (lines(linked, "a"), lines(bare, "a")) == (["ok"], [])

    host.model.moves = [*host.model.heard, host.shell(f"{host.loopx} bind-agent-thread"), "Stopping."]
    trusting = ["--trust", "--dangerously-bypass-hook-trust", "-s", "workspace-write"]
    host.start(host.program, "exec", *trusting, *start[1:], prompt="Use the loopx skill.")
    assert "Second job" in host.model.heard[-1]  # only a hook can have told it
    linked("uninstall codex")
    assert not (linked.project / ".codex").exists()
