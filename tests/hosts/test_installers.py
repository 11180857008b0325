"""`install`, `uninstall` and `heartbeat-prompt`."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.hosts.support import DONE, lines, posix_only, status_of
from tests.world import World

FILES = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
THEIRS = {
    "model": "naïve",
    "hooks": {
        "SessionStart": [{"matcher": "x", "hooks": [{"command": "echo loopx hook"}, {"command": None}]}],
        "Notification": [{"hooks": [{"type": "command", "command": "say 'hi"}]}],
    },
    "permissions": {"deny": ["Bash(rm *)"]},
}
HOSTILE = r"""a b'c"d%e\%f\\g$HOME`touch pwned`$(touch pwned);#${x}%h\ """
every_host = pytest.mark.parametrize("host", FILES)


def settings_file(world, host, text):
    path = world.project / FILES[host]
    path.parent.mkdir()
    path.write_text(text, encoding="utf-8")
    return path


def hook_line(world, host):
    return json.loads((world.project / FILES[host]).read_text())["hooks"]["SessionStart"][-1]["hooks"][0][
        "command"
    ]


@every_host
@pytest.mark.parametrize("indent", [2, 4, "\t"])
def test_install_merges_once_and_uninstall_restores(world, host, indent):
    path = settings_file(world, host, json.dumps(THEIRS, indent=indent, ensure_ascii=False) + "\n")
    before = world.files()
    preview = world("install --dry-run", host)
    assert world.files() == before
    done = world("install", host)
    assert (done["changed"], "trust" in done["trust"]) == (preview["changed"], True)
    merged, installed = json.loads(path.read_bytes()), world.files()
    assert merged["permissions"] == THEIRS["permissions"]
    assert merged["hooks"]["SessionStart"][:-1] == THEIRS["hooks"]["SessionStart"]
    assert (world("install", host)["changed"], world.files()) == ([], installed)
    assert (len(world("uninstall --dry-run", host)["changed"]), world.files()) == (2, installed)
    world("uninstall", host)
    assert world.files() == before


@every_host
def test_uninstall_leaves_an_empty_project_as_it_was(bare, host):
    bare("install", host)
    bare("uninstall", host)
    assert os.listdir(bare.project) == []
    assert bare("uninstall", host)["changed"] == []


@posix_only
def test_a_linked_private_settings_file_stays_so(world, tmp_path):
    (real := tmp_path / "dotfile.json").write_text("{}\n")
    real.chmod(0o600)
    (world.project / ".claude").mkdir()
    (world.project / FILES["claude"]).symlink_to(real)
    world("install claude")
    assert ("Stop" in real.read_text(), real.stat().st_mode & 0o777) == (True, 0o600)
    world("uninstall claude")
    assert (world.project / FILES["claude"]).read_text() == "{}\n"


def test_a_skill_of_the_users_own_is_left_alone(world):
    (skill := world.project / ".claude/skills/loopx/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("mine")
    for verb in ("install", "uninstall"):
        world(verb, "claude")
        assert skill.read_text() == "mine"


@pytest.mark.parametrize("text", ["{ // why\n}", "[]", '{"hooks": []}', '{"hooks": {"Stop": {}}}'])
def test_settings_that_cannot_be_merged_are_refused_untouched(world, text):
    settings_file(world, "claude", text)
    before = world.files()
    assert (world.attempt("install claude").code, world.files()) == ("invalid_file", before)


@posix_only
@every_host
def test_the_installed_line_works_without_the_virtual_environment(world, host):
    world.add("a")
    world("bind-agent-thread --thread-id s")
    world("install", host)
    payload = json.dumps({"hook_event_name": "SessionStart", "session_id": "s"})
    options = {"cwd": world.project, "env": {"PATH": "/usr/bin:/bin"}, "input": payload, "text": True}
    assert "todo-1" in subprocess.check_output(hook_line(world, host), shell=True, **options)


@posix_only
def test_a_loopx_installed_as_a_tool_is_called_by_name_and_may_vanish(world, tmp_path):
    (tmp_path / "loopx").symlink_to(shutil.which("loopx", path=os.path.dirname(sys.executable)))
    world("install gemini", PATH=str(tmp_path))
    assert hook_line(world, "gemini").startswith("loopx hook gemini")
    subprocess.run(hook_line(world, "gemini"), shell=True, env={"PATH": "/nowhere"}, check=True)
    assert "cannot be found" in world.attempt("doctor", PATH="/nowhere")["error"]["message"]


def test_doctor_finds_a_missing_hook_and_install_mends_it(world):
    world("install codex")
    path = world.project / FILES["codex"]
    path.write_text(path.read_text().replace('"Stop"', '"Stopp"'))
    assert "hook for Stop" in world.attempt("doctor")["error"]["message"]
    world("install codex")
    assert world("doctor")["problems"] == []


def as_cron_reads(entry, escapable):
    """crontab(5): a bare % ends the command. Debian's cron also halves a doubled backslash."""
    command = entry.splitlines()[-1].split(None, 5)[5]
    command = re.match(r"(?:\\.|[^%])*", command)[0]
    return ["/bin/sh", "-c", re.sub(r"\\(.)", lambda m: m[1] if m[1] in escapable else m[0], command)]


def as_systemd_reads(entry):
    """systemd.service(5): C escapes in double quotes, % specifiers, and $ variables."""
    quoted = re.search(r'^ExecStart=/bin/sh -c "((?:\\[\\"]|%%|\$\$|[^\\"%$])*)"$', entry, re.MULTILINE)[1]
    return ["/bin/sh", "-c", re.sub(r"[\\%$](.)", r"\1", quoted)]


@posix_only
@pytest.mark.parametrize(
    ("target", "reader"),
    [
        ("cron", lambda entry: as_cron_reads(entry, "%")),
        ("cron", lambda entry: as_cron_reads(entry, "%\\")),
        ("systemd", as_systemd_reads),
    ],
)
def test_a_scheduled_entry_takes_a_turn_and_hostile_text_stays_text(tmp_path, target, reader):
    world = World(tmp_path / HOSTILE)
    world.now, world.env["PATH"] = None, "/usr/bin:/bin"
    world("init --objective Ship --goal-id g")
    world.add("a")
    agent = f"{DONE}; printf '%s\\n' > got"
    entry = world(f"install {target} --agent-cmd", agent, "--", "--timeout", "1m", "--", HOSTILE)["text"]
    subprocess.run(reader(entry), cwd=tmp_path, env={"HOME": str(tmp_path)}, check=True, capture_output=True)
    assert (status_of(world, "todo-1"), lines(world, "got")) == ("done", [HOSTILE])
    assert list(tmp_path.rglob("pwned")) == []


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(world, tmp_path):
    service, timer = world("install systemd --agent-cmd", HOSTILE)["text"].split("# Save as")[1:]
    for name, text in (("loopx-g.service", service), ("loopx-g.timer", timer)):
        (tmp_path / name).write_text(f"#{text}\n")
    units = [str(path) for path in tmp_path.glob("loopx-g.*")]
    verdict = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (verdict.returncode, "loopx-g" in verdict.stderr) == (0, False), verdict.stderr


@pytest.mark.parametrize("command", ["a\n* * * * * b", "a" * 1000])
def test_what_cron_cannot_hold_is_refused(world, command):
    assert world.attempt("install cron --agent-cmd", command).code == "usage"


@pytest.mark.parametrize("target", ["cron", "systemd"])
def test_an_entry_holds_no_secret(world, target):
    secrets = {"LOOPX_NOTIFY_URL": "x://hush", "ANTHROPIC_API_KEY": "hush", "PATH": "/bin"}
    assert "hush" not in world("install", target, **secrets)["text"]


def test_the_heartbeat_prompt_is_thin_never_changes_and_its_command_begins_a_turn(world):
    text = world("heartbeat-prompt --agent-id codex")["text"]
    world.add("a")
    assert world("heartbeat-prompt --agent-id codex")["text"] == text
    assert len(text) < 1000
    brief = world.raw(text.splitlines()[0].removeprefix("Run: "))[0]
    ack, settle = [line for line in brief.splitlines() if line.startswith("  loopx ")]
    assert "FREQ=MINUTELY;INTERVAL=3" in world(ack)["applied_rrule"]
    assert world(settle.replace("OUTCOME", "done"))["effect_id"].startswith("g:codex:todo-1:")


def test_a_timer_carries_the_hosts_homes_and_says_how_to_outlive_the_login(world):
    text = world("install systemd", CODEX_HOME="/homes/co dex", CLAUDE_CONFIG_DIR="/homes/claude")["text"]
    for words in ("CODEX_HOME='/homes/co dex'", "CLAUDE_CONFIG_DIR=/homes/claude", "loginctl enable-linger"):
        assert words in text


def test_codexs_skill_moves_from_where_an_earlier_release_put_it(world):
    world("install codex")
    (world.project / ".agents/skills").rename(world.project / ".codex/skills")
    world("install codex")
    assert list(world.project.rglob("SKILL.md")) == [world.project / ".agents/skills/loopx/SKILL.md"]
