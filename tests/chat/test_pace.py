"""How often the chat is polled, on a simulated clock."""

import random
from itertools import pairwise

import pytest

from loopx.channels.chat import ChatError
from loopx.channels.chat_settings import TRAITS
from loopx.runtime.chat.pace import Pace
from tests.chat.support import inbox, only

START, MONTH, LARK = 1_900_000_000, 31 * 86400, TRAITS["lark"]


def poll_times(traits, seconds, step):
    pace, times = Pace(active_at=START), []
    for now in range(START, START + seconds, step):
        if pace.may_poll(traits, now, at_once=False):
            pace.charge(traits, now)
            pace.polled_at = now
            times.append(now - START)
    return times


@pytest.mark.parametrize(("kind", "longest"), [("lark", 600), ("telegram", 10), ("slack", 15)])
def test_polls_are_quick_after_a_word_and_then_back_off(kind, longest):
    pauses = [after - before for before, after in pairwise(poll_times(TRAITS[kind], 7200, 1))]
    assert pauses == sorted(pauses)
    assert (pauses[0], pauses[-1]) == (2, longest)


def test_the_figures_in_the_manual():
    assert len(poll_times(LARK, 1200, 1)) == 16
    assert len(poll_times(LARK, MONTH, 60)) == pytest.approx(4464, abs=17)


@pytest.mark.parametrize("chatter", [0.001, 0.2])
def test_no_month_overruns_larks_quota(chatter):
    dice, pace, calls = random.Random(1), Pace(), 0
    for now in range(START, START + MONTH, 120):
        wanted = 0
        if pace.may_poll(LARK, now, at_once=dice.random() < chatter):
            pace.polled_at, wanted = now, 2
        if dice.random() < chatter:
            pace.active_at, wanted = now, wanted + 1
        for _ in range(wanted):
            try:
                pace.charge(LARK, now)
                calls += 1
            except ChatError:
                assert chatter > 0.001
    assert 4464 < calls <= 9428


@only("lark")
def test_the_credit_counts_every_real_call_and_keeps_some_for_what_matters(synced, chat):
    while synced("chat sync")["polled"]:
        assert len(chat.calls) < 300
    assert len(chat.calls) == 250
    synced("gate ask Publish?")
    chat.say("Hello")
    synced("chat sync")
    assert chat.find("Publish?")
    synced.wait(seconds=2)
    synced("chat sync")
    assert inbox(synced) == ["Hello"]


@only("lark")
def test_a_spent_quota_is_told_and_left_alone_for_an_hour(synced, chat):
    chat.monthly_quota = 0
    assert "used up" in synced.attempt("chat sync")["error"]["hint"]
    chat.monthly_quota, calls = 10_000, len(chat.calls)
    synced.wait(minutes=59)
    synced.attempt("chat sync")
    assert len(chat.calls) == calls
    synced.wait(minutes=1)
    assert synced("chat sync")["polled"]
