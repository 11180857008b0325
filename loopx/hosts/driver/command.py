"""`run`: finds the goal, and drives it with a fresh agent process for each turn."""

import os
import shlex
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Unpack

from loopx.backlog.items import Backlog
from loopx.commands import quota
from loopx.control_plane.model.records import Alert
from loopx.control_plane.transitions import goals
from loopx.errors import LoopxError, explained
from loopx.hosts.driver import chat_poller, goal_choice, stops, terms
from loopx.hosts.driver.approval import HELD, ProjectSettings
from loopx.hosts.driver.loop import Driver
from loopx.hosts.driver.plan_file import PlanFollower
from loopx.hosts.driver.progress import Progress
from loopx.hosts.driver.roster import Roster
from loopx.hosts.driver.shared import Shared
from loopx.hosts.driver.sites import choice
from loopx.hosts.driver.witness import Witness
from loopx.runtime import importing, projects, run_settings, runs
from loopx.runtime.context import Context
from loopx.runtime.plans import syncing
from loopx.runtime.run_settings import Resolved, RunSettings
from loopx.runtime.signature import command
from loopx.system import process, secrets

if TYPE_CHECKING:
    from loopx.runtime.results.hosts import RunPreview, RunSummary


@command
def run(
    ctx: Context,
    host_arguments: run_settings.HostArguments = (),
    *,
    accept_loss: Annotated[
        bool, "Go on although the state that an earlier run left is gone or shorter."
    ] = False,
    **flags: Unpack[RunSettings],
) -> "RunSummary | RunPreview":
    """Drive the goal until it is closed, paused or out of budget. It waits, for free, when nothing can move.

    Example: loopx run --plan PLAN.md --host claude,codex --verify "pytest -q" --max-cost-usd 20
    """
    ctx.require_owner("start a run")
    ctx = goal_choice.in_subproject(ctx, flags.get("plan"))
    project = ProjectSettings(ctx)
    text = project.text()
    settings = _resolve(ctx, {**flags, "host_arguments": host_arguments}, text)
    roster, plan_path = Roster(settings), _plan_path(ctx, settings, project)
    if ctx.dry_run:
        return {"ok": True, "would_do": _preview(ctx, plan_path, settings)}
    reading = syncing.read(plan_path) if plan_path else None
    backlog = reading.plan if reading else None
    ctx = goal_choice.for_project(
        ctx.derive(via="driver"), plan_path, may_create=bool(plan_path or settings.run.get("objective"))
    )
    witness = Witness(ctx)
    with Progress() as progress, process.termination_as_interrupt():
        try:
            ctx = _find_goal(ctx, plan_path, backlog, settings, roster, witness, accept_loss=accept_loss)
        except LoopxError as error:
            if error.code in ("state_lost", "state_damaged"):
                stops.tell_without_state(witness, error)
            raise
        _prepare(ctx, settings, project, progress)
        progress.watch(ctx, settings.run.get("available_capability", ()))
        plan = PlanFollower(ctx, shares_tree=not choice.lands(ctx, settings.run))
        progress.say_all(plan.start(plan_path, reading, unordered=settings.run.get("unordered", False)))
        site = choice.site_for(ctx, settings.run, [agent.name for agent in roster.everyone()])
        witness.note(ctx)
        with project.exposed(text):
            return _drive(Driver(Shared(ctx, settings, roster, progress, plan, site), witness))


def _resolve(ctx: Context, flags: Mapping[str, object], project_text: str) -> Resolved:
    try:
        return run_settings.resolve(flags, project_text)
    except LoopxError as error:
        if flags.get("once") and not ctx.dry_run:  # nobody reads what cron's runs print
            with suppress(LoopxError):
                stops.record(goal_choice.without_plan(ctx.derive(via="driver")), error, _as_typed(), ())
        raise


def _plan_path(ctx: Context, settings: Resolved, project: ProjectSettings) -> str | None:
    if not (plan := settings.run.get("plan")):
        return None
    is_typed = settings.sources["plan"] in ("flag", "environment")
    return os.path.normpath(os.path.join(ctx.cwd if is_typed else project.root, plan))


def _preview(ctx: Context, plan_path: str | None, settings: Resolved) -> str:
    if plan_path:
        return f"import {len(importing.read_document(plan_path).todos)} todos, then drive the goal"
    if settings.run.get("objective") and not goal_choice.has_goals(ctx):
        return "create a goal, have it planned, then drive it"
    capabilities = settings.run.get("available_capability", ())
    return quota.should_run(goal_choice.without_plan(ctx), available_capability=capabilities)["reason"]


def _find_goal(
    ctx: Context,
    plan_path: str | None,
    backlog: Backlog | None,
    settings: Resolved,
    roster: Roster,
    witness: Witness,
    *,
    accept_loss: bool,
) -> Context:
    """The goal to drive, which is created if there is none."""
    objective = settings.run.get("objective")
    if plan_path and backlog:
        found = goal_choice.with_plan(ctx, plan_path, backlog)
    elif objective:
        found = goal_choice.with_objective(ctx, objective)
    else:
        if not accept_loss and not goal_choice.has_goals(ctx):
            witness.require_none_lost()
        found = goal_choice.without_plan(ctx)
    if found is None:
        roster.require_installed()  # a bad start must not leave an empty goal behind
        if not accept_loss:
            witness.require_none_lost()
        witness.forget_vanished()
        return goal_choice.create(ctx, plan_path, terms.given(settings), backlog)
    if not accept_loss:
        witness.require_whole(found)
    return found


def _prepare(ctx: Context, settings: Resolved, project: ProjectSettings, progress: Progress) -> None:
    """Bring the goal up to date with its project and its settings."""
    ctx.store.protect()
    projects.take_in(ctx)
    if not os.path.samefile(root := ctx.work_root(ctx.peek()), ctx.cwd):
        progress.say_all([f"the project is {root}: agents and checks start at its top"])
    progress.say_all(terms.apply(ctx, settings))
    with ctx.write() as tx:
        if project.is_held():
            goals.alert(tx.state, "settings", Alert(HELD, "loopx settings accept"))
        else:
            goals.withdraw_alert(tx.state, "settings")
        for line in list(tx.state.refused):
            if line.startswith(tuple(settings.run.get("allow", ()))):
                del tx.state.refused[line]
        tx.commit("run.started")


def _drive(driver: Driver) -> "RunSummary":
    shared, started, again = driver.shared, time.monotonic(), _as_typed()
    ctx, name = shared.ctx, shared.ctx.named_agent or "default"
    names = [name] if shared.workers == 1 else [f"{name}-{number}" for number in range(1, shared.workers + 1)]
    if shared.once:
        stops.require_mended(ctx)
    try:
        shared.roster.require_installed()
        stops.tell_of_killed_run(ctx)
        stops.clear(ctx, shared.roster.in_doubt())
        with runs.marked_as_running(shared.folder, again), chat_poller.beside(shared):
            driver.drive([ctx.derive(agent_id=name) for name in names])
        if driver.error:
            raise driver.error
    except Exception as error:
        with suppress(KeyboardInterrupt):
            stops.record(ctx, explained(error), again, shared.capabilities)
        if error is not driver.error or not isinstance(error, LoopxError):
            raise
    return driver.summary(time.monotonic() - started, again)


def _as_typed() -> str:
    """The command that starts this run again."""
    words = sys.argv[1:] if "run" in sys.argv[1:] else ["run"]
    return secrets.mask(shlex.join(["loopx", *words])).encode(errors="replace").decode()
