"""Real runs, answered and steered from the chat."""

import subprocess
import sys
import threading

import pytest

from tests.chat.services import Drop
from tests.chat.support import assert_no_secret, decisions, inbox, only
from tests.hosts.support import DONE, HOLD, lines, posix_only, until
from tests.world import World

pytestmark = posix_only

# Asks before it works, replies to a message, and works only once it has been told how.
AGENT = """
prompt=$(cat); env >> environments
case "$prompt" in
  *"your reply"*) echo tabs > style; loopx settle --outcome done --evidence "Tabs it is" ;;
  *"test index"*) cp style published; loopx settle --outcome done --evidence Published ;;
  *) loopx settle --outcome blocked --question "Which index?" ;;
esac
"""
# A loopx in which whoever waits for a hanging chat never finishes.
WITHOUT_TIMEOUTS = """
from loopx.channels import http
from loopx.cli.main import main
from loopx.runtime.chat import link
http.TIMEOUT_SECONDS = link.LOCK_WAIT_SECONDS = 86400
main()
"""


@pytest.fixture
def world(bare):
    """A run that sleeps and wakes needs the real clock."""
    bare.now = None
    bare("init --objective Ship --goal-id g")
    return bare


@pytest.fixture
def start(world):
    """Starts real runs, whose progress goes to the file `log`. Whatever is left at the end is ended."""
    started = []

    def run(agent, options="", where=world):
        with open(world.project / "log", "ab") as log:
            started.append(where.popen(f"run {options} --agent-cmd", agent, stderr=log))
        return started[-1]

    yield run
    (world.project / "go").touch()
    for process in started:
        process.terminate()
        process.communicate(timeout=60)


class Killer:
    """Kills the run when the service has carried a call out and has not yet answered it."""

    def __init__(self, chat, start):
        self.chat, self.start = chat, start

    def kill_at(self, is_the_call):
        started, killed = threading.Event(), threading.Event()

        def after(call):
            if is_the_call(call) and not killed.is_set():
                started.wait()
                run.kill()
                run.wait()
                killed.set()
                raise Drop

        self.chat.after = after
        run = self.start(AGENT)
        started.set()
        assert killed.wait(60), [post.text for post in self.chat.posts]

    def kill_at_post(self, words):
        self.kill_at(lambda call: call.is_post and words in str(call.arguments))

    def kill_at_poll(self):
        self.kill_at(lambda call: not call.is_post and "auth" not in call.path)


def test_a_run_asks_is_steered_and_answered_and_finishes_though_killed_at_each_step(world, chat, start):
    world("todo add Publish --verify 'grep tabs published'")
    killer = Killer(chat, start)
    chat.say("/pause")  # history
    killer.kill_at_poll()
    killer.kill_at_post("Which index?")
    chat.say("Indent with tabs")
    killer.kill_at_poll()
    killer.kill_at_post("Noted")
    killer.kill_at_post("Tabs it is")
    chat.say("The test index", chat.find("Which index?").id)
    killer.kill_at_post("Answered")
    killer.kill_at_post("The goal is closed")
    summary = world.collect(start(AGENT))
    assert (summary["stopped"], lines(world, "published")) == ("goal_closed", ["tabs"])
    assert (inbox(world), list(decisions(world).values())) == (["Indent with tabs"], ["answered"])
    for words in ("Which index?", "Noted", "Tabs it is", "Answered", "The goal is closed"):
        # Telegram cannot say whether a post whose answer was lost has arrived.
        assert 1 <= len(chat.all(words)) <= (2 if chat.kind == "telegram" else 1), chat.posts
    assert lines(world, "environments")
    assert_no_secret(chat, world, summary)
    assert world("doctor")["problems"] == []


@only("slack")
def test_the_chat_is_served_while_every_worker_is_busy_and_while_paused(world, chat, start):
    world.add("First")
    world.add("Second")
    run = start(f"loopx chat sync > refused; {HOLD}; {DONE}")
    until(lambda: lines(world, "pid") and len(chat.calls) > 1)
    assert "permission_denied" in lines(world, "refused")[0]
    chat.say("!status")
    chat.say("!pause")
    until(lambda: chat.find("Paused"))
    assert chat.find("Working on: First")
    (world.project / "go").touch()
    until(lambda: "waiting" in lines(world, "log")[-1])
    assert (run.poll(), world.used()["turns"]) == (None, 1)
    chat.say("!resume")
    assert world.collect(run)["stopped"] == "goal_closed"
    assert chat.find("The goal is closed")


@only("telegram")
def test_a_pause_from_the_shell_still_ends_the_run(synced, chat):
    chat.say("/pause")
    synced("chat sync")
    synced("goal resume")
    synced("goal pause")
    assert synced("run --agent-cmd true")["stopped"] == "goal_paused"


def test_once_hears_before_its_turn_and_replies_after_it(synced, chat):
    synced("goal pause")
    chat.say("/resume")
    chat.say("Indent with tabs")
    assert synced("run --once --agent-cmd", AGENT)["turns"] == 1
    assert chat.find("Tabs it is")
    chat.say("/pause")
    assert synced("run --once --agent-cmd", AGENT)["stopped"] == "goal_paused"


@only("lark")
def test_work_and_other_channels_go_on_while_the_chat_hangs(world, chat, receiver):
    chat.configure(f'notify_url = "{receiver.url}"')
    world.add("Work")
    world("inbox send Hello")  # whose reply is a notice, due between the turns
    chat.fault = chat.hang
    argv = [sys.executable, "-c", WITHOUT_TIMEOUTS, "run", "--agent-cmd", DONE]
    run = subprocess.Popen(argv, cwd=world.project, stdout=subprocess.PIPE)
    assert world.collect(run)["stopped"] == "goal_closed"
    assert [text.partition(" ")[0] for text in receiver.messages] == ["Reply", "The"]
    chat.fault = lambda call: None
    world("chat sync")
    assert len(chat.all("Reply to")) == len(chat.all("The goal is closed")) == 1
    assert len(receiver.messages) == 2


@only("telegram")
def test_a_sleeping_run_outlasts_an_outage(world, chat, start):
    world.add("Work", "--todo-id work")
    world("gate ask Publish? --blocks work")
    chat.fault = lambda call: chat.error(409, "Conflict: terminated by other getUpdates request")
    run = start(DONE)
    until(lambda: len(chat.calls) > 3)
    chat.fault = lambda call: None
    chat.say("Yes", until(lambda: chat.find("Publish?")).id)
    assert world.collect(run)["stopped"] == "goal_closed"
    assert (
        sum("could not read the chat" in line and "a bot of its own" in line for line in lines(world, "log"))
        == 1
    )


@only("telegram")
def test_two_runs_on_one_goal_and_one_in_another_project(world, chat, start, tmp_path):
    other = World(tmp_path / "other")
    other.now = None
    other("init --objective Translate --goal-id docs")
    for one in (world, other):
        one.add("Work", "--todo-id work")
        one("gate ask Ready? --blocks work")
    runs = [start(DONE, "--agent-id a"), start(DONE, "--agent-id b"), start(DONE, where=other)]
    until(lambda: len(chat.all("Ready?")) == 2)
    for text in ("g: one", "docs: two", "g: three"):
        chat.say(text)
    for question in chat.all("Ready?"):
        chat.say("Yes", question.id)
    assert [world.collect(run)["stopped"] for run in runs] == ["goal_closed"] * 3
    assert (sorted(inbox(world)), inbox(other)) == (["one", "three"], ["two"])
    counts = [len(chat.all(words)) for words in ("Ready?", "Noted", "] Reply to", "The goal is closed")]
    assert counts == [2, 3, 3, 2]


@only("slack")
def test_a_stop_and_a_lost_state_reach_the_chat(synced, chat):
    assert not synced.attempt("run --host claude", PATH="/nonexistent")["ok"]
    assert chat.find("[g] The run stopped")
    synced.journal.write_text("damaged\n")
    assert synced.attempt("run --agent-cmd true").code == "state_damaged"
    assert chat.find("[loopx] The run stopped")
