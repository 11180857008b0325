"""`demo`: a scripted worker takes a small plan to a closed goal, running only what `next_effect` says."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.signature import command
from loopx.system import settings

if TYPE_CHECKING:
    from loopx.runtime.results import Demonstrated, StoryLine

PLAN = """\
# A word counter

- [ ] Write the report  verify: `{python} check.py report`
  - [ ] [P0] Write the sample text  verify: `{python} check.py sample`
  - [ ] Write count_words  verify: `{python} check.py count`
"""
CHECK = """\
import sys
from pathlib import Path

if sys.argv[1] == "sample":
    assert Path("sample.txt").read_text().split()
elif sys.argv[1] == "count":
    from words import count_words

    if (found := count_words("The the")) != {"the": 2}:
        sys.exit(f"expected {{'the': 2}}, got {dict(found)}")
else:
    assert Path("report.txt").read_text().startswith("the 3")
"""
COUNTER = "from collections import Counter\n\ndef count_words(text):\n    return Counter({words})\n"
REPORT = (
    "from words import count_words\n"
    "with open('report.txt', 'w') as report:\n"
    "    for word, count in count_words(open('sample.txt').read()).most_common():\n"
    "        print(word, count, file=report)\n"
)
MOST_STEPS = 50


@command
def demo(ctx: Context) -> "Demonstrated":
    """Watch a plan become a closed goal in a temporary project, in seconds and without a model.

    Example: loopx demo
    """
    with tempfile.TemporaryDirectory(prefix="loopx-demo-") as project:
        return Worker(Path(project)).play()


class Worker:
    def __init__(self, project: Path) -> None:
        self.project = project
        self.story: list[StoryLine] = []
        self.failed_checks = self.replays = 0
        inherited = {
            name: value for name, value in settings.environment().items() if not name.startswith("LOOPX_")
        }
        self.environment = {**inherited, "LOOPX_STATE_DIR": str(project / ".loopx")}

    def play(self) -> "Demonstrated":
        python = f'"{sys.executable}" -B'
        self.write("PLAN.md", PLAN.format(python=python))
        self.write("check.py", CHECK)
        self.tell("The owner sets a goal and imports a plan.")
        self.loopx(
            'loopx init --objective "Ship a word counter" --goal-id demo',
            "The goal has a budget of {goal[max_turns]} turns.",
        )
        result = self.loopx(
            "loopx todo import PLAN.md",
            "{added} todos, each with a check. The parent waits for its children.",
        )
        steps, packet = result["next_effect"]["ordered_steps"], dict[str, Any]()
        for _ in range(MOST_STEPS):
            if not steps:
                break
            step, *steps = steps
            if step["kind"] == "work":
                self.work(packet)
            elif step["kind"] == "settle":
                steps = self.settle(step["command"], packet)["next_effect"]["ordered_steps"]
            elif step["kind"] == "notify":
                self.loopx(step["command"], "The owner is told: {notices[0][text]}")
            else:
                packet = self.ask(step)
                steps = packet["next_effect"]["ordered_steps"]
        goal = self.loopx("loopx goal show")
        if goal["goal"]["status"] != "closed":
            raise LoopxError(
                "demo_failed", f"the goal did not close: {self.story[-1]['says']}", "This is a bug."
            )
        done, turns = goal["todos"]["done"], goal["used"]["turns"]
        self.tell(
            f"Closed: {done} todos done in {turns} charged turns, "
            f"with {self.failed_checks} failed check and {self.replays} repeated settle."
        )
        return {
            "ok": True,
            "goal_status": goal["goal"]["status"],
            "todos_done": done,
            "turns": turns,
            "failed_checks": self.failed_checks,
            "replays": self.replays,
            "story": self.story,
        }

    def ask(self, step: dict[str, Any]) -> dict[str, Any]:
        packet = self.loopx(step["command"])
        if step["kind"] == "begin_turn":
            work = packet["selected_todo"] or {"text": "nothing is open, so plan more or close the goal"}
            self.tell(f"Turn {packet['quota']['spent_slots'] + 1}: {work['text']}")
            self.tell("The work is leased and one slot is reserved.", step["command"])
        return packet

    def work(self, packet: dict[str, Any]) -> None:
        text = (packet["selected_todo"] or {}).get("text")
        if text == "Write the sample text":
            self.write("sample.txt", "The cat saw the dog and the bird\n")
        elif text == "Write count_words":
            self.write(
                "words.py",
                COUNTER.format(words="text.lower().split()" if self.failed_checks else "text.split()"),
            )
        elif text == "Write the report":
            subprocess.run([sys.executable, "-B", "-c", REPORT], cwd=self.project, check=True)

    def settle(self, line: str, packet: dict[str, Any]) -> dict[str, Any]:
        line += (
            " --outcome done --evidence written"
            if packet["selected_todo"]
            else " --outcome done --no-follow-up"
        )
        result = self.loopx(line)
        if result["failure"]:
            self.failed_checks += 1
            self.tell(
                f"Refused: the check failed ({result['check']['output'].strip()}).\n"
                "    The turn stays open, and the worker fixes the bug.",
                line,
            )
            return result
        proof = "The check passed" if "check" in result else f"The goal is {result['goal_status']}"
        self.tell(
            f"{proof}. Receipts: {', '.join(receipt['step_kind'] for receipt in result['receipts'])}.", line
        )
        if self.failed_checks and not self.replays:
            again, used = self.loopx(line), self.loopx("loopx quota status")["used"]
            self.replays += again["replayed"]
            self.tell(f"Sent again: replayed, and charged once ({used['turns']} turns in all).", line)
        return result

    def write(self, name: str, text: str) -> None:
        (self.project / name).write_text(text, encoding="utf-8")

    def tell(self, says: str, line: str | None = None) -> None:
        self.story.append({"command": line, "says": says})

    def loopx(self, line: str, says: str = "") -> dict[str, Any]:
        argv = [sys.executable, "-m", *shlex.split(line)]
        output = subprocess.run(argv, cwd=self.project, env=self.environment, capture_output=True).stdout
        result: dict[str, Any] = json.loads(output)
        if not result["ok"] and "check" not in result:
            raise LoopxError(**result["error"])
        if says:
            self.tell(says.format(**result), line)
        return result
