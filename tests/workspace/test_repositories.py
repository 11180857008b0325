"""The ways in which real repositories differ. Each works, or is refused by name before any work."""

import os
import shutil
from pathlib import Path

import pytest

from loopx.workspace.workspace import Workspace
from tests.workspace.repos import (
    BRANCH,
    commit,
    files_at,
    finish,
    git,
    land,
    new_repository,
    open_workspace,
    read,
    refusal,
    script,
    shell_check,
    write,
)


def test_the_owners_identity_is_used_and_none_is_needed(repo):
    git(repo, "config", "user.useConfigOnly", "true")
    land(open_workspace(repo), "T1", {"c.txt": ""})
    git(repo, "config", "user.name", "Ada")
    git(repo, "config", "user.email", "ada@example.com")
    land(open_workspace(repo), "T2", {"d.txt": ""})
    assert git(repo, "log", "-2", "--format=%an %cn", BRANCH) == "Ada Ada\nloopx loopx"


def test_odd_names_binaries_renames_modes_and_links_land_through_a_merge(repo, workspace):
    text, odd = "".join(f"line {number}\n" for number in range(20)), os.fsdecode(b'caf\xe9 "*"\n')
    land(workspace, "T0", {"旧 名.txt": text, "image.bin": b"\0\1"})
    with workspace.attempt("w1", "T1") as worktree:
        tree = Path(worktree.folder)
        (tree / "旧 名.txt").rename(tree / "新 名.txt")
        (tree / "a.txt").chmod(0o755)
        (tree / "link").symlink_to("新 名.txt")
        write(tree, {odd: b"\xff", "image.bin": b"\0\2"})
        land(workspace, "T2", {"旧 名.txt": text + "more\n", "image.bin": b"\0\3"}, worker="w2")
        assert "binary files: image.bin" in refusal("conflict", finish, worktree, "T1").message
        finish(worktree, "T1")
    assert "rename to 新 名.txt" in workspace.diff_of_commit(BRANCH)
    git(repo, "switch", BRANCH)
    assert read(repo, "link") == text + "more\n" and (repo / "link").is_symlink()
    assert (repo / odd).read_bytes() == b"\xff" and (repo / "image.bin").read_bytes() == b"\0\2"
    assert (repo / "a.txt").stat().st_mode & 0o100


def test_a_project_in_a_subfolder(repo):
    commit(repo, {"app/main.py": "1\n", "app/ci.sh": "true\n"})
    write(repo, {"app/.env": "x", "new/file": ""})
    workspace = open_workspace(repo / "app", copy=[".env"], protect=["ci.sh"], leave_out=["PLAN.md"])
    check = shell_check("test -f .env && sh ci.sh")
    workspace.preflight([check], "Sample")
    landed = land(workspace, "T1", {"main.py": "2\n", "../a.txt": "2\n", "PLAN.md": ""}, [check])
    assert workspace.changes(landed) == [("../a.txt", "edited"), ("main.py", "edited")]
    refusal("protected_path", land, workspace, "T2", {"ci.sh": ""})
    refusal("worktree_unusable", open_workspace(repo / "new").preflight, [], "Sample")


def test_git_variables_and_stale_locks_are_no_obstacle(repo, tmp_path, monkeypatch):
    decoy = new_repository(tmp_path / "decoy", {"decoy": ""})
    for name, path in {"GIT_DIR": ".git", "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": ".git/index"}.items():
        monkeypatch.setenv(name, str(decoy / path))
    workspace = open_workspace(repo)
    ref_lock = (
        "reftable/tables.list.lock" if (repo / ".git/reftable").exists() else f"refs/heads/{BRANCH}.lock"
    )
    write(repo / ".git", {"index.lock": "", ref_lock: "", "packed-refs.lock": ""})
    assert land(workspace, "T1", {"c.txt": ""}, [shell_check("git ls-files --error-unmatch c.txt")])
    assert (repo / ".git/index.lock").exists() and git(decoy, "branch") == "* main"


def test_what_cannot_work_is_refused_by_name(repo, tmp_path, monkeypatch):
    refusal("usage", open_workspace, repo, "no..good")
    assert "refs/heads/main" in refusal("git_failed", open_workspace, repo, "main/taken").message
    refusal("no_repository", Workspace, str(new_repository(tmp_path / "empty")), BRANCH, "trees")
    refusal("no_repository", Workspace, str(tmp_path), BRANCH, "trees")
    refusal("setup_failed", open_workspace(repo, setup="exit 3").preflight, [], "Sample")
    monkeypatch.setenv("PATH", str(tmp_path))
    refusal("git_missing", Workspace, str(repo), BRANCH, "trees")
    script(tmp_path / "git", "echo git version 2.34.1")
    assert "2.34.1" in refusal("git_too_old", Workspace, str(repo), BRANCH, "trees").message


def in_git_folder(repo, name, body):
    script(repo / ".git/hooks" / name, body)


def in_tracked_folder(repo, name, body):
    script(repo / "hooks" / name, body)
    git(repo, "add", "hooks")
    git(repo, "commit", "--no-verify", "-m", "Add a hook")
    git(repo, "config", "core.hooksPath", "hooks")


def as_husky_does(repo, name, body):
    """An ignored folder of generated stubs, each of which runs the tracked script above it."""
    commit(repo, {f".husky/{name}": body})
    write(repo, {".husky/_/.gitignore": "*"})
    script(repo / ".husky/_" / name, f'exec sh "$(dirname "$0")/../{name}" "$@"')
    git(repo, "config", "core.hooksPath", ".husky/_")


@pytest.mark.parametrize("install", [in_git_folder, in_tracked_folder, as_husky_does])
def test_commit_hooks_refuse_and_reformat(repo, install):
    lint = "if grep -s forbidden c.txt; then exit 1; fi\n"
    reformat = "if grep -qs ugly c.txt; then echo tidy > c.txt; echo unrelated > b.txt; exit 1; fi"
    install(repo, "pre-commit", lint + reformat)
    install(repo, "commit-msg", 'head -1 "$1" | sed "s/^/feat: /" > "$1.new"; mv "$1.new" "$1"')
    workspace = open_workspace(repo)
    workspace.preflight([], "Sample")
    assert "forbidden" in refusal("hook_failed", land, workspace, "T1", {"c.txt": "forbidden\n"}).message
    landed = land(workspace, "T1", {"c.txt": "ugly\n"}, [shell_check("grep tidy c.txt && grep -x b b.txt")])
    assert workspace.changes(landed) == [("c.txt", "added")] and files_at(repo)["c.txt"] == "tidy"
    assert git(repo, "log", "-1", "--format=%B", landed) == "feat: Do T1\n\nLoopx-Effect: effect:T1"
    assert git(repo, "status", "--short") == ""


def test_submodules_are_there_and_an_edit_in_one_is_refused_and_kept(repo, tmp_path):
    library = new_repository(tmp_path / "library", {"lib.txt": "one\n"})
    git(repo, "submodule", "add", str(library), "vendor/lib")
    git(repo, "commit", "-m", "Add a library")
    shutil.rmtree(library)
    workspace = open_workspace(repo)
    files = {"c.txt": "", "vendor/lib/__pycache__/x.pyc": ""}
    assert land(workspace, "T1", files, [shell_check("grep one vendor/lib/lib.txt")])
    error = refusal("nested_repository", land, workspace, "T2", {"vendor/lib/lib.txt": "mine\n"})
    assert "vendor/lib" in error.message

    commit(repo / "vendor/lib", {"lib.txt": "two\n"})
    git(repo, "commit", "-am", "Update the library")
    workspace.catch_up("merge", [shell_check("grep two vendor/lib/lib.txt")]).commit()
    with workspace.attempt("w1", "T3") as worktree:
        assert read(worktree.folder, "vendor/lib/lib.txt") == "two\n" and worktree.changes() == []
    [kept] = workspace.clear()
    assert [path.read_text() for path in Path(kept).rglob("lib.txt")] == ["mine\n"]


def test_a_repository_that_an_agent_made_is_refused_and_kept(workspace):
    with workspace.attempt("w1", "T1") as worktree:
        new_repository(Path(worktree.folder, "scaffold"), {"app.js": "mine"})
        refusal("nested_repository", finish, worktree, "T1")
    [kept] = workspace.clear()
    assert [path.read_text() for path in Path(kept).rglob("app.js")] == ["mine"]
