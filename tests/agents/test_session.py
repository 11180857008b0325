"""Sessions of stand-in agents written in shell: limits, stopping, bounds, and a driver that is killed."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from loopx.agents import catalog, transcript
from loopx.agents.events import Said, SessionUsage
from loopx.agents.session import Watcher, recover, remove, run_session
from loopx.system import process, process_tree
from tests.agents import streams
from tests.agents.support import Keeping, launch_in, of_kind
from tests.hosts.support import HOLD, is_alive, posix_only, until
from tests.world import ROOT

pytestmark = posix_only
SECRET = "correct-horse-battery"
DAEMON = "setsid sh -c 'echo $$ > daemon.new; mv daemon.new daemon; exec sleep 300' &"
DRIVER = """
import fcntl, json, pathlib, resource, sys
from loopx.agents import catalog
from loopx.agents.session import Watcher, run_session
from loopx.system import secrets
from tests.agents.support import launch_in

folder, name, changes = pathlib.Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
secrets.remember("CHAT_TOKEN", "from-the-settings")
lock = open(folder / "lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
launch = launch_in(folder, lock_descriptor=lock.fileno(), **changes)
result = run_session(catalog.load(name), launch, str(folder / "transcript"), Watcher())
peak = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")]
print(result.ending, *peak)
"""


class Bench:
    def __init__(self, folder):
        self.folder, self.project, self.transcript = folder, folder / "project", str(folder / "transcript")
        self.launch = launch_in(folder)

    def pose_as(self, name, script):
        program = self.folder / "shim" / name
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    def run(self, script, watcher=None, name="command", **changes):
        self.pose_as(name, script)
        launch = self.launch._replace(command=script, **changes)
        return run_session(catalog.load(name), launch, self.transcript, watcher or Watcher())

    def drive(self, script, name="command", **changes):
        """In a driver process of its own."""
        self.pose_as(name, script)
        words = [sys.executable, "-c", DRIVER, self.folder, name, json.dumps({"command": script, **changes})]
        environment = {**os.environ, "MY_API_KEY": SECRET}
        return subprocess.Popen(words, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)

    def pid(self, name="pid"):
        until((self.project / name).exists)
        return int((self.project / name).read_text())

    def is_locked(self):
        with open(self.folder / "lock") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def recovered(self):
        until(lambda: not self.is_locked())
        return recover(self.transcript)

    def events(self):
        return [entry.event for entry in transcript.read(self.transcript)]

    def on_disk(self):
        return b"".join(path.read_bytes() for path in self.folder.rglob("*") if path.is_file())


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(process_tree, "GRACE_SECONDS", 0.5)
    yield Bench(tmp_path)
    (tmp_path / "project/go").touch()


def kill(driver):
    driver.kill()
    driver.communicate()


def test_a_command_gets_the_prompt_the_shim_and_its_arguments_as_text(bench):
    watcher, prompt = Keeping(), "é $HOME `x`\n" * 20_000
    result = bench.run("cat > prompt; loopx", watcher, prompt=prompt, extra=["settle", "$(a b)"])
    assert (bench.project / "prompt").read_text() == prompt
    assert (bench.folder / "exchange/requests").read_text() == "settle $(a b)\n"
    assert result[:4] == ("exited", 0, "", "the shim answered settle")
    assert (result.usage, result.error, result.worked) == (SessionUsage(None, None), None, True)
    assert bench.events() == watcher.events == [Said("the shim answered settle")]
    assert recover(bench.transcript) == result
    assert {path.stat().st_mode & 0o077 for path in bench.folder.glob("transcript*")} == {0}
    remove(bench.transcript)
    assert (list(bench.folder.glob("transcript*")), recover(bench.transcript)) == ([], None)


@pytest.mark.parametrize(
    ("name", "script", "kind", "worked"),
    [
        ("command", "echo rate limit; exit 3", "crash", True),
        ("command", "no-such-program", "setup", False),
        ("claude", "exit 1", "crash", False),
        ("claude", "echo 'no API key'; kill -SEGV $$", "crash", False),
        ("codex", "echo 'Usage: codex exec [OPTIONS]' >&2; exit 2", "setup", False),
        ("gemini", "exit 41", "login", False),
        ("acp", "echo hello", "setup", False),
    ],
)
def test_an_exit_without_an_explanation(bench, name, script, kind, worked):
    result = bench.run(script, name=name)
    assert (result.error.kind, result.worked, bench.events()[-1]) == (kind, worked, result.error)


@pytest.mark.parametrize("fault", [{"environment": {"PATH": ""}}, {"cwd": "/no/such"}, {"model": "a\0b"}])
def test_what_cannot_start_says_why_and_leaks_nothing(bench, fault):
    if "environment" not in fault:
        bench.pose_as("claude", "true")
    before = psutil.Process().num_fds(), psutil.Process().children()
    result = run_session(catalog.load("claude"), bench.launch._replace(**fault), bench.transcript, Watcher())
    assert (result.ending, result.error.remedy, result.worked) == ("not_started", "owner", False)
    assert ("npm install" in result.error.fix) == ("environment" in fault)
    assert recover(bench.transcript) is None
    assert (psutil.Process().num_fds(), psutil.Process().children()) == before


def test_sessions_leave_no_descriptor_or_child(bench):
    me = psutil.Process()
    descriptors, children = me.num_fds(), me.children()
    for name in ("command", "acp") * 5:
        bench.run("echo hello", name=name)
    until(lambda: me.num_fds() <= descriptors)
    assert me.children() == children


def test_the_time_limit_holds_for_a_talker_and_the_idle_limit_for_a_silent_one(bench):
    assert bench.run("yes", time_limit=0.3, idle_limit=60).ending == "time_limit"
    assert bench.run(f"echo once; {HOLD}", idle_limit=0.2)[:2] == ("idle_limit", None)


def test_no_time_counts_while_loopx_is_busy(bench):
    result = bench.run("sleep 0.5", Keeping(busy_when=lambda: True), time_limit=0.1, idle_limit=0.1)
    assert result[:2] == ("exited", 0)


def test_stopping_gives_the_whole_tree_a_grace_and_then_no_choice(bench, monkeypatch):
    monkeypatch.setattr(process_tree, "GRACE_SECONDS", 2)
    (bench.project / "polite").write_text(f"trap 'sleep 0.1; echo goodbye; exit' TERM; {HOLD}")
    stubborn = f"(trap '' TERM; {DAEMON}); until [ -e daemon ]; do sleep 0.01; done"
    result = bench.run(f"{stubborn}; sh polite; true", Keeping((bench.project / "pid").exists))
    assert (result.ending, result.stop_reason) == ("stopped", "asked to")
    assert "goodbye" in "".join(event.text for event in bench.events())
    assert (is_alive(bench.pid()), is_alive(bench.pid("daemon"))) == (False, False)


LEFT_BEHIND = [
    "sleep 300 & echo $! > daemon",
    "setsid sleep 300 & echo $! > daemon",
    "env -i sleep 300 & echo $! > daemon",
    f"({DAEMON}); until [ -e daemon ]; do sleep 0.01; done",
]


@pytest.mark.parametrize("script", LEFT_BEHIND)
@pytest.mark.parametrize("by", ["agent", "check"])
def test_what_is_left_behind_is_ended(bench, script, by):
    finished = bench.run(script) if by == "agent" else process.shell(script, str(bench.project), 60)
    assert (finished.exit_code, is_alive(bench.pid("daemon"))) == (0, False)


def test_a_child_without_session_or_variables_is_known_by_its_parent(bench):
    script = f"env -i setsid sleep 300 & echo $! > daemon; {HOLD}"
    bench.run(script, Keeping((bench.project / "pid").exists))
    assert not is_alive(bench.pid("daemon"))


def test_nobody_elses_process_is_ended(bench, tmp_path):
    other = Bench(tmp_path / "other")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(bench.run, f"{DAEMON} {HOLD}")
        bench.pid()
        second = pool.submit(other.run, f"{DAEMON} {HOLD}")
        with subprocess.Popen(["sleep", "300"], cwd=bench.project, start_new_session=True) as stranger:
            pids = [bench.pid("daemon"), other.pid("daemon"), other.pid(), stranger.pid]
            (bench.project / "go").touch()
            first.result()
            alive = [is_alive(pid) for pid in pids]
            stranger.kill()
        (other.project / "go").touch()
    assert (alive, second.result().exit_code) == ([False, True, True, True], 0)


def test_a_watcher_that_fails_leaves_no_agent(bench):
    with pytest.raises(ZeroDivisionError):
        bench.run(HOLD, Keeping(lambda: (bench.project / "pid").exists() and 1 / 0))
    assert not is_alive(bench.pid())


def test_an_interrupt_ends_the_agent_and_keeps_its_usage(bench):
    driver = bench.drive(f"{streams.echo(streams.claude_message('a', 500))}; {HOLD}", "claude")
    pid = bench.pid()
    until(lambda: bench.events())
    driver.send_signal(signal.SIGTERM)
    assert driver.communicate()[0].split()[0] == "interrupted"
    assert (is_alive(pid), bench.recovered().usage.tokens) == (False, 500)


@pytest.mark.soak
@pytest.mark.parametrize("name", ["command", "claude"])
@pytest.mark.parametrize("flood", ["yes", "tr '\\0' x < /dev/zero"], ids=["lines", "one line"])
def test_a_flood_is_bounded_in_memory_and_on_disk(bench, name, flood):
    size = 2_000_000_000 if os.environ.get("LOOPX_TEST_SOAK") == "1" else 160_000_000
    script = f"echo the beginning; {flood} | head -c {size}; echo; echo the end"
    ending, peak_kb = bench.drive(script, name, time_limit=900).communicate()[0].split()
    assert (ending, int(peak_kb) < 100_000) == ("exited", True)
    events = bench.events()
    assert (events[0].text.startswith("the beginning"), events[-1].text.endswith("the end")) == (True, True)
    assert len(bench.on_disk()) < 5_000_000


def test_an_orphan_keeps_its_lock_and_its_result_is_recovered(bench):
    before = streams.echo(streams.claude_message("a", 500))
    after = streams.echo(streams.claude_result(tokens=900, cost=0.25))
    noise = "yes | head -c 30000000; echo $MY_API_KEY from-the-$(echo settings)"
    driver = bench.drive(f"{before}; {DAEMON} {HOLD}; {noise}; {after}", "claude")
    pid, daemon = bench.pid(), bench.pid("daemon")
    kill(driver)
    time.sleep(0.3)
    assert (is_alive(pid), bench.is_locked()) == (True, True)
    (bench.project / "go").touch()
    result = bench.recovered()
    assert (result.ending, result.usage, result.worked) == ("exited", SessionUsage(900, 0.25), True)
    assert (is_alive(daemon), recover(bench.transcript)) == (False, result)
    disk = bench.on_disk()
    assert (b"$MY_API_KEY $CHAT_TOKEN" in disk, SECRET.encode() in disk) == (True, False)
    assert len(disk) < 5_000_000


@pytest.mark.parametrize("limit", ["time_limit", "idle_limit", "cost_limit"])
def test_an_orphan_keeps_its_limits(bench, limit):
    dear = streams.echo(streams.claude_message("a", 900_000))
    driver = bench.drive(f"kill -9 $PPID; sleep 0.2; {dear}; {HOLD}", "claude", **{limit: 1})
    driver.communicate()
    assert (bench.recovered().ending, is_alive(bench.pid())) == (limit, False)


def test_when_everything_dies_the_usage_so_far_is_recovered(bench):
    driver = bench.drive(f"{streams.echo(streams.claude_message('a', 500))}; {HOLD}", "claude", cost_limit=9)
    bench.pid()
    until(lambda: b"[500, " in (bench.folder / "transcript.state").read_bytes())
    driver.send_signal(signal.SIGSTOP)
    for one in [*psutil.Process(driver.pid).children(), driver]:
        one.kill()
    driver.communicate()
    result = bench.recovered()
    assert (result.ending, result.usage, result.worked) == ("lost", SessionUsage(500, 0.002, True), True)
    (bench.folder / "transcript.state").write_bytes(b"")  # as a power cut may leave it
    assert recover(bench.transcript).usage.tokens == 500


def test_an_orphaned_two_way_agent_still_gets_its_answers(bench):
    script = f"""
        read -r _; {streams.echo({"id": 1, "result": {"protocolVersion": 1}})}
        read -r _; {streams.echo({"id": 2, "result": {"sessionId": "s"}})}
        read -r _; {HOLD}
        {streams.echo(streams.acp_permission("pytest -k x"))}
        read -r answer; echo "$answer" > answer
        {streams.echo(streams.acp_end(tokens=77))}; sleep 300"""
    driver = bench.drive(script, "acp", allowed=["pytest"])
    bench.pid()
    kill(driver)
    (bench.project / "go").touch()
    result = bench.recovered()
    assert (result.ending, result.error, result.usage.tokens) == ("exited", None, 77)
    assert json.loads((bench.project / "answer").read_text())["result"]["outcome"]["optionId"] == "yes"
    assert of_kind(SessionUsage, bench.events())[-1].tokens == 77


def test_without_process_groups_a_session_still_runs_and_stops(bench, monkeypatch):
    monkeypatch.delattr(os, "killpg")
    assert bench.run("cat").last_words == "Do the job."
    assert bench.run("echo $$ > pid; exec sleep 300", time_limit=0.3).ending == "time_limit"
    until(lambda: not is_alive(bench.pid()))
