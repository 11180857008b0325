"""The real agent CLIs, each set up as a new user would, with a scratch home, a dummy key and `Model`."""

import json
import os
import re
import shlex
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
OPENCODE_MODEL = {"cost": {"input": 2, "output": 10}, "limit": {"context": 10**7, "output": 4000}}
NAMES = ("claude", "codex", "gemini", "opencode", "copilot")
COPILOT = "copilot --acp"


def find(name):
    """Never from the PATH: that one would be the developer's own, with their login."""
    folder = os.environ.get("LOOPX_TEST_HOSTS")
    if not folder:
        give_up = pytest.fail if os.environ.get("LOOPX_TEST_REQUIRE_ALL") == "1" else pytest.skip
        give_up("LOOPX_TEST_HOSTS does not name a node_modules/.bin with the agent programs")
    program = Path(folder, name).absolute()
    assert program.exists(), f"LOOPX_TEST_HOSTS holds no {name}"
    return program


class RealHost:
    """loopx is not on its PATH, as when it lives in a virtual environment that is not active.

    Several hosts may share a home, each with a model of its own. A run then needs the `env` of them all.
    """

    def __init__(self, name, project, home, model):
        self.name, self.project, self.home, self.model = name, project, home, model
        self.program = find(name)
        self.loopx = shutil.which("loopx", path=os.path.dirname(sys.executable))
        self.options = ["--acp", COPILOT] if name == "copilot" else ["--host", name]
        if not (home / "bin").exists():
            (home / "bin").mkdir(parents=True)
            (home / "bin/node").symlink_to(shutil.which("node"))
        (home / "bin" / name).symlink_to(self.program)
        self.env = {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin", "SHELL": "/bin/bash"}
        self.env["LOOPX_NO_REVIEW"] = "1"  # a test that has moves for a reviewer gives --review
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

    def _set_up_opencode(self):
        provider = {"npm": "@ai-sdk/openai-compatible", "models": {"scripted": OPENCODE_MODEL}}
        provider["options"] = {"baseURL": f"{self.model.url}/v1", "apiKey": "dummy"}
        settings = {"model": "loopback/scripted", "provider": {"loopback": provider}}
        settings |= {"enabled_providers": ["loopback"], "autoupdate": False, "share": "disabled"}
        (self.home / ".config/opencode").mkdir(parents=True)
        (self.home / ".config/opencode/opencode.json").write_text(json.dumps(settings))
        switches = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        # It installs its plugin package into each folder of settings, unless npm is offline.
        return {f"OPENCODE_DISABLE_{switch}": "1" for switch in switches} | {"npm_config_offline": "true"}

    def _set_up_copilot(self):
        settings = {"PROVIDER_BASE_URL": f"{self.model.url}/v1", "PROVIDER_API_KEY": "dummy"}
        settings |= {"MODEL": "scripted", "OFFLINE": "true", "AUTO_UPDATE": "false"}
        return {f"COPILOT_{name}": value for name, value in settings.items()}

    def subscribe(self):
        """Claude Code tells when a `Limit` resets only under a plan, which it knows by the kind of key."""
        if self.name == "claude":
            self.env["CLAUDE_CODE_OAUTH_TOKEN"] = self.env.pop("ANTHROPIC_API_KEY")

    def shell(self, line):
        match self.name:
            case "claude":
                return Use("Bash", {"command": line})
            case "codex":
                return Use("exec_command", {"cmd": line})
            case "gemini":
                return Use("run_shell_command", {"command": line})
        return Use("bash", {"command": line, "description": "Run it"})

    def write(self, name, text, folder=None):
        """Write a file in `folder`, such as a worker's tree; by default, in the project."""
        path = str(Path(folder or self.project, name))
        match self.name:
            case "claude":
                return Use("Write", {"file_path": path, "content": text})
            case "codex":
                return self.shell(f"printf %s {shlex.quote(text)} > {shlex.quote(path)}")
            case "gemini":
                return Use("write_file", {"file_path": path, "content": text})
            case "opencode":
                return Use("write", {"filePath": path, "content": text})
        return Use("create", {"path": path, "file_text": text})

    def start(self, *command, prompt=""):
        options = {"cwd": self.project, "env": self.env, "text": True, "capture_output": True}
        return subprocess.run(command, input=prompt, timeout=240, **options)

    def run(self, *arguments):
        return json.loads(self.start(self.loopx, "run", *self.options, *arguments).stdout)

    def session(self, prompt):
        """A session that the user starts, having trusted the project and its hooks and allowed the shell."""
        arguments = {
            "claude": "-p --allowedTools Bash",
            "codex": "exec --trust --dangerously-bypass-hook-trust -s workspace-write",
            "gemini": "--approval-mode yolo -o json",
        }
        finished = self.start(self.program, *arguments[self.name].split(), prompt=prompt)
        assert finished.returncode == 0, finished.stderr


def loopx_word(conversation):
    return re.findall(r"^  (\S*loopx) settle ", conversation, re.MULTILINE)[-1]


def calling(host, words):
    return lambda heard: host.shell(f"{loopx_word(heard)} {words}")


def settle(host):
    return calling(host, "settle --outcome done --evidence 'it is written'")


def write_plan(bare, *items):
    (bare.project / "PLAN.md").write_text("".join(f"- [ ] {item}\n" for item in items))
