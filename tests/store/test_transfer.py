"""`export` and `restore`."""

import pytest

from tests.store.harness import assert_sound, journal, parse, play_turns, report, sealed
from tests.world import World

QUESTIONS = (
    "quota status",
    "todo list --status all",
    "history --limit 100",
    "evidence",
    "gate list",
    "replay",
)


@pytest.fixture
def lived(world):
    play_turns(world, 3)
    world.add("NUL \0, 中文, \U0001f600 and\r\nlines", "--todo-id odd")
    world.add("Later", "--todo-id later --after odd --priority P1 --verify true")
    world("episode note act tried --todo-id odd")
    world("gate ask Sure? --blocks later")
    world.ask("--turn-instance-id open")
    return world


@pytest.fixture
def elsewhere(tmp_path):
    return World(tmp_path / "elsewhere")


def test_files_to_postgres_and_back_changes_no_byte(lived, database, tmp_path, elsewhere):
    fleet = World(tmp_path / "fleet")
    fleet.env["LOOPX_STORE"] = database
    for source, target in ((lived, fleet), (fleet, elsewhere)):
        target("restore", source("export")["output"])
        assert [target(line) for line in QUESTIONS] == [lived(line) for line in QUESTIONS]
        assert target(report(1))["replayed"]
        assert_sound(target)
    assert lived("replay")["replayed"] == 4
    assert elsewhere.journal.read_bytes() == lived.journal.read_bytes()
    assert [path.name for path in fleet.files()] == ["g.loopx.jsonl"]
    for world in (fleet, elsewhere):
        world("settle --turn-instance-id open --outcome done")
    assert journal(fleet) == journal(elsewhere)


def test_a_restore_can_be_repeated_but_never_replaces_a_goal(any_world, elsewhere):
    elsewhere("init --objective Other --goal-id h")
    path = elsewhere("export")["output"]
    any_world("restore --dry-run", path)
    assert any_world("goal list")["total"] == 1
    assert any_world("restore", path) == any_world("restore", path)
    any_world("todo add More --goal-id h")
    for line in ("restore", "restore --dry-run"):
        assert any_world.attempt(line, path).code == "conflict"
    assert any_world("todo list --goal-id h")["total"] == 1
    assert any_world.attempt("restore --goal-id x", path).status == 2
    assert any_world.attempt("restore", path, LOOPX_TURN_ID="t").code == "permission_denied"


def test_a_bad_export_is_refused_and_leaves_nothing(lived, elsewhere):
    path = lived.project / "g.loopx.jsonl"
    lived("export")
    good = path.read_bytes()
    header, first, second, *_ = parse(good)

    def forged(*commits, **fields):
        return b"".join(map(sealed, [header | {"revisions": len(commits)} | fields, *commits]))

    bad = [
        b"",
        b"- [ ] a plan\n",
        b"\xff" * 10_000,
        good[:-40],
        good[: good.rindex(b"\n", 0, -1) + 1],
        good.replace(b"Work 1", b"Worm 1"),
        good + good,
        lived.journal.read_bytes(),
        forged(),
        forged(first, revisions="1"),
        forged(first | {"put": {}}),
        forged(first, second | {"put": {"todo": {"w0": {"unknown": 1}}}}),
        forged(first, second | {"put": 3}),
        forged(first, second | {"amend": {"turn": {"never-begun": {"tokens": 1}}}}),
    ]
    for data in bad:
        path.write_bytes(data)
        reply = elsewhere.attempt("restore", path)
        assert (reply.code, str(path) in reply["error"]["message"]) == ("invalid_file", True), data[:200]
    path.write_bytes(forged(first, format=header["format"] + 1))
    assert elsewhere.attempt("restore", path).code == "state_newer"
    first["put"]["goal"][""]["goal_id"] = "../outside"
    path.write_bytes(forged(first))
    assert elsewhere.attempt("restore", path).status == 2
    assert elsewhere.attempt("restore missing").code == "storage_error"
    assert not list(elsewhere.project.iterdir())


def test_an_export_that_went_through_a_windows_editor_restores(lived, elsewhere):
    path = lived.project / lived("export")["output"]
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    elsewhere("restore", path)
    assert elsewhere.journal.read_bytes() == lived.journal.read_bytes()


def test_export_overwrites_only_what_it_is_told_to(lived):
    for name in ("out", "out.new"):
        (lived.project / name).write_text("mine")
    before = lived.files()
    assert lived.attempt("export --output out").code == "conflict"
    assert lived.attempt("export --force --output .loopx").code == "conflict"
    assert lived.attempt("export --output missing/out").code == "storage_error"
    for own in (lived.journal, ".loopx/loopx-state.json"):
        assert lived.attempt("export --force --output", own).status == 2
    lived("export --force --output out --dry-run")
    assert lived.files() == before
    lived("export --force --output out")
    assert [path.name for path, data in lived.files().items() if before.get(path) != data] == ["out"]
    assert (lived.project / "out.new").read_text() == "mine"


def test_a_damaged_goal_leaves_no_partial_export(lived):
    lived("doctor --repair")
    lived.journal.write_bytes(lived.journal.read_bytes().replace(b"Work 1", b"Worm 1"))
    assert lived.attempt("export").status == 5
    assert [path.name for path in lived.project.iterdir()] == [".loopx"]


def test_the_checklist_imports_again(world, elsewhere):
    play_turns(world, 1)
    world.add("First *step*", "--todo-id first --priority P1")
    world.add("Second", "--todo-id second --after first")
    world("todo cancel", world.add("Dropped"))
    elsewhere("init --objective Ship --goal-id g")
    elsewhere("todo import", world("export --markdown")["output"])

    def todos(one):
        listed = one("todo list --status all")["todos"]
        return sorted((todo["text"], todo["priority"], todo["status"]) for todo in listed)

    assert len(todos(world)) == 4
    assert todos(elsewhere) == todos(world)
    elsewhere("todo complete", elsewhere.ask()["selected_todo"]["todo_id"])
    assert elsewhere.ask()["selected_todo"]["text"] == "Second"
