"""Bad settings, outages, limits and kills."""

import logging
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from tests.chat.services import BAD_GATEWAY, SERVICES, Drop, Response
from tests.chat.support import assert_no_secret, decisions, inbox, only, status
from tests.store.faults import killed_at, write_points
from tests.store.harness import Child, size


def drop(call):
    raise Drop


def heal(chat):
    chat.fault = chat.after = lambda call: None


@only("telegram")
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"allow": None}, "allow must list"),
        ({"allow": []}, "allow must list"),
        ({"allow": "4242"}, "allow must list"),
        ({"allow": [True]}, "each id"),
        ({"kind": "irc"}, "lark, telegram, slack"),
        ({"kind": "lark"}, "and no token"),
        ({"chat_id": None}, "chat_id is missing"),
        ({"token": "7001:dummy-telegram-secret\n"}, "one word"),
        ({"base_url": "http://127.0.0.1/bot7001:dummy-telegram-secret"}, "a scheme and a host"),
        ({"alow": [1]}, "Did you mean allow?"),
    ],
)
def test_bad_settings_are_named(world, chat, changes, words):
    chat.configure(**changes)
    reply = world.attempt("chat sync")
    assert (reply.code, chat.calls) == ("invalid_file", [])
    assert words in str(reply)
    assert_no_secret(chat, world, reply)


@only("slack")
def test_chat_is_the_owners_own(world, chat):
    assert world.attempt("chat sync", LOOPX_TURN_ID="t").code == "permission_denied"
    assert world("chat sync --dry-run")["polled"] is False
    (world.project / "loopx.toml").write_text(chat.table())
    assert "config.toml" in world.attempt("run --agent-cmd true")["error"]["hint"]
    Path(os.environ["HOME"], ".config/loopx/config.toml").unlink()
    assert world.attempt("chat sync").code == "chat_not_set_up"
    assert chat.calls == []


def test_the_http_client_is_imported_only_for_a_chat():
    code = "import sys, loopx.hosts.driver.command, loopx.commands.chat; sys.exit('httpx2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_wrong_secret_or_chat_says_what_to_check(world, chat):
    name = list(chat.credentials)[-1]
    chat.configure(**{name: "7001:another-secret"})
    assert name in world.attempt("chat sync")["error"]["hint"]
    chat.configure(chat_id="12")
    world("gate ask Publish?")
    assert "chat" in world.attempt("chat sync")["error"]["hint"]
    assert chat.posts == []


def test_an_outage_loses_nothing_and_shows_no_secret(synced, chat, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    synced("gate ask Publish?")
    chat.say(f"The token is {chat.secret}")

    def quote_the_call(call):
        words = f"no {call.path} for {call.bearer}"
        return Response(
            {
                "ok": False,
                "error_code": 500,
                "code": 1,
                **dict.fromkeys(("description", "error", "msg"), words),
            }
        )

    odd = [Response([1]), Response({}), Response({"ok": True, "result": 1, "code": 0, "data": 1})]
    replies = []
    for fault in (drop, quote_the_call, *(lambda call, one=one: one for one in [BAD_GATEWAY, *odd])):
        chat.fault = fault
        replies += [synced.attempt(line, LOOPX_DEBUG="1") for line in ("chat sync", "notify")]
    assert {reply.code for reply in replies} == {"chat_failed"}
    heal(chat)
    synced("chat sync")
    assert (len(inbox(synced)), len(chat.all("Publish?"))) == (1, 1)
    assert_no_secret(chat, synced, replies, caplog.text, capsys.readouterr())


def test_a_rate_limit_is_waited_out(synced, chat):
    limits = [chat.too_fast(1)]
    chat.fault = lambda call: limits.pop() if limits and call.is_post else None
    chat.say("one")
    assert synced("chat sync")["sent"] == len(chat.posts) == 1
    chat.fault = lambda call: chat.too_fast(90)
    assert synced.attempt("chat sync").code == "chat_failed"
    heal(chat)
    chat.say("two")
    calls = len(chat.calls)
    synced.wait(seconds=89)
    assert "00:01:30" in synced.attempt("chat sync")["error"]["message"]
    assert len(chat.calls) == calls
    synced.wait(seconds=1)
    synced("chat sync")
    assert inbox(synced) == ["one", "two"]


def test_a_refused_notice_blocks_no_other(synced, chat):
    chat.fault = lambda call: chat.refusal() if "Forbidden" in str(call.arguments) else None
    synced("gate ask Forbidden?")
    synced("gate ask Publish?")
    synced("chat sync")
    assert chat.find("[g gate-1] The chat service refused")
    assert chat.find("Publish?")


@only("telegram")
def test_each_channel_gets_each_notice_once_and_a_reminder_daily(synced, chat, receiver):
    chat.configure(f'notify_url = "{receiver.url}"')
    synced("gate ask First?")
    chat.fault = drop
    assert "Telegram" in synced.attempt("notify")["error"]["message"]
    assert (len(receiver.messages), len(chat.posts)) == (1, 0)
    heal(chat)
    synced("notify")
    synced("gate ask Second?")
    receiver.status = 500
    assert synced.attempt("chat sync").code == "delivery_failed"
    receiver.status = 200
    synced("chat sync")
    assert (len(receiver.messages), len(chat.posts)) == (2, 2)
    synced.wait(days=1)
    synced("chat sync")
    assert len(chat.all("First?")) == len(chat.all("Second?")) == 2


@pytest.mark.parametrize("is_answered_meanwhile", [False, True])
def test_a_post_whose_answer_is_lost(synced, chat, is_answered_meanwhile):
    synced("gate ask", "Is a < b at http://a.io ?")
    chat.after = lambda call: call.is_post and drop(call)
    assert not synced.attempt("chat sync")["ok"]
    heal(chat)
    if not is_answered_meanwhile:
        synced("notify")
    chat.say("Yes", chat.posts[0].id)
    synced("chat sync")
    assert (decisions(synced), inbox(synced)) == ({"gate-1": "answered"}, [])
    # Telegram has no key for a post, and shows a bot none of its own.
    assert len(chat.all("Is a")) == (2 if chat.kind == "telegram" and not is_answered_meanwhile else 1)


@only("lark")
@pytest.mark.parametrize("lacks", ["lists_bots", "repeats_the_id"])
def test_lark_posts_once_whichever_way_it_behaves(synced, chat, lacks):
    setattr(chat, lacks, False)
    synced("gate ask Publish?")
    chat.after = lambda call: call.is_post and drop(call)
    synced.attempt("chat sync")
    heal(chat)
    chat.tokens.clear()
    synced("chat sync")
    chat.say("Yes", chat.posts[0].id)
    synced("chat sync")
    assert (len(chat.all("Publish?")), decisions(synced)) == (1, {"gate-1": "answered"})


@only("slack")
def test_a_cut_off_post_is_not_repeated_when_another_gets_ahead(synced, chat):
    synced("inbox send Hello")
    synced.turn("done", "--evidence Hi")
    chat.after = lambda call: call.is_post and drop(call)
    synced.attempt("notify")
    heal(chat)
    synced("gate ask Publish?")
    synced("notify")
    assert len(chat.posts) == len(chat.all("Hello")) + len(chat.all("Publish?")) == 2


@only("slack")
def test_threads_that_cannot_be_read_hold_up_nothing_else(synced, chat):
    chat.say("in the thread", chat.say("first"))
    chat.say("second")
    chat.fault = lambda call: chat.error("missing_scope") if call.path.endswith("replies") else None
    assert "missing_scope" in synced.attempt("chat sync")["error"]["message"]
    assert inbox(synced) == ["first", "second"]
    heal(chat)
    synced("chat sync")
    assert inbox(synced) == ["first", "second", "in the thread"]


def test_syncs_at_the_same_time(synced, chat):
    synced("gate ask Publish?")
    for number in range(5):
        chat.say(f"note {number}")
    assert sum(child.result()["received"] for child in [Child(synced, "chat sync") for _ in range(4)]) == 5
    assert (len(inbox(synced)), len(chat.all("Noted")), len(chat.all("Publish?"))) == (5, 5, 1)


@pytest.mark.soak
def test_a_sync_killed_at_any_write(synced, chat):
    rounds = count(1)

    def prepare():
        """A question that is asked, and one that is still to be; an answer, a message and a command."""
        number = next(rounds)
        synced("goal resume")
        for gate in synced("gate list")["gates"]:
            synced("gate answer --approve", gate["gate_id"])
        asked = synced(f"gate ask Old{number}?")["gate_id"]
        synced("notify")
        synced(f"gate ask New{number}?")
        chat.say("Yes", chat.find(f"Old{number}?").id)
        chat.say(f"note {number}")
        chat.say("/pause")
        synced.wait(hours=2)  # which restores Lark's credit
        return number, asked, len(chat.posts)

    prepare()
    points = write_points(synced, "chat sync")
    # What is on the disk changes at these. The quick run shares them out among the services.
    turning = [point for point, name in enumerate(points) if name in ("before replace", "within write")]
    assert len(turning) > 15
    for point in size(turning[list(SERVICES).index(chat.kind) :: 3], range(len(points))):
        number, asked, posts_before = prepare()
        killed_at(point, synced, "chat sync")
        if was_paused := status(synced) == "paused":
            synced("goal resume")
        synced("chat sync")
        assert status(synced) == ("active" if was_paused else "paused")
        assert inbox(synced) == [f"note {one}" for one in range(1, number + 1)]
        assert decisions(synced)[asked] == "answered"
        texts = [post.text for post in chat.posts[posts_before:]]
        assert len(set(texts)) == 4, texts
        assert len(texts) <= (5 if chat.kind == "telegram" else 4), texts
