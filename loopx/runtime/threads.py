"""Whether this process runs in an agent host's thread that is bound to a goal."""

from loopx.agents import catalog
from loopx.control_plane.model.state import State
from loopx.system import settings


def thread_ids() -> list[str]:
    return catalog.threads_of(settings.environment_view())


def is_in_a_host() -> bool:
    return bool(thread_ids() or catalog.unnamed_thread_host(settings.environment_view()))


def bound_agent(state: State) -> str | None:
    """The agent that this process's thread is bound to, if it is."""
    for name in thread_ids():
        if name in state.threads:
            return state.threads[name].agent_id
    # Such a shell cannot say which thread it is in, so it is taken for the latest that could be its own.
    if catalog.unnamed_thread_host(settings.environment_view()):
        return next(
            (one.agent_id for one in reversed(list(state.threads.values())) if not one.knows_its_id), None
        )
    return None
