"""Real repositories for the tests, driven by the git program and not by the code under test."""

import os
import subprocess
from pathlib import Path

import pytest

from loopx.errors import LoopxError
from loopx.system.process import Finished
from loopx.workspace.checks import WorkspaceCheck
from loopx.workspace.workspace import Workspace

BRANCH = "loopx/g"
SOAK = bool(os.environ.get("LOOPX_TEST_SOAK"))
IDENTITY = ("-c", "user.name=Owner", "-c", "user.email=owner@example.com")


def git(folder, *arguments, check=True):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", *IDENTITY, "-c", "protocol.file.allow=always", "-c", "core.quotePath=false", *arguments]
    done = subprocess.run(command, cwd=folder, env=clean, capture_output=True, text=True, errors="replace")
    assert not check or done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder, files):
    """Write text or bytes at each path, or delete it for None."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(folder, files, message="By the owner"):
    write(folder, files)
    git(folder, "add", "--all", "--", *files)
    git(folder, "commit", "--quiet", "--no-verify", "--no-gpg-sign", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def new_repository(folder, files=None):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    if files:
        commit(folder, files, "Start")
    return folder


def shell_check(command, *, repeat_alone=False, before=lambda folder: None):
    def run(folder, environment):
        before(Path(folder))
        done = subprocess.run(
            command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
        )
        return Finished(done.returncode, done.stdout + done.stderr)

    return WorkspaceCheck(command, run, repeat_alone)


def open_workspace(project, branch=BRANCH, **options):
    """Started, and placed as the driver places it: under a `.loopx` that is a repository of its own."""
    if not (project / ".loopx").exists():
        new_repository(project / ".loopx")
        write(project, {git(project, "rev-parse", "--git-path", "info/exclude"): ".loopx\n"})
    workspace = Workspace(str(project), branch, str(project / ".loopx/worktrees"), **options)
    workspace.start()
    return workspace


def land(workspace, todo, files, checks=(), worker="w1"):
    with workspace.attempt(worker, todo) as worktree:
        write(worktree.folder, files)
        return finish(worktree, todo, checks)


def finish(worktree, todo, checks=()):
    return worktree.validate(f"Do {todo}", f"effect:{todo}", checks).commit()


def landed_as(workspace, effect_id):
    workspace.tip()  # takes a fresh look at the branch
    return workspace.find(effect_id)


def refusal(code, action, *arguments, **options):
    with pytest.raises(LoopxError) as raised:
        action(*arguments, **options)
    assert raised.value.code == code, raised.value
    return raised.value


def files_at(repo, revision=BRANCH):
    names = git(repo, "ls-tree", "-rz", "--name-only", "--full-tree", revision).split("\0")[:-1]
    return {name: git(repo, "show", f"{revision}:{name}") for name in names}


def read(folder, name):
    return Path(folder, name).read_text()


def script(path, body):
    write(path.parent, {path.name: f"#!/bin/sh\n{body}\n"})
    path.chmod(0o755)
