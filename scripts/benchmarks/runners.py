"""Takes a plan through a runner, in a new git repository, with a scratch home and the fake agent."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from scripts.benchmarks.states import serial
from scripts.benchmarks.timing import LOOPX, run

PACKAGES = ("ralphy-cli@4.7.2", "ralph-tui@0.11.0", "@oven/bun-linux-x64@1.5.0")
LONGEST_SECONDS = 300
PROJECT = {
    "core.py": "def greet():\n    return 'hello'\n",
    "registry.txt": "first\n",
    "options.py": "OPTION_7 = None\n" + "# apart\n" * 12 + "OPTION_8 = None\n",
    "check.py": "import glob, runpy\n\nfor name in glob.glob('part*.py'):\n    runpy.run_path(name)\n",
}
IMPORTS = f"{sys.executable} -BS check.py"


class Case(NamedTuple):
    seconds: Sequence[float]  # what each task takes its agent
    workers: int
    check: str = "true"
    shares_files: bool = False
    mending_seconds: float = 2

    @property
    def tasks(self):
        return [f"task-{number:02}" for number in range(1, len(self.seconds) + 1)]


class Runner(NamedTuple):
    argv: Sequence[str]
    files: dict[str, str]
    task_pattern: str  # finds the number of this turn's task in a prompt that may name others
    branch: str = "main"
    commits: bool = False  # it leaves committing to the agent
    path: Sequence[str] = ()


class Outcome(NamedTuple):
    seconds: float
    status: int
    missing: list[str]  # tasks whose edits are not on the branch
    passes: bool
    project: Path

    @property
    def works(self):
        return self.passes and not self.missing


def loopx(case, *options):
    # An item that began with "task-01" would wait for those before it.
    plan = "# Parser\n\n" + "".join(f"- [ ] Write the module for {task}\n" for task in case.tasks)
    argv = [LOOPX, "run", "--goal-id", "g", "--plan", "PLAN.md", "--agent-cmd", "claude"]
    argv += ["--workers", str(case.workers), "--verify", case.check, *(options or ["--git"])]
    return Runner(argv, {"PLAN.md": plan}, r"task-(\d\d)", "main" if "--no-git" in options else "loopx/g")


def install_rivals(folder):
    run(["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", *PACKAGES])


def ralphy(case, tools):
    tasks = [{"title": task, "completed": False, "parallel_group": 1} for task in case.tasks]
    files = {
        "tasks.yaml": json.dumps({"tasks": tasks}),
        ".ralphy/config.yaml": json.dumps({"commands": {"test": case.check}}),
        ".ralphy/progress.txt": "",
    }
    argv = [f"{tools}/node_modules/.bin/ralphy", "--yaml", "tasks.yaml", "--no-browser", "--retry-delay", "1"]
    argv += ["--parallel", "--max-parallel", str(case.workers)]
    return Runner(argv, files, r"TASK:.*?task-(\d\d)", commits=True, path=_engines(tools))


def ralph_tui(case, tools):
    common = {"acceptanceCriteria": [f"{case.check} passes"], "priority": 2, "passes": False, "dependsOn": []}
    stories = [{"id": task[-2:], "title": task, "description": task, **common} for task in case.tasks]
    settings = {"configVersion": "2.1", "agent": "claude", "tracker": "json", "autoCommit": True}
    settings |= {"iterationDelay": 0, "maxIterations": 2 * len(stories)}
    files = {
        "prd.json": json.dumps({"name": "parser", "userStories": stories}),
        ".gitignore": ".ralph-tui/\n",
        ".ralph-tui/config.toml": "".join(f"{key} = {json.dumps(one)}\n" for key, one in settings.items()),
    }
    argv = [f"{tools}/node_modules/.bin/ralph-tui", "run", "--prd", "prd.json", "--headless", "--no-setup"]
    argv += ["--parallel", str(case.workers), "--direct-merge"]
    return Runner(argv, files, r"(?:Your Task:|## Task).*?task-(\d\d)", path=_engines(tools))


def _engines(tools):
    return [f"{tools}/node_modules/@oven/bun-linux-x64/bin", os.path.dirname(shutil.which("node"))]


@cache
def without_network():
    """The words to put before a command; none where the system does not allow it."""
    works = shutil.which("unshare") and subprocess.run(["unshare", "-n", "true"]).returncode == 0
    return [shutil.which("unshare"), "-n"] if works else []


def new_home(folder):
    """Returns the whole environment for a run in it."""
    (folder / "bin").mkdir(parents=True)
    source = Path(__file__).with_name("fake_agent.py").read_text()
    (folder / "bin/claude").write_text(f"#!{sys.executable} -IS\n{source}")
    (folder / "bin/claude").chmod(0o755)
    (folder / ".gitconfig").write_text(
        "[user]\nname = Bench\nemail = bench@example.invalid\n[gc]\nauto = 0\n"
    )
    path = os.pathsep.join([f"{folder}/bin", os.path.dirname(shutil.which("git")), os.defpath])
    scratch = {"HOME": str(folder), "TMPDIR": str(folder), "PATH": path}
    return {**scratch, "DO_NOT_TRACK": "1", "NO_COLOR": "1", "ANTHROPIC_API_KEY": "dummy"}


def new_repository(project, files, environment):
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    run("git init -q -b main && git add -A && git commit -qm Start", project, shell=True, env=environment)


def take_through(folder, runner, case, more_files=None):
    top = folder / f"runner-{next(serial)}"
    project, environment = top / "project", new_home(top / "home")
    new_repository(project, PROJECT | runner.files | (more_files or {}), environment)
    told = {**case._asdict(), "commits": runner.commits, "task_pattern": runner.task_pattern}
    path = os.pathsep.join([environment["PATH"], *runner.path])
    environment |= {"BENCH_CASE": json.dumps(told), "PATH": path}
    start = time.perf_counter()
    with open(top / "output", "wb") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        argv = [*without_network(), *runner.argv]
        ended = subprocess.run(argv, cwd=project, env=environment, timeout=LONGEST_SECONDS, **streams)
    seconds = time.perf_counter() - start
    return Outcome(seconds, ended.returncode, *_judge(project, runner.branch, case, environment), project)


def _judge(project, branch, case, environment):
    """What is committed, and nothing else: the missing tasks, and whether every module imports."""
    (result := project.with_name("result")).mkdir()
    run(f"git archive {branch} ':(glob)*.*' | tar -x -C ../result", project, shell=True, env=environment)
    texts = {path.name: path.read_text() for path in result.iterdir()}
    missing = [task for task in case.tasks if f"part{task[-2:]}.py" not in texts]
    if case.shares_files:
        shared = texts["registry.txt"] + texts["options.py"]
        missing += [task for task in case.tasks[3:8] if task not in shared]
    return missing, subprocess.run(IMPORTS, shell=True, cwd=result, capture_output=True).returncode == 0
