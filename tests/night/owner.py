"""The owner, who types the README's three commands, edits the plan and answers in the chat."""

import json
import subprocess
from functools import partial

from tests.hosts.real import RealHost
from tests.hosts.support import until
from tests.night.codebase import DROPPED, FACTORS
from tests.night.story import IDLE_SECONDS, QUESTION, Story

SETTINGS = f"""\
idle-timeout = "{IDLE_SECONDS}s"
allow = ["sed -i"]

[prices]
scripted = {{ input = 2, output = 10 }}
"""
LONGEST_SECONDS = 1200


class Owner:
    def __init__(self, loopx, project, codebase, home, models, chat):
        self.loopx, self.project, self.codebase, self.chat = loopx, project, codebase, chat
        self.story, self.log, self.run = Story(codebase), home / "run.log", None
        claude, codex = (RealHost(name, project, home, model) for name, model in models.items())
        claude.subscribe()
        self.env = claude.env | codex.env
        del self.env["LOOPX_NO_REVIEW"]
        for host in (claude, codex):
            host.model.moves = [partial(self.story.move, host)]
        chat.configure(SETTINGS, home)
        (home / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.com\n")
        (project / "PLAN.md").write_text(codebase.plan())
        self.status_in_the_evening = self.types("git", "status", "--porcelain")

    def types(self, *command):
        done = subprocess.run(command, cwd=self.project, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def command(self):
        options = ["--plan", "PLAN.md", "--host", "claude,codex", "--workers", "3"]
        return [self.loopx, "run", *options, "--verify", self.codebase.check, "--max-cost-usd", "20"]

    def start_run(self):
        with self.log.open("a") as log:
            self.run = subprocess.Popen(
                self.command(), cwd=self.project, env=self.env, stdout=log, stderr=subprocess.STDOUT
            )

    def end_run(self):
        if self.run:
            self.run.terminate()
            self.run.wait(60)

    def wait_until(self, condition):
        until(lambda: condition() or self.has_ended() or self.story.missed, LONGEST_SECONDS)
        assert self.story.missed == [], self.log.read_text()
        assert condition(), self.log.read_text()

    def has_ended(self):
        return self.run.poll() is not None

    def edit_the_plan(self):
        path, item = self.project / "PLAN.md", self.codebase.item
        text = path.read_text().replace(item("kilos", 1000), item("kilos", FACTORS["kilos"]))
        path.write_text(text.replace(f"- [ ] {DROPPED}\n", "") + item("tonnes", FACTORS["tonnes"]))

    def spend_the_night(self):
        events = self.story.events
        self.start_run()
        self.wait_until(lambda: self.story.sessions)
        self.edit_the_plan()
        events["plan edited"].set()
        self.wait_until(lambda: self.chat.find(QUESTION))
        events["question seen"].set()

        self.wait_until(events["time to kill"].is_set)
        self.run.kill()
        self.run.wait()
        events["killed"].set()
        self.story.wait_for("orphan reported")
        self.start_run()

        self.chat.say(f"A bundle has {FACTORS['bundles']}.", reply_to=self.chat.find(QUESTION).id)
        self.wait_until(self.has_ended)
        assert self.run.returncode == 0, self.log.read_text()

    def report(self):
        return json.loads(self.types(self.loopx, "report"))
