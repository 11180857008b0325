"""The store protocol, on both stores, against a model made of plain dicts."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopx.commands import Context
from loopx.errors import LoopxError
from loopx.store.codec import FORMAT
from tests.store.harness import Child, checkpoint_often, sealed

FIRST = {"rev": 1, "at": 1.0, "format": FORMAT, "put": {"things": {"a": 1}}}


@pytest.fixture
def store(any_bare):
    store = Context(any_bare.project / "state", store_url=any_bare.env.get("LOOPX_STORE", "")).store
    assert store.create("g", [FIRST])
    return store


def commit(store, goal="g", **parts):
    with store.open(goal, write=True) as ledger:
        made = {"rev": ledger.revision + 1, "at": 2.0, **parts}
        for table, keys in parts.get("remove", {}).items():
            for key in keys:
                del ledger.rows(table)[key]
        for table, rows in parts.get("put", {}).items():
            ledger.rows(table).update(rows)
        ledger.append(made)
    return made | {"format": FORMAT}


def code_of(action):
    with pytest.raises(LoopxError) as refusal:
        action()
    return refusal.value.code


def test_a_goal_is_created_once_and_listed_in_order(store):
    assert not store.create("g", [{**FIRST, "at": 5.0}])
    for name in ("lock", "B", "a.b"):
        assert store.create(name, [FIRST])
    assert store.goal_ids() == ["B", "a.b", "g", "lock"]
    with store.open("g", write=False) as ledger:
        assert list(ledger.commits()) == [FIRST]


def test_a_goal_is_created_whole_or_not_at_all(store):
    def commits():
        yield FIRST
        raise LoopxError("invalid_file", "", "")

    assert code_of(lambda: store.create("h", commits())) == "invalid_file"
    assert store.goal_ids() == ["g"]
    assert store.create("h", [FIRST])


@pytest.mark.parametrize("write", [False, True])
def test_an_unknown_goal_is_refused_and_not_made(store, write):
    assert code_of(store.open("h", write=write).__enter__) == "goal_not_found"
    assert store.goal_ids() == ["g"]


@pytest.mark.parametrize("tail_bytes", [0, 1500, 10**9])
def test_any_commits_read_back_as_the_model_says(store, monkeypatch, tail_bytes):
    checkpoint_often(monkeypatch, tail_bytes)
    chance, keys = random.Random(tail_bytes), [f"k{number}" for number in range(40)]
    live, archive, made = {"things": {"a": 1}, "others": {}}, {}, [FIRST]

    def check():
        with store.open("g", write=False) as ledger:
            for table, rows in live.items():
                assert list(ledger.rows(table).items()) == list(rows.items())
            assert {key: ledger.archived("old", key) for key in keys} == dict.fromkeys(keys) | archive
            assert list(ledger.commits()) == made == list(ledger.commits(newest_first=True))[::-1]
            assert ledger.derived_problems() == []

    for number in range(210):
        table = chance.choice(list(live))
        gone = chance.sample(list(live[table]), min(len(live[table]), chance.randrange(3)))
        put = {key: [number, "é\0\n\u2028"] for key in chance.sample(keys, chance.randrange(3))}
        old = dict.fromkeys(chance.sample(keys[:35], chance.randrange(3)), number)
        parts = {"remove": {table: gone}, "put": {table: put}, "archive": {"old": old}}
        if number % 40 == 7:  # another process, so that this one has to catch up
            made.append(Child(lambda parts=parts: commit(store, **parts)).result())
        else:
            made.append(commit(store, **parts))
        live[table] = {key: row for key, row in live[table].items() if key not in gone} | put
        archive |= old
        if number % 50 == 7:
            check()
    store.rebuild("g", accept_loss=False)
    check()


def test_long_lines_read_in_both_directions(store):
    made = [FIRST]
    for length in (65535, 65536, 65537, 100, 300_000):
        shortest = len(sealed({"rev": 2, "at": 2.0, "text": "", "format": FORMAT}))
        made.append(commit(store, text="x" * (length - shortest)))
        with store.open("g", write=False) as ledger:
            assert list(ledger.commits(newest_first=True)) == made[::-1]


def test_a_reader_keeps_its_revision_while_writers_go_on(store, monkeypatch):
    checkpoint_often(monkeypatch)
    commit(store, archive={"old": {"k": "early"}})
    with store.open("g", write=False) as reader:
        for number in range(8):
            commit(store, put={"things": {"a": 2}}, archive={"old": {"k": "late", f"n{number}": 1}})
        assert (reader.revision, reader.rows("things")) == (2, {"a": 1})
        assert (reader.archived("old", "k"), reader.archived("old", "n1")) == ("early", None)
        assert len(list(reader.commits(newest_first=True))) == 2
        assert reader.derived_problems() == []


def test_a_draft_is_never_seen_again(store):
    with store.open("g", write=True) as ledger:
        ledger.rows("things")["a"], ledger.has_draft = "draft", True
    with store.open("g", write=False) as ledger:
        assert ledger.rows("things") == {"a": 1}


def test_a_writer_holds_up_only_the_writers_of_its_goal(store, monkeypatch):
    monkeypatch.setenv("LOOPX_LOCK_TIMEOUT", "0.05s")
    with store.open("g", write=True):
        assert code_of(lambda: commit(store)) == "busy"
        assert code_of(lambda: store.rebuild("g", accept_loss=False)) == "busy"
        with store.open("g", write=False) as reader:
            assert reader.revision == 1
        assert store.create("h", [FIRST])
        assert commit(store, "h")["rev"] == 2
    assert commit(store)["rev"] == 2


def test_threads_take_turns(store, monkeypatch):
    monkeypatch.setenv("LOOPX_LOCK_TIMEOUT", "3650d")
    with ThreadPoolExecutor(6) as pool:
        made = list(pool.map(lambda number: commit(store, put={"things": {str(number): 0}}), range(60)))
    assert sorted(one["rev"] for one in made) == list(range(2, 62))
    with store.open("g", write=False) as ledger:
        assert len(ledger.rows("things")) == 61


def test_wait_ends_with_a_commit_to_this_goal_only(store):
    store.create("h", [FIRST])
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(store.wait, "g", 1, 0.3)
        commit(store, "h")
        assert waiting.result() is False
        waiting = pool.submit(store.wait, "g", 1, 120)
        commit(store)
        assert waiting.result(60) is True
    assert store.wait("g", 1, 0) is True


def test_a_bad_lock_timeout_is_named(any_world):
    reply = any_world.attempt("todo add x", LOOPX_LOCK_TIMEOUT="soon")
    assert reply.status == 2
    assert "LOOPX_LOCK_TIMEOUT" in reply["error"]["message"]
