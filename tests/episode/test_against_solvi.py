"""The library and solvi 1.3.0, used as a black box, are given the same histories."""

import inspect
import random

import pytest
from solvi.core.knowledge import episodes as solvi

import loopx.episode as ours

KINDS = ["act", "place", "state", "a:1"]
KEYS = ["A", "B", "", "1:A", "naïve", 7, 2.5, True, ("tool", "ping"), {"z": "é", "a": [None]}]
SIGNATURES = {
    "EpisodeView": "count seen get last repeated ping_pong stalled revisits looping",
    "Episode": "__init__ note set progress snapshot",
    "Chooser": "choose replay",
    "LongMemory": "__init__ begin record scores save",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_names_order_and_defaults(name):
    def shape(module, method):
        parameters = inspect.signature(getattr(getattr(module, name), method)).parameters.values()
        return [(one.name, one.default) for one in parameters if one.kind is not one.KEYWORD_ONLY]

    for method in SIGNATURES[name].split():
        assert shape(ours, method) == shape(solvi, method), method


def random_change(rng, n):
    roll = rng.random()
    if roll < 0.03:
        return "progress", "moved"
    if roll < 0.1:
        return "set", rng.choice("xyz"), rng.choice([None, 3, "é", [1, {"a": 2.5}]])
    if roll < 0.6:  # mostly alternating, or there would be no ping-pong to compare
        return "note", "place", "AB"[n % 2] if rng.random() < 0.95 else "C"
    return "note", rng.choice(KINDS), rng.choice(KEYS)


def random_questions(rng):
    kind, key, since = rng.choice(KINDS), rng.choice(KEYS), rng.choice(["progress", "total"])
    small = rng.randint(1, 4)
    return [
        ("count", kind, rng.choice([key, None]), since),
        ("seen", kind, key, since),
        ("get", rng.choice("xyzw"), "absent"),
        ("last", rng.choice([kind, None]), small),
        ("repeated", kind, key, small, since),
        ("repeated", kind, key),
        ("ping_pong", "place", small),
        ("ping_pong",),
        ("stalled", rng.randint(0, 30)),
        ("revisits", key),
        ("revisits", key, kind),
        ("looping", rng.randint(0, 30), "place", small, (kind, rng.choice([key, None]), small)),
    ]


def test_snapshots_and_detectors():
    answers = set()
    for seed in range(40):
        rng = random.Random(seed)
        keep = rng.choice([1, 5, 12, 40])
        mine, theirs = ours.Episode("e", keep), solvi.Episode("e", keep)
        for n in range(80):
            method, *arguments = random_change(rng, n)
            getattr(mine, method)(*arguments)
            getattr(theirs, method)(*arguments)
            snapshot = theirs.snapshot()
            assert mine.snapshot() == snapshot, (seed, n)
            view, their_view = ours.EpisodeView(snapshot), solvi.EpisodeView(snapshot)
            assert (view.facts, view.recent, view.n) == (their_view.facts, their_view.recent, their_view.n)
            for method, *arguments in random_questions(rng):
                found = [getattr(one, method)(*arguments) for one in (theirs, their_view, mine, view)]
                assert found == found[:1] * 4, (seed, n, method, arguments)
                answers.add((method, bool(found[0])))
    for detector in ("repeated", "ping_pong", "stalled", "revisits", "looping"):
        assert {(detector, True), (detector, False)} <= answers


def test_looping_with_its_defaults():
    mine, theirs, first = ours.Episode(), solvi.Episode(), None
    for n in range(1, 160):
        assert mine.note("act", n % 9).looping() == theirs.note("act", n % 9).looping()
        first = first or (n if mine.looping() else None)
    assert first == 150


@pytest.mark.parametrize("seed", range(10))
def test_memory_scores(seed, tmp_path):
    rng, contexts = random.Random(seed), ["c", "c1", ("customer", "é")]
    settings = rng.choice([(), (0.5, 2.5), (0.95, 1), (1, 5), (0, 5)])

    def load():
        return [module.LongMemory(str(tmp_path / module.__name__), *settings) for module in (ours, solvi)]

    both = load()
    for n in range(300):
        outcome = rng.choice([1, -1, rng.uniform(-4, 4)])
        calls = [("record", rng.choice(contexts), rng.choice(KEYS), outcome), ("begin", f"e{n}")]
        method, *arguments = rng.choices(
            [*calls, ("forget", rng.choice(contexts)), ("save",)], [60, 38, 1, 1]
        )[0]
        for memory in both:
            getattr(memory, method)(*arguments)
        both = load() if method == "save" else both
        for context in contexts:
            assert both[0].scores(context) == both[1].scores(context), n
