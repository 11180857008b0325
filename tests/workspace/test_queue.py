import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopx.system import process
from loopx.system.process import Finished
from loopx.workspace.checks import WorkspaceCheck
from tests.workspace.repos import files_at, land, refusal, script, shell_check, write

PATIENCE = 20


def one_behind_another(workspace, first, second):
    """Each is files and a command. The first check ends only once the second has begun, or has no need to."""
    first_began, second_began, seen = threading.Event(), threading.Event(), []

    def hold(folder):
        first_began.set()
        assert second_began.wait(PATIENCE)

    def note(folder):
        seen.append(sorted(path.name for path in folder.glob("*.new")))
        second_began.set()

    with ThreadPoolExecutor() as pool:
        ahead = pool.submit(land, workspace, "T1", first[0], [shell_check(first[1], before=hold)], "w1")
        assert first_began.wait(PATIENCE)
        behind = pool.submit(land, workspace, "T2", second[0], [shell_check(second[1], before=note)], "w2")
    return ahead, behind, seen


def test_checks_overlap_and_a_passed_tree_is_not_checked_again(repo, workspace):
    ahead, behind, seen = one_behind_another(workspace, ({"1.new": ""}, "true"), ({"2.new": ""}, "true"))
    assert ahead.result() and behind.result() == workspace.tip()
    assert workspace.check(shell_check("true", before=seen.append)).passed
    assert seen == [["1.new", "2.new"]]


@pytest.mark.parametrize("command", ["true", "test ! -f 1.new"])
def test_a_failure_ahead_means_another_check_and_no_blame(repo, workspace, command):
    ahead, behind, seen = one_behind_another(workspace, ({"1.new": ""}, "false"), ({"2.new": ""}, command))
    refusal("validation_failed", ahead.result)
    assert behind.result() and seen == [["1.new", "2.new"], ["2.new"]] and "1.new" not in files_at(repo)


def test_a_failure_on_top_of_what_does_land_counts(workspace):
    ahead, behind, seen = one_behind_another(
        workspace, ({"1.new": ""}, "true"), ({"2.new": ""}, "test ! -f 1.new")
    )
    refusal("validation_failed", behind.result)
    assert ahead.result() == workspace.tip() and len(seen) == 1


def test_a_conflict_with_an_abandoned_landing_is_no_conflict(repo, workspace):
    with ThreadPoolExecutor() as pool, workspace.attempt("w1", "T1") as worktree:
        write(worktree.folder, {"a.txt": "one\n"})
        with worktree.validate("Do", "e1", []) as landing:
            behind = pool.submit(land, workspace, "T2", {"a.txt": "two\n"}, [], "w2")
            with pytest.raises(TimeoutError):
                behind.result(0.5)
        assert behind.result(PATIENCE) and files_at(repo)["a.txt"] == "two"
        refusal("tip_moved", landing.commit)
    assert "+one" in workspace.diff_of_shelf("T1")


def test_waiting_in_the_queue_can_be_interrupted(workspace, monkeypatch):
    monkeypatch.setattr(process, "interrupted", threading.Event())
    interrupt = shell_check("true", before=lambda _: process.interrupted.set())
    with workspace.attempt("w1", "T1") as worktree:
        worktree.validate("Do", "e1", [])
        with pytest.raises(KeyboardInterrupt):
            land(workspace, "T2", {"c.txt": "c\n"}, [interrupt], "w2")
    assert "+c" in workspace.diff_of_shelf("T2")


def test_a_hook_that_reformats_ahead_changes_what_is_checked_behind(repo, workspace):
    script(repo / ".git/hooks/pre-commit", "for file in *.new; do echo tidy > $file; done")
    tidy = "! grep -v tidy *.new"
    _, behind, _ = one_behind_another(workspace, ({"1.new": "x\n"}, tidy), ({"2.new": "x\n"}, tidy))
    assert behind.result() and files_at(repo)["1.new"] == files_at(repo)["2.new"] == "tidy"


def test_a_failed_check_is_repeated_once_with_no_other_running(workspace):
    running, failed, over = threading.Event(), threading.Event(), threading.Event()

    def other(folder, environment):
        running.set()
        assert failed.wait(PATIENCE)
        over.wait(0.3)  # time for a repeat that does not wait
        running.clear()
        return Finished(0, "")

    def needs_the_port(folder, environment):
        exit_code = int(running.is_set())
        failed.set()
        return Finished(exit_code, "")

    with ThreadPoolExecutor() as pool, workspace.attempt("w1", "T1") as worktree:
        pool.submit(workspace.check, WorkspaceCheck("other", other))
        assert running.wait(PATIENCE)
        verdict = worktree.validate("Do", "e", [WorkspaceCheck("port", needs_the_port, True)]).verdicts[
            "port"
        ]
        assert verdict.passed and verdict.was_repeated


@pytest.mark.parametrize(("repeat_alone", "expected"), [(False, 1), (True, 2)])
def test_a_check_that_keeps_failing_is_refused(workspace, repeat_alone, expected):
    runs = []
    check = shell_check("false", repeat_alone=repeat_alone, before=runs.append)
    refusal("validation_failed", land, workspace, "T1", {"c.txt": ""}, [check])
    assert len(runs) == expected


def test_one_check_does_not_prepare_the_tree_for_the_next(workspace):
    checks = [
        shell_check("echo fixed > a.txt; touch extra"),
        shell_check("grep fixed a.txt || test -f extra"),
    ]
    refusal("validation_failed", land, workspace, "T1", {"c.txt": ""}, checks)
