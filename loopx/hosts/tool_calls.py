"""A host's tool event, reduced to what the detector needs. No output and no credential is kept."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

EDITORS = {"Edit", "MultiEdit", "Write", "NotebookEdit", "apply_patch", "write_file", "replace"}
WAITERS = {
    "BashOutput",
    "TaskOutput",
    "write_stdin",
    "wait",
    "wait_agent",
}  # repeating these is their purpose
TRANSCRIPT_TAIL_BYTES = 512 * 1024
OWN_OR_WAITING = r"(?:^|[;&|]\s*)(?:\S*/|'[^']*/)?loopx'?\s|^sleep\s"
WRITING = (
    r"\b(?:sed|perl)\s+-\w*i|(?<![0-9&<>=-])>>?\s*(?!&|/dev/null)[^\s>]|\b(?:mv|cp|rm|tee|touch|mkdir|patch|apply_patch)\s"
    r"|\bgit\s+(?:apply|checkout|commit|merge|rebase|reset|restore|stash|switch)\b|\s(?:install|add|--fix|--write)\b"
)
# Each pattern's first group stays, and the rest of its match is hidden.
CREDENTIALS = (
    r"(://)(?:\S*(?=@)|[^\s/:]*:\S*…)",
    r"((?:authorization|cookie)[\"']?\s*:\s*)[^\"']+",
    r"((?-i:\b[A-Z][A-Z0-9_]*=))(?:\"[^\"]*\"?|'[^']*'?|\S+)",
    r"((?:bearer|basic)\s+)\S+",
    r"()(?:\"[^\"]*\"|'[^']*'|\S+)(?=\s*\|[^|]*(?:login|passw|sudo -S))",
    r"((?:key|token|secret|pass(?:word|wd|phrase)?|pwd|auth\w*|credential|cookie|sig\w*)[\w-]*[\"']?\s*[=:]\s*)(?:\"[^\"]*\"?|'[^']*'?|\S+)",
    r"(-[\w-]*(?:key|token|secret|pass|auth)[\w-]*\s+)(?:\"[^\"]*\"?|'[^']*'?|\S+)",
    r"((?:key|token|secret|password)\s+)(?:\"[^\"]*\"?|'[^']*'?|\S+)",
    r"(\s(?:-u|--user)[\s=]*)\S+:\S+",
    r"(\b(?:mysql\w*|sshpass|login|redis-cli)\b.*?\s-[pa]\s*)\S+",
    r"(\b(?:sk-|gh[pousr]_|github_pat_|glpat-|xox\w-|AKIA|AIza|eyJ))[\w.-]+",
    r"()\b(?=[a-z+=]*\d)[a-z0-9+=]{20,}",
)


class ToolCall(NamedTuple):
    action: str
    label: str
    writes: bool


def _hashed(value: object) -> str:
    # The episode's own digest is only a checksum, from which a short secret could be worked back.
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def masked(text: str) -> str:
    """The start of the first line; the rest may be a file's contents."""
    text = text.strip().partition("\n")[0]
    text = " ".join((text[:400] + "…" * (len(text) > 400)).encode(errors="replace").decode().split())
    for pattern in CREDENTIALS:
        text = re.sub(pattern, r"\1***", text, flags=re.IGNORECASE)
    return text[:200]


def call_of(payload: Mapping[str, Any]) -> ToolCall | None:
    """None for calls that are never counted: loopx's own, and waits."""
    tool, given = str(payload.get("tool_name", "")), payload.get("tool_input")
    arguments = dict(given) if isinstance(given, dict) else {"input": given}
    arguments.pop("description", None)  # the model words it anew each time
    line = arguments.get("command") if tool not in EDITORS else None
    if tool in WAITERS or re.match(r"mcp_+loopx_", tool):
        return None
    if isinstance(line, str):
        if re.search(OWN_OR_WAITING, line.strip()[:2000]):
            return None
        arguments, label, writes = {"command": line.split()}, line, bool(re.search(WRITING, line[:10_000]))
    else:
        target = next((arguments[key] for key in ("file_path", "path", "pattern") if key in arguments), "")
        label, writes = f"{tool} {target}", tool in EDITORS
    # Subagents each read the same files once, which is no loop.
    return ToolCall(_hashed([payload.get("agent_id"), tool, arguments]), masked(label), writes)


def result_of(host: str, payload: Mapping[str, Any]) -> tuple[str, bool]:
    """A digest of what came back, and whether the call is known to have failed."""
    response = payload.get("tool_response", payload.get("error"))
    fields = response if isinstance(response, dict) else {}
    failed = payload["hook_event_name"] == "PostToolUseFailure" or bool(
        fields.get("isError") or fields.get("error")
    )
    if host == "gemini":
        failed |= bool(re.search(r"^Exit Code: (?!0\b)\d", str(fields.get("llmContent")), re.MULTILINE))
        response = fields.get("returnDisplay", response)  # llmContent holds a process id that always differs
    elif host == "codex":
        failed |= _failed_in_transcript(payload.get("transcript_path"), payload.get("tool_use_id"))
    return _hashed(response), failed


def _failed_in_transcript(path: Any, call_id: Any) -> bool:
    """Codex gives hooks no exit code. Its transcript does, in a format that may change."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        if isinstance(path, str) and os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(max(0, os.path.getsize(path) - TRANSCRIPT_TAIL_BYTES))
                lines = [line for line in file if call_id.encode() in line and b'"exit_code"' in line]
            items = (json.loads(line)["payload"].get("item", {}) for line in reversed(lines))
            return any(item.get("id") == call_id and item.get("exit_code") for item in items)
    return False
