"""Snapshots, and the tool-call detector."""

import json
import random

import pytest

from loopx.episode import Episode, EpisodeView
from loopx.episode.alarms import Limits


def play(calls):
    """A word for each call. `+` marks a write and `!` an error; every observation differs."""
    episode = Episode()
    for number, word in enumerate(calls.split()):
        episode.step(word.strip("+!"), f"at 09:00:{number}", error="!" in word, writes="+" in word)
    return episode


def test_a_snapshot_is_plain_data_that_nothing_else_can_change():
    files = ["a.py"]
    episode = Episode("e").set("files", files).note("act", ("run", 1)).step("ls", "out")
    snapshot = episode.snapshot()
    assert json.loads(json.dumps(snapshot)) == snapshot == EpisodeView(snapshot).snapshot()
    for outside in (files, snapshot["facts"]["files"], episode.get("files"), episode.facts["files"]):
        outside.append("b.py")
    assert episode.get("files") == ["a.py"]
    view = EpisodeView(episode)
    episode.note("act", ("run", 1))
    assert (view.count("act", ["run", 1]), episode.count("act", ["run", 1])) == (1, 2)


@pytest.mark.parametrize(
    "value", [float("nan"), 2**64, {1, 2}, "\ud800", json.loads("[" * 33 + "]" * 33)], ids=type
)
def test_a_fact_that_json_would_change_is_refused(value):
    episode = Episode()
    with pytest.raises(ValueError):
        episode.set("fact", value)
    assert episode.snapshot() == Episode().snapshot()


def test_a_refused_step_leaves_no_trace():
    episode = Episode()
    with pytest.raises(TypeError):
        episode.step("edit", object(), writes=True)
    assert episode.snapshot() == Episode().snapshot()


@pytest.mark.parametrize(
    ("calls", "kind", "avoid"),
    [
        ("test test test", "repeated", ["test"]),
        ("test a test b c test", "repeated", ["test"]),
        ("fix+ fix+ fix+", "repeated", ["fix"]),
        ("fix+ undo+ fix+ test undo+ look fix+ undo+", "repeated", ["undo"]),
        ("test a+! test b+! test", "repeated", ["test"]),
        ("a! b! c! d! e! f!", "failing", []),
        ("a+! look b+! read c+! list d+!", "failed_writes", []),
    ],
)
def test_each_sign_fires_on_its_last_call_and_no_sooner(calls, kind, avoid):
    words = calls.split()
    first = next(n for n in range(len(words) + 1) if play(" ".join(words[:n])).alarm())
    alarm = play(calls).alarm()
    assert (first, alarm.kind, list(alarm.avoid)) == (len(words), kind, avoid)


@pytest.mark.parametrize(
    "calls",
    [
        "test! a+ test! b+ test! c+ test! d+ test",
        "a! b! c! d! e! look f! g! h! i! j!",
        "a+! b+! c+! d+ e+! f+! g+!",
        " ".join(f"read{n}" for n in range(100)),
    ],
    ids=["edit and test", "errors with a break", "some edits work", "long reading"],
)
def test_honest_work_raises_no_alarm(calls):
    words = calls.split()
    assert not any(play(" ".join(words[: n + 1])).alarm() for n in range(len(words)))


@pytest.mark.parametrize("length", [2, 3, 5, 19])
def test_a_cycle_is_named_as_its_third_round_starts(length):
    cycle = [f"call{n}" for n in range(length)]
    episode = play(" ".join(cycle * 2))
    assert episode.alarm() is None
    alarm = episode.step(cycle[0], "").alarm()
    assert (alarm.kind, list(alarm.avoid)) == ("cycle", [*cycle[1:], cycle[0]])
    assert all(call in alarm.message for call in cycle)


def test_two_rounds_of_other_calls_do_not_take_the_blame_for_a_repeat():
    assert play("a a a b c b c").alarm().avoid == ["a"]


def test_progress_or_a_new_write_clears_the_alarm_and_arms_it_again():
    for clear in (Episode.progress, lambda episode: episode.step("edit", "", writes=True)):
        episode = clear(play("test test test"))
        assert [bool(episode.step("test", "").alarm()) for _ in range(3)] == [False, False, True]


def test_limits_are_the_callers():
    assert play("a a").alarm(Limits(repeats=2)).kind == "repeated"
    assert play("a a a").alarm(Limits(repeats=4)) is None


def test_a_step_keeps_a_short_label_and_no_output():
    episode = Episode().step({"cmd": "x" * 500}, "secret output").step("cat \udcff", "")
    text = json.dumps(episode.snapshot(), ensure_ascii=False).encode()
    assert b"secret" not in text and b"x" * 81 not in text
    same_start = Episode()
    assert not any(same_start.step("x" * 200 + end, "").alarm() for end in "abc")


def test_a_view_of_a_stored_snapshot_raises_the_same_alarms():
    rng, episode, kinds = random.Random(1), Episode(keep=3), set()
    for _ in range(1500):
        if rng.random() < 0.08:
            episode = Episode(keep=3) if rng.random() < 0.5 else episode.progress()
        action = rng.choice(["a", "b", *(rng.random() for _ in range(episode.n % 5))])
        episode.step(action, rng.choice("xy"), error=rng.random() < 0.7, writes=rng.random() < 0.3)
        alarm = episode.alarm()
        assert EpisodeView(json.loads(json.dumps(episode.snapshot()))).alarm() == alarm
        kinds.add(alarm and alarm.kind)
    assert kinds == {None, "repeated", "cycle", "failing", "failed_writes"}
