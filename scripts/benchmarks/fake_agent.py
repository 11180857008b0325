"""Stands in for `claude` under every runner. It finds `task-NN` in its prompt, sleeps, and edits the tree.

It mends only what its runner tells it of: a conflict, or a check that failed.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

DONE = "Done. <promise>COMPLETE</promise>"
APPENDERS, SETTERS, RENAMER, CALLER = (4, 5, 6), (7, 8), 10, 11
MOST_REPORTS = 5


def git(*words):
    return subprocess.run(["git", *words], capture_output=True, text=True).stdout


def replace(path, old, new):
    path.write_text(path.read_text().replace(old, new))
    return path


def edit(number, *, shares_files):
    """Returns the files that it changed."""
    name, own = f"task-{number:02}", Path(f"part{number:02}.py")
    own.write_text(f"NAME = {name!r}\n")
    if shares_files and number in APPENDERS:
        with open("registry.txt", "a") as file:
            print(name, file=file)
        return [own, Path("registry.txt")]
    if shares_files and number in SETTERS:
        return [own, replace(Path("options.py"), f"OPTION_{number} = None", f"OPTION_{number} = {name!r}")]
    if shares_files and number == RENAMER:
        return [own, *rename()]
    if shares_files and number == CALLER:
        own.write_text(f"from core import {function_name()}\n\nNAME = {name!r}\n")
    return [own]


def function_name():
    return re.search(r"def (\w+)", Path("core.py").read_text())[1]


def rename():
    return [replace(path, "greet", "welcome") for path in Path().glob("*.py") if "greet" in path.read_text()]


def keep_both_sides():
    """Returns the files that held a conflict."""
    conflicted = [path for path in Path().glob("*.*") if path.is_file() and "<" * 7 in path.read_text()]
    for path in conflicted:
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if not line.startswith(("<" * 7, "=" * 7, ">" * 7))))
    return conflicted


def report_to_loopx(mending_seconds):
    for _ in range(MOST_REPORTS):
        if subprocess.run(["loopx", "settle", "--outcome", "done"], capture_output=True).returncode == 0:
            return
        time.sleep(mending_seconds)
        if not keep_both_sides():
            rename()


def answer(text):
    if "stream-json" not in sys.argv:
        print(text)
        return
    message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
    print(json.dumps({"type": "assistant", "message": message}))
    print(json.dumps({"type": "result", "subtype": "success", "is_error": False, "result": text}))


def main():
    if "--version" in sys.argv:
        print("2.1.0 (Claude Code)")
        return
    case = json.loads(os.environ["BENCH_CASE"])
    prompt = " ".join(sys.argv[1:])
    if "task-" not in prompt and "conflict" not in prompt.lower():
        prompt += sys.stdin.read()
    if "LOOPX_TURN_ID" not in os.environ and git("ls-files", "--unmerged"):
        time.sleep(case["mending_seconds"])
        resolved = keep_both_sides()
        if case["commits"]:
            git("add", *resolved)
            git("commit", "--no-edit")
        answer(DONE if case["commits"] else resolved[0].read_text())  # Ralph TUI wants the file itself
        return
    number = int(re.search(case["task_pattern"], prompt, re.DOTALL)[1])
    time.sleep(case["seconds"][number - 1])
    changed = edit(number, shares_files=case["shares_files"])
    if case["commits"]:
        git("add", *changed)
        git("commit", "-m", f"Do task {number}")
    if "LOOPX_TURN_ID" in os.environ:
        report_to_loopx(case["mending_seconds"])
    answer(DONE)


if __name__ == "__main__":
    main()
