"""Real repositories for the tests, driven by the git program and not by the code under test."""

import os
import subprocess
from pathlib import Path

IDENTITY = ("-c", "user.name=Owner", "-c", "user.email=owner@example.com")


def git(folder, *arguments, check=True):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", *IDENTITY, "-c", "protocol.file.allow=always", "-c", "core.quotePath=false", *arguments]
    done = subprocess.run(command, cwd=folder, env=clean, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder, files):
    """Write text or bytes at each path, or delete it for None."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(folder, files, message="By the owner"):
    write(folder, files)
    git(folder, "add", "--all", "--", *files)
    git(folder, "commit", "--quiet", "--no-verify", "--no-gpg-sign", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def new_repository(folder, files=None):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    if files:
        commit(folder, files, "Start")
    return folder
