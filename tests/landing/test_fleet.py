"""Two clones, one PostgreSQL and one bare remote."""

import copy
import time

import pytest

from loopx.hosts.driver import patience
from tests.hosts.support import posix_only
from tests.landing.project import BRANCH, CHECK, DONE, Project
from tests.workspace.repos import git

pytestmark = posix_only
PLAN = """\
# Build

1. [ ] T1 The base
2. [ ] T2 [P] The left wing
3. [ ] T3 [P] The right wing
4. [ ] T4 The roof
"""


@pytest.fixture
def fleet(tmp_path, database):
    one = Project(tmp_path / "one", {"PLAN.md": PLAN}, env={"LOOPX_STORE": database})
    git(tmp_path, "clone", "--bare", "one", "remote.git")
    one.git("remote", "add", "origin", str(tmp_path / "remote.git"))
    git(tmp_path, "clone", "remote.git", "two")
    two = copy.copy(one)
    two.project = tmp_path / "two"
    return one, two


def on_remote(machine):
    remote = machine.project.parent / "remote.git"
    return git(remote, "log", "--reverse", "--format=%s", f"main..{BRANCH}").splitlines()


def as_member(machine):
    return f"--remote origin --agent-id {machine.project.name}"


def test_two_clones_finish_a_plan_with_dependencies(fleet):
    one, _ = fleet
    one("goal set --verify", CHECK)
    one.script("T1", f"echo base > base; {DONE}")
    # Each wing waits for the other, so each machine must build one.
    one.script("T2", f"touch $OUT/left; await right; cp base left; {DONE} || {DONE}")
    one.script("T3", f"touch $OUT/right; await left; cp base right; {DONE} || {DONE}")
    one.script("T4", f"cat left right > roof; {DONE}")
    one.script("todo-1", f"cp roof flag; {DONE}")
    one.script("review", f"if loopx diff | grep -q b/flag; then {DONE}; else {DONE} --next-todo Flag; fi")
    runs = [each.popen(each.run_line(f"{as_member(each)} --plan PLAN.md --review")) for each in fleet]
    assert [one.collect(run)["stopped"] for run in runs] == ["goal_closed"] * 2
    assert sorted(one.turns()) == ["T1", "T2", "T3", "T4", "review", "review", "todo-1"]
    assert len(on_remote(one)) == 5
    for machine in fleet:
        assert machine.on_branch("flag") == "base\nbase" and machine.worktrees() == []
    assert PLAN.replace("[ ]", "[x]") in [(each.project / "PLAN.md").read_text() for each in fleet]
    assert one("replay")["mismatches"] == []


def test_another_machine_finishes_what_a_dead_one_had_pushed(fleet):
    one, two = fleet
    one.todo("a", f"echo $LOOPX_TURN_ID >> a.txt; {DONE}")
    one.killed(one.run_line(f"{as_member(one)} --ttl 2s"), hooks="../remote.git/hooks")
    assert "+turn-" in two("diff")["text"]
    two.finish(as_member(two))
    one.finish(as_member(one))
    assert (on_remote(one), one.turns()) == (["Do a"], ["a"])
    assert one.shown("a")["commit"] == two.git("rev-parse", BRANCH)
    assert one.git("for-each-ref", "refs/loopx") == ""


def test_a_remote_that_is_away_is_waited_for(fleet):
    one, _ = fleet
    remote, away = one.project.parent / "remote.git", one.project.parent / "away"
    one.todo("a", f"touch a.txt $OUT/began; await gone; touch $OUT/reporting; {DONE} > $OUT/reply")
    run = one.popen(one.run_line(as_member(one)))
    one.wait_for("began")
    remote.rename(away)
    (one.out / "gone").touch()
    one.wait_for("reporting")
    time.sleep(1.5)
    away.rename(remote)
    assert one.collect(run)["outcomes"] == {"done": 1}
    assert one.answer("reply")["ok"] and on_remote(one) == ["Do a"]


def test_a_remote_that_outlasts_the_turn_costs_no_edit(fleet, monkeypatch):
    one, _ = fleet
    monkeypatch.setattr(patience, "PATIENCE_SECONDS", 0)
    remote, away = one.project.parent / "remote.git", one.project.parent / "away"
    one.todo("a", f"echo work >> new.txt; mv {remote} {away}; {DONE}", "--verify 'test -f new.txt'")
    assert "cannot reach the remote" in one.run(f"--once {as_member(one)}")["error"]["message"]
    away.rename(remote)
    one.finish(as_member(one))
    assert (on_remote(one), one.on_branch("new.txt"), one.turns()) == (["Do a"], "work", ["a"])


def test_a_fleet_that_would_not_share_its_code_is_refused(fleet):
    one, two = fleet
    for name in "abc":
        one.todo(name, f"touch {name}.txt; {DONE}")
    assert one.refused_unpaid("--remote orgin")["code"] == "no_remote"
    one.run("--once")
    assert "another clone" in two.run()["error"]["message"]
    one.run(f"--once {as_member(one)}")
    assert "--remote origin" in one.run()["error"]["hint"]
    two.finish(as_member(two))
    assert on_remote(two) == ["Do a", "Do b", "Do c"]
