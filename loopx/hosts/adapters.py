"""One adapter per agent host: how to start it with least permissions, and how to read what it printed."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from loopx.control_plane.model.values import MAX_NUMBER
from loopx.control_plane.transitions.turns import Usage

Trouble = Literal["rate_limit", "login", "setup"]


class Launch(NamedTuple):
    """What an adapter needs to know to start its host."""

    extra: Sequence[str]  # the user's own arguments
    outside_state: str | None  # the state directory, if it lies outside the project
    cost_usd_left: float | None


class Reading(NamedTuple):
    tokens: int | None = None
    cost_usd: float | None = None
    text: str = ""  # the last words, or the error
    trouble: Trouble | None = None
    retry_at: float | None = None


class Adapter(NamedTuple):
    arguments: Callable[[Launch], list[str]]
    read: Callable[[list[dict[str, Any]]], Reading | None]  # None: the host never got as far as a model
    package: str
    login: str
    setup: str = "Start it once by hand in this folder, and fix what it reports (its trust prompt too)."
    environment: Mapping[str, str] = {}
    resets_path: bool = False  # it runs commands in a login shell, which may not find loopx by name
    reports_cost: bool = False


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


def _trouble(status: object, message: str, *, worked: bool) -> Trouble | None:
    """What a host's error means. One that came before any work would only come again."""
    if found := re.search(r"status:? (\d{3})\b", message):
        status = status or int(found[1])
    if status == 429 or status in range(500, 600):
        return "rate_limit"
    if status in (401, 403, 41) or re.search(r"logged in|api key|environment variable", message, re.I):
        return "login"
    # An overloaded or unreachable service is waited out in the same way as a limit.
    limit = r"(usage|your) limit|rate.?limit|quota|credit balance|overloaded|high demand"
    limit += r"|connection (error|refused)|unable to connect|stream disconnected|fetch failed|timed out"
    if re.search(limit, message, re.I):
        return "rate_limit"
    return None if worked else "setup"


def _claude_arguments(launch: Launch) -> list[str]:
    arguments = ["-p", "--output-format", "json", "--allowedTools", "Bash(loopx *)"]
    arguments += ["--permission-mode", "acceptEdits"]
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
    status = result.get("api_error_status")
    trouble = _trouble(status, text, worked=tokens > 0) if result.get("is_error") else None
    return Reading(tokens, result["total_cost_usd"] or 0, text, trouble)


def _codex_arguments(launch: Launch) -> list[str]:
    chosen = any(
        word.startswith(("-s", "--sandbox", "--dangerously-bypass-approvals", "--yolo"))
        for word in launch.extra
    )
    arguments = ["exec", "--json", *([] if chosen else ["-s", "workspace-write"])]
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
    worked = any(event.get("item", {}).get("type") not in (None, "error") for event in objects)
    trouble = _trouble(None, failure, worked=worked) if failure else None
    return Reading(tokens, None, failure or text, trouble, _time_today(failure))


def _time_today(message: str) -> float | None:
    """One that has just passed is not tomorrow's: too short a cooldown costs a retry, too long a day."""
    match = re.search(r"try again at (\d{1,2}):([0-5]\d) ([AP])M", message)
    if match is None:
        return None
    hour = int(match[1]) % 12 + 12 * (match[3] == "P")
    return datetime.now().replace(hour=hour, minute=int(match[2]), second=59, microsecond=0).timestamp()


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
    # An error ends the run without statistics, so only its code can say that no model was asked.
    worked = error.get("code") not in (42, 44, 52, 55, 404)
    return Reading(tokens, None, text, _trouble(error.get("code"), text, worked=worked) if error else None)


# For a host that may call loopx and nothing else: a check of the agent's own would be a way round that.
NO_SHELL = {"LOOPX_OWNER_CHECKS_ONLY": "1"}
ADAPTERS = {
    # Left alone, Claude Code retries a 429 or a bad key for three minutes.
    "claude": Adapter(
        _claude_arguments,
        _read_claude,
        "@anthropic-ai/claude-code",
        "Run `claude` and log in, or set ANTHROPIC_API_KEY.",
        environment={"CLAUDE_CODE_MAX_RETRIES": "2", **NO_SHELL},
        reports_cost=True,
    ),
    "codex": Adapter(
        _codex_arguments,
        _read_codex,
        "@openai/codex",
        "Run `codex login`, or set its API key.",
        "Fix what it reports. Outside a repository, run `git init` or add `-- --skip-git-repo-check`.",
        resets_path=True,
    ),
    "gemini": Adapter(
        _gemini_arguments,
        _read_gemini,
        "@google/gemini-cli",
        "Run `gemini` and log in, or set GEMINI_API_KEY.",
        environment=NO_SHELL,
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
        tokens, cost_usd = (number or 0 for number in (reading or Reading())[:2])
        if not (type(tokens) is int and 0 <= tokens <= MAX_NUMBER and 0 <= cost_usd <= MAX_NUMBER):
            raise TypeError
    except (KeyError, TypeError, AttributeError):  # a format that this version does not know
        return Reading(text=tail)
    if reading is None:
        return Reading(text=tail, trouble="setup" if exit_code and exit_code > 0 else None)
    return reading._replace(text=str(reading.text).encode(errors="replace").decode()[-2000:])


def usage_of(reading: Reading) -> Usage:
    return Usage(reading.tokens, reading.cost_usd, measured=True)
