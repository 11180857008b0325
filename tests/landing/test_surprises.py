"""Where work would be lost, unguarded or paid for twice without the owner hearing of it."""

import shutil
import subprocess

import pytest

from tests.hosts.support import posix_only
from tests.landing.project import BRANCH, DONE
from tests.workspace.repos import git, script, write

pytestmark = posix_only


@pytest.fixture
def remote(project, tmp_path):
    git(tmp_path, "clone", "--bare", str(project.project), "remote.git")
    project.git("remote", "add", "origin", str(tmp_path / "remote.git"))
    return tmp_path / "remote.git"


def test_a_refused_push_stops_the_run_with_its_reason(project, remote):
    script(project.project / ".git/hooks/pre-push", 'test ! -e "$OUT/closed" || { echo Frozen; exit 1; }')
    project.todo("one", f'touch one.txt "$OUT/closed"; {DONE}')
    error = project.run("--remote origin")["error"]
    assert error["code"] == "push_failed" and "Frozen" in error["message"]
    assert project.turns() == ["one"]
    (project.out / "closed").unlink()
    project.script("one", DONE)
    project.finish("--remote origin")
    assert git(remote, "diff", "--name-only", "main", BRANCH) == "one.txt"


def test_a_push_that_works_the_second_time_does_not(project, remote):
    script(project.project / ".git/hooks/pre-push", 'test ! -e "$OUT/closed"')
    project.todo("one", f'touch one.txt "$OUT/closed"; {DONE} > $OUT/no; rm "$OUT/closed"; {DONE}')
    project.finish("--remote origin")
    assert project.answer("no")["error"]["code"] == "push_failed"


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_a_signing_key_that_goes_away_stops_the_run(project):
    key = str(project.out / "key")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for name, value in {"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": key}.items():
        project.git("config", name, value)
    project.todo("one", f'touch one.txt; rm "$OUT/key"; {DONE}')
    assert project.run()["error"]["code"] == "signing_failed"
    assert project.turns() == ["one"] and "one.txt" in project("diff one")["text"]


def test_work_that_landed_without_the_remote_is_built_on(project, remote):
    for name in ("one", "two", "three"):
        project.todo(name, f"ls > $OUT/{name}; touch {name}.txt; {DONE}")
    project.run("--remote origin --max-turns 1")
    project.run("--max-turns 1")
    project.finish("--remote origin")
    assert "two.txt" in project.said("three")
    assert git(remote, "rev-list", "--count", f"main..{BRANCH}") == "3"


@pytest.mark.parametrize("is_squashed", [False, True])
def test_the_work_of_a_deleted_branch_is_named_unless_head_has_it(project, capfd, is_squashed):
    for name in ("one", "two"):
        project.todo(name, f"touch {name}.txt; {DONE}")
    project.run("--max-turns 1")
    tip = project.git("rev-parse", BRANCH)
    if is_squashed:
        project.git("merge", "--squash", BRANCH)
        project.git("commit", "-m", "Squash")
    project.git("branch", "-D", BRANCH)
    project.finish()
    assert (f"merge {tip[:12]}" in capfd.readouterr().err) != is_squashed


def test_an_edit_to_a_copied_file_is_set_aside(project, capfd):
    write(project.project, {".env": "A=1\n", "same.env": "B=1\n"})
    project.todo("one", f"echo C=1 >> .env; {DONE}")
    project.finish("--copy '*.env' --verify 'echo checked >> same.env'")
    kept = project.project.glob(".loopx/worktrees/*/kept.files/*/*/*")
    assert {path.name: path.read_text() for path in kept} == {".env": "A=1\nC=1\n"}
    assert "kept.files" in capfd.readouterr().err


def test_protect_takes_a_full_path(project):
    project.todo("one", f"echo edited > a.txt; {DONE} > $OUT/no; git checkout a.txt; {DONE}")
    project.finish(f"--protect '{project.project}/a.txt'")
    assert project.answer("no")["error"]["code"] == "protected_path"


def test_revert_says_which_ref_has_its_commit(project):
    project.todo("one", f"touch one.txt; {DONE}")
    project.finish()
    project.git("switch", BRANCH)
    said = project.text("revert one")
    ref = project.git("for-each-ref", "--format=%(refname)", "refs/loopx")
    assert f"undone on {ref}," in said
    assert project.git("diff", "--name-status", BRANCH, ref) == "D\tone.txt"
