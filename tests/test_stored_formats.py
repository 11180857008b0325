"""What earlier releases stored must open, whole, for ever. The files in tests/data are never regenerated."""

import shutil

import pytest

from tests.postgres_server import sql
from tests.store.format_1 import FORMAT_1, MID_TURN, load
from tests.store.harness import assert_sound
from tests.world import ROOT

FORMAT_2 = ROOT / "tests/data/format-2"


@pytest.mark.parametrize("source", ["state", "export.jsonl"])
def test_format_1(bare, source):
    if source == "state":
        shutil.copytree(FORMAT_1 / source, bare.project / ".loopx")
    else:
        bare("restore", FORMAT_1 / source)
    assert bare("doctor")["problems"] == []
    assert bare("goal show")["goal"]["objective"] == "Ship the café parser"
    assert bare.used() == {"turns": 3, "tokens": 900, "cost_usd": 0.25}
    assert bare("todo show todo-1")["todo"]["evidence"] == "12 tests pass"
    assert bare("todo show todo-3")["lease"]["agent_id"] == "bob"
    assert bare("inbox list")["messages"][0]["reply"] == "Starting"
    assert [gate["decision"] for gate in bare("gate list --all")["gates"]] == [None, "answered"]
    assert bare("monitor list")["monitors"][0]["result"] == "same"
    assert bare("memory scores")["scores"] == {"ran pytest": 0.8}
    assert bare("episode show")["snapshot"]["facts"] == {"failing": 3}
    assert bare("task-lease acquire todo-3 --agent-id bob --idempotency-key k")["replayed"]
    assert bare("settle --turn-instance-id first --outcome done --evidence '12 tests pass'")["replayed"]
    assert bare("settle --outcome done")["effect_id"] == "g:default:todo-2:open"


@pytest.mark.parametrize("source", ["state", "export.jsonl"])
def test_format_1_stopped_in_mid_turn_opens_whole_and_goes_on(any_bare, source):
    world = load(any_bare) if source == "state" else any_bare
    if source != "state":
        world("restore", MID_TURN / source)
    assert_sound(world)
    assert world.used() == {"turns": 5, "tokens": 500, "cost_usd": 1.25}
    assert world("todo show closed")["todo"]["evidence"] == "12 tests pass"
    assert world("episode show --todo-id closed")["snapshot"]["recent"][0] == [1, "act", "ran pytest"]
    assert "Errors have spans" in str(world("status"))
    assert world("settle --turn-instance-id c2 --outcome done --evidence '12 tests pass'")["replayed"]

    assert len(world("quota spend --agent-id bob --turn-instance-id half --tokens 7")["receipts"]) == 3
    assert world("settle --agent-id alice --outcome done")["effect_id"] == "g:alice:begun:begun"
    packet = world.begin()
    assert packet["selected_todo"]["todo_id"] == "hard"
    assert "Half of the rules" in str(packet)
    assert "Yes, drop it" in str(packet)
    world("settle --outcome done")
    assert world.used() == {"turns": 8, "tokens": 507, "cost_usd": 1.25}
    assert world("goal show")["todos"] == {"open": 0, "done": 4, "cancelled": 0}
    assert_sound(world)


@pytest.mark.parametrize("source", ["state", "export.jsonl"])
def test_format_2_with_a_plan_and_a_branch_opens_whole_and_goes_on(any_bare, source):
    """A run landed T1 and T2. Bob tried T3, and his turn `half` is not spent; alice's `begun` is open."""
    world = any_bare
    shutil.copy(FORMAT_2 / "PLAN.md", world.project)
    if source != "state":
        world("restore", FORMAT_2 / source)
    elif url := world.env.get("LOOPX_STORE"):
        sql(url, (FORMAT_2 / "postgres.sql").read_text())
    else:
        shutil.copytree(FORMAT_2 / source, world.project / ".loopx")
    assert_sound(world)
    goal = world("goal show")["goal"]
    assert (goal["objective"], goal["plan"], goal["branch"]) == ("Ship the café parser", "PLAN.md", "loopx/g")
    assert world.used() == {"turns": 4, "tokens": 200, "cost_usd": 1.0}
    first, second = (world("todo show", name)["todo"] for name in ("T1", "T2"))
    assert (first["evidence"], first["proof"], second["proof"]) == ("T1 is in", "checked", "claimed")
    assert len(first["commit"]) == 40
    assert [lesson["text"] for lesson in world("lesson list")["lessons"]] == ["Tests need PYTHONPATH=src"]
    assert world("inbox list")["messages"][0]["reply"] == "Noted"
    assert world("monitor list")["monitors"][0]["result"].strip() == "same"
    assert [gate["question"] for gate in world("gate list")["gates"]] == ["Tabs or spaces?"]
    assert world("episode show --todo-id T3")["snapshot"]["recent"][0] == [1, "act", "ran pytest"]
    assert world("settle --agent-id bob --turn-instance-id reply --outcome done --evidence Noted")["replayed"]

    assert len(world("quota spend --agent-id bob --turn-instance-id half --tokens 7")["receipts"]) == 3
    assert world("settle --agent-id alice --outcome progress")["effect_id"] == "g:alice:begun:begun"
    brief, _ = world.raw("quota should-run --begin-turn --todo-id T3 --format brief")
    for part in ("Keep the grammar small.", "Errors have spans.", "Half of the rules", "PYTHONPATH=src"):
        assert part in brief
    assert world.used() == {"turns": 6, "tokens": 207, "cost_usd": 1.0}
    assert_sound(world)
