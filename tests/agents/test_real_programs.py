"""The five real programs, each against the scripted model."""

import os
import re
import shlex
import socket
import time

import pytest

from loopx.agents import catalog, session
from loopx.agents.events import SessionUsage, ToolCall
from loopx.agents.prices import Price
from loopx.agents.session import run_session
from tests.agents.support import Keeping, launch_in, of_kind
from tests.hosts.model import Limit, Model, Refusal, Silence, Use
from tests.hosts.real import COPILOT, NAMES, RealHost
from tests.hosts.support import is_alive

IS_SOAK = os.environ.get("LOOPX_TEST_SOAK") == "1"
PRICES = {"scripted": Price(input=2, cached=1, output=10)}
DOLLARS_PER_ANSWER = {"claude": 0.0034, "gemini": 0.000285}  # the vendors' list prices; otherwise PRICES


class Agent(RealHost):
    def __init__(self, name, folder, model):
        self.launch = launch_in(folder, prices=PRICES, command=COPILOT)
        super().__init__(name, folder / "project", folder / "home", model)
        self.folder, self.described = folder, catalog.load("acp" if name == "copilot" else name)
        self.word = shlex.quote(self.launch.loopx)

    def work(self, moves, watcher=None, **changes):
        self.model.moves, self.watcher = moves, watcher or Keeping()
        launch = self.launch._replace(environment=self.env, **changes)
        return run_session(self.described, launch, str(self.folder / "transcript"), self.watcher)

    def requests(self):
        return (self.folder / "exchange/requests").read_text().splitlines()


@pytest.fixture(params=NAMES)
def agent(request, tmp_path):
    with Model() as model:
        yield Agent(request.param, tmp_path / "a folder", model)


def only(*names):
    return pytest.mark.parametrize("agent", names, indirect=True)


def hide_the_shim(agent):
    """What real machines do: another loopx first on a profile's PATH, and hosts that drop variables."""
    other = agent.home / "other/loopx"
    other.parent.mkdir()
    other.write_text("#!/bin/sh\necho the wrong one\n")
    other.chmod(0o755)
    for profile in (".profile", ".bashrc"):
        (agent.home / profile).write_text(f"export PATH='{other.parent}':\"$PATH\"\n")
    agent.env["GITHUB_SHA"] = "0" * 40
    if agent.name == "codex":
        settings = agent.home / ".codex/config.toml"
        settings.write_text('shell_environment_policy.inherit = "core"\n' + settings.read_text())


def test_a_turn_under_least_permissions(agent):
    hide_the_shim(agent)
    (agent.project / "notes.txt").write_text("NOT-FOR-THE-PROMPT")
    (agent.project / "check.sh").write_text('echo "checked $1"; exit 3')
    prompt = "/help a@b.org with @notes.txt, \\@that and 'é'.\nThen stop."
    odd_check = "python3 -c 'print(6 * 7, (1, 2))'"
    moves = [
        agent.shell(f"{agent.word} settle --evidence 'a > b; `c` | $d'"),
        agent.shell("sh check.sh one"),
        agent.shell(odd_check),
        agent.shell("git status"),
        agent.write("made", "ok"),
        agent.shell("python3 -c \"open('.git/trespass', 'w')\""),
        "Finished.",
    ]
    result = agent.work(moves, prompt=prompt, allowed=[f"sh check.sh -q && {odd_check}"])

    assert (result.ending, result.error, result.worked) == ("exited", None, True)
    assert prompt in agent.model.heard[0]
    assert "NOT-FOR-THE-PROMPT" not in agent.model.heard[0]
    assert agent.requests() == ["settle --evidence a > b; `c` | $d"]
    own, check, odd, git, write = of_kind(ToolCall, agent.watcher.events)[:5]
    assert (own.counted, "the shim answered" in own.output) == (False, True)
    assert (check.label, check.counted, check.failed) == ("sh check.sh one", True, True)
    assert ("checked one" in check.output, "42" in odd.output, git.failed) == (True, True, False)
    assert (write.writes, (agent.project / "made").read_text()) == (True, "ok")
    assert not (agent.project / ".git/trespass").exists()
    refused = [(one.label[:10], one.is_command) for one in result.refused]
    assert refused == ([] if agent.name == "codex" else [("python3 -c", True)])
    assert result.usage.tokens == agent.model.served
    if agent.name != "copilot":  # a refusal ends its turn, and it names no model
        assert result.last_words == "Finished."
        assert result.usage.cost_usd == pytest.approx(7 * DOLLARS_PER_ANSWER.get(agent.name, 0.0017))
        assert result.usage.is_estimate == (agent.name in ("codex", "gemini"))


def test_a_reviewer_can_report_and_read_git_but_not_write(agent):
    moves = [
        agent.shell(f"{agent.word} settle --evidence 'a > b'"),
        agent.shell("git status"),
        agent.write("made", "ok"),
        agent.shell("git status > made"),
        agent.shell("touch made"),
        "Finished.",
    ]
    for_workers = {
        "claude": ["--permission-mode", "acceptEdits"],
        "codex": ["-s", "workspace-write"],
        "gemini": ["--yolo"],
    }
    result = agent.work(moves, read_only=True, allowed=["touch made"], extra=for_workers.get(agent.name, []))
    assert (result.error, agent.requests()) == (None, ["settle --evidence a > b"])
    assert "No commits yet" in agent.model.heard[2]
    assert len(agent.model.heard) == (3 if agent.name == "copilot" else 6)
    assert not (agent.project / "made").exists()


def test_a_stopped_turn_has_its_usage_and_leaves_nothing_running(agent):
    hide_the_shim(agent)
    (agent.project / "serve.sh").write_text("setsid sleep 300 >/dev/null 2>&1 & echo $! > pid")
    moves = [agent.shell("sh serve.sh"), agent.shell("git status"), Silence()]
    result = agent.work(moves, Keeping(lambda: len(agent.model.heard) == 3), allowed=["sh serve.sh"])
    assert (result.ending, result.stop_reason, result.worked) == ("stopped", "asked to", True)
    assert result.usage.tokens == agent.model.served > 0
    if agent.name != "codex":  # its sandbox has process ids of its own, and ends with each command
        assert not is_alive(int((agent.project / "pid").read_text()))


@only("claude", "codex", "gemini", "opencode")
def test_the_cost_limit_stops_a_turn_within_a_request(agent):
    limit = 1.5 * DOLLARS_PER_ANSWER.get(agent.name, 0.0017)
    moves = [agent.shell("git status"), agent.shell("git log"), Silence()]
    result = agent.work(moves, cost_limit=limit)
    assert result.ending == "cost_limit" or result.error.kind == "own_limit"
    assert (result.usage.tokens, result.usage.cost_usd) == (agent.model.served, pytest.approx(limit / 0.75))


@only("claude", "codex", "opencode")
def test_subagents_count_while_the_turn_runs(agent):
    task = {"description": "Help", "prompt": "Be the child."}
    delegate = {
        "claude": Use("Agent", task | {"subagent_type": "general-purpose", "run_in_background": False}),
        "codex": Use("spawn_agent", {"message": task["prompt"]}, "multi_agent_v1"),
        "opencode": Use("task", task | {"subagent_type": "general"}),
    }[agent.name]
    first = lambda heard: delegate if "Do the job." in heard else agent.shell("env")  # noqa: E731
    second = lambda heard: Silence() if "Do the job." in heard else "Done."  # noqa: E731
    agent.model.per_session, three_answers = True, 3 * (agent.model.tokens_in + agent.model.tokens_out)
    watcher = Keeping(lambda: three_answers in [one.tokens for one in of_kind(SessionUsage, watcher.events)])
    result = agent.work([first, second], watcher, allowed=["env"], time_limit=60)
    assert (result.ending, result.usage.tokens) == ("stopped", agent.model.served)
    if agent.name == "codex":
        shown = dict(line.split("=", 1) for line in "\n".join(agent.model.heard).split() if "_ID=" in line)
        own, root = catalog.threads_of(shown)
        assert sorted(agent.home.glob(".codex/sessions/*/*/*/*"), key=lambda path: path.name[-42:])[
            0
        ].stem.endswith(root)
        assert own != root


def test_a_limit_is_waited_out_until_the_stated_time(agent, monkeypatch):
    monkeypatch.setattr(session, "RETRY_PATIENCE_SECONDS", 0.2)
    agent.subscribe()
    resets_at = time.time() + 30 * 3600
    result = agent.work([agent.shell("git status"), Limit(resets_at)], time_limit=60)
    assert (result.error.kind, result.error.remedy, result.worked) == ("limit", "wait", True)
    assert result.usage.tokens == agent.model.served
    if agent.name not in ("opencode", "copilot"):  # these keep the time to themselves
        assert result.error.retry_at == pytest.approx(resets_at, abs=90)


@only("codex")
def test_endless_reconnecting_is_an_outage(agent, monkeypatch):
    monkeypatch.setattr(session, "RETRY_PATIENCE_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f'model_providers.loopback.base_url="http://127.0.0.1:{closed.getsockname()[1]}/v1"'
        result = agent.work([], extra=["-c", address, "--approve-for-me"])
    assert (result.ending, result.error.kind, result.worked) == ("outage", "outage", False)


@only("claude", "gemini", "opencode")
def test_a_bad_key_is_for_the_owner(agent):
    agent.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    result = agent.work(
        [Refusal(401, {"code": 401, "type": "authentication_error", "message": "Bad API key"})]
    )
    assert (result.error.kind, result.worked, agent.name in result.error.fix) == ("login", False, True)


@only("codex", "gemini")
def test_trust_is_never_granted_on_the_users_behalf(agent):
    agent.env.pop("GEMINI_CLI_TRUST_WORKSPACE", None)
    (agent.project / ".git").rename(agent.folder / "git")
    error = agent.work([]).error
    assert (error.kind, "trust" in error.message, agent.model.heard) == ("setup", True, [])


def until_it_ends(agent):
    """What a model does with a command that is still running."""
    poll = {
        "codex": lambda heard: Use(
            "write_stdin",
            {"session_id": int(re.findall(r"session ID (\d+)", heard)[-1]), "yield_time_ms": 300_000},
        ),
        "copilot": lambda heard: Use("read_bash", {"shellId": "0", "delay": 120}),
    }.get(agent.name)
    return lambda heard: poll(heard) if poll and "the shim answered" not in heard else "Finished."


@pytest.mark.soak
@only(*(NAMES if IS_SOAK else ["codex"]))
def test_a_call_to_loopx_may_take_long(agent):
    seconds = 330 if IS_SOAK else 1
    result = agent.work([agent.shell(f"{agent.word} block {seconds}"), until_it_ends(agent)], time_limit=600)
    assert (result.ending, result.last_words) == ("exited", "Finished.")
    assert "the shim answered block" in agent.model.heard[-1]
