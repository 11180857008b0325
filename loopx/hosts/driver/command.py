"""`run`: finds the goal, and drives it with a fresh agent process for each turn."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from loopx.commands import quota
from loopx.control_plane.model import values
from loopx.control_plane.transitions.leases import DEFAULT_TTL
from loopx.errors import LoopxError, usage
from loopx.hosts.adapters import ADAPTERS
from loopx.hosts.driver import goal_choice, plan_file, stops
from loopx.hosts.driver.driven_turn import AgentSpec
from loopx.hosts.driver.loop import Driver, RunOptions
from loopx.hosts.driver.progress import Progress
from loopx.hosts.driver.witness import Witness
from loopx.runtime import importing, projects, runs
from loopx.runtime.context import Context
from loopx.runtime.options import Capabilities, Host, Ttl
from loopx.runtime.signature import command
from loopx.system import process, secrets

if TYPE_CHECKING:
    from loopx.runtime import results


@command
def run(
    ctx: Context,
    host_arguments: Annotated[
        Sequence[str], "After --: more arguments for the agent.", values.system_text
    ] = (),
    *,
    host: Annotated[Host | None, "The agent to start."] = None,
    agent_cmd: Annotated[
        str | None, "Or any shell command that takes a prompt on stdin.", values.system_text
    ] = None,
    plan: Annotated[
        str | None, "The plan to work through. Each file has its own goal.", values.system_text
    ] = None,
    once: Annotated[bool, "At most one turn, and no sleeping: for cron."] = False,
    workers: Annotated[int, "Agents at a time, named AGENT-1, AGENT-2, ...", values.between(1, 64)] = 1,
    max_turns: Annotated[int | None, "Stop this run after so many turns.", values.between(1)] = None,
    timeout: Annotated[str, "Time limit of one turn.", values.duration] = "30m",
    ttl: Ttl = DEFAULT_TTL,
    available_capability: Capabilities = (),
    accept_loss: Annotated[
        bool, "Go on although the state that an earlier run left is gone or shorter."
    ] = False,
) -> "results.RunSummary | results.RunPreview":
    """Drive the goal until it is closed, paused or out of budget. It waits, for free, when nothing can move.

    Example: loopx run --host claude --plan PLAN.md -- --allowedTools "Bash(pytest *)"
    """
    if (host is None) == (agent_cmd is None):
        raise usage("give either --host or --agent-cmd")
    ctx.require_owner("start a run")
    plan_path = plan and os.path.normpath(os.path.join(ctx.cwd, plan))
    if ctx.dry_run:
        return {"ok": True, "would_do": _preview(ctx, plan_path, available_capability)}
    line = agent_cmd and " ".join([agent_cmd, *map(shlex.quote, host_arguments)])
    agent = AgentSpec(host, line, host_arguments, values.duration(timeout), values.duration(ttl))
    options = RunOptions(agent, available_capability, ttl, once, max_turns)
    ctx = goal_choice.for_project(ctx.derive(via="driver"), plan_path)
    witness = Witness(ctx)
    with Progress() as progress, process.termination_as_interrupt():
        try:
            ctx = _prepare(ctx, plan_path, options, witness, progress, accept_loss=accept_loss)
        except LoopxError as error:
            if error.code in ("state_lost", "state_damaged"):
                stops.tell_without_state(witness, error)
            raise
        return _drive(ctx, options, workers, witness, progress)


def _preview(ctx: Context, plan_path: str | None, capabilities: Sequence[str]) -> str:
    if plan_path:
        return f"import {len(importing.read(plan_path).todos)} todos, then drive the goal"
    return quota.should_run(goal_choice.without_plan(ctx), available_capability=capabilities)["reason"]


def _prepare(
    ctx: Context,
    plan_path: str | None,
    options: RunOptions,
    witness: Witness,
    progress: Progress,
    *,
    accept_loss: bool,
) -> Context:
    """Find or create the goal, and bring it up to date with its plan."""
    backlog = importing.read(plan_path) if plan_path else None
    if plan_path and backlog:
        found = goal_choice.with_plan(ctx, plan_path, backlog)
    else:
        if not accept_loss and not goal_choice.has_goals(ctx):
            witness.require_none_lost()
        found = goal_choice.without_plan(ctx)
    if found is None:
        _require_host(options.agent)  # a bad start must not leave an empty goal behind
        if not accept_loss:
            witness.require_none_lost()
        witness.forget_vanished()
        found = goal_choice.create(ctx, plan_path or "")
    elif not accept_loss:
        witness.require_whole(found)
    projects.take_in(found)
    if plan_path and backlog:
        for note in plan_file.take_in(found, plan_path, backlog):
            progress.say(f"not imported: {note}")
    found.store.protect()
    witness.note(found)
    return found


def _require_host(agent: AgentSpec) -> None:
    if agent.host and not shutil.which(agent.host):
        hint = f"Install it with `npm install -g {ADAPTERS[agent.host].package}`, or put it on the PATH."
        raise LoopxError("host_not_found", f"there is no `{agent.host}` on the PATH", hint)


def _drive(
    ctx: Context, options: RunOptions, workers: int, witness: Witness, progress: Progress
) -> "results.RunSummary":
    started, name = time.monotonic(), ctx.named_agent or "default"
    names = [name] if workers == 1 else [f"{name}-{number}" for number in range(1, workers + 1)]
    driver, again = Driver(ctx, options, witness, progress), _as_typed()
    try:
        _require_host(options.agent)
        stops.tell_of_killed_run(ctx)
        stops.clear(ctx, agent_worked=False)
        with runs.marked_as_running(driver.folder, again):
            driver.drive([ctx.derive(agent_id=name) for name in names])
        if driver.error:
            raise driver.error
    except Exception as error:
        known = (
            error
            if isinstance(error, LoopxError)
            else LoopxError("internal_error", repr(error), "This is a bug.")
        )
        with suppress(KeyboardInterrupt):
            stops.record(ctx, known, again, options.capabilities)
        if error is not driver.error or error is not known:
            raise
    return driver.summary(time.monotonic() - started)


def _as_typed() -> str:
    """The command that starts this run again."""
    words = sys.argv[1:] if "run" in sys.argv[1:] else ["run"]
    return secrets.mask(shlex.join(["loopx", *words])).encode(errors="replace").decode()
