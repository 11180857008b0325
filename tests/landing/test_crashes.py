"""Kills and interrupts at the worst moments."""

import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.hosts.support import posix_only
from tests.landing.project import BRANCH, CHECK, DONE

pytestmark = posix_only


def start(project, options="", *, until_file):
    run = project.popen(project.run_line(options))
    project.wait_for(until_file)
    return run


def kill(run):
    run.kill()
    run.communicate()


@pytest.mark.parametrize("is_retaken", [False, True])
def test_a_commit_that_the_journal_missed_is_finished_and_never_repeated(project, is_retaken):
    project.todo("one", f"echo $LOOPX_TURN_ID >> one.txt; {DONE}", "--verify 'test -f one.txt'")
    project.killed(project.run_line())
    assert (project.landed(), project.shown("one")["status"]) == (["Do one"], "open")
    if is_retaken:
        project.now = datetime.now(UTC) + timedelta(hours=1)
        project.turn("cancelled", agent="other")
        project.now = None
    project.finish("--agent-id another")
    assert (project.landed(), project.turns(), project.used()["turns"]) == (["Do one"], ["one"], 1)
    one = project.shown("one")
    assert (one["commit"], one["proof"], one["flags"]) == (project.git("rev-parse", BRANCH), "checked", [])

    project("goal reopen")
    project("todo reopen one")
    project.finish()
    assert project.landed() == ["Do one", "Do one"]


@pytest.mark.parametrize("is_repeated", [True, False])
def test_a_killed_revert_is_finished_by_its_repeat_or_by_the_run(project, is_repeated):
    project.todo("one", f"touch one.txt; {DONE}")
    project.todo("two", f"touch two.txt; {DONE}")
    project.run("--once")
    project.killed("revert one")
    if is_repeated:
        assert project("revert one")["commit"] == project.git("rev-parse", BRANCH)
    project.finish()
    assert sorted(project.landed()) == ["Do one", "Do one", "Do two", 'Revert "Do one"']


def test_a_killed_catch_up_merges_once(project):
    project.todo("one", f"touch one.txt; {DONE}")
    project("gate ask Wait?")
    project.run("--once")
    project.commit({"b.txt": "owner\n"})
    project("gate answer gate-1 --approve")
    project.killed(project.run_line())
    project.finish()
    assert project.landed() == ["Do one", f"Merge main into {BRANCH}"]


def test_an_orphan_keeps_its_tree_and_its_todo_until_it_has_ended(project):
    report = "loopx settle --outcome progress --evidence half; touch $OUT/reported"
    project.todo("one", f"if [ -f early ]; then {DONE}; else touch early; {report}; await go; touch late; fi")
    project.todo("two", f"touch two.txt; {DONE}; touch $OUT/two")
    kill(start(project, until_file="reported"))
    run = start(project, "--agent-id other --workers 2", until_file="two")
    (project.out / "go").touch()
    assert project.collect(run)["stopped"] == "goal_closed"
    assert project.git("diff", "--name-only", "main", BRANCH).split() == ["early", "late", "two.txt"]


def test_an_orphans_report_cannot_land_a_conflict_that_it_never_saw(project):
    project.commit({"logo": b"\0old"})
    first = f"printf '\\0one' > logo; touch $OUT/began; await go; {DONE}; touch $OUT/reported"
    project.todo("one", f"if [ -f $OUT/began ]; then printf '\\0both' > logo; {DONE}; else {first}; fi")
    project.todo("two", f"await began; printf '\\0two' > logo; {DONE}; touch $OUT/two")
    kill(start(project, "--workers 2", until_file="two"))
    (project.out / "go").touch()
    project.wait_for("reported")
    project.finish()
    assert project.on_branch("logo") == "\0both"
    assert "binary files: logo" in project.said("one.prompt")


def test_restored_edits_that_pass_their_own_check_and_cannot_land_go_to_an_agent(project):
    project("goal set --verify", CHECK)
    spoil = "echo BROKEN > one.txt; loopx settle --outcome cancelled"
    script = f"if [ -f one.txt ]; then echo fine > one.txt; {DONE}; else {spoil}; fi"
    project.todo("one", script, "--verify 'test -f one.txt'")
    project.finish("--max-turns 2")
    assert "those edits cannot land" in project.said("one.prompt")


def test_worktrees_that_outlived_their_goal_are_cleared_by_the_next_run(project):
    project.todo("one", f"touch one.txt; {DONE}")
    project.add("Never mind")
    project.run("--once")
    project("goal close")
    assert project.worktrees()
    project.finish()
    assert project.worktrees() == []


@pytest.mark.parametrize("during", ["preflight", "landing"])
def test_an_interrupt_in_a_check_ends_the_run_at_once_and_loses_nothing(project, during):
    is_due = "true" if during == "preflight" else "test -f one.txt"
    project("goal set --verify", f"if {is_due} && mkdir $OUT/checking; then sleep 300; fi")
    project.todo("one", f"echo attempt >> one.txt; {DONE}", "--verify 'test -f one.txt'")
    run = start(project, until_file="checking")
    run.send_signal(signal.SIGTERM)
    assert (project.collect(run).code, run.returncode) == ("interrupted", 130)
    assert project.worktrees() == [] and project.shown("one")["status"] == "open"
    assert project("todo show one")["lease"] is None
    project.finish()
    assert project.on_branch("one.txt") == "attempt"


@pytest.mark.parametrize(
    ("script", "options", "code"),
    [("exit 127", "", "host_failed"), (DONE, "--max-cost-usd 1", "budget_unenforceable")],
)
def test_a_run_that_stops_for_its_agent_leaves_no_worktree(project, script, options, code):
    project.todo("one", script)
    project.todo("two", script)
    assert project.run(options).code == code
    assert project.worktrees() == []
