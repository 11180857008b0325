"""Every state file truncated, emptied, deleted or bit-flipped: the right answer, or a refusal by name."""

import json
import os
import random
import shutil

import pytest

from loopx.store import journal as file_journal
from loopx.store.codec import FORMAT
from tests.store.harness import (
    SOAK,
    assert_sound,
    checkpoint_often,
    forget,
    play_turns,
    report,
    sealed,
    size,
)

QUESTIONS = [
    "quota status",
    "todo list",
    "history --limit 100",
    *(f"todo show w{number}" for number in range(9)),
    *map(report, (0, 6, 8)),
]


@pytest.fixture
def aged(world, monkeypatch):
    """Nine of ten turns spent: eight behind a checkpoint with two index files, and one in the tail."""
    world("goal set --max-turns 10")
    world.add("Open")
    play_turns(world, 7)
    world("doctor --repair")
    shutil.rmtree(world.project / ".loopx/backups")
    play_turns(world, 1, first=7)
    with monkeypatch.context() as patch:
        checkpoint_often(patch)
        world.add("Also open")
    play_turns(world, 1, first=8)
    assert len(header(world)["index"]) == 2
    return world


def header(world):
    return json.loads(world.journal.with_name("checkpoint.jsonl").read_bytes().split(b"\n")[0])


def flipped(data, bit):
    return data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]


def damages(data):
    chance, bits = random.Random(len(data)), range(8 * len(data))
    yield from (None, b"")
    for length in chance.sample(range(len(data)), min(len(data), size(3, 60))):
        yield data[:length]
    for bit in [*chance.sample(bits, min(len(bits), size(8, 300))), *bits[-1:], *bits[:1]]:
        yield flipped(data, bit)


def put_back(world, files):
    shutil.rmtree(world.project / ".loopx")
    for path, data in files.items():
        if data is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    for head in world.project.glob(".loopx/goals/g/head.json"):
        os.utime(head, (0, 0))  # the journal was changed last, so this is no copy of a live goal
    forget()


@pytest.mark.soak
@pytest.mark.parametrize(
    "pattern", ["loopx-state.json", "journal.jsonl", "checkpoint.jsonl", "index-*", "head.json", "*lock"]
)
def test_damage_never_gives_a_wrong_answer_and_repair_has_a_way_forward(aged, pattern):
    world, files, tried = aged, aged.files(), 0
    right = [world(line) for line in QUESTIONS]
    is_journal, is_derived = pattern == "journal.jsonl", pattern not in ("journal.jsonl", "loopx-state.json")
    for path in sorted(path for path in files if path.match(pattern)):
        for bad in damages(files[path]):
            tried += 1
            put_back(world, files | {path: bad})
            for line, answer in zip(QUESTIONS, right, strict=True):
                reply = world.attempt(line)
                if reply != answer:
                    assert not is_derived, (line, bad, reply)
                    assert (reply.status, reply.code) == (5, "state_damaged"), (line, bad, reply)
                    assert str(path) in reply["error"]["message"]
            if pattern == "checkpoint.jsonl":  # a repeated report takes the lock, and so has written it again
                put_back(world, files | {path: bad})
            diagnosis = world.attempt("doctor")
            harmless = pattern in ("head.json", "*lock") or (
                pattern == "loopx-state.json" and b'{"format":%d,' % FORMAT in (bad or b"")
            )
            assert harmless or str(path) in diagnosis["error"]["message"]
            assert pattern == "*lock" or world.files().get(path) == bad

            repair = world.attempt("doctor --repair")
            assert repair["ok"] != is_journal, (bad, repair)
            if is_journal:
                assert world.files().get(path) == bad
                assert "loopx doctor --repair --accept-loss" in repair["error"]["hint"]
                assert "dropped revisions" in str(world("doctor --repair --accept-loss")["repairs"])
                assert world.used()["turns"] in (8, 9)  # at worst as at the checkpoint
            else:
                assert [world(line) for line in QUESTIONS] == right
            backups = [data for name, data in world.files().items() if "backups" in name.parts]
            assert not bad or harmless or bad in backups
            assert world("todo add More")["added"]
            assert_sound(world)
    assert tried >= 4
    if SOAK:
        print(f"\n{tried} damaged states")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_flipped_bit_of_the_marker_is_harmless_or_repaired(world, version):
    marker = world.project / ".loopx/loopx-state.json"
    good = sealed({"format": version})
    for bit in range(8 * len(good)):
        marker.write_bytes(flipped(good, bit))
        if not (reply := world.attempt("goal list"))["ok"]:
            assert reply.code == "state_damaged", flipped(good, bit)


def test_the_journal_alone_is_enough(aged):
    right = [aged(line) for line in QUESTIONS]
    put_back(aged, {aged.journal: aged.journal.read_bytes()})
    aged("doctor --repair")
    assert [aged(line) for line in QUESTIONS] == right


def test_a_write_to_a_damaged_journal_is_refused_and_changes_nothing(aged):
    data = aged.journal.read_bytes()
    for bad in (flipped(data, 8 * len(data) - 400), flipped(data, 8 * len(data) - 1), data[:900], b""):
        aged.journal.write_bytes(bad)
        before = aged.files()
        forget()
        for line in ("todo add More", "quota should-run --begin-turn", "init --objective Ship --goal-id g"):
            assert aged.attempt(line).status == 5
        assert aged.files() == before


def test_salvage_keeps_the_budget_and_the_open_work(aged):
    open_todos = aged("todo list")["todos"]
    aged.journal.write_bytes(aged.journal.read_bytes().replace(b"Work 3", b"Worm 3"))
    aged("doctor --repair --accept-loss")
    assert (aged.used()["turns"], aged("todo list")["todos"]) == (9, open_todos)
    assert aged(report(2))["replayed"]
    assert aged.attempt(report(5)).code == "turn_not_found"
    aged.turn()
    assert aged.ask()["state"] == "throttled"
    assert_sound(aged)


def test_with_nothing_sound_left_the_hint_leads_to_a_restore(aged):
    aged("export")
    for name in ("journal.jsonl", "checkpoint.jsonl"):
        aged.journal.with_name(name).write_bytes(b"noise\n")
    assert "loopx restore" in aged.attempt("doctor --repair --accept-loss")["error"]["hint"]
    aged.journal.parent.rename(aged.project / "away")
    aged("restore g.loopx.jsonl")
    assert aged.used()["turns"] == 9


def test_a_commit_stands_when_its_checkpoint_meets_older_damage(aged, monkeypatch):
    aged.journal.write_bytes(aged.journal.read_bytes().replace(b"Work 3", b"Worm 3"))
    for path in aged.journal.parent.glob("index-*"):
        path.unlink()
    checkpoint_often(monkeypatch)
    assert aged("goal pause")["status"] == aged("goal show")["goal"]["status"] == "paused"


def test_the_next_write_rebuilds_a_lost_checkpoint(aged):
    aged.journal.with_name("checkpoint.jsonl").unlink()
    aged.add("More")
    assert_sound(aged)


def test_nine_of_ten_turns_stay_nine_and_an_old_turn_replays_free(any_world):
    any_world("goal set --max-turns 10")
    play_turns(any_world, 9)
    any_world.wait(days=200)
    any_world("doctor --repair")
    forget()
    assert any_world(report(0))["replayed"]
    assert len(any_world.ask("--turn-instance-id t0")["receipts"]) == 3
    assert any_world.used() == {"turns": 9, "tokens": 90, "cost_usd": 0}
    play_turns(any_world, 1, first=9)
    any_world.add("Too much")
    assert not any_world.begin()["should_run"]


def test_old_records_are_found_without_reading_the_journal(world, monkeypatch):
    checkpoint_often(monkeypatch, 3000)
    play_turns(world, 80)
    assert 0 < len(header(world)["index"]) <= 4
    assert len(list(world.journal.parent.iterdir())) <= 4 + 2 * 4
    read, unseal = [], file_journal.codec.unseal
    monkeypatch.setattr(file_journal.codec, "unseal", lambda line: read.append(line) or unseal(line))
    for number in range(80):
        forget()
        read.clear()
        assert world(report(number))["replayed"]
        assert world.attempt(f"todo add Other --todo-id w{number}").code == "conflict"
        assert len(read) < 15  # of 321 commits
    assert world.attempt(report(80)).code == "turn_not_found"


@pytest.mark.parametrize("newer", ["marker", "plain marker", "checkpoint", "checkpoint and no marker"])
def test_a_newer_format_is_refused_and_nothing_is_touched(world, newer):
    world.add("Work")
    marker = world.project / ".loopx/loopx-state.json"
    if newer.startswith("checkpoint"):
        world.journal.with_name("checkpoint.jsonl").write_bytes(
            sealed({"format": FORMAT + 1, "new": "layout"})
        )
    else:
        marker.write_bytes(sealed({"format": FORMAT + 1}) if newer == "marker" else b'{"format": 99}')
    if newer.endswith("no marker"):
        marker.unlink()
    before = world.files()
    lines = ["status", "todo add More", "init --objective Ship --goal-id g", "export", "doctor"]
    for line in ["doctor --repair", "doctor --repair --accept-loss", *(lines if marker.exists() else [])]:
        reply = world.attempt(line)
        assert (reply.status, reply.code) == (5, "state_newer"), line
    assert world.files() == before
