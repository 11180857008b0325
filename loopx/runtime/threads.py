"""Whether this process runs in an agent host's thread that is bound to a goal."""

from loopx.control_plane.model.state import State
from loopx.system import settings

THREAD_VARIABLES = ("CODEX_THREAD_ID", "CLAUDE_CODE_SESSION_ID")


def thread_ids() -> list[str]:
    return [name for variable in THREAD_VARIABLES if (name := settings.foreign_variable(variable))]


def is_in_a_host() -> bool:
    return bool(thread_ids())


def bound_agent(state: State) -> str | None:
    """The agent that this process's thread is bound to, if it is."""
    return next((state.threads[name].agent_id for name in thread_ids() if name in state.threads), None)
