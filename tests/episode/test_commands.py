"""`episode` and `memory`, what packets show of them, and what settlement feeds them."""

import json
import random
import subprocess

import pytest

from loopx.episode import Episode, LongMemory


@pytest.fixture
def world(world):
    world.add("A", "--todo-id a")
    return world


def kinds(facts):
    return [signal["kind"] for signal in facts["signals"]]


def note(world, key, times=1, options=""):
    return [world(f"episode note {options} act", key) for _ in range(times)][-1]


def test_the_commands_keep_the_librarys_episode(any_world):
    any_world.add("A", "--todo-id a")
    rng, episode = random.Random(4), Episode("a")
    for n in range(70):
        if n % 25 == 24:
            any_world("episode progress moved")
            episode.progress()
        elif n % 10 == 0:
            any_world("episode set count", json.dumps([n]))
            episode.set("count", [n])
        else:
            kind, key = rng.choice(["act", "place"]), rng.choice(["x", "é", "a b"])
            assert any_world("episode note", kind, key)["count"] == episode.note(kind, key).count(kind, key)
    assert any_world("episode show")["snapshot"] == episode.snapshot()


def test_a_note_goes_to_the_open_turn_else_the_next_todo_else_the_plan(world):
    world.add("B", "--todo-id b")
    assert note(world, "x")["subject"] == "a"
    world.begin("--todo-id b")
    assert note(world, "x")["subject"] == "b"
    assert note(world, "x", options="--todo-id a")["count"] == 2
    world("todo complete a")
    assert note(world, "x", options="--agent-id idle")["subject"] == "@plan"  # not the peer's b
    assert world.attempt("episode note act x --todo-id a").code == "todo_closed"
    assert world("episode show --todo-id a")["snapshot"]["counts_total"] == {"act": {"x": 2}}
    assert world.attempt("episode show --todo-id missing").code == "todo_not_found"


@pytest.mark.parametrize(
    ("given", "stored"), [("3", 3), ('"3"', "3"), ("3 fail", "3 fail"), ("null", None), ("", "")]
)
def test_a_value_is_json_or_else_text(world, given, stored):
    world("episode set fact", given)
    assert world("episode show")["snapshot"]["facts"] == {"fact": stored}


def test_bad_input_changes_nothing(world):
    before = world.journal.read_bytes()
    for value in ("NaN", "1e999", str(2**64), '"\\ud800"', "[" * 33 + "]" * 33, "[" * 5000 + "]" * 5000):
        assert world.attempt("episode set fact", value).code == "usage"
    for line in (
        "episode note act ''",
        "episode choose",
        "episode choose --option a --option b --rule c",
        "memory record goal k --outcome nan",
        "memory record goal k",
    ):
        assert world.attempt(line).code == "usage"
    assert note(world, "x", options="--dry-run")["count"] == 1
    assert world.journal.read_bytes() == before


def test_the_fourth_repeat_is_a_signal_and_one_command_clears_and_rearms_it(world):
    packet = world.begin()
    for _ in range(3):
        assert note(world, "ran pytest", 3)["signals"] == []
        fourth = note(world, "ran pytest")
        assert (kinds(fourth), fourth["avoid"]) == (["repeated"], ["ran pytest"])
        assert fourth["way_out"] and fourth.steps == packet.steps
        assert world("episode progress 'the lexer works'")["signals"] == []


def test_the_limit_is_the_goals(world):
    world("goal set --repeat-limit 2")
    assert kinds(note(world, "x", 2)) == ["repeated"]


def test_going_back_and_forth_and_revisiting_are_signals(world):
    assert [kinds(world("episode note place", "AB"[n % 2])) for n in range(7)] == [[]] * 6 + [["ping_pong"]]
    world("episode progress moved")
    assert [kinds(world("episode note state red")) for _ in range(4)] == [[]] * 3 + [["revisits"]]


def test_whoever_picks_a_todo_up_sees_what_was_tried(world):
    world.begin("--agent-id alice")
    note(world, "clear the cache", 4, "--agent-id alice")
    world("settle --agent-id alice --outcome no-progress --evidence 'still slow'")
    packet = world.begin("--agent-id bob")
    assert (packet["should_run"], kinds(packet["episode"])) == (True, ["repeated", "stalled"])
    assert packet["episode"]["avoid"] == ["clear the cache"]
    assert packet["episode"]["memory"] == {"clear the cache": -1}
    assert packet["selected_todo"]["attempts"] == [{"outcome": "no-progress", "evidence": "still slow"}]


def test_a_crowded_episode_keeps_the_packet_small(world):
    world("goal set --repeat-limit 2")
    for n in range(8):
        note(world, f"{n} " + "é" * 500, 2)
        world("memory record goal --outcome 1", f"{n} " + "é" * 500)
    output, _ = world.raw("quota should-run")
    assert len(output.encode()) < 3000 and json.loads(output)["episode"]["avoid"]


def test_one_action_on_ten_todos_is_no_loop(world):
    for n in range(10):
        world.add(f"Next {n}")
        assert world.begin()["episode"]["signals"] == note(world, "ran pytest")["signals"] == []
        world("settle --outcome done")


def test_polling_a_monitor_when_due_is_no_loop(world):
    world("todo cancel a")
    world("monitor add CI --cadence 5m")
    for _ in range(8):
        packet = world.begin()
        assert (packet["effective_action"], packet["episode"]["signals"]) == ("monitor_poll", [])
        assert note(world, "looked at CI")["signals"] == []
        world(packet.step("monitor_poll")["command"], "--result", "pending")
        world.wait(minutes=5)


def test_a_call_with_a_changing_timestamp_is_flagged_in_the_packet(world):
    world("bind-agent-thread --thread-id s1")
    for second in range(3):
        assert world.ask()["episode"]["signals"] == []
        payload = {
            "session_id": "s1",
            "cwd": str(world.project),
            "hook_event_name": "PostToolUse",
            "tool_name": "Bash",
            "tool_input": {"command": "make status"},
            "tool_response": {"stdout": f"09:00:0{second} still waiting"},
        }
        hook = world.popen("hook claude", stdin=subprocess.PIPE)
        hook.communicate(json.dumps(payload).encode(), timeout=120)
    facts = world.ask()["episode"]
    assert kinds(facts) == ["repeated"] and "make status" in facts["avoid"][0]


@pytest.mark.parametrize(
    ("between", "stalls"),
    [
        ("episode note owner 'try harder'", 2),
        ("episode set hint 1", 2),
        ("todo update a --priority P0", 2),
        ("todo update a --text 'A, in smaller steps'", 1),
        ("episode progress 'the lexer works'", 1),
    ],
)
def test_only_progress_or_a_rewrite_resets_the_stalls(world, between, stalls):
    world.turn("no-progress")
    world(between)
    world.turn("no-progress")
    assert world("episode show --todo-id a")["stalls"] == stalls


def test_stalls_are_answered_softly_and_in_order(world):
    world.turn("no-progress")
    for minutes in (5, 15):
        world.turn("no-progress")
        other = world.add(f"Other {minutes}", "--priority P4")
        world.wait(minutes=minutes, seconds=-1)
        assert world.ask()["selected_todo"]["todo_id"] == other
        world.wait(seconds=1)
        assert world.ask()["selected_todo"]["todo_id"] == "a"
        world("todo cancel", other)
    world.turn("no-progress")
    for _ in range(2):
        packet = world.ask()
        assert (packet["effective_action"], packet["episode"]["stalls"]) == ("replan", 4)
        world.turn("no-progress")
    assert world.ask()["effective_action"] == "ask_owner"


def test_the_same_words_count_as_progress_once(world):
    world.begin()
    world("episode progress 'the lexer works'")
    assert "stalled" not in world("settle --outcome progress --evidence 'the lexer works'")
    assert "stalled" in world.turn("progress", "--evidence 'The lexer  works'")
    assert world("episode progress 'the lexer works'")["stalls"] == 1


@pytest.mark.parametrize(
    ("report", "scores"),
    [
        ("done", {"taken": 0.8}),  # a finished todo ends the episode, so its lesson has faded once
        ("progress --evidence new", {"taken": 1}),
        ("no-progress", {"taken": -1}),
        ("blocked --question Why?", {}),
        ("rate-limited", {}),
        ("cancelled", {}),
    ],
)
def test_memory_learns_from_the_outcome_in_its_commit_and_not_from_a_proposal(world, report, scores):
    world.begin()
    note(world, "taken")
    assert world("episode choose --option proposed --option other --proposal proposed")["who"] == "model"
    assert world("memory scores")["scores"] == {}
    for _ in range(2):
        world(f"settle --outcome {report}")
    assert world("memory scores")["scores"] == scores
    commits = map(json.loads, world.journal.read_bytes().splitlines())
    assert [c["event"] for c in commits if "memory" in c.get("put", ())] == ["turn.reported"] * len(scores)


def test_a_refused_claim_teaches_nothing_and_an_action_is_judged_once(world):
    world("todo update a --verify 'exit 1'")
    world.begin()
    note(world, "guess")
    assert world.attempt("settle --outcome done").code == "validation_failed"
    assert world("memory scores")["scores"] == {}
    world("settle --outcome no-progress")
    world.turn("progress", "--evidence new")
    assert world("memory scores")["scores"] == {"guess": -1}


def test_choose_validates_the_proposal_and_notes_nothing(world):
    def choose(options):
        reply = world(f"episode choose --option restart --option replace {options}")
        return reply["action"], reply["who"]

    assert choose("--proposal restart") == choose("--proposal restart") == ("restart", "model")
    note(world, "restart")
    assert choose("--proposal restart --rule replace") == choose("--rule replace") == ("replace", "rule")
    assert choose("--proposal restart") == choose("--proposal refund") == (None, "abstain")
    assert choose("--proposal restart --repeat-limit 2") == ("restart", "model")
    assert world("episode choose --option restart")["who"] == "only"
    assert world("replay")["total"] == 7


def test_memory_commands_keep_the_librarys_scores(any_world):
    rng, memory = random.Random(2), LongMemory()
    for n in range(30):
        key, outcome = rng.choice("xyz"), rng.choice([-1, 0.5, 3])
        expected = memory.record("ctx", key, outcome).scores("ctx").get(key, 0)
        assert any_world(f"memory record ctx {key} --outcome {outcome} --why 'try {n}'")["score"] == expected
        if n % 7 == 0:
            any_world("todo complete", any_world.add(f"Todo {n}"))
            memory.begin("next")
    shown = any_world("memory scores ctx")
    assert shown["scores"] == memory.scores("ctx")
    assert next(item["why"] for item in shown["items"] if item["key"] == key) == "try 29"
    assert any_world("memory scores ctx --limit 1")["total"] == 3
    assert [any_world(f"memory forget ctx {key}")["forgotten"] for key in ("x", "x", "")] == [1, 0, 2]


def test_a_packet_shows_the_scores_of_the_goal_and_its_todo_but_decides_as_before(world):
    for context, key in (("goal", "everywhere"), ("a", "here"), ("b", "elsewhere")):
        world(f"memory record {context} {key} --outcome -5")
    packet = world.ask()
    assert (packet["should_run"], packet["episode"]["memory"]) == (True, {"everywhere": -5, "here": -5})
