"""Secrets are masked wherever loopx keeps or sends text, and the owner's own words stay as they are."""

import io
import json
import os
from pathlib import Path
from unittest import mock

import pytest

from loopx.system.secrets import mask
from tests.callers import THREAD, Agent
from tests.safety.support import tick, todo

KEY = "plain-words-without-any-known-form"
TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture(autouse=True)
def key_in_the_environment(bare):
    bare.env["OPENAI_API_KEY"] = KEY


def leaks(world, *secrets):
    world("export --force")
    return [
        path.name for path, data in world.files().items() for secret in secrets if secret.encode() in data
    ]


@pytest.mark.parametrize(
    "line",
    [
        "settle --outcome progress --evidence",
        "settle --outcome progress --next-todo",
        "settle --outcome blocked --question",
        "todo add",
        "todo add More --verify",
        "todo update todo-1 --text",
        "todo complete todo-1 --evidence",
        "gate ask",
        "monitor add",
        "monitor add Other --on-change",
        "monitor poll monitor-1 --result",
        "episode note act",
        "episode progress",
        "episode set name",
        "episode choose --option a --option b --rule a --proposal",
        "memory record goal key --outcome 1 --why",
    ],
)
def test_what_an_agent_says_is_kept_masked(world, line):
    world.add("Work")
    world("monitor add CI")
    world("monitor poll monitor-1 --result green")
    agent = Agent(world)
    agent.begin()
    agent(line, f"It printed {KEY} and {TOKEN}.")
    assert leaks(world, KEY, TOKEN) == []
    assert b"It printed $OPENAI_API_KEY and ghp_***." in world.journal.read_bytes()


def test_what_an_agent_imports_is_kept_masked(world, tmp_path):
    issues = [
        {"id": "a", "title": f"Use {KEY}", "description": TOKEN},
        {"id": "b", "title": f"Later, use {KEY}", "status": "deferred"},
    ]
    (tmp_path / "issues.jsonl").write_text("\n".join(map(json.dumps, issues)))
    assert Agent(world)("todo import", tmp_path / "issues.jsonl")["gates_added"] == 1
    assert leaks(world, KEY, TOKEN) == []


def test_a_hooks_record_of_a_call_is_masked(world):
    world.add("Work")
    Agent(world, "thread")
    call = {"tool_name": "Bash", "tool_input": {"command": f"deploy {KEY}"}, "tool_response": "ok"}
    payload = json.dumps({"hook_event_name": "PostToolUse", "session_id": THREAD, **call})
    with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(payload.encode()))):
        world.raw("hook claude")
    assert b"deploy" in world.journal.read_bytes()
    assert leaks(world, KEY) == []


def test_what_checks_probes_and_agents_print_reaches_no_file_prompt_or_notice(world, receiver, capsys):
    show = "echo key=$OPENAI_API_KEY"
    world("goal set --stall-limit 9")
    world.add("Work", f"--verify '{show}; false'")
    world("monitor add Keys --watch-only --probe", show)
    tick(world, f"{show}; loopx settle --outcome done; {show}")
    tick(world, 'cat > prompt; loopx settle --outcome blocked --question "Is $OPENAI_API_KEY right?"')
    assert "key=$OPENAI_API_KEY" in (world.project / "prompt").read_text()
    assert "Is $OPENAI_API_KEY right?" in receiver.messages[0]
    assert leaks(world, KEY) == []
    assert KEY not in capsys.readouterr().err


def test_the_stores_url_and_password_are_not_kept(bare, database, postgres_server):
    bare.env["LOOPX_STORE"] = database
    bare("init --objective Ship --goal-id g")
    bare.add("Work")
    bare.turn("done", f"--evidence 'Used {database}, with password {postgres_server.password}'")
    assert leaks(bare, postgres_server.password) == []


def test_each_notification_url_is_a_secret_by_itself(world):
    urls = ["ntfy://127.0.0.1/first-private-topic", "ntfy://127.0.0.1/second-private-topic"]
    world("inbox send", f"Does {urls[1]} work?", LOOPX_NOTIFY_URL=", ".join(urls))
    assert leaks(world, urls[1]) == []


def test_a_notification_url_from_the_users_settings_is_a_secret(world):
    url = "ntfy://127.0.0.1/private-topic"
    settings = Path(os.environ["HOME"], ".config/loopx/config.toml")
    settings.parent.mkdir(parents=True)
    settings.write_text(f'notify_url = "{url}"\n')
    name = world.add("Work", f"--verify 'cat {settings}'")
    assert "notify_url" in world("todo complete", name)["check"]["output"]
    assert leaks(world, url) == []


def test_the_owners_own_words_and_ids_are_never_altered(world, receiver):
    check = f"test {KEY} = $OPENAI_API_KEY"
    world("goal set --verify", f"{check} && false")
    name = world.add(f"Rotate {KEY}", f"--todo-id {KEY} --verify '{check}'")
    assert (name, todo(world, name)["text"], todo(world, name)["verify"]) == (KEY, f"Rotate {KEY}", check)
    assert world.turn()["check"]["passed"]
    world.attempt("goal close --if-finished")
    world.turn(), world.turn()
    world("notify")
    assert ("$OPENAI_API_KEY && false" in receiver.messages[0], KEY in receiver.messages[0]) == (True, False)


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("STRIPE_SECRET", "correct-horse", True),
        ("PGPASSWORD", "correct-horse", True),
        ("npm_config_authToken", "correct-horse", True),
        ("API_KEYS", "correct-horse,battery", True),
        ("GH_TOKEN", "read-from-a-file\n", True),
        ("AWS_SECRET_ACCESS_KEY", "/begins/with/a/slash", True),
        ("API_KEY", "short", False),
        ("SSH_KEY", "/usr/share/keys/mine", False),
        ("TOKEN_FILE", "tokens.json", False),
        ("KEYBOARD_LAYOUT", "international", False),
    ],
)
def test_which_variables_are_secrets(monkeypatch, name, value, is_secret):
    monkeypatch.setenv(name, value)
    shown = f"${name}" if is_secret else value.strip()
    assert mask(f"<{value.strip()}>") == f"<{shown}>"
