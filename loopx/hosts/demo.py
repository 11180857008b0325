"""`demo`: a real run in a temporary repository, with a scripted agent, from a plan to a merged branch."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.signature import command
from loopx.system import git

if TYPE_CHECKING:
    from loopx.runtime.results.hosts import Demonstrated, StoryLine

PLAN = """\
# A better word counter

- [ ] T1 [P] Ignore letter case  verify: `{python} says.py "The the" "the 2"`
- [ ] T2 [P] Ignore commas  verify: `{python} says.py "a, a" "a 2"`
- [ ] T3 Rename count to count_words

## Validation Commands
- `{python} says.py "to be to" "to 2"`
"""
FILES = {
    "words.py": "from collections import Counter\n\n\ndef count(text):\n    return Counter(text.split())\n",
    "report.py": (
        "import words\n\n\ndef commonest(text):\n    return '%s %d' % words.count(text).most_common(1)[0]\n"
    ),
    "says.py": "import sys, report\n\nassert report.commonest(sys.argv[1]) == sys.argv[2]\n",
}
IDENTITY = ("-c", "user.name=loopx demo", "-c", "user.email=demo@example.invalid")


@command
def demo(ctx: Context) -> "Demonstrated":
    """Watch a plan become a checked branch in a temporary repository, in seconds and without a model.

    Example: loopx demo
    """
    with tempfile.TemporaryDirectory(prefix="loopx-demo-") as folder:
        return Demo(Path(folder)).play()


class Demo:
    def __init__(self, folder: Path) -> None:
        self.notes, self.project = folder, folder / "counter"
        self.story: list[StoryLine] = []
        # None of the user's own settings, hooks or channels apply.
        inherited = {
            name: value for name, value in git.environment().items() if not name.startswith("LOOPX_")
        }
        homes = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME"), str(folder))
        self.environment = {**inherited, **homes, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def play(self) -> "Demonstrated":
        self.make_project()
        agent = shlex.join([sys.executable, "-m", "loopx.hosts.demo_agent", str(self.notes)])
        options = ["--plan", "PLAN.md", "--workers", "2", "--git", "--review"]
        self.tell("A small project has a plan of three todos, and a check that must keep passing.")
        self.tell("A script stands in for the agent.", f"loopx run {shlex.join(options)} --agent-cmd AGENT")
        summary = self.loopx(
            "run", *options, "--goal-id", "counter", "--max-turns", "4", "--agent-cmd", agent
        )
        if summary["stopped"] != "goal_closed":
            raise LoopxError("demo_failed", f"the goal did not close: {summary['reason']}", "This is a bug.")
        answers = self.tell_of_reports()
        branch, goal = summary["branch"], self.loopx("goal", "show")
        self.tell(f"The goal closed after {summary['turns']} turns. Each todo is one checked commit.")
        self.tell_of_git("log", "--oneline", f"main..{branch}")
        self.tell_of_git("merge", branch)
        return {
            "ok": True,
            "goal_status": goal["goal"]["status"],
            "todos_done": goal["todos"]["done"],
            "turns": goal["used"]["turns"],
            "failed_checks": sum(not answer.get("check", {"passed": True})["passed"] for answer in answers),
            "conflicts": sum(answer.get("error", {}).get("code") == "conflict" for answer in answers),
            "replays": sum(answer["replayed"] for answer in answers),
            "branch": branch,
            "story": self.story,
        }

    def make_project(self) -> None:
        self.project.mkdir()
        for name, text in {**FILES, "PLAN.md": PLAN.format(python=f'"{sys.executable}" -B')}.items():
            (self.project / name).write_text(text, encoding="utf-8")
        self.git("init", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--message", "Count words")

    def tell_of_reports(self) -> list[dict[str, Any]]:
        answers = []
        for line in (self.notes / "reports").read_text(encoding="utf-8").splitlines():
            what_happened, typed, answer = json.loads(line)
            self.tell(what_happened)
            self.tell(_in_words(answer), typed)
            answers.append(answer)
        return answers

    def tell_of_git(self, *words: str) -> None:
        self.tell(self.git(*words).strip().replace("\n", "\n    "), shlex.join(["git", *words]))

    def tell(self, says: str, line: str | None = None) -> None:
        self.story.append({"command": line, "says": says})

    def git(self, *words: str) -> str:
        settings = {name: value for name, value in self.environment.items() if name.startswith("GIT_CONFIG")}
        return git.run(str(self.project), *IDENTITY, *words, variables=settings).output

    def loopx(self, *words: str) -> dict[str, Any]:
        argv = [sys.executable, "-m", "loopx", *words]
        output = subprocess.run(argv, cwd=self.project, env=self.environment, capture_output=True).stdout
        result: dict[str, Any] = json.loads(output)
        if not result["ok"]:
            raise LoopxError(**result["error"])
        return result


def _in_words(answer: dict[str, Any]) -> str:
    if answer["replayed"]:
        return "Recognised as a repeat: nothing lands twice, and nothing is charged twice."
    if answer["ok"]:
        return f"Checked, and landed as {answer['commit'][:7]}." if "commit" in answer else "Accepted."
    if "check" in answer:
        return f"Refused, as the plan's check would fail:\n    {answer['check']['output'].splitlines()[-1]}"
    return f"Refused: {answer['error']['message'].splitlines()[0].rstrip(':')}."
