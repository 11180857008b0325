"""What every agent is started with, whether for a turn or to draft a plan."""

import shlex
from collections.abc import Mapping

from loopx.agents import catalog, permissions
from loopx.agents.prices import Price
from loopx.agents.program import Launch
from loopx.control_plane.model import values
from loopx.hosts.driver.desk import TurnFolder
from loopx.hosts.driver.roster import AgentChoice
from loopx.hosts.prompts import Surroundings
from loopx.runtime.run_settings import Resolved
from loopx.system import secrets

IDLE_TIMEOUT = "15m"


def launch(
    agent: AgentChoice, settings: Resolved, folder: TurnFolder, root: str, environment: Mapping[str, str]
) -> Launch:
    """All but the prompt."""
    inherited = {name: value for name, value in environment.items() if name not in secrets.OUR_SECRETS}
    limits = {} if catalog.load(agent.name).runs_any_command else {"LOOPX_OWNER_CHECKS_ONLY": "1"}
    return Launch(
        prompt="",
        cwd=root,
        environment={**limits, **inherited, "LOOPX_EXCHANGE": folder.exchange},
        loopx=folder.shim,
        exchange_dir=folder.exchange,
        scratch_dir=folder.scratch,
        time_limit=values.duration(settings.run["timeout"] or ""),
        idle_limit=_idle_limit(agent, settings),
        model=agent.model,
        extra=agent.arguments,
        command=agent.command,
        allowed=settings.run.get("allow", ()),
        prices={model: Price(**price) for model, price in settings.prices.items()},
    )


def _idle_limit(agent: AgentChoice, settings: Resolved) -> float | None:
    """A plain command may well print nothing until it ends."""
    text = settings.run.get("idle_timeout") or ("none" if agent.name == "command" else IDLE_TIMEOUT)
    return None if text == "none" else values.duration(text)


def surroundings(agent: AgentChoice, settings: Resolved, launch: Launch) -> Surroundings:
    program = catalog.load(agent.name)
    return Surroundings(
        # A host's login shell can put another loopx first on the PATH. A script finds the shim there.
        loopx="loopx" if agent.name == "command" else shlex.quote(launch.loopx),
        advice=program.advice,
        allowed=None if program.runs_any_command else permissions.besides_loopx(launch),
        instructions=settings.run.get("instructions") or "",
    )
