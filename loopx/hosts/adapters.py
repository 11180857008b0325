"""One adapter per agent host: how to start it with least permissions, and how to read what it printed."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from loopx.control_plane.values import MAX_NUMBER


class Launch(NamedTuple):
    """What an adapter needs to know to start its host."""

    extra: Sequence[str]  # the user's own arguments
    in_git: bool
    outside_state: str | None  # the state directory, if it lies outside the project
    cost_usd_left: float | None


class Reading(NamedTuple):
    tokens: int | None = None
    cost_usd: float | None = None
    text: str = ""  # the last words, or the error
    trouble: Literal["rate_limit", "login", "setup"] | None = None
    retry_at: float | None = None


class Adapter(NamedTuple):
    arguments: Callable[[Launch], list[str]]
    read: Callable[[list[dict[str, Any]]], Reading | None]  # None: the host never got as far as a model
    package: str
    login: str
    environment: Mapping[str, str] = {}


def _objects(output: str) -> Iterator[dict[str, Any]]:
    """The JSON objects that start a line. Hosts mix them with warnings, and some spread them over lines."""
    decoder, end = json.JSONDecoder(), 0
    for match in re.finditer(r"^\{", output, re.MULTILINE):
        if match.start() >= end:
            try:
                found, end = decoder.raw_decode(output, match.start())
            except (ValueError, RecursionError):
                continue
            yield found


def _trouble(status: object, message: str) -> Literal["rate_limit", "login"] | None:
    # An overloaded or unreachable service is waited out in the same way as a limit.
    limit = r"usage limit|rate.?limit|quota|credit balance|status:? 429"
    limit += r"|overloaded|high demand|connection error|status:? 5\d\d"
    if status in (401, 403, 41) or re.search(
        r"status:? 40[13]|logged in|api key|environment variable", message, re.I
    ):
        return "login"
    if status == 429 or status in range(500, 600) or re.search(limit, message, re.I):
        return "rate_limit"
    return None


def _claude_arguments(launch: Launch) -> list[str]:
    arguments = [
        "-p",
        "--output-format",
        "json",
        "--allowedTools",
        "Bash(loopx *)",
        "--permission-mode",
        "acceptEdits",
    ]
    if launch.cost_usd_left is not None:
        arguments += ["--max-budget-usd", f"{max(launch.cost_usd_left, 0.000001):.6f}"]
    return arguments


def _read_claude(objects: list[dict[str, Any]]) -> Reading | None:
    result = next((found for found in reversed(objects) if "total_cost_usd" in found), None)
    if result is None:
        return None
    # `modelUsage` takes in subagents and side calls, which `usage` leaves out.
    by_model = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
    overall = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    tokens = sum(model.get(key, 0) for model in result.get("modelUsage", {}).values() for key in by_model)
    tokens = tokens or sum(result.get("usage", {}).get(key, 0) for key in overall)
    text = result.get("result") or result.get("subtype", "")
    trouble = _trouble(result.get("api_error_status"), text) if result.get("is_error") else None
    return Reading(tokens, result["total_cost_usd"], text, trouble)


def _codex_arguments(launch: Launch) -> list[str]:
    chosen = any(
        word.startswith(("-s", "--sandbox", "--dangerously-bypass-approvals", "--yolo"))
        for word in launch.extra
    )
    arguments = ["exec", "--json", *([] if chosen else ["-s", "workspace-write"])]
    if not launch.in_git and "--skip-git-repo-check" not in launch.extra:
        arguments.append("--skip-git-repo-check")
    return arguments + (["--add-dir", launch.outside_state] if launch.outside_state else [])


def _read_codex(objects: list[dict[str, Any]]) -> Reading | None:
    if not any(str(event.get("type")).startswith("turn.") for event in objects):
        return None
    tokens, text, failure = None, "", ""
    for event in objects:
        if event.get("type") == "turn.completed":  # cached input is part of input_tokens
            tokens = event["usage"]["input_tokens"] + event["usage"]["output_tokens"]
        elif event.get("type") == "turn.failed":
            failure = event["error"]["message"]
        elif event.get("item", {}).get("type") == "agent_message":
            text = event["item"]["text"]
    return Reading(tokens, None, failure or text, _trouble(None, failure), _next_local_time(failure))


def _next_local_time(message: str) -> float | None:
    match = re.search(r"try again at (\d{1,2}):([0-5]\d) ([AP])M", message)
    if match is None:
        return None
    now, hour = datetime.now(), int(match[1]) % 12 + 12 * (match[3] == "P")
    moment = now.replace(hour=hour, minute=int(match[2]), second=59, microsecond=0)
    return (moment + timedelta(days=moment < now)).timestamp()


def _gemini_arguments(launch: Launch) -> list[str]:
    chosen = any(word.startswith(("--approval-mode", "--yolo", "-y")) for word in launch.extra)
    mode = [] if chosen else ["--approval-mode", "auto_edit"]
    return ["--allowed-tools", "run_shell_command(loopx)", *mode, "-o", "json"]


def _read_gemini(objects: list[dict[str, Any]]) -> Reading | None:
    result = next((found for found in reversed(objects) if "stats" in found or "error" in found), None)
    if result is None:
        return None
    models, error = result.get("stats", {}).get("models", {}), result.get("error") or {}
    tokens = sum(model["tokens"]["total"] for model in models.values()) if models else None
    text = error.get("message") or result.get("response", "")
    return Reading(tokens, None, text, _trouble(error.get("code"), text) if error else None)


ADAPTERS = {
    # Left alone, Claude Code retries a 429 or a bad key for three minutes.
    "claude": Adapter(
        _claude_arguments,
        _read_claude,
        "@anthropic-ai/claude-code",
        "Run `claude` and log in, or set ANTHROPIC_API_KEY.",
        {"CLAUDE_CODE_MAX_RETRIES": "2"},
    ),
    "codex": Adapter(
        _codex_arguments, _read_codex, "@openai/codex", "Run `codex login`, or set its API key."
    ),
    "gemini": Adapter(
        _gemini_arguments,
        _read_gemini,
        "@google/gemini-cli",
        "Run `gemini` and log in, or set GEMINI_API_KEY.",
    ),
}


def read(host: str | None, exit_code: int | None, output: str) -> Reading:
    """What a finished agent's output says. `host` is None for the user's own command."""
    output = output.replace("\0", "")
    tail = output.strip()[-600:]
    if host is None:
        return Reading(text=tail, trouble="setup" if exit_code in (126, 127) else None)
    try:
        reading = ADAPTERS[host].read(list(_objects(output)))
        if reading and not all(0 <= number <= MAX_NUMBER for number in reading[:2] if number is not None):
            raise TypeError
    except (KeyError, TypeError, AttributeError):  # a format that this version does not know
        return Reading(text=tail)
    if reading is None:
        return Reading(text=tail, trouble="setup" if exit_code and exit_code > 0 else None)
    return reading._replace(text=str(reading.text).encode(errors="replace").decode()[-2000:])
