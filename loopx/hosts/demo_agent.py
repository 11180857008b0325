"""The agent of `loopx demo`: a script that makes a real agent's mistakes, and notes what loopx answers."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

WAIT_SECONDS = 60


class DemoAgent:
    def __init__(self, notes: Path) -> None:
        self.notes = notes

    def take_turn(self, brief: str) -> None:
        if "This turn reviews" in brief:
            self.report("A reviewer reads the whole change, and finds nothing.", "It is all there")
        elif "Your todo, T1" in brief:
            self.ignore_case()
        elif "Your todo, T2" in brief:
            self.ignore_punctuation()
        else:
            self.rename()

    def ignore_case(self) -> None:
        self.wait_for("T2 began")
        _replace("words.py", "text.split()", "text.lower().split()")
        self.report(
            "Two agents edit the same line, each in its own worktree. T1 is first.", "Lowered the text"
        )
        self.report("Its report is sent again, as after a lost answer.", "Lowered the text")
        (self.notes / "T1 landed").touch()

    def ignore_punctuation(self) -> None:
        (self.notes / "T2 began").touch()
        before, bare = Path("words.py").read_text(encoding="utf-8"), 'text.replace(",", "")'
        _replace("words.py", "text.split()", f"{bare}.split()")
        self.wait_for("T1 landed")
        self.report("T2 comes second.", "Dropped commas")
        Path("words.py").write_text(
            before.replace("text.split()", f"{bare}.lower().split()"), encoding="utf-8"
        )
        self.report("Its agent resolves the conflict, in the same turn.", "Dropped commas")

    def rename(self) -> None:
        _replace("words.py", "def count(", "def count_words(")
        self.report("T3 renames the function, and forgets its caller.", "Renamed it")
        _replace("report.py", "words.count(", "words.count_words(")
        self.report("Its agent mends the caller.", "Renamed it, and its caller")

    def report(self, what_happened: str, evidence: str) -> None:
        words = ["loopx", "settle", "--outcome", "done", "--evidence", evidence]
        answer = json.loads(subprocess.run([sys.executable, "-m", *words], capture_output=True).stdout)
        with open(self.notes / "reports", "a", encoding="utf-8") as file:
            print(json.dumps([what_happened, shlex.join(words), answer]), file=file)

    def wait_for(self, sign: str) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        while not (self.notes / sign).exists() and time.monotonic() < deadline:
            time.sleep(0.02)


def _replace(name: str, old: str, new: str) -> None:
    Path(name).write_text(Path(name).read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


if __name__ == "__main__":
    DemoAgent(Path(sys.argv[1])).take_turn(sys.stdin.buffer.read().decode())
