"""Numbered means in order; short ids; and what `plan show` and `todo import` make of a file."""

import json
import random

import pytest

from loopx.commands import Context
from loopx.control_plane.transitions import order, todos
from loopx.runtime.plans import recording
from tests.plans.support import AGENT, offered, texts, write

SPEC = "- [ ] T001 Schema\n- [ ] T002 [P] Reader\n- [ ] T003 [P] Writer\n- [ ] T004 Release\n"


@pytest.fixture
def spec(world):
    write(world, SPEC)
    world("todo import PLAN.md")
    return world


def taken(world, *agents):
    found = (world.begin(f"--agent-id {agent}")["selected_todo"] for agent in agents)
    return [todo and todo["todo_id"] for todo in found]


def test_parallel_neighbours_start_together_and_the_rest_waits(spec):
    assert taken(spec, "a", "b") == ["T001", None]
    spec("settle --agent-id a --outcome done")
    assert taken(spec, "a", "b", "c") == ["T002", "T003", None]
    spec("todo cancel T003"), spec("settle --agent-id a --outcome done")
    assert taken(spec, "a") == ["T004"]
    assert spec("replay")["mismatches"] == []


def test_a_markdown_export_keeps_the_order(spec):
    spec("export --markdown --output copy.md"), spec("goal create Copy --goal-id copy")
    spec.env["LOOPX_GOAL_ID"] = "copy"
    spec("todo import copy.md")
    assert taken(spec, "a", "b") == ["T001", None]
    spec("settle --agent-id a --outcome done")
    assert taken(spec, "a", "b", "c") == ["T002", "T003", None]


def test_an_export_keeps_optional_items_and_stated_dependencies(world):
    items = ["] 1. Schema", "]* 2. Tests", "] 3. Reader", "] 4. Manual (depends on 1)", "] 5. Release"]
    plan = "".join(f"- [ {item}\n" for item in items)
    write(world, plan), world("todo import PLAN.md"), world("export --markdown --output copy.md")
    world("goal create Copy --goal-id copy"), world("todo import copy.md --goal-id copy")
    for goal in ("g", "copy"):
        world.env["LOOPX_GOAL_ID"] = goal
        assert taken(world, "a", "b") == ["1", None]
        world("settle --agent-id a --outcome done")
        assert set(taken(world, "a", "b", "c", "d")) == {"2", "3", "4", None}


def test_every_view_says_what_a_todo_waits_for(spec):
    spec("todo update T004 --required-capability credentials --priority P0")
    assert "waits for T001" in spec("explain --todo-id T004")["todo"]["reason"]
    assert "waits for T001" in spec.ask("--todo-id T004")["reason"]
    assert [todo["follows"] for todo in spec("todo list")["todos"]] == ["T001", None, "T001", "T001"]
    assert "after T001" in spec.text("todo list")
    assert (spec("gate list")["total"], spec.ask()["capability_gate"]["blocked_total"]) == (0, 0)
    spec("todo import PLAN.md --unordered")
    assert (spec("gate list")["total"], spec.ask()["capability_gate"]["blocked_total"]) == (1, 1)


def test_only_the_owner_gets_past_the_order(spec):
    for line in ("todo complete T002", "todo import PLAN.md --unordered"):
        assert spec.attempt(line, **AGENT).code == "permission_denied"
    write(spec, SPEC.replace("T001 Schema", "T001 [P] Schema"))
    assert spec.attempt("todo import PLAN.md", **AGENT).code == "permission_denied"
    spec("todo complete T002")


def test_a_dependency_against_the_order_is_a_cycle(spec):
    assert spec.attempt("todo update T001 --after T004").code == "dependency_cycle"
    spec("plan sync PLAN.md --unordered"), spec("todo update T001 --after T004")
    assert spec.attempt("plan sync --ordered").code == "dependency_cycle"
    assert offered(spec) == "T002 [P] Reader"


def test_an_optional_item_holds_nothing_up_and_an_agent_may_drop_it(world):
    write(world, "- [ ] 1. Search\n  - [ ]* 1.1 Test\n  - [ ] 1.2 Index\n")
    world("todo import PLAN.md")
    assert world.attempt("todo cancel 1.2", **AGENT).code == "permission_denied"
    assert taken(world, "a", "b") == ["1.1", "1.2"]
    world("todo cancel 1.1", **AGENT), world("settle --agent-id b --outcome done")
    assert offered(world) == "1. Search"


def test_two_files_with_the_same_ids_do_not_collide_and_a_renamed_one_adds_nothing(spec):
    write(spec, "- [ ] T001 Logo\n- [ ] T002 Site\n", "b/PLAN.md")
    write(spec, SPEC, "renamed.md")
    names = ("b/PLAN.md", "b/PLAN.md", "PLAN.md", "renamed.md")
    assert [spec(f"todo import {name}")["added"] for name in names] == [2, 0, 0, 0]
    assert taken(spec, "a", "b", "c") == ["T001", "T001-2", None]


def test_a_trackers_closed_items_leave_the_live_state_and_are_not_added_again(world, monkeypatch):
    monkeypatch.setattr(recording, "KEPT_REMOVED", 2)

    def import_issue(number):
        write(world, json.dumps({"id": f"i-{number}", "title": f"Issue {number}"}), "issues.jsonl")
        return world("todo import issues.jsonl")["added"]

    for number in range(8):
        assert import_issue(number) == 1
        world(f"todo complete i-{number}")
    with Context(cwd=world.project).read() as tx:
        assert len(tx.state.plan_items) == 3
    assert [import_issue(number) for number in range(8)] == [0] * 8
    assert world("goal show")["todos"] == {"open": 0, "done": 8, "cancelled": 0}


def test_importing_an_export_leaves_the_order_alone(spec):
    assert spec("todo import", spec("export --markdown")["output"], **AGENT)["added"] == 0
    assert taken(spec, "a", "b") == ["T001", None]


def test_any_unambiguous_start_of_an_id_will_do(world):
    for name in ("parser", "parser-tests", "printer", "manual"):
        world.add(name, f"--todo-id {name}")
    assert [world(f"todo show {name}")["todo_id"] for name in ("parser", "parser-", "pr")] == texts(world)[:3]
    world("todo update ma --after pr"), world("gate ask May? --blocks parser-t")
    assert world("gate list")["gates"][0]["blocks"] == ["parser-tests"]
    assert world("task-lease acquire pr")["todo_id"] == world("episode show --todo-id pr")["subject"]
    assert world.begin("--todo-id pr")["selected_todo"]["todo_id"] == "printer"
    world("settle --outcome done")
    assert world("evidence --todo-id pr")["evidence"][0]["subject"] == "printer"
    assert world("todo reopen pr")["todo_id"] == "printer"
    assert [world.attempt(f"todo cancel {name}").code for name in "px"] == [
        "todo_ambiguous",
        "todo_not_found",
    ]


def test_plan_show_needs_no_goal_and_changes_nothing(bare):
    write(bare, f"# Store\n\nKeep it small.\n\n{SPEC}\n## Validation Commands\n- `make test`\n")
    before, shown = bare.files(), bare("plan show PLAN.md")
    assert [todo["follows"] for todo in shown["todos"]] == [[], ["T001"], ["T001"], ["T002", "T003"]]
    assert (shown["rounds"], shown["widest"], shown["verify"]) == (3, 2, "make test")
    assert bare("plan show PLAN.md --unordered")["widest"] == 4
    text = bare.text("plan show PLAN.md")
    assert all(said in text for said in ("Keep it small.", "after T002, T003", "make test"))
    assert bare.files() == before


def test_a_change_of_order_is_never_missed():
    """Against comparing every pair."""
    chance = random.Random(1)

    def places():
        return {name: chance.randint(1, 3) for name in chance.sample("ab", chance.randint(0, 2))}

    def waits(one, other):
        return any(other.get(series, rank) < rank for series, rank in one.items())

    for _ in range(2000):
        old, new = ({name: places() for name in "xyz"} for _ in range(2))
        drafts = [todos.draft(name, 0, todo_id=name)._replace(places=old[name]) for name in old]
        moved = {a for a in old for b in old if waits(old[a], old[b]) != waits(new[a], new[b])}
        assert moved <= order.disturbed(drafts, new)
        shifted = {name: {f"{series}2": 2 * rank for series, rank in old[name].items()} for name in old}
        assert not order.disturbed(drafts, shifted)
