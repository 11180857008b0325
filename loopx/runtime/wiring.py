"""Where each agent host keeps its hooks, and whether loopx's are in order there."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

from loopx.agents import catalog
from loopx.errors import LoopxError
from loopx.store import discovery
from loopx.system import disk

if TYPE_CHECKING:
    from loopx.agents.program import Hooks


def hooks_root(root: str, hooks: "Hooks") -> str:
    """The checkout whose settings a host reads when it works in `root`."""
    return discovery.in_main_worktree(root) if hooks.reads_main_checkout else root


def missing_folder(root: str, hooks: "Hooks") -> str | None:
    """Codex reads the main checkout's hooks only for a linked worktree that has their folder too."""
    folder = os.path.join(root, os.path.dirname(hooks.settings))
    return folder if hooks_root(root, hooks) != root and not os.path.isdir(folder) else None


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
    words = words[1:] if words[:1] == ["&"] else words  # PowerShell's call operator
    is_ours = words[1:3] == ["hook", host] and os.path.basename(words[0]) in ("loopx", "loopx.exe")
    return words if is_ours else None


def hooks_in(group: object) -> list[Any]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []


def _our_hooks(configured: dict[str, Any], host: str) -> dict[str, list[str]]:
    return {
        event: words
        for event, groups in configured.items()
        for group in (groups if isinstance(groups, list) else ())
        for hook in hooks_in(group)
        if (words := our_words(hook, host))
    }


def _has_hooks(path: str, host: str) -> bool:
    with suppress(LoopxError):
        return bool(_our_hooks(read_settings(path).get("hooks", {}), host))
    return False


def problems(root: str) -> Iterator[str]:
    for host in get_args(catalog.HookedName):
        wiring = catalog.hooks(host)
        path = os.path.join(hooks_root(root, wiring), wiring.settings)
        try:
            configured = read_settings(path).get("hooks", {})
        except LoopxError as error:
            if os.path.exists(os.path.join(root, wiring.skill)):  # otherwise it is none of our business
                yield error.message
            continue
        ours = _our_hooks(configured, host)
        if not ours and path != (unread := os.path.join(root, wiring.settings)) and _has_hooks(unread, host):
            yield f"{host} does not read the hooks in {unread}, but those in {path}"
        if ours and (folder := missing_folder(root, wiring)):
            yield f"{host} reads no hooks in this worktree, since there is no folder {folder}"
        if ours and (missing := [event for event in wiring.events if event not in ours]):
            yield f"{path} lacks loopx's hook for {', '.join(missing)}"
        for program in {words[0] for words in ours.values() if not shutil.which(words[0])}:
            yield f"the hooks in {path} call {program}, which cannot be found"
