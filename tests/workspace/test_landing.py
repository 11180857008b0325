import os
import shutil
from pathlib import Path

import pytest

from loopx.workspace.changes import FileChange, changed_tests, matches, touches_only_tests
from tests.workspace.repos import (
    BRANCH,
    commit,
    files_at,
    finish,
    git,
    land,
    landed_as,
    open_workspace,
    read,
    refusal,
    shell_check,
    write,
)


def test_a_todo_lands_as_one_commit_and_the_checkout_is_untouched(repo, workspace):
    write(repo, {"a.txt": "mine\n", "notes.txt": "mine\n"})
    start, index = git(repo, "rev-parse", "HEAD"), (repo / ".git/index").read_bytes()
    assert workspace.uncommitted() == ["a.txt", "notes.txt"]

    with workspace.attempt("w1", "T1") as worktree:
        write(worktree.folder, {"a.txt": "new\n", "b.txt": None, "c.txt": "c\n", "debug.log": "x"})
        landing = worktree.validate(
            "Parse dates\n\nRefs: 7\nLoopx-Effect: forged", "e/1", [shell_check("grep new a.txt")]
        )
        assert git(repo, "rev-parse", BRANCH) == start and landed_as(workspace, "e/1") is None
        landed = landing.commit()

    assert git(repo, "rev-parse", BRANCH, f"{BRANCH}^").split() == [landed, start]
    assert (
        git(repo, "log", "-1", "--format=%s|%(trailers)", BRANCH) == "Parse dates|Refs: 7\nLoopx-Effect: e/1"
    )
    assert files_at(repo) == {".gitignore": "*.log", "a.txt": "new", "c.txt": "c"}
    expected = [("a.txt", "edited"), ("b.txt", "deleted"), ("c.txt", "added")]
    assert landing.changes == workspace.changes(landed) == expected
    assert (read(repo, "a.txt"), (repo / ".git/index").read_bytes()) == ("mine\n", index)
    assert workspace.clear() == []
    assert (
        git(repo, "for-each-ref", "refs/loopx") == "" and len(git(repo, "worktree", "list").splitlines()) == 1
    )
    assert os.listdir(repo / ".loopx/worktrees") == []


def test_an_effect_is_found_and_never_repeated_even_without_the_index(repo, workspace):
    landed = land(workspace, "T1", {"c.txt": "c\n"})
    tip = land(workspace, "T2", {"d.txt": "d\n"})
    workspace.clear()
    shutil.rmtree(repo / ".git/loopx")
    again = open_workspace(repo)
    assert landed_as(again, "effect:T1") == landed
    assert land(again, "T1", {"c.txt": "other\n"}) == landed
    assert again.tip() == tip and "+other" in again.diff_of_shelf("T1")


def test_no_change_makes_no_commit_but_is_checked(workspace):
    tip = workspace.tip()
    refusal("validation_failed", land, workspace, "T1", {}, [shell_check("test -f c.txt")])
    assert land(workspace, "T1", {}, [shell_check("true")]) is None
    assert workspace.tip() == tip


def test_the_snapshot_is_checked_and_later_edits_are_shelved(repo, workspace):
    with workspace.attempt("w1", "T1") as worktree:
        write(worktree.folder, {"a.txt": "good\n", "c.txt": "c\n"})
        check = shell_check("grep good a.txt", before=lambda _: write(worktree.folder, {"a.txt": "late\n"}))
        finish(worktree, "T1", [check])
    assert files_at(repo)["a.txt"] == "good"
    assert "-good\n+late" in workspace.diff_of_shelf("T1") and "c.txt" not in workspace.diff_of_shelf("T1")


def test_a_conflict_is_handed_back_and_markers_are_refused(repo, workspace):
    with workspace.attempt("w1", "T1") as worktree:
        write(worktree.folder, {"a.txt": "mine\n", "b.txt": None, "sample": "<<<<<<< HEAD\n"})
        land(workspace, "T2", {"a.txt": "theirs\n", "b.txt": "kept\n", "c.txt": "c\n"}, worker="w2")
        error = refusal("conflict", finish, worktree, "T1")
        assert "Merge conflict in a.txt" in error.message and "modify/delete): b.txt" in error.message
        assert "mine\n=======\ntheirs" in read(worktree.folder, "a.txt") and read(worktree.folder, "c.txt")
        assert refusal("conflict_markers", finish, worktree, "T1").message.endswith("in a.txt")
        write(worktree.folder, {"a.txt": "both\n"})
        finish(worktree, "T1")
    assert files_at(repo)["a.txt"] == "both" and workspace.clear() == []


def test_a_file_displaced_by_a_folder_does_not_land(workspace):
    with workspace.attempt("w1", "T1") as worktree:
        write(worktree.folder, {"x": "file\n"})
        land(workspace, "T2", {"x/y": "folder\n"}, worker="w2")
        refusal("conflict", finish, worktree, "T1")
        refusal("conflict_markers", finish, worktree, "T1")


def test_a_clean_merge_that_fails_is_handed_back(repo):
    commit(repo, {"PLAN.md": "plan\n"})
    workspace, check = open_workspace(repo, leave_out=["PLAN.md"]), shell_check("sh use.sh")
    with workspace.attempt("w1", "T1") as worktree:
        write(worktree.folder, {"use.sh": "cat a.txt\n", "PLAN.md": "ticked\n"})
        assert worktree.check(check).passed
        commit(repo, {"a.txt": None, "renamed.txt": "a\n", "PLAN.md": "longer plan\n"})
        workspace.catch_up("merge", []).commit()
        error = refusal("validation_failed", finish, worktree, "T1", [check])
        assert "a.txt" in error.finished.output and error.command == "sh use.sh"
        assert (
            not Path(worktree.folder, "a.txt").exists()
            and read(worktree.folder, "PLAN.md") == "longer plan\n"
        )
        write(worktree.folder, {"use.sh": "cat renamed.txt\n"})
        assert workspace.changes(finish(worktree, "T1", [check])) == [("use.sh", "added")]


def test_what_is_left_out_never_lands_and_is_kept(repo):
    commit(repo, {"PLAN.md": "plan\n"})
    write(repo, {".env": "KEY=1\n"})
    options = {"copy": [".env"], "setup": "mkdir -p gen; echo 1 > gen/made; echo dirt >> b.txt"}
    workspace = open_workspace(repo, leave_out=["PLAN.md", "loopx.toml"], **options)
    check = shell_check("test -f .env && test -f gen/made && date > report.xml")
    workspace.preflight([check], "Sample")
    assert workspace.uncommitted() == []
    for todo in ("T1", "T2"):
        with workspace.attempt("w1", todo) as worktree:
            assert read(worktree.folder, ".env") == "KEY=1\n"
            write(
                worktree.folder, {"PLAN.md": "x", "loopx.toml": "mine", "report.xml": "x", f"gen/{todo}": "x"}
            )
            Path(worktree.folder, ".bashrc").touch(0o444)
            git(worktree.folder, "add", "--all")
            landing = worktree.validate("Do it", todo, [check])
            assert workspace.changes(landing.commit()) == [(f"gen/{todo}", "added")]
            git(worktree.folder, "reset", "--hard")  # takes the copied files away


def test_an_edit_to_a_left_out_file_is_set_aside(repo):
    workspace = open_workspace(repo, leave_out=["loopx.toml"])
    land(workspace, "T1", {"loopx.toml": "mine"})
    [kept] = workspace.clear()
    assert [path.read_text() for path in Path(kept).rglob("loopx.toml")] == ["mine"]


@pytest.mark.parametrize("files", [{"a.txt": "x"}, {"a.txt": None, "moved": "a\n"}, {"ci/deep/new.yml": "x"}])
def test_protected_paths_are_refused(repo, files):
    workspace = open_workspace(repo, protect=["a.*", "ci/"])
    refusal("protected_path", land, workspace, "T1", files)
    assert workspace.diff_of_branch() == "" and workspace.diff_of_shelf("T1")


def commits(folder):
    commit(folder, {"c.txt": "draft\n"})
    commit(folder, {"c.txt": "c\n"})


def makes_a_branch(folder):
    git(folder, "switch", "-c", "feature")
    commits(folder)


def goes_back_to_the_start(folder):
    git(folder, "switch", "--detach", "main")
    write(folder, {"c.txt": "c\n"})


def commits_to_the_goals_branch(folder):
    git(folder, "switch", BRANCH)
    commits(folder)


def stashes_and_leaves_a_lock(folder):
    write(folder, {"a.txt": "stashed\n"})
    git(folder, "stash")
    write(folder, {"c.txt": "c\n", git(folder, "rev-parse", "--git-path", "index.lock"): ""})


@pytest.mark.parametrize(
    "habit",
    [commits, makes_a_branch, goes_back_to_the_start, commits_to_the_goals_branch, stashes_and_leaves_a_lock],
)
def test_an_agents_git_habits_are_folded_in(repo, workspace, habit):
    first = land(workspace, "T0", {"first.txt": "1\n"})
    with workspace.attempt("w1", "T1") as worktree:
        habit(worktree.folder)
        landed = finish(worktree, "T1")
    assert git(repo, "rev-parse", BRANCH, f"{BRANCH}^").split() == [landed, first]
    assert workspace.changes(landed) == [("c.txt", "added")] and workspace.diff_of_shelf("T1") is None
    assert workspace.changes(land(workspace, "T2", {"d.txt": "d\n"})) == [("d.txt", "added")]
    assert bool(git(repo, "stash", "list")) == (habit is stashes_and_leaves_a_lock)


def test_a_commit_that_the_agent_walked_away_from_is_kept(repo, workspace):
    with workspace.attempt("w1", "T1") as worktree:
        commit(worktree.folder, {"idea.txt": "idea\n"})
        git(worktree.folder, "switch", "--detach", "main")
    [kept] = workspace.clear()
    assert files_at(repo, kept)["idea.txt"] == "idea"


def test_unfinished_edits_stay_with_their_todo(repo, workspace):
    with workspace.attempt("w1", "待办 1") as worktree:
        write(worktree.folder, {"a.txt": "half\n", "new.txt": "half\n"})
    with workspace.attempt("w1", "T2") as worktree:
        assert not worktree.restored and worktree.changes() == [] and read(worktree.folder, "a.txt") == "a\n"
        write(worktree.folder, {"a.txt": "other\n"})
        finish(worktree, "T2")
    assert len(workspace.clear()) == 1
    with workspace.attempt("w2", "待办 1") as worktree:
        assert (
            worktree.restored
            and "a.txt" in worktree.conflicts
            and read(worktree.folder, "new.txt") == "half\n"
        )
    with workspace.attempt("w1", "待办 1") as worktree:
        refusal("conflict_markers", finish, worktree, "T1")
        write(worktree.folder, {"a.txt": "whole\n"})
        finish(worktree, "T1")
    assert files_at(repo)["new.txt"] == "half" and workspace.clear() == []


DAMAGE = {
    "no link": lambda repo, tree: (tree / ".git").unlink(),
    "a repository of its own": lambda repo, tree: ((tree / ".git").unlink(), git(tree, "init")),
    "pruned": lambda repo, tree: shutil.rmtree(repo / ".git/worktrees"),
    "cleaned": lambda repo, tree: (
        git(repo, "clean", "-fdx", "-e", "mine"),
        git(repo / ".loopx", "clean", "-fdx"),
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_worktree_is_repaired_and_never_mistaken_for_the_checkout(repo, workspace, damage):
    write(repo, {"a.txt": "owner's\n", "mine": "owner's\n"})
    with workspace.attempt("w1", "T1") as worktree:
        write(worktree.folder, {"c.txt": "c\n"})
        DAMAGE[damage](repo, Path(worktree.folder))
    assert workspace.changes(land(workspace, "T1", {})) == [("c.txt", "added")]
    assert git(repo, "status", "--short", "--branch") == "## main\n M a.txt\n?? mine"


def test_a_deleted_worktree_is_not_taken_for_a_deletion_of_every_file(repo, workspace):
    with workspace.attempt("w1", "T1") as worktree:
        shutil.rmtree(repo / ".loopx")
        refusal("worktree_broken", finish, worktree, "T1")
    assert workspace.changes(land(workspace, "T1", {"c.txt": "c\n"})) == [("c.txt", "added")]


def test_which_changes_concern_tests():
    tests = ["tests/data.json", "pkg/test_x.py", "x_test.go", "a/b.spec.ts", "FooTest.java", "conftest.py"]
    others = ["latest.py", "contest/a.py", "src/app.py", "ci/my check.sh", "check.py", "inner.sh"]
    edited = [FileChange(path, "edited") for path in tests + others]
    commands = ["sh 'ci/my check.sh' && pytest ./check.py::one src", 'sh -c "sh inner.sh"']
    assert changed_tests(edited, commands) == [*tests, "ci/my check.sh", "check.py", "inner.sh"]
    assert changed_tests([FileChange("tests/new.py", "added"), FileChange("tests/old.py", "deleted")]) == [
        "tests/old.py"
    ]
    assert touches_only_tests([FileChange(path, "added") for path in tests])
    assert not touches_only_tests(edited) and not touches_only_tests([])
    assert matches("tests/a.py", ["tests/**/*.py"]) and matches("[id].md", ["./[id].md"])
    assert not matches("src/tests.py", ["tests"])
