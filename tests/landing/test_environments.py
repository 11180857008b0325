"""A check in a worktree tests that worktree's code, and the owner's own tools see no worktree."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.hosts.support import fake_host, posix_only
from tests.landing.project import BRANCH, DONE, Project
from tests.workspace.repos import write

pytestmark = posix_only
PYTHON_PROJECT = {
    "pyproject.toml": """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "shop"
version = "1"
scripts = { shop = "shop:main" }
""",
    "src/shop/__init__.py": "def main():\n    print('old')\n",
    "test_shop.py": "def test_it():\n    pass\n",
    ".gitignore": ".venv\n",
}
NODE_PROJECT = {
    "package.json": '{"private": true, "workspaces": ["packages/*"], "scripts": {"test": "node --test"}}',
    "packages/lib/package.json": json.dumps({"name": "lib", "version": "1.0.0"}),
    "packages/lib/index.js": "exports.answer = 42\n",
    "lib.test.js": "require('assert').equal(require('lib').answer, 42)\n",
    ".gitignore": "node_modules\n",
}


def output_of(command, folder, environment=None):
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def install_editable(folder, venv):
    """With the real pip and build backend, taken from the environment of the tests."""
    for module in ("hatchling", "editables"):
        pytest.importorskip(module)
    output_of(f"'{sys.executable}' -m venv --without-pip '{venv}'", folder)
    tools = os.pathsep.join(path for path in sys.path if "site-packages" in path)
    options = "--quiet --no-index --no-build-isolation --disable-pip-version-check"
    install = f"'{venv}/bin/python' -m pip install {options} --editable ."
    output_of(install, folder, {**os.environ, "PYTHONPATH": tools})


def while_an_agent_works(project, command):
    """Finish the goal, and run `command` in the checkout once the agent has touched `began`."""
    run = project.popen(project.run_line())
    try:
        project.wait_for("began")
        return output_of(command, project.project)
    finally:
        (project.out / "go").touch()
        assert project.collect(run)["stopped"] == "goal_closed"


@pytest.mark.parametrize("place", ["my shop/.venv", "elsewhere"])
def test_an_editable_install_leads_to_the_worktree(tmp_path, place):
    project = Project(tmp_path / "my shop", PYTHON_PROJECT)
    install_editable(project.project, tmp_path / place)
    project.env["PATH"] = f"{tmp_path / place / 'bin'}{os.pathsep}{os.environ['PATH']}"
    project("goal set --verify shop")
    spoil = f"echo 'import missing' | tee -a src/shop/__init__.py > test_shop.py; {DONE} > $OUT/no"
    mend = "git checkout .; sed s/old/new/ src/shop/__init__.py > new; mv new src/shop/__init__.py"
    script = f"{spoil}; touch $OUT/began; await go; {mend}; shop > $OUT/own; {DONE}"
    project.todo("one", script, "--verify 'shop | grep new'")
    assert "1 passed" in while_an_agent_works(project, "ruff check --select F && pytest -q")
    assert "missing" in project.answer("no")["check"]["output"]
    assert project.said("own") == "new\n"
    assert output_of("shop", project.project, project.environment()) == "old"
    assert project.git("diff", "--name-only", "main", BRANCH) == "src/shop/__init__.py"


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_an_npm_workspace_leads_to_the_worktree(tmp_path):
    project = Project(tmp_path / "web", NODE_PROJECT)
    output_of("npm install --offline --no-audit --no-fund --no-package-lock", project.project)
    project("goal set --verify 'npm test'")
    spoil = f"echo 'exports.answer = 41' > packages/lib/index.js; {DONE} > $OUT/no"
    mend = "echo 'exports.answer = 6 * 7' > packages/lib/index.js"
    project.todo("one", f"{spoil}; touch $OUT/began; await go; {mend}; {DONE}")
    assert "# tests 1\n" in while_an_agent_works(project, "node --test --test-reporter tap")
    assert project.answer("no")["error"]["code"] == "validation_failed"
    assert project.git("diff", "--name-only", "main", BRANCH) == "packages/lib/index.js"


def test_for_gemini_the_worktrees_of_a_node_project_stay_below_the_trusted_folder(project, capfd):
    project.commit({"package.json": "{}"})
    project.add("One")
    fake_host(project, "gemini", 'pwd > "$OUT/folder"')
    project.attempt("run --once --host gemini")
    assert project.said("folder").startswith(str(project.project / ".loopx"))
    assert "Jest" in capfd.readouterr().err


def test_a_worktree_that_cannot_work_is_refused_until_it_is_set_up(project):
    project.commit({".gitignore": "*.log\n"})
    write(project.project, {"fixture.log": ""})
    project("goal set --verify 'cat fixture.log'")
    project.todo("one", f"touch one.txt; {DONE}")
    error = project.refused_unpaid()
    assert "fixture.log" in error["message"] and "`setup`" in error["hint"] and "--no-git" in error["hint"]
    assert project.refused_unpaid("--setup false")["code"] == "setup_failed"
    project.finish("--setup 'touch fixture.log built'")
    assert project.git("diff", "--name-only", "main", BRANCH) == "one.txt"
