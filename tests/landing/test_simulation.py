"""Whole runs with misbehaving agents, and with kills, judged by git and sh alone."""

import random
import shlex
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.hosts.support import posix_only, until
from tests.landing import simulated_agent
from tests.landing.project import BRANCH, Project
from tests.landing.simulated_agent import CHECK, KINDS, kind_of
from tests.workspace.repos import SOAK, git

pytestmark = [posix_only, pytest.mark.soak]
FILES = {
    "lib.sh": "start() { :; }\n",
    "tests/t0.sh": "start\n",
    "tests/guard.sh": "test -f lib.sh\n",
    "check.sh": CHECK,
    "list.txt": "",
    "draft.txt": "committed\n",
}
LIMITS = ("repeat", "stall", "goal-stall", "todo-turn")
# loopx itself, except that a todo which has stalled twice does not rest for minutes.
WITHOUT_RESTS = """
import runpy
from loopx.control_plane.transitions import guard
guard.FIRST_REST = 0
runpy.run_module("loopx", run_name="__main__")
"""


class Simulation(Project):
    def __init__(self, folder, seed):
        super().__init__(folder, FILES)
        self.env["SEED"], self.todos = str(seed), []
        self("goal set --verify 'sh check.sh' --max-turns none", *(f"--{name}-limit=1000" for name in LIMITS))

    def add_todos(self, count):
        for _ in range(count):
            self.todos.append(name := f"t{len(self.todos) + 1}")
            self.add(f"Do {name}", f"--todo-id {name} --verify 'test -f tests/{name}.sh'")

    def start(self, options=""):
        agent = shlex.join([sys.executable, "-S", simulated_agent.__file__])
        words = [*f"run --git --workers 4 --protect check.sh {options} --agent-cmd".split(), agent]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [sys.executable, "-c", WITHOUT_RESTS, *words]
        return subprocess.Popen(command, cwd=self.project, env=self.environment(), **streams)

    def judge(self, clone):
        git(self.project, "clone", "--quiet", "--branch", BRANCH, ".", str(clone))
        notes = {path.name for path in clone.glob("note-*")}
        assert notes == {path.name for path in self.out.glob("note-*")}, "an edit is lost"
        appenders = [name for name in self.todos if kind_of(name) == "appender"]
        assert sorted((clone / "list.txt").read_text().split()) == sorted(appenders)
        commits = git(clone, "rev-list", "--no-merges", "origin/main..HEAD").split()
        todo_of = {self.shown(name)["commit"]: name for name in self.todos}
        for commit in git(clone, "rev-list", "origin/main..HEAD").split():
            git(clone, "checkout", "--quiet", commit)
            assert subprocess.run(["sh", "-c", CHECK], cwd=clone).returncode == 0, f"{commit} is broken"
            if name := todo_of.get(commit):
                self.judge_commit(clone, name)
        assert sorted(commits) == sorted(todo_of) and len(commits) == len(self.todos)

    def judge_commit(self, clone, name):
        assert (clone / f"tests/{name}.sh").exists()
        notes = git(clone, "show", "--format=", "--name-only", "--", "note-*").split()
        assert notes and all(note.startswith(f"note-{name}-") for note in notes)
        edited = git(clone, "show", "--format=", "--name-only", "--no-renames", "--diff-filter=MD", "tests")
        assert self.shown(name)["flags"] == (["tests_changed"] if edited else [])
        assert edited or kind_of(name) != "weakener"


@pytest.mark.parametrize("seed", range(20 if SOAK else 1))
def test_every_commit_passes_the_checks_that_held_when_it_landed(tmp_path, seed):
    world = Simulation(tmp_path / "project", seed)
    world.add_todos(len(KINDS) * (2 if SOAK else 1))
    assert world.collect(world.start(), timeout=600)["stopped"] == "goal_closed"
    world.judge(tmp_path / "oracle")
    refusals = Counter(world.said("refusals").split())
    assert {"validation_failed", "protected_path"} <= refusals.keys()
    print(f"{len(world.todos)} todos, {world.used()['turns']} turns; refused: {dict(refusals)}")

    world.git("switch", BRANCH)
    broken = world.commit({"tests/t1.sh": "no_such_function\n"})
    with pytest.raises(AssertionError, match=f"{broken} is broken"):  # the oracle can say no
        world.judge(tmp_path / "oracle of a broken branch")


def kill_its_git(driver):
    """One of the git processes that the driver has started, as soon as there is one."""
    while driver.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(driver.pid).children():
                if child.name() == "git" and child.status() != psutil.STATUS_ZOMBIE:
                    child.kill()
                    return True
    return False


def run_until_killed(world, chance, kills):
    journal_size, moment = world.journal.stat().st_size, chance.choice(["prepared", "committed", *[None] * 6])
    driver = world.start(f"--ttl 5s --agent-id {chance.choice('ab')}")
    try:
        if moment:
            world.ambush(driver, moment)
            driver.wait(300)
            kills[f"both, with the branch's move {moment}"] += 1
            assert driver.returncode == -9, driver.stdout.read()
            return
        until(lambda: world.journal.stat().st_size > journal_size or driver.poll() is not None, 300)
        time.sleep(chance.uniform(0, 2))
        if chance.random() < 0.6 and kill_its_git(driver):
            kills["git"] += 1
            time.sleep(chance.choice([0, chance.uniform(0, 1)]))
        if driver.poll() is None:
            kills["driver"] += 1
        else:
            ending = world.collect(driver)  # it finished before the kill, or gave up on its git
            assert ending["stopped"] == "goal_closed" if ending["ok"] else ending.code == "git_failed"
    finally:
        driver.kill()
        driver.wait()


@pytest.mark.parametrize("seed", range(10 if SOAK else 1))
def test_kills_of_the_driver_and_of_git_lose_and_repeat_nothing(tmp_path, seed):
    world, chance, kills = Simulation(tmp_path / "project", seed), random.Random(seed), Counter()
    while kills.total() < (50 if SOAK else 5):
        if world("goal show")["goal"]["status"] == "closed":
            world("goal reopen")
        world.add_todos(max(0, 8 - world("todo list")["total"]))
        world.commit({f"owner-{chance.getrandbits(64)}.txt": "committed\n"})
        (world.project / "draft.txt").write_text(draft := f"unsaved {kills.total()}\n")
        run_until_killed(world, chance, kills)
        assert world.git("status", "--short") == "M draft.txt"
        assert (world.project / "draft.txt").read_text() == draft
        recorded = {todo["commit"] for todo in map(world.shown, world.todos) if todo["status"] == "done"}
        assert recorded <= set(world.git("rev-list", BRANCH, check=False).split())

    assert world.collect(world.start(), timeout=600)["stopped"] == "goal_closed"
    world.judge(tmp_path / "oracle")
    world.git("merge", "--ff-only", BRANCH)
    assert world.worktrees() == []
    assert [*world.project.glob(".git/*.lock"), *world.project.glob(".git/refs/**/*.lock")] == []
    kept = world.git("for-each-ref", "--format=%(refname)", "refs/loopx").split()
    assert all("/kept/" in name for name in kept)  # copies of trees that git had half updated
    world.git("fsck", "--strict")
    assert world("replay")["mismatches"] == []
    print(f"{kills.total()} kills: {dict(kills)}; {len(world.todos)} todos; {len(kept)} refs kept")
