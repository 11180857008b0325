"""The goal's branch as the owner's checkout sees it, and the changes that have landed. No ref is moved."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from loopx.control_plane.model.records import Goal
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.system import git
from loopx.workspace.refs import Refs
from loopx.workspace.repository import Repository

if TYPE_CHECKING:
    from loopx.runtime.results.report import BranchView


def _checkout(ctx: Context, goal: Goal) -> str:
    return ctx.driven.project if ctx.driven else ctx.work_root(goal)


def view(ctx: Context, goal: Goal) -> "BranchView | None":
    if not goal.branch:
        return None
    pull = shlex.join(["git", "pull", goal.remote, goal.branch]) if goal.remote else None
    with suppress(LoopxError):  # the state can be read where git, or the repository, is not
        repository = Repository(_checkout(ctx, goal))
        refs = Refs(repository, goal.branch)
        found = refs.read(refs.ahead, refs.branch)
        if tip := found.get(refs.ahead) or found.get(refs.branch):
            head = repository.resolve("HEAD")
            trial = repository.merge(head.id, tip.commit.id)
            if trial.leaves(head):  # which a squash does too
                return {"name": goal.branch, "state": "merged", "command": None}
            source = refs.ahead if refs.ahead in found else goal.branch
            command = pull or shlex.join(["git", "merge", source])
            if trial.messages:
                return {"name": goal.branch, "state": "conflicts", "command": command}
            return {"name": goal.branch, "state": "unmerged", "command": command}
    return {"name": goal.branch, "state": "missing", "command": pull}


def patches(ctx: Context, goal: Goal, commits: Sequence[str]) -> dict[str, str]:
    """By commit, from one call of git. A commit that is not here is left out. They are not masked."""
    if not commits:
        return {}
    listing = ("--ignore-missing", "--no-walk=unsorted", "--stdin", "--format=%x00%H", "--no-show-signature")
    patch = ("--patch", "--diff-merges=first-parent", "--find-renames", "--src-prefix=a/", "--dst-prefix=b/")
    plain = ("--no-color", "--no-ext-diff", "--no-textconv", "--no-relative")
    arguments = ("-c", "core.quotePath=false", "log", *listing, *patch, *plain)
    try:
        output = git.run(_checkout(ctx, goal), *arguments, stdin="\n".join(commits) + "\n").output
    except LoopxError:
        return {}
    _, *parts = re.split(r"(?m)^\0([0-9a-f]+)\n\n?", os.fsencode(output).decode(errors="replace"))
    return dict(zip(parts[::2], parts[1::2], strict=True))
