"""What must hold of every packet, said without the code that makes it."""

import json
import shlex
from functools import cache

from jsonschema import Draft202012Validator

from loopx.commands import Context, reference
from tests.world import ROOT


def documented_table():
    """reason_code -> (should_run, decision, effective_action, state), in the manual's order."""
    text = (ROOT / "docs/decision.md").read_text(encoding="utf-8").split("## The table")[1].split("\n## ")[0]
    rows = [
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines() if line[:1] == "|"
    ]
    return {code: (runs == "yes", *rest) for code, _, runs, *rest in rows[2:]}


TABLE = documented_table()


@cache
def validator(name):
    return Draft202012Validator(reference.schema(Context(), name)["schema"])


def assert_coherent(packet):
    validator("packet").validate(packet)
    runs, code, steps = packet["should_run"], packet["reason_code"], packet["next_effect"]["ordered_steps"]
    expected = TABLE["work_waiting" if code == "todo_unavailable" else code]
    assert (runs, packet["decision"], packet["effective_action"], packet["state"]) == expected
    contract, hint = packet["interaction_contract"], packet["scheduler_hint"]
    assert contract["agent_channel"] == {
        "must_attempt": runs,
        "delivery_allowed": runs,
        "quiet_noop_allowed": not runs,
    }
    assert packet["work_lane_contract"]["must_attempt_work"] == runs
    assert bool(packet["selected_todo"]) + bool(packet["subject"]) == runs
    assert runs or packet["turn"] is None
    assert (packet["capability_gate"]["action"] in ("run", "repair_bridge")) == runs
    assert (
        (hint["action"] == "stop")
        == (hint["next_wake_at"] is None)
        == (code in ("goal_closed", "goal_paused"))
    )
    kinds = [step["kind"] for step in steps]
    assert ("work" in kinds) == (runs or "resume_turn" in kinds)
    assert ("notify" in kinds) == (contract["user_channel"]["notify"] == "NOTIFY")
    if packet["effective_action"] == "ask_owner":
        assert contract["user_channel"]["action_required"]
        assert {"answer_gate", "raise_budget"} & set(kinds)
    assert all(step["kind"] == "work" or shlex.split(step["command"])[0] == "loopx" for step in steps)
    size = len(json.dumps(packet, ensure_ascii=False, separators=(",", ":")).encode())
    assert size <= 8000, size
