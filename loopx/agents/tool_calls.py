"""A tool call from any program's stream or hook, reduced to what the loop detector needs."""

import hashlib
import json
import re

from loopx.agents import excerpts
from loopx.agents.events import Refused, ToolCall
from loopx.agents.excerpts import Secrets
from loopx.agents.program import Json
from loopx.system import secrets

# Tool names are compared in lower case. The last row is ACP's kinds of tool.
EDITORS = {
    *("edit", "multiedit", "write", "notebookedit", "apply_patch", "patch", "write_file", "replace"),
    *("delete", "move"),
}
WAITERS = {"bashoutput", "taskoutput", "write_stdin", "wait", "wait_agent", "read_background_output"}
TARGETS = ("file_path", "filePath", "path", "fileName", "pattern", "url", "query")
OWN_OR_WAITING = r"(?:^|[;&|]\s*)(?:\S*/|'[^']*/)?loopx'?(?:\s|$)|^sleep\s"
WRITING = (
    r"\b(?:sed|perl)\s+-\w*i|(?<![0-9&<>=-])>>?\s*(?!&|/dev/null)[^\s>]"
    r"|\b(?:mv|cp|rm|tee|touch|mkdir|patch|apply_patch)\s|\s(?:install|add|--fix|--write)\b"
    r"|\bgit\s+(?:apply|checkout|commit|merge|rebase|reset|restore|stash|switch)\b"
)
OUTPUT_LENGTH = 2000


def _hashed(value: object) -> str:
    # The episode's own digest is only a checksum, from which a short secret could be worked back.
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _shell_line(tool: str, arguments: object) -> str | None:
    line = arguments.get("command") if isinstance(arguments, dict) and tool.lower() not in EDITORS else None
    return line if isinstance(line, str) else None


def _description(tool: str, arguments: object) -> str:
    fields = arguments if isinstance(arguments, dict) else {}
    target = next((fields[key] for key in TARGETS if key in fields), "")
    return _shell_line(tool, arguments) or f"{tool} {target}"


def refusal(tool: str, arguments: object, known: Secrets) -> Refused:
    return Refused(excerpts.label(_description(tool, arguments), known), bool(_shell_line(tool, arguments)))


def tool_call(
    tool: str, arguments: object, result: object, *, failed: bool, known: Secrets, subagent: object = None
) -> ToolCall:
    if line := _shell_line(tool, arguments):
        essence: object = line.split()
        writes = bool(re.search(WRITING, line[:10_000]))
        counted = not re.search(OWN_OR_WAITING, line.strip()[:2000])
    else:
        essence = arguments
        if isinstance(arguments, dict):  # the model words the description anew each time
            essence = {key: value for key, value in arguments.items() if key != "description"}
        writes = tool.lower() in EDITORS
        counted = tool.lower() not in WAITERS and not re.match(r"mcp_+loopx_", tool)
    return ToolCall(
        action=_hashed([subagent, tool, essence]),  # subagents each read the same files, which is no loop
        observation=_hashed(result),
        label=excerpts.label(_description(tool, arguments), known),
        writes=writes,
        failed=failed,
        counted=counted,
        output=excerpts.excerpt(result, OUTPUT_LENGTH, known) if isinstance(result, str) else "",
    )


def hook_call(payload: Json, result: object, *, failed: bool) -> ToolCall:
    """The part of a hook's payload that all hosts share."""
    response = payload.get("tool_response")
    if isinstance(response, dict) and (response.get("isError") or response.get("error")):
        failed = True
    tool, arguments = str(payload.get("tool_name", "")), payload.get("tool_input")
    known, subagent = secrets.known_secrets(), payload.get("agent_id")
    return tool_call(tool, arguments, result, failed=failed, known=known, subagent=subagent)
