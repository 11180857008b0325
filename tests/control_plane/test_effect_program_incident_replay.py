"""Each incident in settlement_incidents.toml, played on the real adapters."""

import tomllib
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.control_plane.settlement_adapters import Died, drive, fault, journal, land, landed
from tests.control_plane.settlement_oracle import charges, effects

INCIDENTS = tomllib.loads(Path(__file__).with_name("settlement_incidents.toml").read_text())["incident"]


def perform(world, step):
    match step:
        case {"run": line}:
            return world.attempt(line)
        case {"drive": outcome}:
            return drive(world, "default", outcome, "")
        case {"land": [agent_id, turn_id, text]}:
            return land(world, agent_id, turn_id, {"work.txt": text})
        case {"touch": name}:
            (world.project / name).touch()
        case _:
            world.wait(minutes=step["minutes"])
    return {"ok": True}


def part_of(result, expected):
    if not isinstance(expected, dict) or result is None:
        return result
    return {name: part_of(result[name], value) for name, value in expected.items()}


@pytest.mark.parametrize("incident", INCIDENTS, ids=lambda incident: incident["name"])
def test_incident(any_world, incident):
    for step in incident["steps"]:
        assert set(step) <= {"run", "drive", "land", "touch", "minutes", "fault", "expect"}
        with fault(any_world, *step["fault"]) if "fault" in step else nullcontext():
            try:
                result = perform(any_world, step)
            except Died:
                continue
        expected = step.get("expect", {})
        expected = {"ok": "failure" not in expected} | expected
        assert part_of(result, expected) == expected, (step, result)
    commits = journal(any_world)
    assert [" ".join(effect) for effect in effects(commits)] == incident["effects"]
    assert landed(any_world) == incident.get("landed", [])
    assert charges(commits) == (incident["turns"],) * 2
    assert any_world("replay")["mismatches"] == []
