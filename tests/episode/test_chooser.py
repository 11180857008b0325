import json

import pytest

from loopx.episode import Chooser, Episode

OPTIONS = {"restart": "restart the router", "replace": ("send", "router")}


def choose(chooser, **arguments):
    return chooser.choose("next step", "What next?", OPTIONS, **arguments)


@pytest.mark.parametrize(
    ("answer", "rejected"),
    [
        ("reboot", "not_an_option"),
        (None, "escalated"),
        (("replace", 0.49), "escalated"),
        ("restart", "repeated"),
        ("replace", "check"),
    ],
)
def test_a_rejected_proposal_goes_to_the_rule_or_to_nobody(answer, rejected):
    chooser = Chooser(lambda question: answer, check=lambda option, question, episode: option != "replace")
    episode = Episode().note("act", "restart the router")
    action, who, info = choose(chooser, rule="restart", episode=episode)
    assert (action, who, info["option"]) == ("restart the router", "rule", "restart")
    assert [(one["producer"], one["rejected"]) for one in info["tried"]] == [
        ("model", rejected),
        ("rule", None),
    ]
    assert choose(chooser, episode=episode)[:2] == (None, "abstain")
    assert chooser.replay() == (2, 2, [])


def test_the_episode_counts_actions_up_to_the_limit_and_until_progress():
    chooser, episode, whos = Chooser(lambda question: ("replace", 0.5), repeat_limit=2), Episode(), []
    for _ in range(3):
        action, who, _ = choose(chooser, rule="restart", episode=episode)
        episode.note("act", action)
        whos.append(who)
    assert whos == ["model", "model", "rule"]
    assert choose(chooser, episode=episode.snapshot())[1] == "abstain"
    assert choose(chooser, episode=episode.progress())[:2] == (("send", "router"), "model")


def test_the_model_sees_the_episode_and_cannot_change_the_question():
    episode = Episode().set("tier", "gold")

    def model(question):
        assert (question["context"], question["episode"]) == ("no signal", episode.snapshot())
        question["options"]["refund"] = "refund"
        return "refund"

    assert choose(Chooser(model), context="no signal", episode=episode)[1] == "abstain"


def test_a_single_option_or_a_bad_question_asks_no_model_and_stores_nothing():
    chooser = Chooser(pytest.fail)
    assert chooser.choose("n", "t", ["wait"])[:2] == ("wait", "only")
    for options, rule in (
        ([], None),
        (["a", "b"], "c"),
        (["a"], "c"),
        ({1: "a", 2: "b"}, None),
        ("ab", None),
    ):
        with pytest.raises(ValueError):
            chooser.choose("n", "t", options, rule=rule)
    assert chooser.storage == []


def test_stored_decisions_replay_without_the_model_and_show_a_change():
    stored, episode = [], Episode()
    chooser = Chooser(lambda question: "restart", stored)
    for _ in range(15):
        choose(chooser, rule="replace", episode=episode)
    episode.note("act", "restart the router")  # later events are not part of an earlier input
    stored = json.loads(json.dumps(stored))
    assert Chooser(pytest.fail, stored).replay() == (15, 15, [])

    replayed, total, mismatches = Chooser(None, stored, check=lambda *_: False).replay()
    assert (replayed, total, len(mismatches)) == (0, 15, 10)
    stored[3]["question"]["episode"] = episode.snapshot()
    [mismatch] = Chooser(None, stored).replay()[2]
    assert (mismatch["index"], mismatch["recorded"]["who"], mismatch["replayed"]["who"]) == (
        3,
        "model",
        "rule",
    )
