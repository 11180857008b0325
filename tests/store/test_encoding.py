"""The two short forms of records: a checkpoint's columns, and a commit's amendments."""

import json

from loopx.control_plane.model.records import Todo
from loopx.store import codec


def test_records_come_back_from_columns_equal_and_in_order():
    rows = {
        "b": Todo("P1", 2, "b", "Line\nbreak", 1.5, after=["a"], places={"s": 1}, waits=False),
        "a": Todo("P2", 1, "a", "Plain", 1.0),
    }
    document = codec.encode_table("todo", rows)
    assert b"\n" not in document and b"claimed_by" not in document
    assert list(codec.decode_table("todo", document).items()) == list(rows.items())


def test_a_later_commit_holds_only_the_fields_of_a_turn_that_changed(world):
    world.add("Work")
    name = world.begin()["turn"]["turn_instance_id"]
    world("refresh-state --outcome progress --evidence half")
    amended = json.loads(world.journal.read_bytes().splitlines()[-1])["amend"]["turn"][name]
    assert amended["outcome"] == "progress" and "subject" not in amended
    assert world("quota spend")["outcome"] == "progress"
    assert world("doctor")["ok"]
