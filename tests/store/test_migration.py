"""A format-1 state becomes a current one: once, whole or not at all, and with the old one kept."""

import os

import pytest

from loopx.commands import Context
from loopx.store import codec, upgrades
from tests.postgres_server import sql
from tests.store.faults import full_from, killed_at, write_points
from tests.store.format_1 import MID_TURN, contents, format_of, kept_places, load, place
from tests.store.harness import SOAK, assert_sound, checkpoint_often, forget, journal, parse, until
from tests.world import World

TEXTS = {"closed": "Tokenizer", "hard": "Grammar", "begun": "Manual", "half": "Errors"}
READS = ["status", "quota should-run", "todo show closed", "history", "evidence", "doctor", "replay"]


@pytest.fixture
def old(any_bare):
    return load(any_bare)


def marking(mark, upgrade):
    """An upgrade that shows how often it was applied."""

    def marked(table, row):
        row = upgrade(table, row)
        return row | {"text": row["text"] + mark} if table == "todo" else row

    return marked


@pytest.fixture
def marked(monkeypatch):
    monkeypatch.setitem(upgrades.UPGRADES, 1, marking("!", upgrades.UPGRADES[1]))


def assert_texts(world, expected):
    """Wherever a todo can be read, from what this process remembers and then afresh."""
    for _ in range(2):
        assert {name: world(f"todo show {name}")["todo"]["text"] for name in expected} == expected
        assert {one["todo_id"]: one["text"] for one in world("todo list --status all")["todos"]} == expected
        tables = [commit.get(part, {}) for commit in journal(world) for part in ("put", "archive")]
        rows = {(name, row["text"]) for one in tables for name, row in one.get("todo", {}).items()}
        assert rows == set(expected.items())
        assert_sound(world)


def once(**new):
    return {name: text + "!" for name, text in TEXTS.items()} | new


def test_every_old_row_is_upgraded_once_and_no_new_row_is(old, marked, monkeypatch):
    assert_texts(old, once())
    old.add("New", "--todo-id new")
    old("todo update hard --priority P1")  # an old row, written again
    assert_texts(old, once(new="New"))
    checkpoint_often(monkeypatch)
    old("settle --agent-id alice --outcome done")
    old("todo reopen closed")
    assert_texts(old, once(new="New"))
    old("doctor --repair")
    assert_texts(old, once(new="New"))


def test_every_row_of_every_table_passes_through_the_upgrade(bare, monkeypatch):
    def tagged(table, row, upgrade=upgrades.UPGRADES[1]):
        return {"table": table, "row": upgrade(table, row)}

    expected = parse((MID_TURN / "export.jsonl").read_bytes())[1:]
    for tables in (commit.get(part, {}) for commit in expected for part in ("put", "archive")):
        tables |= {table: {key: tagged(table, row) for key, row in tables[table].items()} for table in tables}
    monkeypatch.setitem(upgrades.UPGRADES, 1, tagged)
    monkeypatch.setattr(codec, "RECORD_TYPES", {})  # so that rows stay JSON
    store = Context(cwd=load(bare).project).store
    with store.open("g", write=False) as ledger:
        read = list(ledger.commits())
        assert ledger.archived("past_episode", "closed")["table"] == "past_episode"
        assert {row["table"] for row in ledger.rows("report").values()} == {"report"}
    assert read == [commit | {"format": codec.FORMAT} for commit in expected]


def test_an_old_export_is_upgraded_once_however_often_it_moves(any_bare, marked, tmp_path):
    for _ in range(2):
        any_bare("restore", MID_TURN / "export.jsonl")
    assert_texts(any_bare, once())
    elsewhere = World(tmp_path / "elsewhere")
    elsewhere("restore", any_bare("export")["output"])
    assert_texts(elsewhere, once())


def test_restoring_an_old_states_own_export_is_a_repeat(bare, marked):
    load(bare)("restore", MID_TURN / "export.jsonl")
    assert_texts(bare, once())


def test_upgrades_are_chained_from_each_rows_own_format(old, marked, monkeypatch):
    old.add("New", "--todo-id new")
    current = codec.FORMAT
    monkeypatch.setitem(upgrades.UPGRADES, current, marking("?", lambda table, row: row))
    monkeypatch.setattr(codec, "FORMAT", current + 1)
    forget()
    twice = {name: text + "?" for name, text in once(new="New").items()}
    assert_texts(old, twice)
    old.add("Newest", "--todo-id newest")
    assert format_of(old) == current + 1
    assert_texts(old, twice | {"newest": "Newest"})


@pytest.mark.parametrize("lost", ["checkpoint.jsonl", "index-19-0.jsonl"])
def test_an_old_state_without_its_derived_files_is_upgraded_once(bare, marked, lost):
    load(bare).journal.with_name(lost).unlink()
    assert bare("todo show closed")["todo"]["text"] == "Tokenizer!"
    bare("doctor --repair")
    assert_texts(bare, once())


def test_a_salvaged_old_journal_is_upgraded_once(bare, marked):
    load(bare).journal.write_bytes(bare.journal.read_bytes().replace(b"Left recursion", b"Lift recursion", 1))
    bare("doctor --repair --accept-loss")
    assert bare.used()["turns"] == 5
    texts = {name: bare(f"todo show {name}")["todo"]["text"] for name in ("closed", "hard", "begun")}
    assert texts.items() <= once().items()
    assert_sound(bare)


def test_reading_an_old_state_writes_nothing(old, tmp_path):
    before = old.files(), contents(place(old))
    if url := old.env.get("LOOPX_STORE"):
        old.env["LOOPX_STORE"] = f"{url}?options=-cdefault_transaction_read_only%3Don"
    for line in [*READS, "todo add New --dry-run", f"export --output {tmp_path / 'export'}"]:
        old(line)
    assert (old.files(), contents(place(old))) == before


@pytest.mark.parametrize("line", ["todo add New", "goal create Other", "doctor --repair"])
def test_the_first_write_migrates_and_keeps_the_old_state_as_it_was(old, line):
    before = contents(place(old))
    old(line)
    old("goal reopen --goal-id h")
    assert format_of(old) == codec.FORMAT
    assert [contents(kept) for kept in kept_places(old)] == [before]
    assert old("doctor")["problems"] == []


def test_an_old_state_that_lost_its_marker_is_still_kept(old):
    before = contents(place(old))
    if url := old.env.get("LOOPX_STORE"):
        sql(url, "DELETE FROM loopx_format")
    else:
        (old.project / ".loopx/loopx-state.json").unlink()
    old("doctor --repair")
    assert [contents(kept) for kept in kept_places(old)] == [before]


@pytest.mark.soak
@pytest.mark.parametrize("fault", [killed_at, full_from])
def test_a_fault_at_every_write_point_of_a_migration(old, marked, fault):
    before, line = contents(place(old)), "todo add New --todo-id new"
    points, formats = write_points(old, line), set()
    for point, name in enumerate(points):
        if name.startswith("after") and (fault is full_from or not SOAK) and name != points[-1]:
            continue  # the next point has the same effect
        fault(point, load(old), line)
        formats.add(format_of(old))
        if format_of(old) == 1:
            assert contents(place(old)) == before, (point, name)
        old(line)
        copies = [contents(kept) for kept in kept_places(old)]
        assert copies
        assert all(copy == before for copy in copies), (point, name)
        assert {one["todo_id"]: one["text"] for one in old("todo list --status all")["todos"]} == once(
            new="New"
        )
        forget()
        assert old("doctor")["problems"] == []
    assert formats == {1, codec.FORMAT}
    if SOAK:
        print(f"\n{len(points)} write points")


def test_racing_processes_migrate_once(old, marked, start, log, monkeypatch):
    monkeypatch.setenv("LOOPX_LOCK_TIMEOUT", "3m")
    before, (gate, opener) = contents(place(old)), os.pipe()

    def write(number):
        log.add("ready")
        os.read(gate, 1)
        old(f"todo add New{number} --todo-id n{number}")
        return old("todo show closed")["todo"]["text"]

    children = [start(write, number) for number in range(8)]
    until(lambda: len(log.read("ready")) == 8)
    os.write(opener, b"x" * 8)
    os.close(gate)
    os.close(opener)
    assert [child.result() for child in children] == ["Tokenizer!"] * 8
    assert [contents(kept) for kept in kept_places(old)] == [before]
    assert_texts(old, once(**{f"n{number}": f"New{number}" for number in range(8)}))


def test_a_role_that_may_not_migrate_is_told_what_it_needs(bare, database, postgres_server):
    bare.env["LOOPX_STORE"] = database
    before, role = contents(place(load(bare))), database.rpartition("/")[2]
    sql(database, f"CREATE ROLE {role} LOGIN PASSWORD '{postgres_server.password}'")
    sql(
        database,
        f"GRANT USAGE ON SCHEMA public TO {role}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}",
    )
    worker = {"LOOPX_STORE": database.replace("//loopx:", f"//{role}:")}
    assert "CREATE on the database" in bare.attempt("todo add New", **worker)["error"]["hint"]
    assert contents(place(bare)) == before
    bare.add("By the owner")
    assert bare("todo add New", **worker)["added"]
