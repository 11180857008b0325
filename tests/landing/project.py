"""A repository with a goal, and agents that follow a shell script for each subject."""

import json
import sys

from tests.hosts.support import until
from tests.workspace.repos import commit, git, new_repository
from tests.world import World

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


class Project(World):
    """Agents can leave files for the test in `$OUT`, and `await NAME` waits for one."""

    def __init__(self, folder, files=None):
        super().__init__(folder)
        new_repository(self.project, files or {"a.txt": "a\n", "b.txt": "b\n"})
        self.out = self.project.parent / "out"
        self.out.mkdir(exist_ok=True)
        self.now, self.env = None, {"OUT": str(self.out), "PYTHON": sys.executable}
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
