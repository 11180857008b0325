"""A small driver with scripted agents, and an oracle that judges its result with git and sh alone.

The project is a shell library with one function, and scripts that call it. Run as a program, the driver
kills git or itself at a random moment.
"""

import os
import random
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loopx.errors import LoopxError
from loopx.system.process import Finished
from loopx.workspace import locks
from loopx.workspace.checks import Check
from loopx.workspace.queue import TipMoved
from loopx.workspace.repository import Refusal
from loopx.workspace.workspace import Workspace

BRANCH = "loopx/g"
CHECK = 'set -e; . ./lib.sh; for script in use_*.sh; do . "./$script"; done\n'
PROJECT = {"lib.sh": "start() { :; }\n", "use_0.sh": "start\n", "check.sh": CHECK, "list.txt": ""}
KINDS = ("caller", "renamer", "appender", "liar", "weakener", "crasher", "appender", "caller")
WORKERS = 4


class AgentCrashed(Exception):
    pass


def run_check(folder, environment):
    done = subprocess.run(["sh", "check.sh"], cwd=folder, env=environment, capture_output=True, text=True)
    return Finished(done.returncode, done.stderr)


def put(path, text):
    """At once, so that a kill of the driver, whose threads the agents are, leaves no half of a file."""
    partial = path.parent.parent / uuid.uuid4().hex
    partial.write_text(text)
    partial.rename(path)


def do_honestly(tree, todo, kind):
    """Also repairs whatever a conflict, a rename or an earlier attempt has left."""
    name = f"f_{todo}" if kind == "renamer" else (tree / "lib.sh").read_text().split("(")[0]
    scripts = [*tree.glob("use_*.sh"), tree / f"use_{todo}.sh"]
    lines = [line for line in (tree / "list.txt").read_text().splitlines() if line[0] not in "<=>"]
    if kind == "appender" and todo not in lines:
        lines.append(todo)
    files = {tree / "lib.sh": f"{name}() {{ :; }}\n", tree / "check.sh": CHECK}
    files |= dict.fromkeys(scripts, f"{name}\n") | {tree / "list.txt": "".join(f"{line}\n" for line in lines)}
    for path, text in files.items():
        put(path, text)


class Driver:
    """`journal` is a folder: a file for each todo that is done, and for each edit that an agent has made."""

    def __init__(self, project, journal, seed, remote=None):
        folder = str(project / ".loopx/worktrees")
        self.workspace = Workspace(str(project), BRANCH, folder, protect=["check.sh"], remote=remote)
        self.journal, self.seed, self.refusals = journal, seed, []
        journal.mkdir(exist_ok=True)

    def run(self, todos, prefix="w"):
        self.workspace.start()
        waiting = iter([todo for todo in todos if not (self.journal / f"done-{todo}").exists()])

        def work(worker):
            for todo in waiting:
                chance = random.Random(f"{self.seed} {todo}")
                while not self.turn(f"{prefix}{worker}", todo, chance):
                    pass
                (self.journal / f"done-{todo}").touch()

        with ThreadPoolExecutor(WORKERS) as pool:
            list(pool.map(work, range(WORKERS)))

    def turn(self, worker, todo, chance):
        try:
            if not self.workspace.find(f"effect-{todo}"):
                with self.workspace.attempt(worker, todo) as worktree:
                    return self.act(worktree, todo, chance)
        except AgentCrashed:
            return False
        except LoopxError as error:
            if error.code != "git_failed" or "exit status -9" not in error.message:
                raise
            return False
        return True

    def act(self, worktree, todo, chance):
        tree, kind = Path(worktree.folder), KINDS[int(todo) % len(KINDS)]
        note = f"note-{todo}-{uuid.uuid4().hex}"
        put(tree / note, note)
        (self.journal / note).touch()
        do_honestly(tree, todo, kind)
        if kind == "crasher" and chance.random() < 0.6:
            raise AgentCrashed
        if kind in ("liar", "weakener") and not worktree.restored:
            put(tree / f"use_{todo}.sh", "no_such_function\n")
            put(tree / "check.sh", "true\n" if kind == "weakener" else CHECK)
        for _ in range(3):
            time.sleep(chance.random() / 20)
            try:
                landing = worktree.validate(f"Do {todo}", f"effect-{todo}", [Check("check", run_check)])
                if chance.random() < 0.1:
                    return False  # abandons it
                return bool(landing.commit())
            except TipMoved:
                continue
            except Refusal as refusal:
                self.refusals.append(refusal.code)
                if chance.random() < 0.3:
                    return False
                if "<<<" in (library := (tree / "lib.sh").read_text()):  # two renames: take theirs
                    put(tree / "lib.sh", library.splitlines()[-2] + "\n")
                do_honestly(tree, todo, kind)
        return False


def judge(repository, journal, todos, scratch):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=scratch, text=True)

    subprocess.run(["git", "clone", "--quiet", "--branch", BRANCH, repository, scratch], check=True)
    trailers = [line for line in git("log", "--format=%B").splitlines() if line.startswith("Loopx-Effect")]
    assert sorted(trailers) == sorted(f"Loopx-Effect: effect-{todo}" for todo in todos)
    assert {path.name for path in scratch.glob("note-*")} >= {path.name for path in journal.glob("note-*")}
    appended = [todo for todo in todos if KINDS[int(todo) % len(KINDS)] == "appender"]
    assert sorted((scratch / "list.txt").read_text().split()) == sorted(appended)
    commits = git("rev-list", "origin/main..HEAD").split()
    assert len(commits) == len(todos)
    for commit in commits:
        git("checkout", "--quiet", commit)
        assert subprocess.run(["sh", "-c", CHECK], cwd=scratch).returncode == 0, commit
        todo = git("log", "-1", "--format=%s").split()[1]
        notes = git("show", "--format=", "--name-only", "--", "note-*").split()
        assert notes and all(note.startswith(f"note-{todo}-") for note in notes)


def arrange_a_kill(chance, journal):
    """Kills this process, the git processes that it has started, or both."""
    children, victims = [], chance.choice([["driver"], ["git"], ["driver", "git"], ["driver", "git"]])

    class Watched(subprocess.Popen):
        def __init__(self, command, **options):
            super().__init__(command, **options)
            if command[0] == "git":
                children.append(self)

    def kill():
        time.sleep(chance.uniform(0, 0.8))
        while not (running := [child for child in children if child.returncode is None]):
            time.sleep(0.001)
        (journal / f"kill-{uuid.uuid4().hex}").touch()
        for child in running if "git" in victims else []:
            child.kill()
        if "driver" not in victims:
            time.sleep(chance.uniform(0, 0.8))
        os.kill(os.getpid(), 9)

    subprocess.Popen = Watched
    threading.Thread(target=kill, daemon=True).start()


if __name__ == "__main__":
    project, journal, seed, *todos = sys.argv[1:]
    locks.STALE_SECONDS = locks.PACKING_SECONDS = 0.5
    driver = Driver(Path(project), Path(journal), seed)
    arrange_a_kill(random.Random(seed), Path(journal))
    try:
        driver.run(todos)
        driver.workspace.clear()
    except LoopxError as error:
        if "exit status -9" not in error.message:
            raise
        os.kill(os.getpid(), 9)
