import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.workspace import simulation
from tests.workspace.repos import BRANCH, SOAK, commit, git, new_repository, read, write
from tests.workspace.simulation import PROJECT, Driver, judge


def numbered(count):
    return [str(number) for number in range(1, count + 1)]


@pytest.fixture
def project(tmp_path):
    folder = new_repository(tmp_path / "project", PROJECT)
    new_repository(folder / ".loopx")
    write(folder, {".git/info/exclude": ".loopx\n", "lib.sh": "the owner's edit\n"})
    return folder


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(20 if SOAK else 1))
def test_every_landed_commit_passes(project, tmp_path, seed):
    driver = Driver(project, tmp_path / "journal", seed)
    driver.run(numbered(16))
    judge(project, driver.journal, numbered(16), tmp_path / "oracle")
    assert {"validation_failed", "protected_path"} <= set(driver.refusals)
    assert driver.workspace.clear() == []

    git(project, "switch", "--force", BRANCH)
    commit(project, {"use_1.sh": "no_such_function\n"}, "Do 17\n\nLoopx-Effect: effect-17")
    with pytest.raises(AssertionError, match=git(project, "rev-parse", "HEAD")):  # the oracle can fail
        judge(project, driver.journal, numbered(17), tmp_path / "oracle of a broken branch")


@pytest.mark.parametrize("remote", [None, "origin"])
def test_two_drivers_share_a_repository_or_a_remote(project, tmp_path, remote):
    shared, folders = project, [project, project]
    if remote:
        shared, folders = tmp_path / "remote.git", [tmp_path / "one", tmp_path / "two"]
        git(tmp_path, "clone", "--bare", str(project), str(shared))
        for folder in folders:
            git(tmp_path, "clone", str(shared), str(folder))
    one, two = (Driver(folder, tmp_path / "journal", 0, remote) for folder in folders)
    with ThreadPoolExecutor() as pool:
        other = pool.submit(two.run, ["2", "4", "6"], "v")
        one.run(["1", "3", "5"])
        other.result()
    judge(shared, one.journal, numbered(6), tmp_path / "oracle")


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(20 if SOAK else 1))
def test_kills_of_the_driver_and_of_git_lose_and_repeat_nothing(project, tmp_path, seed):
    journal, todos, index = tmp_path / "journal", [], (project / ".git/index").read_bytes()
    for run in itertools.count():
        if len(list(journal.glob("kill-*"))) >= (25 if SOAK else 8):
            break
        done = [path.name.removeprefix("done-") for path in journal.glob("done-*")]
        assert all(git(project, "log", f"--grep=effect-{todo}$", BRANCH) for todo in done[-3:])
        todos = numbered(len(done) + 5)
        command = [sys.executable, "-P", simulation.__file__, project, journal, f"{seed}-{run}", *todos]
        ended = subprocess.run(command, capture_output=True, text=True)
        assert ended.returncode in (0, -9), ended.stderr

    driver = Driver(project, journal, seed)
    driver.run(todos)
    judge(project, journal, todos, tmp_path / "oracle")
    assert all("/kept/" in name for name in driver.workspace.clear())  # trees that git had half updated
    assert read(project, "lib.sh") == "the owner's edit\n" and (project / ".git/index").read_bytes() == index
    assert len(git(project, "worktree", "list").splitlines()) == 1
    assert [*project.glob(".git/*.lock"), *project.glob(".git/refs/**/*.lock")] == []
    git(project, "fsck", "--strict")
