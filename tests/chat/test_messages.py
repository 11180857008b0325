"""What a message in the chat does to a goal, and what comes back."""

import pytest

from tests.chat.support import decisions, inbox, only, status
from tests.world import World

MARKED_UP = '<at user_id="all">x</at> <!channel> <b>*a*</b> _b_ `c` [d](http://e.example) &amp; 解析 🙂'


def test_a_message_pre_empts_work_and_its_reply_goes_back(synced, chat):
    asked = chat.say("Skip Windows")
    assert synced("chat sync")["received"] == 1
    assert synced.ask()["subject"]["text"] == "Skip Windows"
    synced.turn("done", "--evidence Skipped")
    synced("chat sync")
    synced("chat sync")
    assert inbox(synced) == ["Skip Windows"]
    assert [(post.text, post.reply_to) for post in chat.posts] == [
        ("[g] Noted. The next turn takes this first.", asked),
        ('[g] Reply to "Skip Windows": Skipped', asked),
    ]


def test_history_is_not_replayed(world, chat):
    for number in range(230):
        chat.say(f"old {number}" if number % 2 else "/pause")
    world("chat sync")
    chat.say("new")
    world("chat sync")
    assert (inbox(world), status(world), len(chat.posts)) == (["new"], "active", 1)


def test_only_allowed_senders_count(synced, chat):
    synced("gate ask Publish? --blocks work")
    synced("chat sync")
    for text in ("Delete it all", "/pause", "/status"):
        chat.say(text, sender=chat.stranger)
    chat.say("/approve", chat.posts[0].id, chat.stranger)
    assert synced("chat sync")["ignored"] == [{"sender": str(chat.stranger), "chat_id": str(chat.chat_id)}]
    assert synced("chat sync")["ignored"] == []
    assert (inbox(synced), status(synced), decisions(synced)) == ([], "active", {"gate-1": None})
    assert len(chat.posts) == 1


def test_pages_are_read_in_order_and_once(synced, chat):
    for number in range(260):
        chat.say(f"note {number}", sender=chat.stranger if number % 20 else None)
    synced("chat sync")
    synced("chat sync")
    assert inbox(synced) == [f"note {number}" for number in range(0, 260, 20)]


def test_edits_and_deletions_change_nothing(synced, chat):
    first, second = chat.say("Use tabs"), chat.say("Be brief")
    synced("chat sync")
    chat.edit(first, "/pause")
    chat.delete(second)
    synced.turn("done", "--evidence Tabs")
    synced.turn("done", "--evidence Short")
    synced("chat sync")
    assert (sorted(inbox(synced)), status(synced)) == (["Be brief", "Use tabs"], "active")
    assert chat.find(": Short").reply_to is None


def test_text_stays_text_both_ways(synced, chat):
    synced("gate ask", MARKED_UP)
    chat.say(MARKED_UP)
    synced("chat sync")
    assert inbox(synced) == [MARKED_UP]
    assert chat.find(MARKED_UP)


@pytest.mark.parametrize("unit", ["🙂", "<&>", "\x01", "some words\n"])
def test_a_long_notice_is_split_and_any_part_takes_the_answer(synced, chat, unit):
    question = "Start " + unit * (12_000 // len(unit.encode())) + " end?"
    synced("gate ask", question)
    synced("chat sync")
    assert len(chat.posts) > 1
    assert "".join(post.text.removeprefix("[g gate-1] ") for post in chat.posts).startswith(question)
    chat.say("Yes", chat.posts[1].id)
    synced("chat sync")
    assert decisions(synced) == {"gate-1": "answered"}


def test_a_reply_answers_its_own_gate(synced, chat):
    for name in ("a", "b", "c"):
        synced(f"todo add {name} --todo-id {name}")
        synced(f"gate ask Same? --blocks {name}")
    synced("chat sync")
    first, second, third = chat.posts
    chat.say(f"{chat.sign}reject Too risky", third.id)
    chat.say("Use the test index", first.id)
    chat.say(" /Approve", second.id)
    synced("chat sync")
    assert decisions(synced) == {"gate-1": "answered", "gate-2": "approved", "gate-3": "rejected"}
    assert "Use the test index" in str(synced.ask("--todo-id a")["selected_todo"]["gate_answers"])
    assert synced("todo show c")["todo"]["evidence"] == "Rejected by the owner: Too risky"
    assert inbox(synced) == []


def test_words_alone_grant_nothing(world, chat):
    world("todo add Deploy --required-capability production_access")
    world("chat sync")
    assert f"{chat.sign}approve" in chat.posts[0].text
    chat.say("yes, but not today", chat.posts[0].id)
    world("chat sync")
    assert not world.ask()["should_run"]
    chat.say(f"{chat.sign}approve", chat.find("words alone").id)
    world("chat sync")
    assert world.ask()["selected_todo"]["text"] == "Deploy"


@only("lark")
def test_a_no_does_not_let_agents_go_on(synced, chat):
    synced("goal set --agent-work-limit 1")
    synced("todo cancel work")
    synced("todo add Extra", LOOPX_TURN_ID="t")
    synced("todo add Further", LOOPX_TURN_ID="t")
    synced.turn("done", "--evidence Done")
    synced("chat sync")
    chat.say("no", chat.find("added themselves").id)
    synced("chat sync")
    assert not synced.ask()["should_run"]


def test_a_reply_to_a_settled_gate_is_a_message_and_reverses_nothing(synced, chat):
    synced("gate ask Publish? --blocks work")
    synced("chat sync")
    synced("gate answer gate-1 --approve")
    chat.say("/reject", chat.posts[0].id)
    chat.say("Only the wheel", chat.posts[0].id)
    synced("chat sync")
    assert decisions(synced) == {"gate-1": "approved"}
    assert chat.find("already approved")
    assert inbox(synced) == ['Only the wheel\n\n(In reply to the earlier question "Publish?")']


def test_status_pause_and_resume_take_no_turn(synced, chat):
    synced.turn("progress", "--evidence Half")
    synced("gate ask Publish?")
    chat.say("/pause")
    chat.say("!status@some_bot")
    synced("chat sync")
    assert status(synced) == "paused"
    shown = chat.find("Ship (paused)").text
    assert "0 done, 1 open. Turns: 1. Cost: unknown." in shown
    assert "Needs you: Publish?" in shown
    for text in ("/resume", "/pause", "/resume"):
        chat.say(text)
    synced("chat sync")
    assert (status(synced), inbox(synced), synced.used()["turns"]) == ("active", [], 1)


@pytest.mark.parametrize(
    ("text", "response"),
    [(None, "only text"), ("/reject", "as a reply"), ("/staus", "status"), ("解" * 6000, "longer than")],
    ids=["picture", "bare-reject", "typo", "long"],
)
def test_what_cannot_be_done_is_said_and_blocks_nothing(synced, chat, text, response):
    synced("gate ask Publish? --blocks work")
    synced("chat sync")
    chat.say(text)
    chat.say("/tmp is full \ud83d")
    synced("chat sync")
    assert response in chat.posts[1].text
    assert (inbox(synced), decisions(synced)) == (["/tmp is full ?"], {"gate-1": None})


def test_projects_share_one_chat(synced, chat, tmp_path):
    other = World(tmp_path / "other")
    other("init --objective Translate --goal-id g")
    other("gate ask French?")
    other("chat sync")
    synced("gate ask Publish?")
    synced("chat sync")
    chat.say("Oui", chat.find("[other/g gate-1] French?").id)
    chat.say("other/g: Be formal")
    chat.say("g: Be quick")
    chat.say("Delete the old folder")
    chat.say("/pause")
    for world in (synced, other, synced, other):
        world("chat sync")
    assert (decisions(synced), decisions(other)) == ({"gate-1": None}, {"gate-1": "answered"})
    assert (inbox(synced), inbox(other)) == (["Be quick"], ["Be formal"])
    assert status(synced) == status(other) == "paused"
    assert len(chat.all("several goals listen here: g (in project), other/g (in other)")) == 1
    chat.say("/resume other/g")
    other("chat sync")
    synced("chat sync")
    assert (status(synced), status(other)) == ("paused", "active")


@only("telegram")
def test_goals_of_one_project(synced, chat):
    synced("goal create Docs --goal-id docs")
    assert synced("chat sync")["goals"] == ["docs", "g"]
    chat.say("docs: Shorter")
    synced.wait(minutes=10)
    synced("chat sync --goal-id g")
    assert chat.find("[docs] Kept for")
    synced("chat sync --goal-id docs")
    synced("goal close --goal-id docs")
    synced("chat sync")
    chat.say("And more", chat.find("[docs] The goal is closed").id)
    chat.say("Faster")
    synced("chat sync --goal-id g")
    assert chat.find("[docs] Nothing was done: the goal is closed")
    assert (inbox(synced, "--goal-id docs"), inbox(synced, "--goal-id g")) == (["Shorter"], ["Faster"])


@only("slack")
def test_a_new_goal_inherits_no_old_messages(synced, chat, tmp_path):
    chat.say("/pause")
    chat.say("Delete the old folder")
    later = World(tmp_path / "later")
    later.wait(days=3)
    later("init --objective Later")
    later("chat sync")
    assert (status(later), inbox(later)) == ("active", [])
    assert len(chat.all("no goal was listening")) == 1
    chat.say("Hello")
    later("chat sync")
    assert inbox(later) == ["Hello"]


@only("telegram")
def test_on_either_store(any_world, chat):
    any_world("gate ask Publish?")
    any_world("chat sync")
    chat.say("Yes", chat.posts[0].id)
    chat.say("/pause")
    any_world("chat sync")
    assert (decisions(any_world), status(any_world)) == ({"gate-1": "answered"}, "paused")
    assert any_world("doctor")["problems"] == []


@only("telegram")
def test_telegram_restarts_its_ids_and_has_other_chats(synced, chat):
    chat.say("one")
    synced("chat sync")
    synced("chat sync")
    chat.next_update = 17
    chat.say("two")
    chat.add("elsewhere", None, chat.owner, chat_id=99)
    assert synced("chat sync")["ignored"] == [{"sender": "4242", "chat_id": "99"}]
    synced("chat sync")
    assert (inbox(synced), chat.updates) == (["one", "two"], [])


@only("slack")
def test_slack_threads_links_and_events(synced, chat):
    root = chat.say("first")
    synced("chat sync")
    chat.page_size = 2
    chat.append(user=chat.owner, subtype="channel_join", text="<@U0OWNER> has joined the channel")
    chat.append(root, user=chat.owner, subtype="thread_broadcast", text="<@U0BOT> see <http://a.io|a.io>")
    for number in range(3):
        chat.append(root, user=chat.owner, text=f"<https://b.io/?x=1&amp;y={number}|this>")
    synced("chat sync")
    assert inbox(synced) == ["first", "see a.io", *(f"this (https://b.io/?x=1&y={n})" for n in range(3))]
    assert {post.reply_to for post in chat.posts} == {root}


@only("lark")
def test_lark_rich_text_and_recalled_messages(synced, chat):
    rows = [
        [
            {"tag": "at", "user_id": "@_user_1"},
            {"tag": "text", "text": "Ask "},
            {"tag": "at", "user_id": "@_user_10"},
        ],
        [{"tag": "img", "image_key": "k"}, {"tag": "a", "text": "here", "href": "http://a.io"}],
        [{"tag": "code_block", "language": "PYTHON", "text": "x = 1"}],
    ]
    mentions = [{"key": "@_user_1", "name": "loopx"}, {"key": "@_user_10", "name": "Ann"}]
    chat.append("post", {"zh_cn": {"title": "", "content": rows}}, chat.owner, mentions=mentions)
    chat.delete(chat.say("/pause"))
    chat.append("text", {"text": "/pause"}, chat.owner)["sender"]["sender_type"] = "anonymous"
    synced("chat sync")
    assert (inbox(synced), status(synced)) == (["Ask @Ann\nhere (http://a.io)\nx = 1"], "active")
