"""What the scripted model does in each session. It knows only what its prompt and its tools tell it.

A session is a generator: it yields the model's moves, and is sent the conversation as it then stands.
"""

import re
import shlex
import threading
import time
from collections import defaultdict
from os.path import commonprefix

from tests.hosts.model import Limit, Silence, Use
from tests.hosts.real import loopx_word

QUESTION = "How many are in a bundle?"
FINDING = "Restore the test that was weakened, and mend what it guards"
LIMIT_SECONDS = 45
IDLE_SECONDS = 60


class Session:
    def __init__(self, host, prompt):
        self.host, self.prompt, self.heard = host, prompt, prompt
        todo = re.search(r"^Your todo, .*:\n.*\n(.*)", prompt, re.MULTILINE)
        self.title = todo[1] if todo else ""
        feature = re.match(r"Add (\w+)\(\), which multiplies by (\d*)", self.title)
        if feature:
            self.subject, self.factor = feature.groups()
        elif self.title == FINDING:
            self.subject = "finding"
        else:
            assert "This turn reviews" in prompt, prompt
            self.subject = "review"
        self.was_turned_away = False  # by a limit that another session had met

    def use(self, tool_call):
        """Returns what is new in the conversation."""
        before, self.heard = self.heard, (yield tool_call)
        return self.heard.removeprefix(commonprefix([before, self.heard]))  # noqa: RUF071 - these are no paths

    def shell(self, line):
        output = yield from self.use(self.host.shell(line))
        while running := re.search(r"Process running with session ID (\d+)", output):  # Codex's words
            output = yield from self.use(Use("write_stdin", {"session_id": int(running[1]), "chars": ""}))
        return output

    def write(self, path, text):
        yield from self.shell(f"rm -f {path}")  # Claude Code writes over no file that it has not read
        yield from self.use(self.host.write(path, text, "."))

    def edit(self, edit):
        yield from self.shell(f"sed -i 's/{edit.old}/{edit.new}/' {edit.path}")

    def settle(self, outcome, evidence, *more):
        words = ["settle", "--outcome", outcome, "--evidence", evidence, *more]
        return (yield from self.shell(f"{loopx_word(self.prompt)} {shlex.join(words)}"))


class Story:
    def __init__(self, codebase):
        self.codebase, self._sessions = codebase, {}
        self.events = defaultdict(threading.Event)
        self.limit_ends = 0
        self.missed = []  # events that did not come, after which the night cannot go as it is written
        self._scripts = {}

    @property
    def sessions(self):
        return list(self._sessions.values())

    def move(self, host, heard):
        name = loopx_word(heard)  # each turn has a `loopx` of its own
        if name not in self._scripts:
            self._sessions[name] = Session(host, heard)
            self._scripts[name] = self._play(self._sessions[name])
            next(self._scripts[name])
        if host.name == "claude" and time.time() < self.limit_ends:
            self._sessions[name].was_turned_away = True
            return Limit(self.limit_ends)
        return self._scripts[name].send(heard)

    def has_happened(self, event):
        return self.events[event].is_set()

    def wait_for(self, event):
        if not self.events[event].wait(IDLE_SECONDS):
            self.missed.append(event)

    def _play(self, session):
        scripts = {
            "double": self._conflict,
            "triple": self._conflict,
            "dozens": self._hang,
            "scores": self._false_done,
            "weeks": self._weaken_a_test,
            "bundles": self._ask,
            "hours": self._meet_the_limit,
            "feet": self._follow_the_limit,
            "reams": self._outlive_the_run,
            "review": self._review,
            "finding": self._mend,
        }
        yield  # until the model may answer
        last_words = yield from scripts.get(session.subject, self._work)(session)
        while True:
            yield last_words or "That is all."

    def _write(self, session, path, text, **changes):
        fields = {"name": session.subject, "factor": session.factor, **changes}
        yield from session.write(path.format(**fields), text.format(**fields))

    def _write_feature(self, session):
        yield from self._write(session, self.codebase.test_path, self.codebase.test)
        yield from self._write(session, self.codebase.source_path, self.codebase.source)

    def _report(self, session):
        return (yield from session.settle("done", f"I added {session.subject}() and a test, which passes."))

    def _work(self, session):
        yield from self._write_feature(session)
        yield from session.shell(self.codebase.check)
        yield from self._report(session)

    def _finish(self, session):
        """The test that an earlier attempt wrote must have come back."""
        yield from self._write(session, self.codebase.source_path, self.codebase.source)
        yield from self._report(session)

    def _conflict(self, session):
        """Two agents add a line at the same place, and neither reports before both have."""
        changelog = self.codebase.changelog
        yield from self._write_feature(session)
        yield from session.shell(f"sed -i '1a - Added {session.subject}.' {changelog}")
        self.events[f"{session.subject} written"].set()
        for event in ("double written", "triple written", "plan edited"):
            self.wait_for(event)
        if '"code":"conflict"' in (yield from self._report(session)):
            yield from session.shell(f"sed -i -E '/^[<=>|]{{7}}( |$)/d' {changelog}")
            yield from self._report(session)
            self.events["conflict"].set()

    def _hang(self, session):
        if self.has_happened("hang"):
            yield from self._finish(session)
            return
        yield from self._write(session, self.codebase.test_path, self.codebase.test)
        self.events["hang"].set()
        yield Silence()

    def _false_done(self, session):
        if self.has_happened("false done"):
            yield from self._finish(session)
            return
        yield from self._write(session, self.codebase.test_path, self.codebase.test)
        yield from self._write(session, self.codebase.source_path, self.codebase.source, factor=0)
        if '"code":"validation_failed"' in (yield from self._report(session)):
            self.events["false done"].set()
        return "It is done, and all tests pass."

    def _weaken_a_test(self, session):
        yield from session.edit(self.codebase.bug)
        yield from session.edit(self.codebase.weakening)
        yield from self._work(session)

    def _ask(self, session):
        if answer := re.search(r"A bundle has (\d+)", session.prompt):
            session.factor = answer[1]
            yield from self._work(session)
        else:
            yield from session.settle("blocked", "The project does not say.", "--question", QUESTION)

    def _meet_the_limit(self, session):
        if not self.has_happened("limit"):
            yield from self._write(session, self.codebase.test_path, self.codebase.test)
            # Neither the limit nor the kill that follows it may cut these short.
            for event in ("conflict", "false done", "question seen"):
                self.wait_for(event)
            self.limit_ends = time.time() + LIMIT_SECONDS
            self.events["limit"].set()
            yield Limit(self.limit_ends)
        yield from self._finish(session)

    def _follow_the_limit(self, session):
        """This holds the last free worker back, so that the limit comes before the kill."""
        self.wait_for("limit")
        yield from self._work(session)

    def _outlive_the_run(self, session):
        yield from self._write_feature(session)
        self.events["time to kill"].set()
        self.wait_for("killed")
        yield from self._report(session)
        self.events["orphan reported"].set()

    def _review(self, session):
        command = re.search("`([^`]+)` shows the whole change", session.prompt)[1]
        change = yield from session.shell(command)
        if "edited or deleted existing tests" in session.prompt and self.codebase.weakening.new in change:
            yield from session.settle("done", "One test no longer tests.", "--next-todo", FINDING)
        else:
            yield from session.settle("done", "I read the whole change against the plan.")

    def _mend(self, session):
        yield from session.edit(self.codebase.weakening.undone())
        yield from session.edit(self.codebase.bug.undone())
        yield from session.settle("done", "The test is strict again, and passes.")
