"""Codex CLI: `codex exec --json`. The model and running usage come from its session files."""

import json
import os
import shlex
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta

from loopx.agents import tool_calls
from loopx.agents.events import ToolCall
from loopx.agents.lines import LONGEST_LINE_BYTES
from loopx.agents.meter import count, model_name
from loopx.agents.prices import ModelRequest
from loopx.agents.program import Hooks, Invocation, Json, Launch, Program
from loopx.agents.reader import UNKNOWN_SHAPE, Reader

HOME_VARIABLE = "CODEX_HOME"
SANDBOX_OPTIONS = ("-s", "--sandbox")
SANDBOX_SWITCHES = ("--approve-for-me", "--dangerously-bypass-approvals-and-sandbox", "--yolo")
TRANSCRIPT_TAIL_BYTES = 512 * 1024
LONGEST_SESSION_DAYS = 31
ADVICE = (
    "Put any text for loopx in single quotes. If a command returns a session id, it is still running: "
    "poll it with write_stdin (yield_time_ms 300000) until it ends, since finishing your turn kills it."
)


def invocation(launch: Launch) -> Invocation:
    command = ["codex", "exec", "--json", *launch.model_option()]
    if launch.read_only:  # `-s read-only` would ignore `--add-dir`
        writable = json.dumps(launch.exchange_dir, ensure_ascii=False)
        profile = f'permissions.loopx_review={{extends=":read-only",filesystem={{{writable}="write"}}}}'
        command += launch.extra_without((*SANDBOX_OPTIONS, "--add-dir"), SANDBOX_SWITCHES)
        command += ["-c", 'default_permissions="loopx_review"', "-c", profile]
        return Invocation(command, launch.prompt)
    if not launch.has_option(*SANDBOX_OPTIONS, *SANDBOX_SWITCHES):
        command += ["-s", "workspace-write"]
    return Invocation([*command, "--add-dir", launch.exchange_dir, *launch.extra], launch.prompt)


def _request(model: object, usage: Json) -> ModelRequest:
    return ModelRequest(
        model_name(model),
        input=count(usage["input_tokens"]),
        output=count(usage["output_tokens"]),
        cached=count(usage.get("cached_input_tokens")),
        cache_written=count(usage.get("cache_write_input_tokens")),
    )


def _unwrapped(command: str) -> str:
    """The line that the model wrote, out of `/bin/bash -lc LINE`."""
    with suppress(ValueError):
        match shlex.split(command[:20_000]):
            case [_, "-c" | "-lc", line]:
                return line
    return command


class CodexReader(Reader):
    gives_up_retrying = False

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._is_ours: dict[str, bool] = {}  # by session file

    def on_event(self, event: Json) -> None:
        match event["type"]:
            case "thread.started":
                self.session_id = str(event["thread_id"])
            case "item.started" | "item.completed" if event["item"]["type"] != "error":  # only a warning
                self.worked, self.retrying = True, None
                if event["type"] == "item.completed":
                    self._on_item(event["item"])
            case "error":
                self.note(event["message"])
                if "waiting for network" in event["message"]:  # its other retries are counted, and end
                    self.retrying = self.classify(event["message"], kind="outage")
            case "turn.failed":
                self.error = self.classify(event["error"]["message"])
            case "turn.completed":
                self.retrying = None
                self.read_files()
                if self.meter.tokens is None:  # as with `--ephemeral`
                    self.meter.add("turn", _request(self.launch.model, event["usage"])._replace(is_sum=True))

    def _on_item(self, item: Json) -> None:
        failed = item.get("status") == "failed"
        match item["type"]:
            case "agent_message":
                self.say(item["text"])
            case "command_execution":
                arguments = {"command": _unwrapped(item["command"])}
                if item.get("status") == "declined":
                    self.refuse("Bash", arguments)
                else:
                    self.called("Bash", arguments, item.get("aggregated_output"), failed=failed)
            case "file_change":
                # The patch itself is not shown, so each one must count as a new edit.
                paths = " ".join(change["path"] for change in item["changes"])
                edit = {"path": paths, "edit": [self.session_id, item["id"]]}
                self.called("apply_patch", edit, item.get("status"), failed=failed)
            case "mcp_tool_call":
                tool = f"mcp__{item['server']}__{item['tool']}"
                result = item.get("result") or item.get("error")
                self.called(tool, item.get("arguments"), result, failed=failed)
            case "collab_tool_call":
                task = {"query": item.get("prompt") or ""}
                self.called(item["tool"], task, item.get("agents_states"), failed=failed)
            case "web_search":
                self.called("web_search", {"query": item.get("query")}, None, failed=failed)

    def session_files(self) -> Iterable[str]:
        """The thread's and its subagents'. Thread ids are UUIDv7: they begin with the time, and so sort."""
        try:
            started = int(self.session_id.replace("-", "")[:12], 16) / 1000
        except ValueError:
            return []
        days = min(int((time.time() - started) / 86400), LONGEST_SESSION_DAYS)
        first_day = date.fromtimestamp(min(started, time.time()))
        sessions = os.path.join(self.launch.home(HOME_VARIABLE, ".codex"), "sessions")
        for offset in range(-1, days + 3):  # its time zone need not be ours
            folder = os.path.join(sessions, f"{first_day + timedelta(offset):%Y/%m/%d}")
            with suppress(OSError):
                for name in os.listdir(folder):
                    if name.removesuffix(".jsonl")[-len(self.session_id) :] >= self.session_id:
                        self._judge(os.path.join(folder, name))
        return [path for path, is_ours in self._is_ours.items() if is_ours]

    def _judge(self, path: str) -> None:
        if path not in self._is_ours:
            # A first line that is still being written is judged next time.
            with suppress(OSError, *UNKNOWN_SHAPE), open(path, "rb") as file:
                header = json.loads(file.readline(LONGEST_LINE_BYTES))["payload"]
                self._is_ours[path] = header.get("session_id", header["id"]) == self.session_id

    def on_record(self, record: Json) -> None:
        if record["type"] == "token_usage_record":
            used = record["payload"]
            # Some gateways give every response the same id.
            key = f"{used.get('thread_token_usage', {}).get('total_tokens')} {used['response_id']}"
            self.meter.add(key, _request(used.get("model") or self.launch.model, used["usage"]))


def read_call(payload: Json) -> ToolCall:
    return tool_calls.hook_call(payload, payload.get("tool_response"), failed=_failed_in_transcript(payload))


def _failed_in_transcript(payload: Json) -> bool:
    """Codex gives hooks no exit code. Its session file does, in a format that may change."""
    with suppress(OSError, *UNKNOWN_SHAPE):
        path, call_id = payload["transcript_path"], payload["tool_use_id"]
        if "tool_response" in payload and isinstance(path, str) and os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(max(0, os.path.getsize(path) - TRANSCRIPT_TAIL_BYTES))
                lines = [line for line in file if call_id.encode() in line and b'"exit_code"' in line]
            items = (json.loads(line)["payload"].get("item", {}) for line in reversed(lines))
            return any(item.get("id") == call_id and item.get("exit_code") for item in items)
    return False


PROGRAM = Program(
    "codex",
    invocation,
    CodexReader,
    advice=ADVICE,
    runs_any_command=True,
    install_fix="Install it with `npm install -g @openai/codex`.",
    login_fix="Run `codex login`, or set its API key.",
    setup_fix="Fix what it reports. Outside a repository, run `git init` or add `-- --skip-git-repo-check`.",
    home_variables=(HOME_VARIABLE,),
    hooks=Hooks(
        settings=".codex/hooks.json",
        skill=".agents/skills/loopx/SKILL.md",
        former_skills=(".codex/skills/loopx/SKILL.md",),
        events=("SessionStart", "PreToolUse", "PostToolUse", "Stop"),
        timeout_units_per_second=1,
        trust="Start `codex` here, trust the project and review /hooks. Until then it silently skips them.",
        read_call=read_call,
        reads_main_checkout=True,
        writable_option="--add-dir",
        windows_shell="powershell",
    ),
)
