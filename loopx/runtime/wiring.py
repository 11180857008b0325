"""Where each agent host keeps its hooks, and whether loopx's are in order there."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from loopx.errors import LoopxError
from loopx.system import disk


class Wiring(NamedTuple):
    settings: str
    skill: str
    events: tuple[str, ...]
    timeout: int  # in the host's own unit


_TOOLS = ("SessionStart", "PreToolUse", "PostToolUse")
HOSTS = {
    "claude": Wiring(
        ".claude/settings.json", ".claude/skills/loopx/SKILL.md", (*_TOOLS, "PostToolUseFailure", "Stop"), 20
    ),
    "codex": Wiring(".codex/hooks.json", ".codex/skills/loopx/SKILL.md", (*_TOOLS, "Stop"), 20),
    "gemini": Wiring(
        ".gemini/settings.json",
        ".gemini/skills/loopx/SKILL.md",
        ("SessionStart", "BeforeTool", "AfterTool", "AfterAgent"),
        20_000,
    ),
}


def loopx_program() -> str:
    """The `loopx` that is running, which need not be on the PATH."""
    beside = shutil.which("loopx", path=os.path.dirname(sys.executable))
    return os.path.abspath(beside or shutil.which("loopx") or sys.argv[0])


def loopx_word() -> str:
    """How another shell can call this loopx: by name only if that needs no active environment.

    That is so where pipx, uv or `pip --user` has put it in a folder apart from its Python.
    """
    program, found = loopx_program(), shutil.which("loopx") or ""
    is_ours = os.path.realpath(found) == os.path.realpath(program)
    is_apart = os.path.dirname(found) != os.path.dirname(sys.executable)
    return "loopx" if is_ours and is_apart else shlex.quote(program)


def read_settings(path: str) -> dict[str, Any]:
    """A host's settings, refused unless hooks can be merged into them without harm."""
    if not os.path.exists(path):
        return {}
    try:
        with disk.typed_errors(path), open(path, encoding="utf-8-sig") as file:
            settings = json.loads(file.read().strip() or "{}")
    except (ValueError, RecursionError) as error:
        hint = "Correct it first; comments would be lost in rewriting it."
        raise LoopxError("invalid_file", f"{path} is not plain UTF-8 JSON: {error}", hint) from None
    if not isinstance(settings, dict) or not isinstance(settings.get("hooks", {}), dict):
        raise LoopxError(
            "invalid_file", f"{path} is not an object with an object of hooks", "Correct it first."
        )
    return settings


def our_words(hook: object, host: str) -> list[str] | None:
    """The words of a hook's command, if it is loopx's."""
    try:
        words = shlex.split(str(hook.get("command"))) if isinstance(hook, dict) else []
    except ValueError:
        return None
    is_ours = words[1:3] == ["hook", host] and os.path.basename(words[0]) in ("loopx", "loopx.exe")
    return words if is_ours else None


def hooks_in(group: object) -> list[Any]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []


def problems(root: str) -> Iterator[str]:
    for host, wiring in HOSTS.items():
        path = os.path.join(root, wiring.settings)
        try:
            configured = read_settings(path).get("hooks", {})
        except LoopxError as error:
            if os.path.exists(os.path.join(root, wiring.skill)):  # otherwise it is none of our business
                yield error.message
            continue
        ours = {
            event: words
            for event, groups in configured.items()
            for group in (groups if isinstance(groups, list) else ())
            for hook in hooks_in(group)
            if (words := our_words(hook, host))
        }
        if ours and (missing := [event for event in wiring.events if event not in ours]):
            yield f"{path} lacks loopx's hook for {', '.join(missing)}"
        for program in {words[0] for words in ours.values() if not shutil.which(words[0])}:
            yield f"the hooks in {path} call {program}, which cannot be found"
