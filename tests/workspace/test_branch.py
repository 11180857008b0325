import pytest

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
    script,
    shell_check,
    write,
)


def test_a_branch_that_is_being_rebased_stays_put(repo, workspace):
    first = land(workspace, "T1", {"a.txt": "new\n"})
    git(repo, "rebase", "--exec", "false", "main", BRANCH, check=False)
    land(workspace, "T2", {"c.txt": "c\n"})
    assert git(repo, "rev-parse", BRANCH) == first


def test_a_landing_is_validated_again_if_the_tip_moved(repo, workspace):
    with workspace.attempt("w1", "T1") as worktree:
        write(worktree.folder, {"c.txt": "c\n"})
        landing = worktree.validate("Do", "e", [])
        other = land(open_workspace(repo), "T2", {"d.txt": "d\n"}, worker="w2")
        refusal("tip_moved", landing.commit)
        assert git(repo, "rev-parse", f"{finish(worktree, 'T1')}^") == other


def test_a_commit_that_the_owner_dropped_does_not_come_back(repo, workspace):
    land(workspace, "T1", {"c.txt": "c\n"})
    with workspace.attempt("w1", "T2") as worktree:
        write(worktree.folder, {"d.txt": "d\n"})
        git(repo, "branch", "--force", BRANCH, "main")
        finish(worktree, "T2")
    assert "c.txt" not in files_at(repo)


@pytest.mark.parametrize("fate", ["merged", "squashed", "deleted"])
def test_a_finished_branch_starts_again_from_head(repo, workspace, fate):
    landed = land(workspace, "T1", {"a.txt": "new\n"})
    commit(repo, {"other.txt": "1\n"})
    assert not workspace.start() and workspace.tip() == landed
    if fate == "deleted":
        git(repo, "branch", "-D", BRANCH)
    else:
        git(repo, "merge", "--no-commit", "--squash" if fate == "squashed" else "--no-ff", BRANCH)
        git(repo, "commit", "-m", "Take it")
    head = commit(repo, {"a.txt": "edited since\n"})
    assert workspace.start() == (fate != "deleted")
    assert git(repo, "rev-parse", BRANCH) == head and workspace.diff_of_branch() == ""
    assert landed_as(workspace, "effect:T1") == landed


def test_catching_up_merges_the_starting_branch_and_checks(repo, workspace):
    landed = land(workspace, "T1", {"c.txt": "c\n"})
    assert workspace.catch_up("merge", []) is None
    moved = commit(repo, {"d.txt": "d\n"})
    git(repo, "switch", "-c", "unrelated")
    commit(repo, {"unrelated.txt": "1\n"})
    refusal("validation_failed", workspace.catch_up, "merge", [shell_check("test ! -f d.txt")])
    workspace.catch_up("merge", [shell_check("cat c.txt d.txt")]).commit()
    assert git(repo, "rev-parse", f"{BRANCH}^@").split() == [landed, moved]
    assert "d.txt" not in workspace.diff_of_branch()


def test_a_conflicting_catch_up_becomes_a_todo_that_keeps_both_parents(repo):
    workspace = open_workspace(repo, leave_out=["PLAN.md"], protect=["b.txt"])
    land(workspace, "T1", {"a.txt": "ours\n"})
    moved = commit(repo, {"a.txt": "theirs\n", "b.txt": "owner's\n", "PLAN.md": "plan\n"})
    assert "main conflicts" in refusal("conflict", workspace.catch_up, "merge", []).message
    with workspace.attempt("w1", "M", catch_up=True) as worktree:
        assert "a.txt" in worktree.conflicts and "ours\n=======\ntheirs" in read(worktree.folder, "a.txt")
        refusal("conflict_markers", finish, worktree, "M")
        write(worktree.folder, {"a.txt": "both\n"})
    with workspace.attempt("w2", "M", catch_up=True) as worktree:
        land(workspace, "T2", {"c.txt": "c\n"})
        refusal("validation_failed", finish, worktree, "M", [shell_check("false")])
        tip = land(workspace, "T3", {"d.txt": "d\n"})
        finish(worktree, "M")
    assert git(repo, "rev-parse", f"{BRANCH}^@").split() == [tip, moved]
    assert {"a.txt": "both", "b.txt": "owner's", "PLAN.md": "plan", "c.txt": "c"}.items() <= files_at(
        repo
    ).items()
    assert workspace.clear() == []


@pytest.fixture
def fleet(repo, tmp_path):
    git(tmp_path, "clone", "--bare", str(repo), "remote.git")
    for name in ("one", "two"):
        git(tmp_path, "clone", "remote.git", name)
    return [open_workspace(tmp_path / name, remote="origin") for name in ("one", "two")]


def test_two_clones_share_their_work_through_a_remote(fleet, tmp_path):
    one, two = fleet
    first = land(one, "T1", {"c.txt": "c\n"})
    with two.attempt("w1", "T2") as worktree:
        write(worktree.folder, {"d.txt": read(worktree.folder, "c.txt")})
        landing = worktree.validate("Do", "effect:T2", [])
        land(one, "T3", {"e.txt": "e\n"})
        refusal("tip_moved", landing.commit)
        last = finish(worktree, "T2", [shell_check("cat c.txt d.txt e.txt")])
    assert (landed_as(two, "effect:T1"), landed_as(one, "effect:T2")) == (first, last)
    for name in ("remote.git", "one", "two"):
        assert git(tmp_path / name, "log", "--format=%s", BRANCH) == "Do T2\nDo T3\nDo T1\nStart"
    assert one.clear() == [] and git(tmp_path / "one", "for-each-ref", "refs/loopx") == ""


def test_a_refused_push_lands_nothing_and_loses_nothing(fleet, tmp_path):
    one, _ = fleet
    script(tmp_path / "remote.git/hooks/pre-receive", "echo closed today; exit 1")
    assert "closed today" in refusal("push_failed", land, one, "T1", {"c.txt": "c\n"}).message
    assert landed_as(one, "effect:T1") is None and "+c" in one.diff_of_shelf("T1")


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_remote_branch_that_was_squashed_starts_again(fleet, tmp_path, is_deleted):
    one, _ = fleet
    land(one, "T1", {"c.txt": "c\n"})
    one.clear()
    git(tmp_path / "remote.git", "config", "receive.denyNonFastForwards", "true")
    commit(tmp_path / "one", {"c.txt": "c\n", "other.txt": "1\n"})
    if is_deleted:
        git(tmp_path / "remote.git", "branch", "-D", BRANCH)
    one.start()
    assert files_at(tmp_path / "remote.git") == files_at(tmp_path / "one", "main")
    assert one.diff_of_branch() == "" and one.catch_up("merge", []) is None and not one.start()


def test_a_landing_whose_git_died_just_after_moving_the_branch_has_landed(repo, workspace):
    hook = f'test "$1" = committed && grep -q refs/heads/{BRANCH} && kill -9 $PPID; exit 0'
    script(repo / ".git/hooks/reference-transaction", hook)
    refusal("git_failed", land, workspace, "T1", {"c.txt": "c\n"})
    assert workspace.diff_of_shelf("T1") is None
    assert landed_as(workspace, "effect:T1") == git(repo, "rev-parse", BRANCH)
