"""The agent programs by name. Every CLI call imports this, so it loads a program only on request."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from loopx.agents.program import Hooks, Program

HookedName = Literal["claude", "codex", "gemini"]
HostName = Literal[HookedName, "opencode"]  # what `--host` takes
ProgramName = Literal[HostName, "acp", "command"]  # these two run the user's own command line

# In a Codex subagent's shell CODEX_THREAD_ID is the subagent's own, and CODEX_SESSION_ID its root thread's.
THREAD_VARIABLES = ("CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "CODEX_SESSION_ID")
# These are "1" in the shell of a host that does not say which of its threads is running.
AGENT_SHELL_VARIABLES: dict[str, HostName] = {"GEMINI_CLI": "gemini", "OPENCODE": "opencode"}


def threads_of(environment: Mapping[str, str]) -> list[str]:
    """The ids of the host threads that a shell runs in, a subagent's before its parent's."""
    return list(dict.fromkeys(environment[name] for name in THREAD_VARIABLES if environment.get(name)))


def unnamed_thread_host(environment: Mapping[str, str]) -> HostName | None:
    """The host whose agent a shell belongs to, for hosts that reveal no more than that."""
    return next((host for name, host in AGENT_SHELL_VARIABLES.items() if environment.get(name) == "1"), None)


def load(name: ProgramName) -> "Program":
    from importlib import import_module

    program: Program = import_module(f"loopx.agents.{name}").PROGRAM
    return program


def hooks(name: HookedName) -> "Hooks":
    described = load(name).hooks
    assert described is not None
    return described
