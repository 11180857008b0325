"""`settings`: what a run here would go by."""

from typing import TYPE_CHECKING

from loopx.control_plane.transitions import goals
from loopx.hosts.driver.approval import HELD, ProjectSettings
from loopx.runtime import creating, run_settings
from loopx.runtime.context import Context
from loopx.runtime.signature import command
from loopx.system import settings

if TYPE_CHECKING:
    from loopx.runtime.results.hosts import Settings


@command
def show(ctx: Context) -> "Settings":
    """Show the settings that `run` would use here, and where each comes from.

    Example: loopx settings show
    """
    return _shown(ProjectSettings(ctx))


@command
def accept(ctx: Context) -> "Settings":
    """Let a change to loopx.toml count that was made while agents were at work.

    Example: loopx settings accept
    """
    ctx.require_owner("accept changed settings")
    project = ProjectSettings(ctx)
    run_settings.resolve({}, text := settings.read_text(project.path))
    if not ctx.dry_run:
        project.accept(text)
    for name in creating.existing_goals(ctx):
        with ctx.for_goal(name).write() as tx:
            goals.withdraw_alert(tx.state, "settings")
            tx.commit("settings.accepted")
    return _shown(project)


def _shown(project: ProjectSettings) -> "Settings":
    found = run_settings.resolve({}, project.text())
    values = {**found.run, **found.tables, "prices": found.prices, "host_arguments": found.host_arguments}
    return {
        "ok": True,
        "settings": [
            {"key": name.replace("_", "-"), "value": value, "source": found.sources[name]}
            for name, value in values.items()
            if name in found.sources
        ],
        "held": HELD if project.is_held() else None,
    }
