"""What is particular to PostgreSQL, against a real server."""

import select
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from loopx.commands import Context
from loopx.store import codec
from tests.postgres_server import PostgresServer, sql
from tests.store.harness import (
    Child,
    assert_sound,
    checkpoint_often,
    forget,
    journal,
    play_turns,
    report,
    turn_events,
    until,
)

ASLEEP = """SELECT query_start FROM pg_stat_activity WHERE application_name = 'waiter'
    AND datname = current_database() AND state = 'idle' AND query LIKE '%checkpoint_revision%'"""


@pytest.fixture
def fleet(bare, database):
    bare.env["LOOPX_STORE"] = database
    bare("init --objective Ship --goal-id g")
    return bare


class Proxy:
    """Relays to the test's server, and cuts the connection at the nth COMMIT, before or after it arrives."""

    def __init__(self, url, commit, *, delivered):
        self._port, self._left, self._delivered = urlsplit(url).port, commit, delivered
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self._is_open, self._thread = True, threading.Thread(target=self._serve)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_open = False
        self._thread.join()
        self._listener.close()

    def _serve(self):
        peers = {}
        while self._is_open:
            for source in select.select([self._listener, *peers], [], [], 0.02)[0]:
                if source is self._listener:
                    client, server = source.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                    peers |= {client: server, server: client}
                elif source in peers and not self._relay(source, peers[source]):
                    peers.pop(peers[source]).close()
                    peers.pop(source).close()
        for end in peers:
            end.close()

    def _relay(self, source, target):
        with suppress(OSError):
            data = source.recv(1 << 16)
            self._left -= (is_commit := b"COMMIT\0" in data and source.getpeername()[1] != self._port)
            if not (is_commit and self._left == 0):
                target.sendall(data)
                return bool(data)
            if self._delivered:
                target.sendall(data)
                target.recv(1 << 16)
        return False


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("commit", [1, 2])
def test_a_connection_lost_around_a_settlements_commit_costs_one_charge(fleet, database, commit, delivered):
    fleet.add("Work")
    fleet.ask("--turn-instance-id t0")
    with Proxy(database, commit, delivered=delivered) as proxy:
        lost = fleet.attempt(report(0), LOOPX_STORE=proxy.url)
        assert (lost.status, lost.code) == (4, "busy")
        assert len(journal(fleet)) == 3 + commit - (not delivered)
        retry = fleet(report(0), LOOPX_STORE=proxy.url)
    assert len(retry["receipts"]) == 3
    assert retry["replayed"] == (commit == 2 and delivered)
    assert fleet.used() == {"turns": 1, "tokens": 10, "cost_usd": 0}
    assert turn_events(journal(fleet), "turn.spent") == {"t0": 1}
    assert_sound(fleet)


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("line", ["todo add Work", "quota should-run --turn-instance-id t", "goal create h"])
def test_any_command_that_loses_its_connection_can_be_repeated(fleet, database, line, delivered):
    count = "SELECT count(*) FROM loopx_journal"
    with Proxy(database, 1, delivered=delivered) as proxy:
        assert fleet.attempt(line, LOOPX_STORE=proxy.url).status == 4
        assert sql(database, count) == [(1 + delivered,)]
        fleet(line, LOOPX_STORE=proxy.url)
    assert sql(database, count) == [(2,)]


def test_the_tables_are_made_once_under_a_race(bare, database, start):
    import psycopg

    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with psycopg.connect(database) as other:
        other.execute("CREATE TABLE loopx_format ()")  # never committed: it only lines them all up
        env = {"LOOPX_STORE": database, "LOOPX_LOCK_TIMEOUT": "3m"}
        children = [start(lambda: bare("goal list", **env)) for _ in range(16)]
        until(lambda: len(sql(database, waiting)) == 16, 0.02)
        other.rollback()
    assert [child.result()["total"] for child in children] == [0] * 16
    assert sql(database, "SELECT format FROM loopx_format") == [(codec.FORMAT,)]


def test_a_newer_format_is_refused_and_nothing_is_touched(fleet, database):
    sql(database, "UPDATE loopx_format SET format = format + 1")
    before = sql(database, "SELECT * FROM loopx_goals, loopx_format")
    for line in ("status", "todo add Work", "goal create Other", "doctor --repair"):
        reply = fleet.attempt(line)
        assert (reply.status, reply.code) == (5, "state_newer")
    assert sql(database, "SELECT * FROM loopx_goals, loopx_format") == before


def test_a_host_with_a_wrong_clock_goes_by_the_databases(fleet, database, monkeypatch):
    fleet.now, now = None, "SELECT extract(epoch FROM clock_timestamp())::float8"
    fleet("goal create Live --goal-id live")
    fleet.env["LOOPX_GOAL_ID"] = "live"
    fleet.add("Work")
    ((earliest,),) = sql(database, now)
    expires = datetime.fromisoformat(fleet.begin("--agent-id one --ttl 1h")["turn"]["expires_at"])
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 7200)
    assert not fleet.begin("--agent-id two")["should_run"]
    ((latest,),) = sql(database, now)
    assert earliest - 0.01 <= expires.timestamp() - 3600 <= journal(fleet, "live")[-1]["at"] <= latest + 0.01


def test_a_waiter_sleeps_until_it_is_notified(fleet, database):
    store = Context(store_url=f"{database}?application_name=waiter").store
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(store.wait, "g", 1, 120)
        since = until(lambda: sql(database, ASLEEP))
        time.sleep(0.3)
        still = sql(database, ASLEEP)
        fleet.add("Work")
        assert waiting.result(60)
    assert still == since  # it did not poll


def test_the_password_appears_nowhere(fleet, database, postgres_server):
    password, said = postgres_server.password, []
    fleet.add("Work", "--verify 'echo $LOOPX_STORE'")
    lines = ["init --objective Ship --goal-id g", "quota should-run --begin-turn", "settle --outcome done"]
    lines += ["status", "evidence", "doctor --repair", "export --force", "goal show --goal-id none"]
    for line in [*lines, "heartbeat-prompt", "install claude"]:
        said += [fleet.raw(line)[0], fleet.text(line)]
    refusals = {
        database.replace(password, f"{password}x"): "storage_error",
        f"{database}_missing": "storage_error",
        f"{database}?sslmode=require": "storage_error",
        f"{database}?sslmode={password}": "storage_error",
        f"{database}?connect_timeout={password}": "usage",
        f"{database}?{password}=1": "usage",
        database.replace(password, f"{password}%zz"): "usage",
        database.replace(password, f"{password}%ff"): "usage",
        database.replace(password, f"{password}\udcff"): "usage",
        database.replace("postgresql:", "mysql:"): "usage",
    }
    for url, code in refusals.items():
        said.append(str(reply := fleet.attempt("status", LOOPX_STORE=url)))
        assert reply.code == code, url
    said += [str(fleet.files()), str(sql(database, "SELECT * FROM loopx_journal, loopx_goals"))]
    assert "$LOOPX_STORE" in str(fleet("evidence"))
    assert password not in "".join(said)


@pytest.mark.parametrize("password", ["first@second", "first/second"])
def test_an_unescaped_password_is_never_taken_for_a_host(bare, postgres_server, monkeypatch, password):
    monkeypatch.setattr("psycopg.connect", lambda **_: pytest.fail("it tried to connect"))
    reply = bare.attempt("status", LOOPX_STORE=f"postgresql://loopx:{password}@127.0.0.1/none")
    assert (reply.status, "percent-encode" in reply["error"]["hint"]) == (2, True)


def test_an_unreachable_server_is_busy_and_files_are_never_used_instead(world, postgres_server):
    before = world.files()
    with socket.socket() as reserved:  # ours, and never listening
        reserved.bind(("127.0.0.1", 0))
        url = f"postgresql://loopx:hidden-word@127.0.0.1:{reserved.getsockname()[1]}/none"
        for line in ("status", "todo add Work", "init --objective Other"):
            reply = world.attempt(line, LOOPX_STORE=url)
            assert (reply.status, "hidden-word" in str(reply)) == (4, False)
    assert world.files() == before


def test_a_server_that_never_answers_is_given_up_on(bare, postgres_server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://loopx@127.0.0.1:{silent.getsockname()[1]}/none?connect_timeout=2"
        assert bare.spawn("status", env={"LOOPX_STORE": url}).status == 4


def test_nul_and_other_odd_text_is_kept(any_world):
    text = "a\0b \\u0000 %s %(goal)s '; -- \U0001f600"
    todo = any_world.add(text)
    any_world("episode note act", text)
    any_world("memory record --outcome 1", text, text)
    any_world.begin()
    any_world("settle --outcome done --evidence", text)
    any_world("doctor --repair")
    shown = any_world.spawn(f"todo show {todo}")["todo"]
    assert (shown["text"], shown["evidence"]) == (text, text)


def test_a_latin1_database_that_syncs_lazily_and_serialises_is_used_safely(bare, postgres_server):
    for statement in (
        "CREATE DATABASE odd ENCODING 'LATIN1' TEMPLATE template0",
        "ALTER DATABASE odd SET synchronous_commit = off",
        "ALTER DATABASE odd SET default_transaction_isolation = 'serializable'",
    ):
        sql(postgres_server.url(), statement)
    url = bare.env["LOOPX_STORE"] = postgres_server.url("odd")
    bare("init --objective 中文 --goal-id g")
    assert bare.spawn("goal show")["goal"]["objective"] == "中文"
    with Context(store_url=url).write() as tx:
        query = "SELECT current_setting('synchronous_commit'), current_setting('transaction_isolation')"
        assert tx.ledger.connection.execute(query).fetchall() == [("on", "read committed")]


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_of_any_encoding_works(bare, postgres_server, encoding):
    sql(postgres_server.url(), f"CREATE DATABASE in_{encoding} ENCODING '{encoding}' TEMPLATE template0")
    bare.env["LOOPX_STORE"] = postgres_server.url(f"in_{encoding.lower()}")
    bare("init --objective '中文 é' --goal-id g")
    play_turns(bare, 2)
    bare("doctor --repair")
    assert bare.spawn("goal show")["goal"]["objective"] == "中文 é"
    assert bare(report(0))["replayed"]
    assert_sound(bare)


@pytest.mark.parametrize("is_long_lived", [False, True])
@pytest.mark.parametrize(
    "loss",
    [
        "DELETE FROM loopx_archive",
        "DELETE FROM loopx_archive WHERE key = 'turn/t0'",
        "DELETE FROM loopx_archive WHERE revision = (SELECT max(revision) FROM loopx_archive)",
        "UPDATE loopx_archive SET revision = 2 WHERE key = 'turn/t1'",
    ],
)
def test_a_record_that_the_index_has_lost_is_still_found(fleet, database, loss, is_long_lived):
    play_turns(fleet, 2)
    fleet("quota void --turn-instance-id t0")  # archives that turn a second time
    fleet.add("Open")
    questions = [f"quota should-run --turn-instance-id t{number}" for number in (0, 1)]
    questions += [report(1), "quota void --turn-instance-id t0", "todo show w0", "quota status"]
    right = [fleet(line) for line in questions]
    sql(database, loss)
    if not is_long_lived:
        forget()
    assert [fleet(line) for line in questions] == right


def test_a_sound_index_is_used_without_reading_the_journal(fleet, monkeypatch):
    checkpoint_often(monkeypatch, 3000)
    play_turns(fleet, 20)
    read, unseal = [], codec.unseal
    monkeypatch.setattr(codec, "unseal", lambda line: read.append(line) or unseal(line))
    forget()
    assert fleet(report(3))["replayed"]
    assert fleet.attempt(report(20)).code == "turn_not_found"
    assert len(read) < 15  # of 81 commits


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_journal_without_its_last_rows_is_refused_by_any_process(fleet, database, is_checkpointed):
    play_turns(fleet, 1)
    if is_checkpointed:
        fleet("doctor --repair")
    sql(database, "DELETE FROM loopx_journal WHERE revision = 5")
    assert fleet.attempt("todo add More").code == fleet.spawn("status").code == "state_damaged"


def test_a_long_lived_process_notices_a_row_lost_from_what_it_has_read(fleet, database):
    play_turns(fleet, 1)
    sql(database, "DELETE FROM loopx_journal WHERE revision = 3")
    assert fleet.attempt("todo add More").code == "state_damaged"


def test_a_long_lived_process_notices_a_database_put_back_to_an_earlier_day(fleet, database):
    sql(database, "CREATE TABLE saved AS SELECT * FROM loopx_goals")
    fleet.add("Lost with the old server")
    sql(database, "DELETE FROM loopx_journal WHERE revision > 1; DELETE FROM loopx_goals")
    sql(database, "INSERT INTO loopx_goals SELECT * FROM saved")
    for name in ("one", "two"):
        fleet.spawn(f"todo add {name} --todo-id {name}")
    assert [todo["text"] for todo in fleet("todo list")["todos"]] == ["one", "two"]


def test_a_forked_child_uses_connections_of_its_own(fleet, database):
    def backend():
        with Context(store_url=database).read() as tx:
            return tx.ledger.connection.info.backend_pid

    assert backend() != Child(backend).result()
    play_turns(fleet, 1)


def test_the_files_path_imports_nothing_of_postgres(world):
    program = """
import sys
from loopx.cli.main import invoke
for line in ("todo add x", "quota should-run --begin-turn", "settle --outcome done", "doctor --repair"):
    assert invoke(line.split()) == 0
assert not [name for name in sys.modules if "psycopg" in name or "postgres" in name]
"""
    subprocess.run([sys.executable, "-c", program], cwd=world.project, env=world.environment(), check=True)


def test_without_the_extra_the_error_names_it(bare, monkeypatch):
    monkeypatch.setitem(sys.modules, "loopx.store.postgres", None)
    reply = bare.attempt("status", LOOPX_STORE="postgresql://127.0.0.1/unused")
    assert (reply.code, "loopx-harness[postgres]" in reply["error"]["hint"]) == ("missing_extra", True)


def test_run_waits_through_a_server_crash_and_wakes_for_new_work(bare, postgres_server):
    bare.now = None
    with PostgresServer() as server:
        url = bare.env["LOOPX_STORE"] = server.new_database()
        bare("init --objective Ship --goal-id g")
        bare.add("Far off", "--not-before 2999-01-01T00:00:00Z")
        agent = "echo $LOOPX_STORE; loopx settle --outcome done --evidence ok"
        named = {"LOOPX_STORE": f"{url}?application_name=waiter"}
        driver = bare.popen("run --max-turns 1 --agent-cmd", agent, env=named, stderr=subprocess.DEVNULL)
        try:
            until(lambda: sql(url, ASLEEP), 0.05)
            server.restart()
            bare.add("Now")
            assert bare.collect(driver)["ok"]
        finally:
            driver.kill()
        assert (bare.used()["turns"], bare("goal show")["todos"]["done"]) == (1, 1)
        assert_sound(bare)
    logs = [path.read_text() for path in Path.home().rglob("*.log")]
    assert len(logs) == 1
    assert server.password not in logs[0]
