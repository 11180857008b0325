"""Gemini CLI: `gemini -o stream-json`. Running usage and exit codes come from its session file."""

import glob
import json
import os
import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from loopx.agents import permissions, tool_calls
from loopx.agents.events import ErrorKind, Event, ToolCall
from loopx.agents.meter import count, model_name
from loopx.agents.prices import ModelRequest
from loopx.agents.program import ONE_BARE_COMMAND, Hooks, Invocation, Json, Launch, Program
from loopx.agents.reader import MOST_OPEN_CALLS, UNKNOWN_SHAPE, Reader

HOME_VARIABLE = "GEMINI_CLI_HOME"
FAILED_COMMAND = r"(?m)^Exit Code: (?!0\b)\d"
EXIT_KINDS: dict[int, ErrorKind] = {41: "login", 53: "own_limit", **dict.fromkeys((42, 44, 52, 55), "setup")}
ERROR_KINDS: dict[str, ErrorKind] = {
    "TerminalQuotaError": "limit",
    "RetryableQuotaError": "limit",
    "FatalAuthenticationError": "login",
    "FatalTurnLimitedError": "own_limit",
}
MODE_OPTIONS, MODE_SWITCHES = ("--approval-mode",), ("-y", "--yolo")
# Leaving plan mode would switch a headless session to allowing everything.
PLAN_TOOLS = ["enter_plan_mode", "exit_plan_mode"]


def _own_folder(launch: Launch) -> str:
    return os.path.join(launch.home(HOME_VARIABLE), ".gemini")


def _policy(launch: Launch) -> str:
    denied = [*PLAN_TOOLS, "write_file", "replace"] if launch.read_only else PLAN_TOOLS
    return f"""\
[[rule]]
toolName = "run_shell_command"
commandPrefix = {json.dumps(permissions.prefixes(launch), ensure_ascii=False)}
allowRedirection = {json.dumps(not launch.read_only)}
decision = "allow"
priority = 100

[[rule]]
toolName = {json.dumps(denied)}
decision = "deny"
priority = 900
"""


def invocation(launch: Launch) -> Invocation:
    # `--policy` replaces the user's own policies, denials too, so those are named again.
    command = ["gemini", "--policy", launch.write_scratch("gemini-policy.toml", _policy(launch))]
    command += ["--policy", os.path.join(_own_folder(launch), "policies")]
    command += ["--include-directories", launch.exchange_dir, "-o", "stream-json", *launch.model_option()]
    prompt = launch.prompt
    if "@" in prompt or prompt.lstrip().startswith("/"):
        # It would inline `@file`, rewrite `a@b.org` and run `/command`; but not in a session that it loads.
        header = {"sessionId": "prompt", "projectHash": "prompt"}
        text = f"Instructions:\n\n{prompt}"  # it drops a loaded message that begins like a command
        message = {"id": "prompt", "type": "user", "content": [{"text": text}]}
        session = f"{json.dumps(header)}\n{json.dumps(message)}\n"
        command += ["--session-file", launch.write_scratch("gemini-prompt.jsonl", session)]
        prompt = "Do as the message above says."
    if launch.read_only:
        command += ["--approval-mode", "default", *launch.extra_without(MODE_OPTIONS, MODE_SWITCHES)]
    elif launch.has_option(*MODE_OPTIONS, *MODE_SWITCHES):
        command += launch.extra
    else:
        command += ["--approval-mode", "auto_edit", *launch.extra]
    return Invocation(command, prompt, kept_prefix="GEMINI_CLI_")


def _request(model: object, whole: object, prompt: object, cached: object) -> ModelRequest:
    """Its count of output leaves out thoughts, which are billed as output."""
    return ModelRequest(model_name(model), count(prompt), max(0, count(whole) - count(prompt)), count(cached))


class GeminiReader(Reader):
    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._session_file: str | None = None
        self._failed_calls: deque[str] = deque(maxlen=1000)  # the stream calls every exit code a success
        self._results: list[Json] = []  # held until the next event, by when the file has their exit codes

    def on_event(self, event: Json) -> None:
        if event["type"] != "tool_result" or len(self._results) >= MOST_OPEN_CALLS:
            self._report_results()
        match event["type"]:
            case "init":
                self.session_id = str(event["session_id"])
            case "message" if event["role"] == "assistant":
                self.worked, self.retrying = True, None
                self.say_more(event["content"])
            case "tool_use":
                self.open_call(event["tool_id"], event)
            case "tool_result":
                self._results.append(event)
            case "error":
                self.note(event["message"])
            case "result":
                self._on_result(event)

    def take_events(self, *, is_last: bool = False) -> list[Event]:
        if is_last:
            self._report_results()
        return super().take_events(is_last=is_last)

    def _report_results(self) -> None:
        while self._results:
            self.read_files()
            with suppress(*UNKNOWN_SHAPE):
                self._on_tool_result(self._results.pop(0))

    def _on_tool_result(self, event: Json) -> None:
        call = self.open_calls.pop(event["tool_id"])
        if event.get("error", {}).get("type") in ("policy_violation", "tool_not_registered"):
            self.refuse(call["tool_name"], call["parameters"])
        else:
            failed = event["status"] != "success" or event["tool_id"] in self._failed_calls
            self.called(call["tool_name"], call["parameters"], event.get("output"), failed=failed)

    def _on_result(self, result: Json) -> None:
        retried, self.retrying = self.retrying, None
        if result["status"] != "success":
            error = result.get("error") or {"message": "it ended with an error"}
            self.error = self.classify(error["message"], kind=ERROR_KINDS.get(error.get("type", "")))
            if self.error.kind == "crash" and retried:  # the result has no HTTP status, but its retries did
                self.error = self.error._replace(kind=retried.kind)
        self.read_files()
        for model, used in result["stats"]["models"].items():  # side calls, such as routing, are only here
            self.meter.top_up(_request(model, used["total_tokens"], used["input_tokens"], used.get("cached")))

    def on_text(self, text: str) -> None:
        if attempt := re.search(r"(?m)^Attempt \d+ failed.*", text):
            self.retrying = self.classify(attempt[0])

    def on_exit(self, exit_code: int) -> ErrorKind | None:
        return EXIT_KINDS.get(exit_code) or super().on_exit(exit_code)

    def session_files(self) -> Iterable[str]:
        if self._session_file is None:
            projects = glob.escape(os.path.join(_own_folder(self.launch), "tmp"))
            pattern = f"{projects}/*/chats/session-*-{self.session_id[:8]}.jsonl"
            self._session_file = next(glob.iglob(pattern), None)
        if self._session_file is None:
            return []
        subagents = os.path.join(os.path.dirname(self._session_file), self.session_id)
        return [self._session_file, *glob.glob(f"{glob.escape(subagents)}/*.jsonl")]

    def on_record(self, record: Json) -> None:
        if used := record.get("tokens"):
            self.meter.add(
                record["id"], _request(record.get("model"), used["total"], used["input"], used["cached"])
            )
        for call in record.get("toolCalls", []):
            outputs = (
                part["functionResponse"]["response"].get("output", "") for part in call.get("result") or []
            )
            if any(re.search(FAILED_COMMAND, output) for output in outputs):
                self._failed_calls.append(call["id"])


def read_call(payload: Json) -> ToolCall:
    response = payload.get("tool_response")
    fields = response if isinstance(response, dict) else {}
    failed = bool(re.search(FAILED_COMMAND, str(fields.get("llmContent"))))
    # `llmContent` holds a process id, which always differs.
    return tool_calls.hook_call(payload, fields.get("returnDisplay", response), failed=failed)


PROGRAM = Program(
    "gemini",
    invocation,
    GeminiReader,
    advice=ONE_BARE_COMMAND,
    install_fix="Install it with `npm install -g @google/gemini-cli`.",
    login_fix="Run `gemini` and log in, or set GEMINI_API_KEY.",
    home_variables=(HOME_VARIABLE,),
    hooks=Hooks(
        settings=".gemini/settings.json",
        skill=".gemini/skills/loopx/SKILL.md",
        events=("SessionStart", "BeforeTool", "AfterTool", "AfterAgent"),
        timeout_units_per_second=1000,
        trust="Start `gemini` here and trust the folder. Project hooks do not run in an untrusted one.",
        read_call=read_call,
        project_variable="GEMINI_PROJECT_DIR",
        windows_shell="powershell",
    ),
)
