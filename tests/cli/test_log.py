"""`log`: numbers that last, a row for each turn, and what was done in one."""

import json
import shlex
import shutil

import pytest
from rich.cells import cell_len

from tests.cli.screens import INERT, NASTY, Terminal
from tests.hosts.support import claude_result, fake_host, posix_only
from tests.landing.project import CHECK, DONE
from tests.store.format_1 import FORMAT_1, MID_TURN


def numbered(world, options=""):
    return {turn["number"]: turn["turn_instance_id"] for turn in world(f"log {options}")["turns"]}


def test_a_row_says_what_came_of_a_turn(any_world):
    world = any_world
    world.add("Write the lexer\n\nAll of it.")
    world.add("Write the parser")
    world.begin("--agent-id alice --host claude")
    world.begin("--agent-id bob")
    world.wait(seconds=245)
    world("settle --agent-id bob --outcome progress --evidence half")
    world("settle --agent-id alice --outcome done --cost-usd 1.5")
    world.wait(hours=1)
    world.begin("--agent-id bob")
    assert world.text("log", TZ="UTC").splitlines()[2:5] == [
        "1  00:00  alice   claude  Write the lexer   done      4m05s    $1.50",
        "2  00:00  bob             Write the parser  progress  4m05s  unknown",
        "3  01:04  bob             Write the parser  running      0s",
    ]
    assert [turn["cost_usd"] for turn in world("log")["turns"]] == [None, None, 1.5]
    world.wait(days=3)
    assert "expired" in world.text("log")
    world.begin("--agent-id carol")
    abandoned = world("log 3")["turn"]
    assert (abandoned["outcome"], abandoned["seconds"]) == ("abandoned", 45 * 60)


def test_numbers_survive_voiding_and_pages_cover_every_turn(world):
    for number in range(1, 8):
        world.add(f"Work {number}")
        world.ask(f"--turn-instance-id t{number} --agent-id a{number % 2}")
        world(f"settle --outcome done --agent-id a{number % 2}")
    world("quota void --turn-instance-id t2")
    assert numbered(world) == {number: f"t{number}" for number in range(1, 8)}
    assert world("log --limit 3")["next_before"] == 5
    assert list(numbered(world, "--limit 3 --before 5")) == [4, 3, 2]
    assert list(numbered(world, "--after 3 --agent-id a1")) == [7, 5]
    assert list(numbered(world, "--todo-id todo-6")) == [6]
    assert "voided" in world.text("log 2")
    assert world.attempt("log 8").code == "turn_not_found"


@pytest.mark.parametrize("folder", [FORMAT_1, MID_TURN])
def test_turns_of_release_0_1_are_numbered_in_order_and_new_ones_go_on_from_them(bare, folder):
    shutil.copytree(folder / "state", bare.project / ".loopx")
    commits = map(json.loads, bare.journal.read_text(encoding="utf-8").splitlines())
    begun = [commit["detail"]["turn_instance_id"] for commit in commits if commit["event"] == "turn.begun"]
    assert numbered(bare, "--goal-id g") == dict(enumerate(begun, 1))
    bare.add("More", "--goal-id g")
    bare.ask("--goal-id g --agent-id new --turn-instance-id next")
    assert numbered(bare, "--goal-id g") == dict(enumerate([*begun, "next"], 1))
    assert len(bare("report --goal-id g")["turns"]) == len(begun) + 1


def test_the_latest_page_does_not_read_the_old_journal(world):
    for number in range(30):
        world.add(f"{number} {'x' * 5000}")
        world.turn()
    world.journal.write_bytes(world.journal.read_bytes().replace(b"turn.begun", b"turn.BEGUN", 1))
    assert list(numbered(world, "--limit 2")) == [30, 29]
    assert world("log 20")["turn"]["subject"] == "todo-20"
    assert world.attempt("log --limit 99").code == "state_damaged"


def test_a_turn_without_a_transcript_shows_what_loopx_was_told(world):
    world.add(NASTY, "--verify 'cat proof'")
    world.ask("--turn-instance-id a/../../../../secret")
    world("episode note act 'ran pytest'")
    world.attempt("settle --outcome done")
    (world.project / "proof").write_text("fine")
    world(f"settle --outcome done --next-todo Tidy --evidence {shlex.quote(NASTY)}")
    world.turn("no-progress")
    shown = world("log 1")
    assert [(one["kind"], one["failed"]) for one in shown["actions"]] == [
        ("noted", False),
        ("check", True),
        ("check", False),
    ]
    assert (shown["transcript"], shown["created"], world("log 2")["actions"]) == (None, ["A todo: Tidy"], [])
    text = world.text("log 1", COLUMNS="200")
    assert (text.count(INERT), "No transcript" in text) == (2, True)
    assert max(map(cell_len, (world.text("log 1") + world.text("log")).splitlines())) <= 80


@posix_only
def test_a_driven_turn_shows_its_transcript_among_its_checks_and_refused_landings(project):
    project("goal set --verify", CHECK)
    tries = f"echo BROKEN > b.txt; {DONE} > /dev/null; echo ok > b.txt; touch keep; {DONE} > /dev/null"
    project.todo("one", f"echo Starting with $MY_TOKEN; sleep 0.3; {tries}; rm keep; {DONE} > /dev/null")
    project.env["MY_TOKEN"] = "hunter2hunter2"
    project.run("--protect keep")
    shown = project("log 1")
    assert [one["kind"] for one in shown["actions"]] == ["said", "check", "landing", "check"]
    assert shown["actions"][0]["text"] == "Starting with $MY_TOKEN"
    assert "BROKEN" in shown["actions"][1]["output"]
    assert shown["turn"]["commit"] == project.git("rev-parse", "loopx/g").strip()
    shutil.rmtree(project.project / ".loopx/runs")
    pruned = project("log 1")
    assert ([one["kind"] for one in pruned["actions"]], "pruned" in pruned["note"]) == (
        ["check", "landing", "check"],
        True,
    )


def test_follow_prints_each_turn_as_it_begins_and_ends_until_the_goal_closes(world):
    world.add("First")
    world.add("Second")
    world.begin("--agent-id slow")
    with world.popen("log --follow --limit 1") as process:
        try:

            def news():
                return [
                    (turn["number"], turn["outcome"]) for turn in json.loads(next(process.stdout))["turns"]
                ]

            assert news() == [(1, None)]
            world.begin("--agent-id quick")
            assert news() == [(2, None)]
            world("settle --agent-id quick --outcome done")
            assert news() == [(2, "done")]
            world("settle --agent-id slow --outcome done --no-follow-up")
            assert news() == [(1, "done")]
            assert process.wait(30) == 0
        finally:
            process.kill()


@posix_only
def test_following_a_turn_shows_each_action_once_and_waits_for_its_cost(project):
    def said(text):
        message = {"id": text, "usage": {}, "content": [{"type": "text", "text": text}]}
        return f"echo '{json.dumps({'type': 'assistant', 'message': message})}'"

    wait = 'for _ in $(seq 600); do [ -e "$OUT/{}" ] && break; sleep 0.05; done'.format
    script = [said("Thinking"), 'touch "$OUT/up"', wait("go"), DONE, said("Bye"), wait("end")]
    fake_host(project, "claude", "\n".join([*script, f"echo '{claude_result(cost=0.42)}'"]))
    project.add("Work")
    run = project.popen("run --once --no-review --host claude")
    try:
        project.wait_for("up")
        with Terminal(project, "log 1 --follow") as one, Terminal(project, "log --follow") as every:
            one.wait_for("Thinking")
            every.wait_for("running")
            (project.out / "go").touch()
            assert "Outcome" not in one.wait_for("Bye")
            (project.out / "end").touch()
            screen = one.ended()
            assert (screen.count("Thinking"), "done" in screen, "$0.42" in screen) == (1, True, True)
            assert "$0.42" in every.ended().splitlines()[-1]
    finally:
        project.collect(run)


def test_the_check_that_fails_after_a_silent_agent_is_shown_once(world):
    world("todo add Work --verify false")
    world("run --once --agent-cmd 'touch changed'")
    assert [action["failed"] for action in world("log 1")["actions"] if action["kind"] == "check"] == [True]
