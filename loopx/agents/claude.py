"""Claude Code: `claude -p`, speaking `stream-json`."""

import glob
import json
import os
import re
from collections.abc import Iterable

from loopx.agents import failures, permissions, tool_calls
from loopx.agents.events import ErrorKind, ToolCall
from loopx.agents.meter import count, dollars, model_name
from loopx.agents.prices import ModelRequest
from loopx.agents.program import ONE_BARE_COMMAND, Hooks, Invocation, Json, Launch, Program
from loopx.agents.reader import Reader

HOME_VARIABLE = "CLAUDE_CONFIG_DIR"
# By a result's `api_error`, `subtype` or `terminal_reason`.
ERROR_KINDS: dict[str, ErrorKind] = {
    "usage_limit_reached": "limit",
    "connection_failed": "outage",
    "unexpected_response": "outage",
    "prompt_too_long": "too_long",
    "error_max_budget_usd": "own_limit",
    "error_max_turns": "own_limit",
}
MODEL_TOKENS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


def _allowing(launch: Launch) -> list[str]:
    """`--allowedTools` cannot hold a parenthesis. `--settings` can, but the user's own would replace it."""
    options, others = [], []
    for prefix in permissions.prefixes(launch):
        literal = re.sub(r"[\\()*]", r"\\\g<0>", prefix)
        if ")" in prefix:
            others.append(f"Bash({literal} *)")
        else:
            options += ["--allowedTools", f"Bash({literal} *)"]
    if others:
        settings = json.dumps({"permissions": {"allow": others}})
        options += ["--settings", launch.write_scratch("claude-settings.json", settings)]
    return options


def invocation(launch: Launch) -> Invocation:
    command = ["claude", "-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    # Only the partial messages tell a request's output tokens as soon as it ends.
    command += ["--include-partial-messages", "--add-dir", launch.exchange_dir, *launch.model_option()]
    command += _allowing(launch)
    if launch.read_only:
        command += launch.extra_without((), ("--dangerously-skip-permissions",))
        command += ["--permission-mode", "dontAsk", "--tools", "Bash,Read,Grep,Glob"]  # the last one counts
    else:
        command += ["--permission-mode", "acceptEdits", *launch.extra]
    if launch.cost_limit is not None:
        command += ["--max-budget-usd", f"{max(launch.cost_limit, 0.000001):.6f}"]
    environment = {
        # Left alone, it retries a 429 or a bad key for three minutes.
        "CLAUDE_CODE_MAX_RETRIES": launch.environment.get("CLAUDE_CODE_MAX_RETRIES", "4"),
        "BASH_DEFAULT_TIMEOUT_MS": launch.longest_call_ms(),
        "BASH_MAX_TIMEOUT_MS": launch.longest_call_ms(),
    }
    # `client_composed` keeps it from reading `@file` and `/command` in the text.
    message = {"type": "user", "message": {"role": "user", "content": launch.prompt}, "client_composed": True}
    return Invocation(command, json.dumps(message) + "\n", environment)


def _request(model: object, usage: Json) -> ModelRequest:
    cached = count(usage.get("cache_read_input_tokens"))
    written = count(usage.get("cache_creation_input_tokens"))
    whole_input = count(usage.get("input_tokens")) + cached + written
    return ModelRequest(model_name(model), whole_input, count(usage.get("output_tokens")), cached, written)


def _text_of(content: object) -> object:
    if isinstance(content, list) and all(block.get("type") == "text" for block in content):
        return "\n".join(block["text"] for block in content)
    return content


class ClaudeReader(Reader):
    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._streaming: Json = {}  # the message whose pieces are arriving
        self._resets_at: float | None = None
        self._session_file: str | None = None

    def on_event(self, event: Json) -> None:
        match event.get("type"), event.get("subtype"):
            case "system", "init":
                self.session_id = str(event["session_id"])
            case "system", "permission_denied":
                call = self.open_calls.pop(event["tool_use_id"])
                self.refuse(call["name"], call["input"])
            case "stream_event", _:
                self._on_piece(event["event"])
            case "assistant", _ if not event.get("is_api_error_message"):
                self._on_message(event["message"], is_subagent=bool(event.get("parent_tool_use_id")))
            case "user", _ if isinstance(event["message"]["content"], list):
                for block in event["message"]["content"]:
                    self._on_tool_result(block, event.get("agent_id"))
            case "rate_limit_event", _:
                limit = event["rate_limit_info"]
                is_reached = limit.get("status") == "rejected"
                self._resets_at = failures.plausible_time(limit.get("resetsAt")) if is_reached else None
            case "result", _:
                self._on_result(event)

    def _on_piece(self, piece: Json) -> None:
        if piece["type"] == "message_start":
            self._streaming = dict(piece["message"])
            self._count(self._streaming)
        elif piece["type"] == "message_delta":
            newer = {name: value for name, value in piece["usage"].items() if value}
            self._count({**self._streaming, "usage": self._streaming["usage"] | newer})

    def _count(self, message: Json) -> None:
        self.meter.add(message["id"], _request(message.get("model"), message["usage"]))

    def _on_message(self, message: Json, *, is_subagent: bool) -> None:
        self._count(message)
        for block in message["content"]:
            if block["type"] == "tool_use":
                self.open_call(block["id"], block)
            elif block["type"] == "text" and not is_subagent:
                self.say(block["text"])

    def _on_tool_result(self, block: Json, subagent: object) -> None:
        if call := self.open_calls.pop(block.get("tool_use_id", ""), None):
            result, failed = _text_of(block.get("content")), bool(block.get("is_error"))
            self.called(call["name"], call["input"], result, failed=failed, subagent=subagent)

    def _on_result(self, result: Json) -> None:
        self.error = None  # a background task can wake it for another result
        if result.get("is_error"):
            codes = (str(result.get(key)) for key in ("api_error", "subtype", "terminal_reason"))
            kind = next((ERROR_KINDS[code] for code in codes if code in ERROR_KINDS), None)
            message = result.get("result") or "\n".join(result.get("errors", [])) or result.get("subtype")
            self.error = self.classify(message, result.get("api_error_status"), kind)
            if self.error.kind == "limit" and self._resets_at:
                self.error = self.error._replace(retry_at=self._resets_at)
        # `modelUsage` takes in subagents and side calls, which `usage` leaves out.
        models = result.get("modelUsage", {}).values()
        tokens = sum(count(model.get(key)) for model in models for key in MODEL_TOKENS)
        tokens = tokens or _request(None, result["usage"]).tokens
        self.meter.tell(tokens, dollars(result.get("total_cost_usd")))

    def session_files(self) -> Iterable[str]:
        """Subagents' output tokens are not in the stream."""
        if self._session_file is None:
            projects = glob.escape(os.path.join(self.launch.home(HOME_VARIABLE, ".claude"), "projects"))
            self._session_file = next(glob.iglob(f"{projects}/*/{self.session_id}.jsonl"), None)
        if self._session_file is None:
            return []
        folder = glob.escape(self._session_file.removesuffix(".jsonl"))
        return [self._session_file, *glob.glob(f"{folder}/subagents/**/*.jsonl", recursive=True)]

    def on_record(self, record: Json) -> None:
        if record["type"] == "assistant":
            self._count(record["message"])


def read_call(payload: Json) -> ToolCall:
    failed = payload.get("hook_event_name") == "PostToolUseFailure"
    return tool_calls.hook_call(payload, payload.get("tool_response", payload.get("error")), failed=failed)


PROGRAM = Program(
    "claude",
    invocation,
    ClaudeReader,
    advice=ONE_BARE_COMMAND,
    install_fix="Install it with `npm install -g @anthropic-ai/claude-code`.",
    login_fix="Run `claude` and log in, or set ANTHROPIC_API_KEY.",
    home_variables=(HOME_VARIABLE,),
    hooks=Hooks(
        settings=".claude/settings.json",
        skill=".claude/skills/loopx/SKILL.md",
        events=("SessionStart", "PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop"),
        timeout_units_per_second=1,
        trust="Start `claude` here once and accept its trust prompt; restart any open session.",
        read_call=read_call,
        project_variable="CLAUDE_PROJECT_DIR",
    ),
)
