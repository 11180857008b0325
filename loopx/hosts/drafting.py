"""`plan draft`: an agent studies the project, and writes a plan for the owner to read."""

import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Unpack

from loopx.agents import catalog, events, session
from loopx.commands.quota import fresh_turn_id
from loopx.control_plane.model import values
from loopx.errors import LoopxError
from loopx.hosts import prompts
from loopx.hosts.driver import launching
from loopx.hosts.driver.approval import ProjectSettings
from loopx.hosts.driver.desk import Desk, TurnFolder
from loopx.hosts.driver.progress import Progress
from loopx.hosts.driver.requests import DO_IT_YOURSELF
from loopx.hosts.driver.roster import AgentChoice, Roster
from loopx.runtime import importing, run_settings
from loopx.runtime.context import Context
from loopx.runtime.run_settings import Resolved, SessionSettings
from loopx.runtime.signature import command
from loopx.system import settings

if TYPE_CHECKING:
    from loopx.runtime.results.plans import PlanDrafted


@command
def draft(
    ctx: Context,
    objective: Annotated[str, "What the plan is to achieve.", values.text],
    host_arguments: run_settings.HostArguments = (),
    *,
    file: Annotated[str, "The file to write. It must be new.", values.system_text] = "PLAN.md",
    max_cost_usd: Annotated[float | None, "Stop the agent at this cost.", values.between(0)] = None,
    **flags: Unpack[SessionSettings],
) -> "PlanDrafted":
    """Have an agent study the project and write a plan with checks. Running the plan is your approval.

    Example: loopx plan draft "Read dates in any format" --host claude
    """
    ctx.require_owner("start a run")
    project, path = ProjectSettings(ctx), os.path.normpath(os.path.join(ctx.cwd, file))
    text = project.text()
    given = run_settings.resolve({**flags, "host_arguments": host_arguments}, text)
    roster = Roster(given)
    if os.path.lexists(path):
        raise LoopxError("conflict", f"{file} exists already", "Move it away, or name another with --file.")
    drafted: PlanDrafted = {"ok": True, "file": file, "todos": 0, "checked": 0, "cost_usd": None}
    if ctx.dry_run:
        return drafted
    roster.require_installed()
    with Progress() as progress, project.exposed(text):
        budget = given.run.get("max_cost_usd") if max_cost_usd is None else max_cost_usd
        drafter = Drafter(given, project.root, progress, budget)
        drafter.write(roster.for_table("[planning]"), objective, path)
    plan = importing.read_document(path)
    return {
        **drafted,
        "todos": len(plan.todos),
        "checked": sum(bool(todo.verify) for todo in plan.todos),
        "cost_usd": drafter.cost_usd,
        "next": f"Read and mend it, then: {shlex.join(['loopx', 'run', '--plan', file, *_choice(flags)])}",
    }


def _choice(flags: SessionSettings) -> list[str]:
    chosen = {name: flags.get(name) for name in (*run_settings.AGENT_CHOICES, "model")}
    return [f"--{name.replace('_', '-')}={value}" for name, value in chosen.items() if value]


class Drafter(session.Watcher):
    def __init__(self, given: Resolved, root: str, progress: Progress, budget: float | str | None) -> None:
        self._settings, self._root, self._progress = given, root, progress
        self._left_usd = None if isinstance(budget, str) else budget  # a setting can be "none"
        self.cost_usd: float | None = None

    def write(self, agents: Sequence[AgentChoice], objective: str, path: str) -> None:
        """The next agent takes over from one that met a limit or could not work."""
        for agent in agents:
            if self._left_usd is not None and self._left_usd <= 0:
                raise _no_budget()
            result = self._run(agent, objective, path)
            self._count(result.usage.cost_usd)
            if result.ending == "interrupted":
                raise LoopxError("interrupted", "the draft was interrupted", "Run it again.")
            if os.path.isfile(path):
                return
            if result.ending == "cost_limit":
                raise _no_budget()
            if result.error is None:
                break
        why = result.error.message if result.error else result.last_words
        hint = (result.error and result.error.fix) or "Try again, with a more exact objective."
        raise _no_draft(values.cut(why, 600), hint)

    def _count(self, cost_usd: float | None) -> None:
        if cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0) + cost_usd
            if self._left_usd is not None:
                self._left_usd -= cost_usd

    def _run(self, agent: AgentChoice, objective: str, path: str) -> events.AgentResult:
        name = fresh_turn_id()
        folder = TurnFolder.of(name, self._root)
        folder.create()
        environment = {**settings.environment(), "LOOPX_TURN_ID": name}
        launch = launching.launch(agent, self._settings, folder, self._root, environment)
        around = launching.surroundings(agent, self._settings, launch)
        launch = launch._replace(
            prompt=prompts.for_draft(objective, os.path.relpath(path, self._root), around),
            cost_limit=self._left_usd,
        )
        self._progress.doing("draft", f"{agent.name} is studying the project")
        try:
            # There is no goal to act on, so the agent's own process can read the plan back.
            with Desk(folder.exchange, lambda request: DO_IT_YOURSELF, lambda: None).serving():
                transcript = os.path.join(folder.path, "transcript")
                return session.run_session(catalog.load(agent.name), launch, transcript, self)
        finally:
            folder.remove()

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.ToolCall):
            self._progress.action("draft", event.label)


def _no_draft(why: str, hint: str) -> LoopxError:
    return LoopxError("no_draft", f"the agent wrote no plan. {why}".strip(), hint)


def _no_budget() -> LoopxError:
    return _no_draft("The budget is used up.", "Give it more with --max-cost-usd.")
