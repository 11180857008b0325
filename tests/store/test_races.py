"""Real processes competing for one goal, on both stores."""

import os
import random
import signal
import time
from collections import Counter
from itertools import count

import pytest

from loopx.commands import Context
from tests.postgres_server import PostgresServer, why_unavailable
from tests.store.harness import (
    assert_sound,
    checkpoint_often,
    import_todos,
    journal,
    size,
    turn_events,
    until,
)
from tests.world import World


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setenv("LOOPX_LOCK_TIMEOUT", "3m")


@pytest.fixture
def race(start):
    """Runs each line in a process of its own, all let go at once."""

    def race(world, lines):
        gate, opener = os.pipe()
        children = [start(lambda line=line: os.read(gate, 1) and world.attempt(line)) for line in lines]
        os.write(opener, b"x" * len(lines))
        os.close(gate)
        os.close(opener)
        return [child.result() for child in children]

    return race


def test_32_processes_open_exactly_the_5_turns_that_fit(any_world, race):
    any_world("goal set --window-hours 1 --compute 0.09")
    assert any_world("goal show")["goal"]["allowed_slots"] == 5
    import_todos(any_world, 10)
    packets = race(any_world, [f"quota should-run --begin-turn --agent-id a{n}" for n in range(32)])
    running = [packet for packet in packets if packet["should_run"]]
    assert len(running) == len({packet["selected_todo"]["todo_id"] for packet in running}) == 5
    assert Counter(packet["state"] for packet in packets) == {"eligible": 5, "throttled": 27}
    assert len(turn_events(journal(any_world), "turn.begun")) == 5
    assert_sound(any_world)


def test_racing_settles_charge_once(any_world, race):
    any_world.add("Work")
    any_world.ask("--turn-instance-id t")
    line = "settle --turn-instance-id t --outcome done --evidence ok --next-todo More --tokens 7"
    replies = race(any_world, [line] * 12)
    assert all(reply["ok"] and len(reply["receipts"]) == 3 for reply in replies)
    assert any_world.used() == {"turns": 1, "tokens": 7, "cost_usd": 0}
    assert any_world("todo list")["total"] == 1
    assert turn_events(journal(any_world), "turn.spent") == {"t": 1}


def test_of_racing_reports_that_differ_one_binds(any_world, race):
    todo = any_world.add("Work")
    any_world.ask("--turn-instance-id t")
    replies = race(
        any_world, [f"settle --turn-instance-id t --outcome done --evidence e{n}" for n in range(8)]
    )
    (winner,) = (number for number, reply in enumerate(replies) if reply["ok"])
    assert {reply["error"]["code"] for reply in replies if not reply["ok"]} == {"identity_mismatch"}
    assert any_world(f"todo show {todo}")["todo"]["evidence"] == f"e{winner}"
    assert any_world.used()["turns"] == 1


def test_racing_first_commands_make_each_goal_once(any_bare, race):
    replies = race(any_bare, [f"init --objective Ship --goal-id g{n % 4}" for n in range(16)])
    assert all(reply["ok"] for reply in replies), replies
    assert sorted(reply["goal_id"] for reply in replies if reply["created"]) == ["g0", "g1", "g2", "g3"]
    assert any_bare("doctor")["goals"] == 4


def test_a_repeated_add_is_one_todo(any_world, race):
    replies = race(any_world, ["todo add Same"] * 8)
    assert len({reply["todo_id"] for reply in replies}) == sum(reply["added"] for reply in replies) == 1
    assert any_world("todo add First --todo-id mine")["added"]
    assert not any_world("todo add First --todo-id mine")["added"]
    assert any_world.attempt("todo add Other --todo-id mine").code == "conflict"
    assert any_world("todo list")["total"] == 2


def test_16_processes_add_20_todos_each_and_some_are_killed(any_world, start, log, monkeypatch):
    checkpoint_often(monkeypatch, 4000)

    def add(worker):
        for number in range(20):
            log.add("added", text := f"{worker}/{number}", any_world.add(text))
        while worker < 5:  # still writing when the kill comes
            any_world(f"episode note act {worker}")

    children = [start(add, worker) for worker in range(16)]
    for victim in range(5):
        until(lambda victim=victim: len(log.read("added")) >= 30 * (victim + 1))
        children[victim].kill()
    for child in children[5:]:
        child.result()
    acknowledged = dict(log.read("added"))
    stored = [(todo["text"], todo["todo_id"]) for todo in any_world("todo list --limit 400")["todos"]]
    assert len(acknowledged) >= 11 * 20
    assert acknowledged.items() <= set(stored)
    assert len(dict(stored)) == len(set(dict(stored).values())) == len(stored) <= len(acknowledged) + 5
    assert_sound(any_world)


def test_a_stopped_holder_blocks_only_writers_and_needs_no_clean_up(any_world, start, log):
    def hold():
        with Context(cwd=any_world.project, store_url=any_world.env.get("LOOPX_STORE", "")).write():
            log.add("holding")
            os.kill(os.getpid(), signal.SIGSTOP)

    holder = start(hold)
    until(lambda: log.read("holding"))
    refused = any_world.spawn("todo add Work", env={"LOOPX_LOCK_TIMEOUT": "0.2s"})
    assert (refused.status, refused.code) == (4, "busy")
    assert any_world("status")["ok"]
    assert any_world.ask()["should_run"]
    holder.kill()
    assert any_world("todo add Work")["added"]


@pytest.mark.soak
def test_readers_racing_checkpoints_see_one_committed_revision(any_world, start, log, monkeypatch):
    checkpoint_often(monkeypatch)
    rounds, url = size(60, 2000), any_world.env.get("LOOPX_STORE", "")

    def read():
        seen = set()
        log.add("ready")
        while max(seen, default=0) < 1 + 2 * rounds:
            with Context(cwd=any_world.project, store_url=url).read() as tx:
                # Revision 2n + 2 adds todo n, and 2n + 3 completes it.
                revision = tx.ledger.revision
                done, has_open = divmod(revision - 1, 2)
                assert revision >= max(seen, default=0)
                assert (tx.state.totals.done, list(tx.state.todos)) == (done, [f"w{done}"] * has_open)
                assert all(tx.state.todos.find(f"w{n}").status == "done" for n in {0, done // 2} if done)
                assert tx.state.todos.find(f"w{done + 1}") is None
                assert revision % 10 or tx.ledger.derived_problems() == []
            seen.add(revision)
        return len(seen)

    readers = [start(read) for _ in range(2)]
    until(lambda: len(log.read("ready")) == 2)
    for number in range(rounds):
        any_world(f"todo add Work --todo-id w{number}")
        any_world(f"todo complete w{number}")
    seen = sum(reader.result() for reader in readers)
    assert seen > 2
    print(f"\n{2 * rounds} commits; the readers checked {seen} revisions")


def persist(world, log, line):
    """Run a command, again for as long as it says that it is busy."""
    while (reply := world.attempt(line)).status == 4:
        log.add("busy")
        time.sleep(0.2)
    assert reply["ok"], reply
    return reply


def settle(world, log, agent, turn):
    line = f"settle --agent-id {agent} --turn-instance-id {turn} --outcome done --evidence ok --tokens 3"
    log.add("settled", turn, persist(world, log, line)["effect_id"].split(":")[2])


def assert_each_turn_is_charged_once(world, log):
    commits, used = journal(world), world("quota status")
    begun = turn_events(commits, "turn.begun")
    assert set(begun.values()) == {1}
    assert begun == turn_events(commits, "turn.reported") == turn_events(commits, "turn.spent")
    assert used["used"]["turns"] == used["quota"]["spent_slots"] == len(begun)
    assert (used["used"]["tokens"], used["quota"]["reserved_slots"]) == (3 * len(begun), 0)
    done = {
        one["detail"]["turn_instance_id"]: one["subject"] for one in commits if one["event"] == "turn.spent"
    }
    assert len(set(done.values())) == len(done) == world("goal show")["todos"]["done"]
    assert dict(log.read("settled")).items() <= done.items()
    assert {turn for (turn,) in log.read("begun")} <= set(begun)
    assert_sound(world)
    return commits


@pytest.mark.soak
def test_kills_among_16_competing_processes_lose_nothing(any_world, start, log, monkeypatch):
    checkpoint_often(monkeypatch, 8000)
    any_world("goal set --max-turns none --compute 1000")
    import_todos(any_world, 32)  # so that there is always a todo that nobody holds
    kills, chance = size(40, 1000), random.Random(9)

    def recover(agent):
        with Context(cwd=any_world.project, store_url=any_world.env.get("LOOPX_STORE", "")).write() as tx:
            turn = tx.state.turn_of(agent)
        if turn:
            log.add("recovered", len(turn.steps))
            settle(any_world, log, agent, turn.turn_instance_id)

    def work(agent, life):
        recover(agent)
        for number in count():
            log.add("added", any_world.add(name := f"{agent}-{life}-{number}"), name)
            assert any_world.ask(f"--agent-id {agent} --turn-instance-id {name}")["should_run"]
            log.add("begun", name)
            settle(any_world, log, agent, name)

    workers = [start(work, f"a{number}", "first") for number in range(16)]
    for life in range(kills):
        before, victim = log.size, chance.randrange(16)
        until(lambda before=before: log.size > before + 60, 0.001)
        time.sleep(chance.random() / 200)
        assert workers[victim].kill() is None
        workers[victim] = start(work, f"a{victim}", life)
    for worker in workers:
        worker.kill()
    for number in range(16):
        recover(f"a{number}")
    commits = assert_each_turn_is_charged_once(any_world, log)
    added = [
        (one["subject"], one["put"]["todo"][one["subject"]]["text"])
        for one in commits[3:]
        if one["event"] == "todo.added"
    ]
    assert len(dict(added)) == len(added)
    assert dict(log.read("added")).items() <= set(added)
    cut = Counter(steps for (steps,) in log.read("recovered"))
    assert cut
    print(
        f"\n{kills} kills, {len(commits)} commits, {any_world.used()['turns']} turns; "
        f"recovered {cut[0]} open turns and {cut[2]} that were written back but not spent"
    )


@pytest.mark.soak
@pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable()))
def test_workers_that_share_no_directory_drain_a_goal_across_server_crashes(tmp_path, start, log):
    workers, todos, crashes = size((8, 60, 2), (32, 1000, 5))

    def machine(name):
        world = World(tmp_path / name)
        world.now, world.env = None, {"LOOPX_STORE": url}
        return world

    def work(agent):
        world = machine(agent)
        for number in count():
            turn = f"{agent}-{number}"
            packet = persist(world, log, f"quota should-run --agent-id {agent} --turn-instance-id {turn}")
            if not packet["should_run"]:
                return list(map(str, world.files()))
            log.add("begun", turn)
            settle(world, log, agent, turn)
        return None

    with PostgresServer() as server:
        url = server.new_database()
        owner = machine("owner")
        owner(f"init --objective Drain --goal-id g --max-turns {todos} --compute 1000")
        import_todos(owner, todos)
        began = time.monotonic()
        children = [start(work, f"a{number}") for number in range(workers)]
        for crash in range(1, crashes + 1):
            until(lambda crash=crash: len(log.read("settled")) >= todos * crash // (crashes + 2), 0.02)
            server.restart()
        assert [child.result() for child in children] == [[]] * workers
        seconds = time.monotonic() - began
        assert_each_turn_is_charged_once(owner, log)
        assert owner("goal show")["todos"] == {"open": 0, "done": todos, "cancelled": 0}
        assert len(log.read("settled")) == todos
        assert "automatic recovery in progress" in server.log
    retries = len(log.read("busy"))
    assert retries
    print(f"\n{workers} workers, {todos} todos, {crashes} crashes, {retries} retries, {seconds:.0f} s")
