"""A check in a worktree runs as in the checkout, and tests that worktree's code."""

import json
import shutil
import subprocess

import pytest

from tests.workspace.repos import (
    commit,
    finish,
    git,
    land,
    new_repository,
    open_workspace,
    refusal,
    shell_check,
    write,
)

needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")


def output_of(command, folder, environment=None):
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_stale_bytecode_does_not_pass_for_the_code(repo, workspace):
    check = shell_check("touch -t 202001010000 m.py; python -c 'import m; assert m.x == 1'")
    land(workspace, "T1", {"m.py": "x = 1"}, [check])
    refusal("validation_failed", land, workspace, "T2", {"m.py": "x = 2"}, [check])


def test_a_check_that_reaches_into_the_checkout_is_refused(repo):
    commit(repo, {"m.py": "", "check.py": f"import sys; sys.path.insert(0, {str(repo)!r}); import m"})
    for command in ("python check.py", f"cd '{repo}' && true"):
        error = refusal("worktree_unusable", open_workspace(repo).preflight, [shell_check(command)], "Sample")
        assert "checkout" in error.message and "`setup`" in error.hint and "--no-git" in error.hint


def test_setup_runs_again_only_when_what_to_install_has_changed(repo, tmp_path):
    commit(repo, {"requirements.txt": "one\n"})
    workspace = open_workspace(repo, setup=f"cp requirements.txt installed.log; echo >> '{tmp_path}/runs'")
    is_current = shell_check("cmp requirements.txt installed.log")
    for todo in ("T1", "T2"):
        land(workspace, todo, {todo: ""}, [is_current])
    assert (tmp_path / "runs").read_text() == "\n\n"  # the worker's tree, and the one for checks
    assert land(workspace, "T3", {"requirements.txt": "two\n"}, [is_current])


def package(name, code):
    manifest = json.dumps({"name": name, "version": "1.0.0"})
    return {f"packages/{name}/package.json": manifest, f"packages/{name}/index.js": code}


@needs_npm
def test_a_package_that_an_agent_adds_is_installed_for_the_check(tmp_path):
    root = {"package.json": '{"private": true, "workspaces": ["packages/*"]}', ".gitignore": "node_modules\n"}
    repo = new_repository(tmp_path / "web", root | package("lib", "console.log('old')"))
    install = "npm install --offline --no-audit --no-fund"
    output_of(install, repo)
    git(repo, "add", "--all")
    git(repo, "commit", "-m", "Lock")
    workspace, run = open_workspace(repo), "node -e \"require('lib')\""
    workspace.preflight([shell_check(run)], "Sample")
    says_new = shell_check(f"{run} | grep new")

    with workspace.attempt("w1", "T2") as worktree:
        write(worktree.folder, package("extra", "console.log('new')") | package("lib", "require('extra')"))
        output_of(install, worktree.folder, worktree.environment)
        assert finish(worktree, "T2", [says_new])
    assert output_of(run, repo) == "old" and not (repo / "node_modules/extra").exists()

    workspace.clear()
    (repo / "node_modules/lib").unlink()
    (repo / "node_modules/lib").symlink_to(repo / "packages/lib")
    refusal("worktree_unusable", workspace.preflight, [], "Sample")
