"""A repository with a goal, and agents that follow a shell script for each subject."""

import json
import shlex
import subprocess
import sys

from tests.hosts.support import until
from tests.workspace.repos import commit, git, new_repository, script
from tests.world import LOOPX, World

BRANCH = "loopx/g"
DONE = "loopx settle --outcome done --evidence ok"
# It passes unless some file says BROKEN.
CHECK = "! grep -rs --include='*.txt' --exclude-dir=.loopx BROKEN ."
AGENT = """\
prompt=$(cat)
subject=$(printf '%s' "$prompt" | sed -n 's/^Your todo, \\(.*\\):$/\\1/p')
case $prompt in *"This turn reviews"*) subject=review ;; *"This turn plans"*) subject=plan ;; esac
case $subject in merge-*) subject=merge ;; esac
echo "$subject" >> "$OUT/turns"
printf '%s' "$prompt" > "$OUT/$subject.prompt"
await() { for _ in $(seq 600); do [ -e "$OUT/$1" ] && return; sleep 0.05; done; exit 9; }
. "$OUT/$subject.sh"
"""
# Git runs it as the branch moves, which is when the journal has yet to hear of the landing.
AMBUSH = f"""grep -v ^00000 | grep -q refs/heads/{BRANCH} || exit 0
victim=$(cat "$OUT/ambush-$1" 2>/dev/null) || exit 0
rm "$OUT/ambush-$1" && kill -9 $victim $PPID"""


class Project(World):
    """Agents can leave files for the test in `$OUT`, and `await NAME` waits for one."""

    def __init__(self, folder, files=None, *, env=()):
        super().__init__(folder)
        new_repository(self.project, files or {"a.txt": "a\n", "b.txt": "b\n"})
        self.out = self.project.parent / "out"
        self.out.mkdir(exist_ok=True)
        self.now, self.env = None, {"OUT": str(self.out), "PYTHON": sys.executable, **dict(env)}
        (self.out / "agent.sh").write_text(AGENT)
        self("init --objective Ship --goal-id g")

    def script(self, subject, script):
        (self.out / f"{subject}.sh").write_text(script)

    def todo(self, name, script, options=""):
        self.script(name, script)
        self.add(f"Do {name}", f"--todo-id {name} {options}")

    def run_line(self, options=""):
        return f"run --git {options} --agent-cmd 'sh \"$OUT/agent.sh\"'"

    def run(self, options=""):
        return self.attempt(self.run_line(options))

    def finish(self, options=""):
        summary = self.run(options)
        assert summary.get("stopped") == "goal_closed", summary
        return summary

    def refused_unpaid(self, options=""):
        error = self.run(options)["error"]
        assert not (self.out / "turns").exists() and self.used()["turns"] == 0
        assert self.worktrees() == []
        return error

    def ambush(self, process, moment, hooks=".git/hooks"):
        """Kill it, and its git, when the branch's next move is `prepared` or `committed`."""
        script(self.project / hooks / "reference-transaction", AMBUSH)
        (self.out / "armed").write_text(str(process.pid))
        (self.out / "armed").rename(self.out / f"ambush-{moment}")

    def killed(self, line, moment="committed", hooks=".git/hooks"):
        """Run a command until the ambush kills it. It is held back until that is laid."""
        command = ["sh", "-c", 'read _; exec "$@"', "sh", *LOOPX, *shlex.split(line)]
        with subprocess.Popen(
            command, cwd=self.project, env=self.environment(), stdin=subprocess.PIPE
        ) as held:
            self.ambush(held, moment, hooks)
            held.communicate(b"go\n", timeout=120)
        assert held.returncode == -9

    def worktrees(self):
        return self.git("worktree", "list").splitlines()[1:]

    def git(self, *arguments, **options):
        return git(self.project, *arguments, **options)

    def commit(self, files):
        return commit(self.project, files)

    def landed(self):
        """The subjects of the commits on the branch, the oldest first."""
        return self.git("log", "--reverse", "--first-parent", "--format=%s", f"main..{BRANCH}").splitlines()

    def on_branch(self, path):
        return self.git("show", f"{BRANCH}:{path}", check=False)

    def shown(self, name):
        return self("todo show", name)["todo"]

    def wait_for(self, name):
        until((self.out / name).exists)

    def said(self, name):
        return (self.out / name).read_text()

    def answer(self, name):
        return json.loads(self.said(name))

    def turns(self):
        return self.said("turns").split()
