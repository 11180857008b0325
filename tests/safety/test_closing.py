"""The goal's own check: run once for each change, and never a dead end."""

import re

import pytest

from tests.safety.support import DONE, goal_status, lines_of, needs, tick

CHECK = "echo ran >> ../runs; test -f seal"


def test_a_refused_closeout_names_a_way_to_close(world):
    world("goal set --verify 'test -f seal'")
    world.add("Work")
    world.begin()
    first = world.attempt("settle --outcome done --evidence first --no-follow-up")
    (world.project / "seal").touch()
    second = world.attempt("settle --outcome done --evidence second --no-follow-up")
    ways = {re.search("`(loopx goal close[^`]*)`", one["error"]["hint"])[1] for one in (first, second)}
    [way] = ways
    assert world(way, LOOPX_TURN_ID=first["turn_instance_id"])["status"] == "closed"
    assert world.used()["turns"] == 1


def test_a_failing_check_runs_once_for_each_change_and_the_owner_is_told_which(world):
    world("goal set --verify", CHECK)
    world.add("Work")
    runs = world.project.parent / "runs"
    counts = []
    for _ in range(6):
        assert tick(world, DONE)["ok"]
        counts.append(len(lines_of(runs)))
        world.wait(hours=1)
    assert counts == [2, 3, 4, 4, 4, 4]  # at the start, after the todo, and after two planning turns
    assert len(world("history --kind check.failed")["events"]) == 3
    [question] = needs(world)
    assert "test -f seal" in question["text"]
    assert "@plan: done" not in world.text("status")

    (world.project / "seal").touch()
    world(question["command"])
    assert (tick(world, DONE)["stopped"], world.used()["turns"]) == ("goal_closed", 3)


def test_no_planning_turn_is_offered_while_the_last_turns_end(world):
    world.add("First"), world.add("Second")
    flags = "--close-when-finished --agent-id"
    world.begin(f"{flags} a"), world.begin(f"{flags} b")
    offers = []
    for step in ("settle --agent-id a --outcome done", "refresh-state --agent-id b --outcome done"):
        world(step)
        offers.append(world.begin(f"{flags} c")["reason_code"])
    world("quota spend --agent-id b")
    offers.append(world.begin(f"{flags} c")["reason_code"])
    assert offers == ["work_waiting", "work_waiting", "goal_check_owed"]


def test_eight_workers_pay_for_the_todos_and_nothing_else(world):
    world("goal set --verify 'sleep 0.3'")
    for number in range(8):
        world.add(f"Part {number}")
    summary = world("run --workers 8 --agent-cmd", DONE)
    assert (summary["stopped"], world.used()["turns"]) == ("goal_closed", 8)


@pytest.mark.parametrize(
    "meanwhile",
    [
        "loopx todo add Late",
        "loopx todo add Late && loopx todo complete todo-2",  # the check did not see that work
        "loopx inbox send Wait",
        "loopx gate ask Sure?",
        "loopx goal pause",
    ],
)
@pytest.mark.parametrize("closing", ["settle --outcome done --no-follow-up", "goal close --if-finished"])
def test_what_happens_during_the_check_keeps_the_goal_open(world, meanwhile, closing):
    world("goal set --verify", meanwhile)
    world.add("Work")
    world.turn()
    world.attempt(closing)
    assert goal_status(world) != "closed"
