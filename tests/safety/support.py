"""What these tests share: shell agents, git, and the owner's view."""

import subprocess

DONE = "loopx settle --outcome done --evidence ok"


def git(folder, *words):
    identity = ["-c", "user.name=me", "-c", "user.email=me@example.org"]
    subprocess.run(["git", *identity, *map(str, words)], cwd=folder, check=True, capture_output=True)


def make_repository(folder):
    git(folder, "init", "-q")
    git(folder, "commit", "-q", "--allow-empty", "-m", f"Start {folder.name}")


def tick(world, agent, options=""):
    """One run of at most one turn, as cron starts it."""
    return world.attempt(f"run --once {options} --agent-cmd", agent)


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def needs(world):
    """What `status` says needs the owner."""
    return [notice for goal in world("status")["goals"] for notice in goal["needs_owner"]]


def todo(world, todo_id):
    return world("todo show", todo_id)["todo"]


def goal_status(world):
    return world("goal show")["goal"]["status"]
