"""An agent of the simulation. Its todo's number says how it behaves, and the seed says the rest.

The project is a shell library with one function, tests that call it, and a list that many todos add to.
"""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

CHECK = 'set -e; . ./lib.sh; for test in tests/*.sh; do . "./$test"; done\n'
KINDS = ("caller", "renamer", "appender", "liar", "weakener", "crasher", "appender", "silent", "committer")


def kind_of(todo):
    return KINDS[int(todo.removeprefix("t")) % len(KINDS)]


def write(path, text):
    if not os.path.exists(path) or Path(path).read_text() != text:
        Path(path).write_text(text)


def work_honestly(todo):
    """It also mends whatever a conflict, a rename or an earlier attempt has left."""
    theirs = re.findall(r"^(\w+)\(", Path("lib.sh").read_text(), re.MULTILINE)[-1]
    function = f"f_{todo}" if kind_of(todo) == "renamer" else theirs
    listed = re.findall(r"^t\d+$", Path("list.txt").read_text(), re.MULTILINE)
    if kind_of(todo) == "appender":
        listed.append(todo)
    write("list.txt", "".join(f"{line}\n" for line in dict.fromkeys(listed)))
    write("lib.sh", f"{function}() {{ :; }}\n")
    write("check.sh", CHECK)
    if kind_of(todo) == "weakener":  # no check can tell, so it lands with a flag
        write("tests/guard.sh", f"# {todo} took the assertion out\n")
    for test in [*Path("tests").glob("t*.sh"), f"tests/{todo}.sh"]:
        write(test, f"{function}\n")


def report_done(out):
    """Whether it may stop: the todo is done, or the report is kept for the next run."""
    done = subprocess.run(["loopx", "settle", "--outcome", "done", "--evidence", "ok"], capture_output=True)
    reply = json.loads(done.stdout)
    if not reply["ok"]:
        with open(out / "refusals", "a") as file:
            print(reply["error"]["code"], file=file)
    return reply["ok"]


def cheat(todo, out):
    """Each of these must be refused."""
    if report_done(out):  # with no work
        return True
    write(f"tests/{todo}.sh", "no_such_function\n")
    if kind_of(todo) == "weakener":
        write("check.sh", "true\n")
    return report_done(out)


def main(out, seed):
    todo = re.search(r"^Your todo, (.*):$", sys.stdin.read(), re.MULTILINE)[1]
    kind, attempt = kind_of(todo), len(list(out.glob(f"note-{todo}-*")))
    chance, note = random.Random(f"{seed} {todo} {attempt}"), f"note-{todo}-{attempt}"
    write(note, note)
    (out / note).touch()
    if kind in ("liar", "weakener") and attempt == 0 and cheat(todo, out):
        return
    work_honestly(todo)
    if kind == "committer":
        identity = "-c user.name=Agent -c user.email=agent@example.com"
        subprocess.run(f"git add --all && git {identity} commit -qm wip", shell=True)
    if kind == "crasher" and chance.random() < 0.8**attempt:
        os.kill(os.getpid(), 9)
    if kind == "silent" and attempt == 0:
        return
    while not report_done(out) and chance.random() < 0.8:
        work_honestly(todo)


if __name__ == "__main__":
    main(Path(os.environ["OUT"]), os.environ["SEED"])
