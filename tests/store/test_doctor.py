"""Each of doctor's checks fails on a state made to be wrong in that way, with valid checksums."""

import json
import zlib

import pytest

from tests.postgres_server import sql
from tests.store.harness import assert_sound, forget, journal, play_turns, report, sealed


def last(commits, event):
    return next(commit for commit in reversed(commits) if commit["event"] == event)


def receipts_out_of_order(commits):
    last(commits, "turn.spent")["archive"]["turn"]["t1"]["steps"].reverse()


def spent_twice(commits):
    spent = last(commits, "turn.spent")
    commits.append(
        {name: spent[name] for name in ("at", "actor", "event", "format", "archive")}
        | {"rev": len(commits) + 1}
    )


def wrong_total(commits):
    last(commits, "turn.begun")["amend"]["totals"][""]["turns"] = 1


def lease_lost(commits):
    del last(commits, "turn.begun")["put"]["lease"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (receipts_out_of_order, "out of order"),
        (spent_twice, "t1 is spent again"),
        (wrong_total, "2 turns were charged, but the total says 1"),
        (lease_lost, "does not hold its lease"),
    ],
)
def test_a_broken_settlement_invariant_is_named(world, spoil, words):
    play_turns(world, 2)
    world.add("Open")
    world.begin()
    assert_sound(world)
    spoil(commits := journal(world))
    world.journal.write_bytes(b"".join(map(sealed, commits)))
    forget()
    for line in ("doctor", "doctor --repair"):
        reply = world.attempt(line)
        assert (reply.status, reply.code) == (1, "unsound")
        assert [(one["check"], words in one["problem"]) for one in reply["problems"]] == [
            ("settlement", True)
        ]


def test_a_missing_revision_is_damage(world):
    play_turns(world, 1)
    world("doctor --repair")
    lines = world.journal.read_bytes().splitlines(keepends=True)
    lines[1], lines[2] = lines[2], lines[1]
    world.journal.write_bytes(b"".join(lines))
    reply = world.attempt("doctor")
    assert (reply.status, reply["problems"][0]["check"]) == (5, "journal")
    assert "revision 2 is missing" in reply["error"]["message"]


def test_a_checkpoint_that_differs_from_the_journal_is_found_and_rebuilt(world):
    path = world.journal.with_name("checkpoint.jsonl")
    first, body = path.read_bytes().replace(b"Ship", b"Sink").split(b"\n", 1)
    header = json.loads(first) | {"tables_crc": zlib.crc32(body)}
    del header["crc"]
    path.write_bytes(sealed(header) + body)
    assert "goal table differs" in world.attempt("doctor")["error"]["message"]
    before = world.files()
    assert not world.attempt("doctor --repair --dry-run")["ok"]
    assert world.files() == before
    world("doctor --repair")
    assert world("goal show")["goal"]["objective"] == "Ship"


def test_a_record_from_the_future_is_found(any_world):
    any_world.wait(minutes=4)
    any_world.add("Soon")
    any_world.wait(minutes=-4)
    assert any_world("doctor")["ok"]
    any_world.wait(minutes=-2)
    any_world.add("Earlier")
    assert [one["check"] for one in any_world.attempt("doctor")["problems"]] == ["clock"]


def test_broken_host_wiring_is_found(world):
    world("install claude")
    assert world("doctor")["ok"]
    path = world.project / ".claude/settings.json"
    settings = json.loads(path.read_text())
    del settings["hooks"]["Stop"]
    path.write_text(json.dumps(settings))
    (problem,) = world.attempt("doctor")["problems"]
    assert (problem["check"], "Stop" in problem["problem"]) == ("hosts", True)


def test_every_way_to_end_a_turn_leaves_a_sound_goal(any_world):
    world = any_world
    play_turns(world, 2)
    world("quota void --turn-instance-id t0")
    world(report(1), "--cost-usd", 2)
    world.add("Open", "--required-capability shell --write-scope src")
    for name, steps in (("open", []), ("half", ["refresh-state --outcome progress --evidence e"])):
        for line in (
            f"quota should-run --turn-instance-id {name}",
            *steps,
            f"quota void --turn-instance-id {name}",
        ):
            world(line)
    world.turn("cancelled")
    world.begin()
    world.wait(hours=2)
    world.turn("done", "--no-follow-up", agent="other")
    assert world("doctor")["problems"] == []  # from what this process remembers
    assert_sound(world)
    assert world.used()["turns"] == 3


def test_one_damaged_goal_does_not_hide_or_harm_another(world):
    world("goal create Other --goal-id h")
    other = world.project / ".loopx/goals/h/journal.jsonl"
    before = other.read_bytes()
    world.journal.write_bytes(b"noise\n")
    assert [one["goal_id"] for one in world.attempt("doctor")["problems"]] == ["g"]
    assert world("doctor --goal-id h")["ok"]
    world("doctor --repair --accept-loss")
    assert other.read_bytes() == before


def test_only_the_owner_accepts_loss(world):
    world("bind-agent-thread --thread-id thread")
    assert world.attempt("doctor --accept-loss").status == 2
    for variable in ({"LOOPX_TURN_ID": "t"}, {"CODEX_THREAD_ID": "thread"}):
        assert world.attempt("doctor --repair --accept-loss", **variable).code == "permission_denied"


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE loopx_goals SET checkpoint = 'noise'",
        "DELETE FROM loopx_archive WHERE key = 'turn/t0'",
        "UPDATE loopx_archive SET revision = 2",
        "DELETE FROM loopx_format",
    ],
)
def test_damaged_derived_rows_are_found_and_rebuilt(bare, database, statement):
    bare.env["LOOPX_STORE"] = database
    bare("init --objective Ship --goal-id g")
    play_turns(bare, 2)
    sql(database, statement)
    assert bare.spawn("doctor").status in (1, 5)
    bare("doctor --repair")
    assert bare.spawn("doctor")["ok"]
    assert bare(report(0))["replayed"]


@pytest.mark.parametrize("change", ["DELETE FROM loopx_journal", "UPDATE loopx_journal SET line = 'noise'"])
def test_damaged_journal_rows_are_refused_and_left_alone(bare, database, change):
    bare.env["LOOPX_STORE"] = database
    bare("init --objective Ship --goal-id g")
    play_turns(bare, 1)
    sql(database, f"{change} WHERE revision = 3")
    rows = sql(database, "SELECT * FROM loopx_journal ORDER BY revision")
    for reply in (bare.spawn("todo add More"), bare.attempt("doctor"), bare.attempt("doctor --repair")):
        assert (reply.status, "revision 3" in reply["error"]["message"]) == (5, True)
    assert bare.attempt("doctor --repair --accept-loss").code == "unsupported"
    assert sql(database, "SELECT * FROM loopx_journal ORDER BY revision") == rows
