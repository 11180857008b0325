"""The real agent CLIs, each set up as a new user would, with a scratch home, a dummy key and `Model`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.hosts.model import Use

CODEX_SETTINGS = """\
model = "scripted"
model_provider = "loopback"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
# Or else the sandbox puts an empty .git in /tmp for a moment, above every other test's project.
sandbox_workspace_write.exclude_slash_tmp = true

[model_providers.loopback]
name = "loopback"
base_url = "{url}/v1"
env_key = "DUMMY_KEY"
wire_api = "responses"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "model": {"name": "gemini-2.5-flash"},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
SHELLS = {"claude": ("Bash", "command"), "codex": ("exec_command", "cmd")}
SHELLS["gemini"] = ("run_shell_command", "command")


def find(name):
    """Never from the PATH: that one would be the developer's own, with their login."""
    folder = os.environ.get("LOOPX_TEST_HOSTS")
    if not folder:
        give_up = pytest.fail if os.environ.get("LOOPX_TEST_REQUIRE_ALL") == "1" else pytest.skip
        give_up("LOOPX_TEST_HOSTS does not name a node_modules/.bin with claude, codex and gemini")
    program = Path(folder, name).absolute()
    assert program.exists(), f"LOOPX_TEST_HOSTS holds no {name}"
    return program


class RealHost:
    """loopx is not on its PATH, as when it lives in a virtual environment that is not active."""

    def __init__(self, name, project, home, model):
        self.name, self.project, self.home, self.model = name, project, home, model
        self.program = find(name)
        self.loopx = shutil.which("loopx", path=os.path.dirname(sys.executable))
        (home / "bin").mkdir(parents=True)
        (home / "bin" / name).symlink_to(self.program)
        (home / "bin/node").symlink_to(shutil.which("node"))
        self.env = {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin", "SHELL": "/bin/bash"}
        self.env |= getattr(self, f"_set_up_{name}")()
        subprocess.run(["git", "init", "-q"], cwd=project, check=True)

    def _set_up_claude(self):
        switches = ("DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC")
        return {"ANTHROPIC_BASE_URL": self.model.url, "ANTHROPIC_API_KEY": "dummy"} | dict.fromkeys(
            switches, "1"
        )

    def _set_up_codex(self):
        (self.home / ".codex").mkdir()
        (self.home / ".codex/config.toml").write_text(CODEX_SETTINGS.format(url=self.model.url))
        return {"DUMMY_KEY": "dummy"}

    def _set_up_gemini(self):
        (self.home / ".gemini").mkdir()
        (self.home / ".gemini/settings.json").write_text(json.dumps(GEMINI_SETTINGS))
        trust = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
        return {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": "dummy", **trust}

    def shell(self, line):
        tool, key = SHELLS[self.name]
        return Use(tool, {key: line})

    def write(self, name, text):
        if self.name == "codex":
            return self.shell(f"printf {text} > {name}")
        tool = "Write" if self.name == "claude" else "write_file"
        return Use(tool, {"file_path": str(self.project / name), "content": text})

    def start(self, *command, prompt=""):
        options = {"cwd": self.project, "env": self.env, "text": True, "capture_output": True}
        return subprocess.run(command, input=prompt, timeout=240, **options)

    def run(self, *arguments):
        return json.loads(self.start(self.loopx, "run", "--host", self.name, *arguments).stdout)

    def session(self, prompt):
        """A session that the user starts, having trusted the project and its hooks and allowed the shell."""
        arguments = {
            "claude": "-p --allowedTools Bash",
            "codex": "exec --trust --dangerously-bypass-hook-trust -s workspace-write",
            "gemini": "--approval-mode yolo -o json",
        }
        finished = self.start(self.program, *arguments[self.name].split(), prompt=prompt)
        assert finished.returncode == 0, finished.stderr
