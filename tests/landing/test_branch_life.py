"""The owner merges, squashes, deletes, checks out and reverts; the goal goes on."""

import shutil

import pytest

from tests.hosts.support import posix_only
from tests.landing.project import BRANCH, CHECK, DONE
from tests.store.format_1 import FORMAT_1

pytestmark = posix_only
PLAN = "--plan PLAN.md"


def take(project, how):
    if how != "deleted":
        project.git("merge", "--no-commit", "--no-ff" if how == "merged" else "--squash", BRANCH)
        project.git("commit", "-m", "Take it")
    else:
        project.git("branch", "-D", BRANCH)


@pytest.mark.parametrize("how", ["merged", "squashed", "deleted"])
def test_a_new_plan_item_reopens_a_goal_whose_branch_was_taken(project, capfd, how):
    project.commit({"PLAN.md": "- [ ] T1 First\n"})
    agent = f"touch made-$LOOPX_TURN_ID; {DONE}"
    project(f"run --git {PLAN} --agent-cmd", agent)
    take(project, how)
    head = project.commit({"PLAN.md": "- [x] T1 First\n- [ ] T2 Second\n"})
    assert project(f"run {PLAN} --agent-cmd", agent)["turns"] == 1
    assert project.git("rev-parse", f"{BRANCH}^") == head
    assert project("diff")["text"].count("diff --git") == 1
    assert "starts again from HEAD" in capfd.readouterr().err


@pytest.mark.parametrize("how", ["merged", "squashed"])
def test_a_revert_after_the_merge_gives_a_branch_that_undoes_it(project, how):
    project("goal set --verify", CHECK)
    project.todo("one", f"echo one > a.txt; {DONE}")
    project.finish()
    take(project, how)
    project.git("merge", "--ff-only", project("revert one --cancel")["to_merge"])
    assert (project.project / "a.txt").read_text() == "a\n" and project.worktrees() == []
    assert "is cancelled" in project.attempt("revert one")["error"]["message"]


def test_a_todo_can_be_reverted_each_time_that_it_lands(project):
    project.todo("one", f"echo one > a.txt; {DONE}")
    for _ in range(2):
        project.finish()
        project("revert one")
        assert project.on_branch("a.txt") == "a"
    assert project.landed() == ["Do one", 'Revert "Do one"'] * 2


def test_a_revert_must_pass_the_check_with_the_runs_own_setup(project):
    (project.project / "secret").touch()
    project("goal set --verify", "test -f secret && { test -f lib || test ! -f use; }")
    for name in ("lib", "use"):
        project.todo(name, f"touch {name}; {DONE}")
    project.finish("--copy secret")
    assert project.attempt("revert lib").code == "validation_failed"
    assert project.shown("lib")["status"] == "done"


def test_an_owner_on_the_branch_keeps_their_files_and_commits(project, capfd):
    project.todo("one", f"touch one.txt; {DONE}")
    project.todo("two", f"test -f early.txt && echo two > a.txt; {DONE}; touch $OUT/landed; await go")
    project.run("--once")
    project.git("switch", BRANCH)
    project.commit({"early.txt": ""})
    run = project.popen(project.run_line())
    project.wait_for("landed")
    project.commit({"late.txt": ""})
    (project.out / "go").touch()
    assert project.collect(run)["stopped"] == "goal_closed"
    assert project.git("status", "--short") == "" and (project.project / "a.txt").read_text() == "a\n"
    ahead = project("revert one --cancel")["to_merge"]
    assert f"git merge {ahead}" in capfd.readouterr().err
    project.git("switch", "main")
    project.finish()
    assert project.git("diff", "--name-only", "main", BRANCH).split() == ["a.txt", "early.txt", "late.txt"]
    assert project.git("for-each-ref", "refs/loopx") == ""


def test_the_tree_cannot_take_over_from_a_branch_that_it_lacks(project):
    project.todo("one", f"touch one.txt; {DONE}")
    project.add("Two")
    project.run("--once")
    in_tree = ("run --no-git --agent-cmd", f"cp one.txt two.txt; {DONE}")
    assert f"git merge {BRANCH}" in project.attempt(*in_tree)["error"]["hint"]
    project.git("merge", BRANCH)
    assert project(*in_tree)["stopped"] == "goal_closed"
    assert project.git("status", "--short") == "?? two.txt"


def test_the_owners_own_commands_judge_the_branch_with_their_commits(project):
    project.todo("one", f"touch one.txt; {DONE}")
    project.add("By hand", "--todo-id two --verify 'cat one.txt two.txt'")
    project.run("--once")
    project("goal set --verify 'test -f one.txt && test ! -f unsaved'")
    (project.project / "unsaved").touch()
    assert BRANCH in project.attempt("todo complete two")["error"]["message"]
    project.commit({"two.txt": ""})
    project("todo complete two")
    assert project("goal close")["status"] == "closed"
    assert project.landed() == ["Do one"]


def test_a_check_that_is_red_anyway_is_not_blamed_on_the_merge_and_a_planner_can_mend_it(project):
    project.commit({"a.txt": "BROKEN\n"})
    project("goal set --verify", CHECK)
    project.todo("one", f"touch one.txt; loopx check > $OUT/checked; {DONE}")
    project.todo("two", f"touch two.txt; {DONE}")
    project.script("plan", "echo fine > a.txt; loopx settle --outcome done --evidence 'Mend a.txt'")
    project.run("--once")
    assert "without your work too" in project.answer("checked")["note"]
    project.commit({"b.txt": "owner\n"})
    project.finish()
    assert project.landed() == ["Do one", "Do two", f"Merge main into {BRANCH}", "Mend a.txt"]


def test_the_starting_branch_can_move_again_while_its_merge_is_mended(project):
    project("goal set --verify", CHECK)
    project.todo("one", f"touch one.txt; {DONE}")
    project.todo("two", f"touch two.txt; {DONE}")
    project.script("merge", f"touch $OUT/mending; await moved; echo fine > b.txt; {DONE}")
    project.run("--once")
    project.commit({"b.txt": "BROKEN\n"})
    run = project.popen(project.run_line())
    project.wait_for("mending")
    project.commit({"c.txt": "more\n"})
    (project.out / "moved").touch()
    assert project.collect(run)["stopped"] == "goal_closed"
    assert project.turns() == ["one", "two", "merge"]
    project.git("merge", "--ff-only", BRANCH)
    merge = project("todo list --status done")["todos"][0]["todo_id"]
    assert "your own commits" in project.attempt("revert", merge)["error"]["message"]


def test_a_merge_that_the_owner_took_off_the_branch_is_made_again(project):
    project.todo("one", f"touch one.txt $OUT/began; await moved; {DONE}")
    run = project.popen(project.run_line())
    project.wait_for("began")
    project.commit({"b.txt": "owner\n"})
    (project.out / "moved").touch()
    project.collect(run)
    project.git("branch", "--force", BRANCH, f"{BRANCH}^")
    project("goal reopen")
    project.finish()
    assert project.on_branch("b.txt") == "owner"


def test_a_goal_of_release_0_1_stays_in_the_tree(project):
    shutil.rmtree(project.project / ".loopx")
    shutil.copytree(FORMAT_1 / "mid-plan/todo/state", project.project / ".loopx")
    agent = shutil.which("false")
    summary = project.attempt("run --once --acp", agent)  # which would land, for a newer goal
    assert summary["branch"] is None and project.git("branch", "--list", "loopx/*") == ""
