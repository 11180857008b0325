"""The agents that a run can start, best first, and what their failures mean for it."""

import shutil
import threading
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from loopx.agents import catalog
from loopx.agents.catalog import ProgramName
from loopx.agents.events import AgentResult
from loopx.control_plane.model.records import Turn
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import cooldowns
from loopx.control_plane.transitions.subjects.kinds import kind_of
from loopx.errors import LoopxError, usage
from loopx.runtime.run_settings import AgentSettings, Resolved, host_list

TABLE_OF_KIND = {"plan": "[planning]", "review": "[review]"}
MOST_CRASHES = 3  # in a row; they are free where no model worked
MOST_QUICK_FAILURES = 2  # of a command, whose turns are charged
QUICK_SECONDS = 5


class AgentChoice(NamedTuple):
    name: ProgramName
    model: str | None = None
    command: str = ""
    arguments: Sequence[str] = ()


class HostFailure(LoopxError):
    """Only the owner can make this agent work again."""

    def __init__(self, host: str, code: str, message: str, hint: str) -> None:
        super().__init__(code, message, hint)
        self.host = host


def _hosts(given: AgentSettings) -> list[AgentChoice]:
    names, models = host_list(given.get("host") or ""), (given.get("model") or "").split(",")
    if len(models) > len(names):
        raise usage("there are more models than hosts")
    return [AgentChoice(name, (model or "").strip() or None) for name, model in zip_longest(names, models)]


def _workers(settings: Resolved) -> list[AgentChoice]:
    run = settings.run
    if run.get("host"):
        first, *others = _hosts(run)
    elif line := run.get("acp") or run.get("agent_cmd"):
        first, others = AgentChoice("acp" if run.get("acp") else "command", run.get("model"), line), []
    else:
        raise usage("give --host, --agent-cmd or --acp", "For example: `loopx run --host claude`.")
    return [first._replace(arguments=settings.host_arguments), *others]


class Roster:
    def __init__(self, settings: Resolved) -> None:
        self.workers = _workers(settings)
        self._special = {table: self._named_in(given) for table, given in settings.tables.items()}
        self._dropped: set[str] = set()
        self.proved: set[str] = set()  # those that have worked a turn of this run without an error
        self._failures: Counter[str] = Counter()
        self._lock = threading.Lock()

    def _named_in(self, given: AgentSettings) -> list[AgentChoice]:
        first = self.workers[0]
        if not given.get("host"):
            return [first._replace(model=given.get("model") or first.model)]
        return [
            one._replace(arguments=first.arguments) if one.name == first.name else one
            for one in _hosts(given)
        ]

    def everyone(self) -> list[AgentChoice]:
        return [*self.workers, *(agent for agents in self._special.values() for agent in agents)]

    def require_installed(self) -> None:
        for agent in self.everyone():
            if not agent.command and not shutil.which(agent.name):
                message = f"there is no `{agent.name}` on the PATH"
                raise HostFailure(agent.name, "host_not_found", message, catalog.load(agent.name).install_fix)

    def names(self) -> list[str]:
        return [agent.name for agent in self.workers if agent.name not in self._dropped]

    def in_doubt(self) -> set[str]:
        """Those of which an alert may still be true."""
        return ({agent.name for agent in self.everyone()} - self.proved) | self._dropped

    def for_table(self, table: str) -> list[AgentChoice]:
        """Those that a table such as [review] names, and then the workers to fall back on."""
        agents = [*self._special.get(table, []), *self.workers]
        return [agent for agent in agents if agent.name not in self._dropped]

    def pick(self, state: State, turn: Turn, now: float) -> AgentChoice:
        agents = self.for_table(TABLE_OF_KIND.get(kind_of(turn.subject).name, ""))
        name = cooldowns.first_free(state, [agent.name for agent in agents], now) or turn.host
        # No name fits if the last host was dropped just as this turn began. The run is stopping then.
        return next((agent for agent in [*agents, *self.workers] if agent.name == name), self.workers[0])

    def judge(
        self, agent: AgentChoice, result: AgentResult, *, seconds: float, has_worked: bool
    ) -> HostFailure | None:
        """Drop an agent that cannot work, and say why. Call it for a turn that its agent did not report."""
        with self._lock:
            error = result.error
            is_quick = agent.name == "command" and seconds < QUICK_SECONDS
            if (
                error is None
                or error.remedy in ("wait", "charge")
                or (error.remedy == "retry" and result.worked and not is_quick)
            ):
                self._failures[agent.name] = 0
                return None
            self._failures[agent.name] += 1
            count = self._failures[agent.name]
            patience = MOST_QUICK_FAILURES if is_quick else MOST_CRASHES
            if error.remedy == "retry" and (has_worked or is_quick) and count < patience:
                return None
            self._dropped.add(agent.name)
        code = f"host_{error.kind}" if error.kind in ("login", "billing") else "host_failed"
        what = "the agent" if agent.command else agent.name
        how = f"failed {count} times in a row" if count > 1 else "cannot work"
        fix = error.fix or catalog.load(agent.name).setup_fix
        return HostFailure(agent.name, code, f"{what} {how}: {error.message}", fix)

    def note_success(self, agent: AgentChoice) -> None:
        with self._lock:
            self._failures[agent.name] = 0
