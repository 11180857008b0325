"""No goal stops in silence, and no notice is lost, cut or repeated."""

import re
import signal

import pytest
from apprise.plugins.custom_json import NotifyJSON

from tests.callers import Agent
from tests.hosts.support import pid_in, until
from tests.receiver import receiving
from tests.safety.support import DONE, needs, tick

FAR_OFF = "2072-01-01T00:00:00Z"


def told(receiver):
    return "\n".join(receiver.messages)


@pytest.fixture
def short_messages(receiver, monkeypatch):
    """The service takes 2,000 characters, as Discord does, and apprise knows it."""
    receiver.longest = 2000
    monkeypatch.setattr(NotifyJSON, "body_maxlen", 2000)


@pytest.mark.parametrize(
    ("work", "lines"),
    [
        ("todo add Work", [f"settle --outcome rate-limited --retry-at {FAR_OFF}"]),
        ("todo add Work", [f"settle --outcome blocked --retry-at {FAR_OFF}"]),
        ("todo add Work", [f"todo update todo-1 --not-before {FAR_OFF}", "settle --outcome cancelled"]),
        ("todo add Work", [f"quota cooldown --until {FAR_OFF}", "settle --outcome cancelled"]),
        ("todo add Work", [f"todo add Later --not-before {FAR_OFF}", "settle --outcome done"]),
        ("inbox send Hello", [f"settle --outcome blocked --retry-at {FAR_OFF}"]),
        ("monitor add CI", [f"settle --outcome blocked --retry-at {FAR_OFF}"]),
        ("status", [f"settle --outcome blocked --retry-at {FAR_OFF}"]),
    ],
)
def test_a_wait_of_over_a_day_is_told_and_the_owner_can_end_it(world, receiver, work, lines):
    world(work)
    agent = Agent(world)
    agent.begin()
    for line in lines:
        agent(line)
    packet = world.ask()
    assert not packet["should_run"]
    world(packet.step("notify")["command"])
    [notice] = needs(world)
    assert "2072" in notice["text"]
    assert notice["command"] in told(receiver)
    world(notice["command"])
    assert (world.ask()["should_run"], needs(world)) == (True, [])


def test_short_waits_that_add_up_to_over_a_day_are_told(world):
    world.add("Work")
    counts = []
    for _ in range(3):
        world.turn("rate-limited", f"--retry-at {world.later(hours=10)}")
        counts.append(len(needs(world)))
        world.wait(hours=10)
    assert counts == [0, 0, 1]


def test_a_long_wait_for_the_only_host_that_is_left_is_told(world):
    world.add("Work")
    world.begin("--host claude --host codex")
    world(f"settle --outcome rate-limited --retry-at {FAR_OFF}")
    assert world.begin("--host claude")["reason_code"] == "quota_wait"
    assert ["2072" in notice["text"] for notice in needs(world)] == [True]


def test_a_long_wait_for_the_window_is_told(world):
    world("goal set --window-hours 168 --compute 0.01")
    world.add("Work")
    world.begin("--slots 100")
    world("settle --outcome progress --evidence some")
    [notice] = needs(world)
    world(notice["command"])
    assert (world.ask()["should_run"], needs(world)) == (True, [])


def test_a_wait_that_the_owner_set_needs_no_notice(world):
    world.add("Work", f"--not-before {FAR_OFF}")
    world("quota cooldown --until", FAR_OFF)
    assert needs(world) == []


@pytest.mark.parametrize("line", ["goal pause", "goal set --compute 0", "goal set --max-turns 0"])
def test_an_agent_that_stops_the_goal_is_reported(world, receiver, line):
    Agent(world)(line)
    assert len(needs(world)) == 1
    world("notify")
    assert "Agent default" in told(receiver)


@pytest.mark.parametrize("count", [26, 130])
def test_each_of_many_notices_is_sent_once(world, receiver, short_messages, count):
    for number in range(count):
        world("gate ask", f"Question number {number}?")
    assert [world("notify")["delivered"] for _ in range(2)] == [count, 0]
    assert re.findall(r"Question number (\d+)\?", told(receiver)) == [str(number) for number in range(count)]


def test_the_owner_hears_how_many_more_todos_wait_alike(world, receiver):
    for number in range(70):
        world.add(f"Deploy {number}", "--required-capability credentials")
    world("notify"), world("notify")
    assert told(receiver).count("needs credentials") == 50
    assert told(receiver).count("20 more") == 1


@pytest.mark.parametrize("filling", ["word ", "🙂", " ", "\n"])
def test_a_long_notice_arrives_whole(world, receiver, short_messages, filling):
    question = f"Start{filling * 3000}end?"
    world("gate ask", question)
    world("notify")
    assert "".join(question.split()) in "".join(told(receiver).split())
    assert "gate answer gate-1" in told(receiver)


def test_a_failure_in_mid_notice_goes_on_from_there(world, receiver, short_messages, monkeypatch):
    world("gate ask", "".join(f"<{number}>" for number in range(1000)))
    send = NotifyJSON.send
    with monkeypatch.context() as failing:
        failing.setattr(NotifyJSON, "send", lambda *a, **k: len(receiver.messages) < 2 and send(*a, **k))
        assert world.attempt("notify").code == "delivery_failed"
    world("notify")
    assert re.findall(r"<(\d+)>", "".join(receiver.messages)) == [str(number) for number in range(1000)]


def test_a_failing_url_causes_no_repeats_on_the_other(world, receiver):
    with receiving() as broken:
        broken.status = 500
        world.env["LOOPX_NOTIFY_URL"] = f"{broken.url} {receiver.url}"
        for question in ("First?", "Second?"):
            world("gate ask", question)
            assert [world.attempt("notify").code for _ in range(2)] == ["delivery_failed"] * 2
        broken.status = 200
        world("notify")
        for service in (receiver, broken):
            assert re.findall(r"\w+\?", told(service)) == ["First?", "Second?"]


def test_a_misspelt_url_does_not_silence_the_other(world, receiver):
    world.env["LOOPX_NOTIFY_URL"] = f"nonsense://topic {receiver.url}"
    world("gate ask Publish?")
    assert [world.attempt("notify").code for _ in range(2)] == ["delivery_failed"] * 2
    assert told(receiver).count("Publish?") == 1


def test_processes_that_notify_at_once_send_once(world, receiver):
    world("gate ask Publish?")
    for process in [world.popen("notify") for _ in range(3)]:
        assert world.collect(process)["ok"]
    assert len(receiver.messages) == 1


def test_what_cron_could_only_log_can_still_be_found(world):
    world("inbox send 'How is it going?'")
    world.add("Work")
    tick(world, "loopx settle --outcome done --evidence 'Half way there'")
    tick(world, "loopx settle --outcome blocked --question 'Which port?'")
    tick(world, DONE)
    for text in (world.text("status"), world.text("notify")):
        assert "Half way there" in text
        assert "Which port?" in text
    assert world("notify")["delivered"] == 0


def test_a_run_that_cannot_start_its_agent_tells_once_until_that_is_mended(world, receiver):
    world.add("First"), world.add("Second")
    for _ in range(2):
        assert not tick(world, "no-such-agent")["ok"]
    [notice] = needs(world)
    assert (notice["kind"], len(receiver.messages)) == ("stopped", 1)
    assert notice["text"] in told(receiver)
    assert tick(world, DONE)["ok"]
    assert needs(world) == []


def test_a_run_without_its_host_tells(world, receiver, tmp_path):
    world.add("Work")
    assert world.attempt("run --once --host codex", PATH=str(tmp_path / "empty")).code == "host_not_found"
    assert ["codex" in notice["text"] for notice in needs(world)] == [True]
    assert "codex" in told(receiver)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_run_that_was_killed_shows_under_what_needs_the_owner(world, number):
    world.add("Work")
    run = world.popen("run --agent-cmd", "echo $$ > new; mv new pid; until [ -e go ]; do sleep 0.05; done")
    try:
        pid_in(world)
        assert needs(world) == []
        run.send_signal(number)
        run.wait(60)
        assert [notice["kind"] for notice in until(lambda: needs(world), 10)] == ["stopped"]
    finally:
        (world.project / "go").touch()
        run.kill()
        run.stdout.close()


def test_word_of_a_damaged_state_is_sent_whole(world, receiver, monkeypatch):
    receiver.longest = 160
    monkeypatch.setattr(NotifyJSON, "body_maxlen", 160)
    world.add("Work")
    world.journal.write_bytes(world.journal.read_bytes().splitlines(keepends=True)[0])
    error = tick(world, DONE)["error"]
    assert "".join(error["hint"].split()) in "".join(told(receiver).split())
