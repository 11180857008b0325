"""What all the workers of one run have in common."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from loopx.control_plane.model import values
from loopx.hosts.driver.budget import Budget
from loopx.hosts.driver.chores import Chores
from loopx.hosts.driver.plan_file import PlanFollower
from loopx.hosts.driver.progress import Progress
from loopx.hosts.driver.roster import Roster
from loopx.hosts.driver.sites.base import Site
from loopx.runtime import run_settings, runs
from loopx.runtime.context import Context
from loopx.runtime.run_settings import Resolved


class Shared:
    def __init__(
        self,
        ctx: Context,
        settings: Resolved,
        roster: Roster,
        progress: Progress,
        plan: PlanFollower,
        site: Site,
    ) -> None:
        run = settings.run
        self.ctx, self.settings, self.roster = ctx.derive(finisher=site), run, roster
        self.resolved, self.progress, self.plan, self.site = settings, progress, plan, site
        self.folder = runs.folder(ctx, ctx.peek())
        self.once, self.workers = run.get("once", False), run["workers"] or 1
        self.capabilities = run.get("available_capability", ())
        self.ttl = values.duration(run["ttl"])
        self.report_grace = values.duration(run["report_grace"] or "")
        self.budget = Budget(ctx, self.workers)
        self.chores = Chores(progress, once=self.once)
        self.chat = run_settings.chat()
        self.usage_lock = threading.Lock()

    def follow_plan(self) -> None:
        self.progress.say_all(self.plan.look())

    @contextmanager
    def closing(self) -> Iterator[None]:
        """Held while the goal may close, which it must not do on an old version of its plan."""
        with self.chores.alone():
            self.follow_plan()
            if self.ctx.peek().verify:  # they can take long, and the last turn ends only after them
                self.progress.say("running the final checks")
            yield
