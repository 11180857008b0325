"""What earlier releases stored must open, whole, for ever. The files in tests/data are never regenerated."""

import shutil

import pytest

from tests.world import ROOT

FORMAT_1 = ROOT / "tests/data/format-1"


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
