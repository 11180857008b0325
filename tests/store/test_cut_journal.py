"""A journal that has lost its last lines is refused; a crash, a race or a copy is not taken for that."""

import io
import os
import shutil
import subprocess

import pytest

from loopx.store.journal import FileLedger
from tests.store.harness import assert_sound, forget, play_turns
from tests.world import World

COMMANDS = ["status", "quota should-run", "quota should-run --begin-turn", "todo add More", "doctor --repair"]


@pytest.fixture
def spent(world):
    """Revision 5 records $2."""
    world.add("Work")
    world.turn("done", "--cost-usd 2")
    return world


def lines(world):
    return world.journal.read_bytes().splitlines(keepends=True)


def cut_in_place(world):
    os.truncate(world.journal, len(b"".join(lines(world)[:-2])))


def cut_within_a_line(world):
    os.truncate(world.journal, world.journal.stat().st_size - 1)


def saved_by_an_editor(world):
    (world.project / "edited").write_bytes(b"".join(lines(world)[:-1]))
    (world.project / "edited").replace(world.journal)


def replaced_by_an_older_copy(world):
    saved_by_an_editor(world)
    os.utime(world.journal, (1, 1))


@pytest.mark.parametrize("is_long_lived", [False, True])
@pytest.mark.parametrize(
    "cut", [cut_in_place, cut_within_a_line, saved_by_an_editor, replaced_by_an_older_copy]
)
def test_a_cut_is_refused_until_the_owner_accepts_the_loss(spent, cut, is_long_lived):
    cut(spent)
    left, before = spent.journal.read_bytes().count(b"\n"), spent.files()
    if not is_long_lived:
        forget()
    for line in [*COMMANDS, "doctor"]:
        reply = spent.attempt(line)
        assert (reply.status, reply.code) == (5, "state_damaged"), line
        assert f"ends at revision {left} of 5" in reply["error"]["message"]
        assert "loopx doctor --repair --accept-loss" in reply["error"]["hint"]
    assert spent.files() == before
    assert f"dropped revisions {left + 1} to 5" in str(spent("doctor --repair --accept-loss")["repairs"])
    spent.add("More")
    assert_sound(spent)


def test_putting_the_lines_back_mends_it(spent):
    whole = spent.journal.read_bytes()
    cut_in_place(spent)
    assert not spent.attempt("status")["ok"]
    spent.journal.write_bytes(whole)
    assert spent.used()["cost_usd"] == 2


def test_a_copy_that_is_cut_later_is_refused(spent, tmp_path):
    copy = World(shutil.copytree(spent.project, tmp_path / "copy"))
    cut_in_place(copy)
    os.utime(copy.journal, (copy.journal.stat().st_mtime + 1,) * 2)  # file times can be coarse
    assert copy.attempt("status").code == "state_damaged"


def test_a_long_lived_process_notices_a_change_to_lines_that_it_has_read(spent):
    spent.journal.write_bytes(spent.journal.read_bytes().replace(b"Work", b"Worm"))
    assert spent.attempt("todo add More").code == "state_damaged"


def test_a_commit_syncs_once_and_before_the_head_moves(spent, monkeypatch):
    head, seen, fsync = spent.journal.with_name("head.json"), [], os.fsync
    before = head.read_bytes()
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), seen.append(head.read_bytes())))
    spent.add("More")
    assert seen == [before]
    assert head.read_bytes() != before


def test_whatever_a_power_cut_leaves_of_the_head_is_no_alarm(spent):
    head = spent.journal.with_name("head.json")
    old = head.read_bytes()
    spent.add("More")
    new = head.read_bytes()
    for left in (old, b"", bytes(len(new)), new[:12] + old[12:], new[:12]):
        head.write_bytes(left)
        assert_sound(spent)


def test_a_commit_just_after_a_reader_has_read_the_journal_is_no_alarm(spent, monkeypatch):
    real, others = FileLedger._open_journal, ["One", "Two", "Three"]

    def open_then_let_a_writer_in(ledger):
        with real(ledger) as file:
            frozen = io.BytesIO(file.read())
        with monkeypatch.context() as patch:
            patch.setattr(FileLedger, "_open_journal", real)
            spent.add(others.pop())
        return frozen

    monkeypatch.setattr(FileLedger, "_open_journal", open_then_let_a_writer_in)
    assert spent("quota status --goal-id g")["used"]["cost_usd"] == 2


@pytest.mark.parametrize(
    "copier", ["cp {0} {1}", "cp -p {0} {1}", "tar -cC $(dirname {0}) $(basename {0}) | tar -xC {1}"]
)
@pytest.mark.parametrize("order", [("journal.jsonl", "head.json"), ("head.json", "journal.jsonl")])
def test_a_copy_taken_while_a_writer_commits_is_sound(spent, tmp_path, copier, order):
    copy = World(shutil.copytree(spent.project, tmp_path / "copy", ignore=shutil.ignore_patterns(*order)))
    for number, name in enumerate(order):
        source = spent.journal.with_name(name).relative_to(spent.project)
        target = os.path.relpath(copy.journal.parent, spent.project)
        subprocess.run(copier.format(source, target), shell=True, cwd=spent.project, check=True)
        play_turns(spent, 1, first=number)
    assert_sound(copy)
    copy.add("More")
    assert_sound(copy)
