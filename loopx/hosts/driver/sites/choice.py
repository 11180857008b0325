"""Whether a run lands on a branch, or works in the owner's tree."""

from collections.abc import Collection

from loopx.control_plane.model.records import Goal
from loopx.errors import LoopxError, usage
from loopx.hosts.driver.sites.base import Rules, Site
from loopx.hosts.driver.sites.in_tree import InTree
from loopx.runtime.context import Context
from loopx.runtime.run_settings import RunSettings
from loopx.store import discovery
from loopx.system import git

NEED_A_BRANCH = ("branch", "remote", "protect")


def site_for(ctx: Context, settings: RunSettings, hosts: Collection[str]) -> Site:
    goal = ctx.peek()
    rules = Rules(settings.get("verify_each", True), settings.get("review", not settings.get("agent_cmd")))
    if not rules.reviews:
        _call_off_review(ctx)
    if lands(ctx, settings):
        from loopx.hosts.driver.sites.on_branch import OnBranch

        branch = settings.get("branch") or goal.branch or f"loopx/{goal.goal_id}"
        if goal.branch not in ("", branch):
            message = f"goal {goal.goal_id} lands on {goal.branch}, and its work is there"
            raise LoopxError("conflict", message, "Leave --branch out.")
        # Gemini CLI works only below a folder that the owner has trusted.
        site = OnBranch(ctx, rules, branch, settings, must_nest="gemini" in hosts)
        if ctx.store_url and goal.branch and not settings.get("remote"):
            _require_alone(goal, is_here=site.workspace.exists() or site.workspace.was_started())
        return site
    if needing := [name for name in NEED_A_BRANCH if settings.get(name)]:
        hint = "Add --git, in a git repository with a commit; or take that setting away."
        raise usage(f"{needing[0]} needs a run that lands on a branch, and this one works in your tree", hint)
    if goal.branch:
        _require_merged(ctx, goal)
    # With several agents in one tree, a failing check could be anyone's doing.
    return InTree(ctx, rules._replace(verify_each=rules.verify_each and settings.get("workers") == 1))


def _require_alone(goal: Goal, *, is_here: bool) -> None:
    """A store that is shared does not share the code, and a todo would start without the ones before it."""
    if goal.remote:
        message = f"goal {goal.goal_id} lands through the remote {goal.remote}, and nothing is pushed unasked"
        raise LoopxError("conflict", message, f"Add --remote {goal.remote}.")
    if not is_here:
        message = f"goal {goal.goal_id} lands on {goal.branch} in another clone"
        hint = "Give --remote NAME to every run of the goal, that clone's first; or fetch the branch."
        raise LoopxError("conflict", message, hint)


def _require_merged(ctx: Context, goal: Goal) -> None:
    from loopx.runtime import branches

    if discovery.worktree(ctx.work_root(goal)) and branches.as_last_run(ctx, goal).to_merge():
        message = f"{goal.branch} holds work of this goal that your tree lacks, so agents would not see it"
        hint = f"First `git merge {goal.branch}`, or delete that branch to do without; or leave --no-git out."
        raise LoopxError("unmerged_work", message, hint)


def _call_off_review(ctx: Context) -> None:
    with ctx.write() as tx:
        if tx.state.totals.review == "due":
            tx.state.totals = tx.state.totals._replace(review="none")
            tx.commit("review.called_off")


def lands(ctx: Context, settings: RunSettings) -> bool:
    goal, is_wanted = ctx.peek(), settings.get("git")
    if is_wanted is False:
        return False
    if not (is_wanted or goal.branch) and (settings.get("agent_cmd") or goal.works_in_tree):
        return False
    root = ctx.work_root(goal)
    if (
        discovery.worktree(root)
        and git.run(root, "rev-parse", "-q", "--verify", "HEAD", accept=(0, 1)).output
    ):
        return True
    if is_wanted or goal.branch:
        message = f"{root} is not in a git repository with a commit, so nothing can land"
        raise LoopxError("no_repository", message, "Make the first commit, or run with --no-git.")
    return False
