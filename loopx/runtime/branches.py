"""A goal's branch, for a run and for the owner's commands. Import it late: it brings all of `workspace`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from loopx.control_plane.model.records import Goal, Todo
from loopx.control_plane.model.values import fingerprint
from loopx.runtime import checks
from loopx.runtime.context import Context
from loopx.runtime.run_settings import RunSettings
from loopx.store import discovery
from loopx.store.discovery import PROJECT_FILE
from loopx.system import disk
from loopx.system.process import Finished
from loopx.workspace.checks import WorkspaceCheck
from loopx.workspace.repository import slug
from loopx.workspace.workspace import Workspace

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check


def project_of(ctx: Context, goal: Goal) -> str:
    return ctx.driven.project if ctx.driven else ctx.work_root(goal)


def is_node_project(project: str) -> bool:
    folders = (project, discovery.worktree(project) or project)
    return any(os.path.exists(os.path.join(folder, "package.json")) for folder in folders)


def trees_folder(ctx: Context, goal: Goal, *, must_nest: bool = False) -> str:
    """Inside the project, since hosts trust what is there. But Jest and `node --test` would look in there."""
    project = project_of(ctx, goal)
    own = os.path.join(discovery.in_main_worktree(project), discovery.NAME)
    nested = os.path.join(ctx.directory if os.path.isfile(own) else own, "worktrees")
    apart = os.path.join(discovery.user_directory(), "worktrees", fingerprint(os.path.realpath(project)))
    for folder in (nested, apart):  # trees that a killed run has left may hold edits
        if os.path.isdir(os.path.join(folder, slug(goal.branch))):
            return folder
    return apart if is_node_project(project) and not must_nest else nested


def make_trees_folder(folder: str) -> None:
    with disk.typed_errors(folder):
        os.makedirs(folder, 0o700, exist_ok=True)
        if not os.path.exists(ignore := os.path.join(folder, ".gitignore")):
            disk.replace(ignore, [b"*\n"])


def for_run(ctx: Context, goal: Goal, folder: str, settings: RunSettings) -> Workspace:
    return Workspace(
        project_of(ctx, goal),
        goal.branch,
        folder,
        remote=goal.remote,
        copy=settings.get("copy", ()),
        setup=settings.get("setup"),
        leave_out=_left_out(goal),
        protect=[_in_project(glob, project_of(ctx, goal)) for glob in settings.get("protect", ())],
    )


def _in_project(glob: str, project: str) -> str:
    """A full path into the project is made relative. Any other leading slash stands for the project."""
    return os.path.relpath(glob, project) if discovery.is_within(glob, project) else glob


def as_last_run(ctx: Context, goal: Goal) -> Workspace:
    folder = trees_folder(ctx, goal)
    return Workspace(
        project_of(ctx, goal), goal.branch, folder, remote=goal.remote, leave_out=_left_out(goal)
    )


def _left_out(goal: Goal) -> list[str]:
    return [PROJECT_FILE, goal.plan] if goal.plan else [PROJECT_FILE]


@contextmanager
def borrowed(ctx: Context, goal: Goal) -> Iterator[Workspace]:
    """For one command that needs a tree. It leaves none behind, unless a run has some."""
    workspace = as_last_run(ctx, goal)
    had_trees = workspace.has_trees()
    make_trees_folder(trees_folder(ctx, goal))
    try:
        yield workspace
    finally:
        if not had_trees:
            workspace.remove_trees()


def check_of(command: str, goal: Goal) -> WorkspaceCheck:
    def run(folder: str, environment: dict[str, str]) -> Finished:
        result = checks.run(command, folder, goal.check_timeout, environment)
        return Finished(result["exit_code"], result["output"])

    return WorkspaceCheck(command, run)


def repeated(command: str, goal: Goal) -> WorkspaceCheck:
    return check_of(command, goal)._replace(repeat_alone=True)


def kept_green(goal: Goal) -> list[WorkspaceCheck]:
    """The goal's check, as a landing must pass it: if the branch passes it without that landing."""
    return [repeated(goal.verify, goal)._replace(binds="while_green")] if goal.verify else []


def as_result(command: str, finished: Finished) -> "Check":
    passed = finished.exit_code == 0
    return {"command": command, "passed": passed, "exit_code": finished.exit_code, "output": finished.output}


def check_unmerged(ctx: Context, goal: Goal, command: str) -> "Check | None":
    """Judge the work on the branch. None if the checkout has all of it."""
    if discovery.worktree(project_of(ctx, goal)) is None:
        return None
    with borrowed(ctx, goal) as workspace:
        if (commit := workspace.to_merge()) is None:
            return None
        result = as_result(command, workspace.check(check_of(command, goal), commit).finished)
    if not result["passed"]:
        result["output"] += (
            f"\n(it ran on {goal.branch}, where the work is; what is not committed was not seen)"
        )
    return result


def reversal_id(goal: Goal, todo: Todo) -> str:
    return f"{goal.goal_id}:revert:{todo.todo_id}:{(todo.commit or '')[:12]}"
