"""Whether a run lands on a branch, or works in the owner's tree."""

from loopx.errors import LoopxError, usage
from loopx.hosts.driver.sites.base import Rules, Site
from loopx.hosts.driver.sites.in_tree import InTree
from loopx.runtime.context import Context
from loopx.runtime.run_settings import RunSettings
from loopx.store import discovery
from loopx.system import git

NEED_A_BRANCH = ("branch", "remote", "protect")


def site_for(ctx: Context, settings: RunSettings) -> Site:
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
        return OnBranch(ctx, rules, branch, settings)
    if needing := [name for name in NEED_A_BRANCH if settings.get(name)]:
        hint = "Add --git, in a git repository with a commit; or take that setting away."
        raise usage(f"{needing[0]} needs a run that lands on a branch, and this one works in your tree", hint)
    # With several agents in one tree, a failing check could be anyone's doing.
    return InTree(ctx, rules._replace(verify_each=rules.verify_each and settings.get("workers") == 1))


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
