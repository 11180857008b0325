"""Which project a goal belongs to, however its state was found."""

import os

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Goal
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.store import discovery
from loopx.system import disk


def here(ctx: Context) -> str:
    """The project in which the command was typed."""
    holder = ctx.holding_project
    if holder and discovery.is_in_project(ctx.cwd, holder):
        return holder
    return discovery.worktree(ctx.cwd) or ctx.cwd


def placed_in(ctx: Context, goal: Goal, project: str) -> Goal:
    """The goal as that project's. One that is kept inside its project moves with it."""
    root = "" if ctx.store_url or project == ctx.holding_project else project
    return goal._replace(root=root, origin=values.unicode(project), repository=_first_commit(project))


def placed_here(ctx: Context, goal: Goal) -> Goal:
    return placed_in(ctx, goal, (ctx.named_directory and ctx.holding_project) or here(ctx))


def _restored_mark(ctx: Context, goal_id: str) -> str:
    return os.path.join(ctx.directory, "runs", f"{goal_id}.restored")


def note_restored(ctx: Context, goal_id: str) -> None:
    """A goal that came by `restore` may be another project's, unlike one that was copied with its folder."""
    if ctx.holding_project:
        with disk.typed_errors(path := _restored_mark(ctx, goal_id)):
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            disk.replace(path, [])


def belongs_here(ctx: Context, goal: Goal) -> bool:
    holder = None if goal.root else ctx.holding_project
    is_restored = bool(ctx.holding_project) and os.path.exists(_restored_mark(ctx, goal.goal_id))
    if holder and not discovery.is_in_project(ctx.cwd, holder):
        return False
    origin = goal.root or goal.origin
    if not origin or (holder and not is_restored):  # release 0.1 kept no origin
        return True
    ours = _first_commit(here(ctx))
    are_both_known = bool(ours and goal.repository)
    if are_both_known and ours != goal.repository:
        return False
    if discovery.is_in_project(ctx.cwd, origin):
        return True
    if ctx.store_url and ctx.named_goal and not are_both_known:
        return True  # a fleet's checkouts can be anywhere, and only the owner's word says which they are
    if not os.path.isdir(origin):  # it has moved, or is on another machine
        return are_both_known or is_restored
    return are_both_known and bool(ctx.store_url or is_restored) and _are_clones(origin, here(ctx))


def require_here(ctx: Context, goal: Goal) -> None:
    if not belongs_here(ctx, goal):
        raise LoopxError(
            "wrong_project",
            f"goal {goal.goal_id} belongs to {goal.root or goal.origin or ctx.holding_project}, "
            f"not to {here(ctx)}",
            "Run it from there, or start a goal here with --plan FILE or `loopx init`. "
            f"If it should be this project's: `loopx goal move --goal-id {goal.goal_id}`.",
        )


def take_in(ctx: Context) -> None:
    """Record that a goal which belongs here is here, if its record names no project or an earlier one."""
    goal = ctx.peek()
    is_elsewhere = not discovery.is_in_project(ctx.cwd, ctx.project_root(goal))
    if is_elsewhere or not goal.origin:
        placed = placed_in(ctx, goal, here(ctx) if is_elsewhere else ctx.project_root(goal))
        with ctx.write() as tx:
            tx.state.goal = tx.state.goal._replace(
                root=placed.root, origin=placed.origin, repository=placed.repository
            )
            tx.commit("goal.moved")


def _git_lines(folder: str, *arguments: str) -> list[str]:
    if discovery.worktree(folder) is None:
        return []
    from loopx.system import git

    try:
        return git.run(folder, *arguments).output.splitlines()
    except LoopxError:  # no git, or no commit yet
        return []


def _first_commit(folder: str) -> str:
    """What every clone of a repository has in common. Empty if there is none, or the clone is shallow."""
    if _git_lines(folder, "rev-parse", "--is-shallow-repository") != ["false"]:
        return ""
    return "".join(_git_lines(folder, "rev-list", "--first-parent", "--max-parents=0", "HEAD"))


def _sources(folder: str) -> set[str]:
    """The checkout itself, and the places that it fetches from."""
    remotes = _git_lines(folder, "config", "--get-regexp", r"remote\..*\.url")
    urls = [line.partition(" ")[2] for line in remotes]
    paths = [os.path.realpath(os.path.join(folder, url)) for url in [".", *urls]]
    return {place.removesuffix("/").removesuffix(".git").removesuffix("/") for place in [*urls, *paths]}


def _are_clones(one: str, other: str) -> bool:
    return not _sources(one).isdisjoint(_sources(other))
