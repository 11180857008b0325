"""The ways in which real repositories differ. Each works, or is refused by name before a paid turn."""

import shutil
import subprocess

import pytest

from tests.hosts.support import posix_only
from tests.landing.project import BRANCH, DONE
from tests.workspace.repos import git, new_repository, script, write

pytestmark = posix_only
AS_AGENT = "git -c user.name=Agent -c user.email=agent@example.com"


def test_no_identity_stale_locks_odd_files_and_uncommitted_work(project, capfd):
    project.git("config", "user.useConfigOnly", "true")
    edits = "mv a.txt '新 名.txt'; chmod +x b.txt; ln -s b.txt link; printf '\\0\\1' > image"
    project.todo("one", f"test ! -e draft && {{ {edits}; }}; {DONE}")
    write(project.project, {"draft": "mine", ".git/index.lock": ""})
    project.finish()
    assert "not committed: draft" in capfd.readouterr().err
    assert project.git("log", "-1", "--format=%an", BRANCH) == "loopx"
    modes = project.git("ls-tree", "--format=%(objectmode) %(path)", "-z", BRANCH).split("\0")[:3]
    assert modes == ["100755 b.txt", "100644 image", "120000 link"]
    assert "rename to 新 名.txt" in project("diff one")["text"] and project.on_branch("image") == "\0\1"


def test_an_agent_that_commits_stashes_or_switches_branch(project):
    habits = {
        "commits": f"git add .; {AS_AGENT} commit -qm one; {AS_AGENT} commit -qm two --allow-empty",
        "stashes": f"{AS_AGENT} stash -u; git stash pop",
        "branches": f"git switch -c feature; git add .; {AS_AGENT} commit -qm wip",
        "switches": f"git switch {BRANCH}; git add .; {AS_AGENT} commit -qm wip",
    }
    for name, habit in habits.items():
        project.todo(name, f"touch {name}; {habit}; {DONE}")
    project.finish()
    assert project.landed() == [f"Do {name}" for name in habits]
    assert project.git("diff", "--name-only", "main", BRANCH).split() == sorted(habits)


def test_a_project_in_a_subfolder_with_a_submodule(project, tmp_path):
    library = new_repository(tmp_path / "library", {"lib.txt": "one\n"})
    project.git("submodule", "add", str(library), "app/vendor")
    project.commit({"app/PLAN.md": "- [ ] Use it\n", "app/go.mod": "module app\n"})
    shutil.rmtree(project.project / ".loopx")
    project.project /= "app"
    agent = f"cp vendor/lib.txt used; echo edit >> PLAN.md; {DONE}"
    project("run --git --goal-id g --plan PLAN.md --verify 'test -f vendor/lib.txt' --agent-cmd", agent)
    assert project.git("diff", "--name-only", "main", BRANCH) == "app/used"
    assert project.on_branch("app/used") == "one"


@pytest.mark.parametrize(
    ("files", "plan", "has_goal", "made"),
    [
        (["app/package.json"], "PLAN.md", False, "app/made"),
        (["app/loopx.toml", "app/src/setup.py"], "PLAN.md", False, "app/made"),
        ([], "PLAN.md", False, "made"),
        (["app/package.json", "loopx.toml"], "PLAN.md", False, "made"),
        (["app/package.json"], "../../PLAN.md", False, "made"),
        (["app/package.json"], "PLAN.md", True, "made"),
    ],
)
def test_which_folder_is_the_project_of_a_run_below_the_top(project, files, plan, has_goal, made):
    texts = {name: "{}" if name.endswith(".json") else "" for name in files}
    project.commit({**texts, "PLAN.md": "- [ ] Make it\n", "app/src/PLAN.md": "- [ ] Make it\n"})
    if not has_goal:
        shutil.rmtree(project.project / ".loopx")
    project.project /= "app/src"
    options = f"--git --goal-id g --plan {plan} --setup true --verify 'test -f made'"
    project(f"run {options} --agent-cmd", f"touch made; {DONE}")
    assert project.git("diff", "--name-only", "main", BRANCH) == made
    assert project("report")["goal_id"] == "g"


def test_two_plans_run_at_once(project):
    project.commit({"one.md": "# One\n- [ ] First\n", "two.md": "# Two\n- [ ] Second\n"})
    project("goal close")
    runs = []
    for name, other in (("one", "two"), ("two", "one")):
        meet = f"touch $OUT/{name}; until [ -e $OUT/{other} ]; do sleep 0.1; done"
        agent = f"echo {name} > a.txt; {meet}; {DONE}"
        runs.append(project.popen(f"run --git --plan {name}.md --timeout 1m --agent-cmd", agent))
    assert [project.collect(run)["branch"] for run in runs] == ["loopx/one", "loopx/two"]
    assert [project.git("show", f"loopx/{name}:a.txt") for name in ("one", "two")] == ["one", "two"]


def test_commit_hooks_refuse_and_reformat(project):
    hook = "! grep -s forbidden a.txt || exit 1; if grep -q ugly a.txt; then echo tidy > a.txt; exit 1; fi"
    script(project.project / ".git/hooks/pre-commit", hook)
    project.todo("one", f"echo forbidden > a.txt; {DONE} > $OUT/no; echo ugly > a.txt; {DONE}")
    project.finish()
    assert project.answer("no")["error"]["code"] == "hook_failed"
    assert project.on_branch("a.txt") == "tidy"


def test_a_hook_that_refuses_every_commit_is_found_first(project):
    script(project.project / ".git/hooks/commit-msg", 'grep -q "^feat" "$1"')
    project.todo("one", DONE)
    error = project.refused_unpaid()
    assert "commit-msg" in error["message"] and "--no-git" in error["hint"]
    assert project.git("branch", "--list", BRANCH) == ""


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
@pytest.mark.parametrize("passphrase", ["", "wants a terminal"])
def test_signing_works_or_is_refused(project, tmp_path, passphrase):
    key = str(tmp_path / "key")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", key], check=True)
    for name, value in {"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": key}.items():
        project.git("config", name, value)
    project.todo("one", f"touch one.txt; {DONE}")
    if passphrase:
        assert project.refused_unpaid()["code"] == "signing_failed"
    else:
        project.finish()
        assert "SSH SIGNATURE" in git(project.project, "cat-file", "commit", BRANCH)
