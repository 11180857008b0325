"""The file's changes reach the goal, with the authority of whoever may have made them."""

import json
import os
import threading

import pytest

from loopx.backlog import formats, ticks
from loopx.hosts.driver import plan_file
from tests.plans.support import AGENT, follow, offered, read, replace, texts, write

PLAN = """\
# Move the data

1. [ ] Plan the move
2. [ ] Copy the rows verify: `true`
3. [ ] Drop the old table
4. [ ] Tell everybody

## Validation Commands
- `true`
"""
ITEMS = ["Plan the move", "Copy the rows", "Drop the old table", "Tell everybody"]
FORBIDDEN = {
    "remove": ("2. [ ] Copy the rows verify: `true`\n", ""),
    "cancel": ("2. [ ]", "2. [-]"),
    "tick a checked item": ("2. [ ]", "2. [x]"),
    "tick ahead of the order": ("4. [ ]", "4. [x]"),
    "change a check": ("verify: `true`", "verify: `touch ran`"),
    "add a check": ("4. [ ] Tell everybody", "4. [ ] Tell everybody\n5. [ ] More verify: `touch ran`"),
    "reorder": ("Drop the old table\n4. [ ] Tell everybody", "Tell everybody\n4. [ ] Drop the old table"),
    "raise a priority": ("3. [ ] Drop", "3. [ ] [P0] Drop"),
    "make optional": ("3. [ ] Drop", "3. [ ]* Drop"),
    "change the goal's check": ("- `true`", "- `touch ran`"),
}


def standing(world):
    """What is open, with its terms, in the order in which it would run."""
    shown = [world(f"todo show {row['todo_id']}") for row in world("todo list")["todos"]]
    keys = ("text", "verify", "priority", "is_optional")
    return world("goal show")["goal"]["verify"], {
        one["todo_id"]: [one["todo"][key] for key in keys] for one in shown
    }


def finish(world):
    """The todos that are offered until none is."""
    done = []
    while text := offered(world):
        done.append(text)
        world(f"todo complete {world.ask()['selected_todo']['todo_id']}")
    return done


def edited_in_a_turn(world, edit, **options):
    follower = follow(world, PLAN, **options)
    world.begin()
    replace(world, *edit)
    world("settle --outcome done")
    follower.look()
    return follower


@pytest.mark.parametrize("edit", FORBIDDEN.values(), ids=FORBIDDEN)
def test_what_an_agent_may_not_do_waits_and_a_rejection_leaves_all_as_it_was(world, edit):
    follower = edited_in_a_turn(world, edit)
    (gate,) = world("gate list")["gates"]
    replace(world, "# Move", "# Shift"), follower.look()  # a quiet edit does not let it in
    assert world("gate list")["gates"] == [gate]
    assert world.attempt(f"gate answer {gate['gate_id']} --approve", **AGENT).code == "permission_denied"
    assert world("plan sync", **AGENT)["gate_id"] == gate["gate_id"]
    world(f"gate answer {gate['gate_id']} --reject")
    replace(world, "# Shift", "# Move"), follower.look(), world("plan sync")
    assert (finish(world), world("gate list")["total"]) == (ITEMS[1:], 0)
    assert (world("goal show")["goal"]["verify"], (world.project / "ran").exists()) == ("true", False)


@pytest.mark.parametrize("edit", FORBIDDEN.values(), ids=FORBIDDEN)
@pytest.mark.parametrize("way", ["gate", "sync"])
def test_an_approval_gives_what_the_owners_own_edit_would(world, edit, way):
    edited_in_a_turn(world, edit)
    gate_id = world("gate list")["gates"][0]["gate_id"]
    world(f"gate answer {gate_id} --approve" if way == "gate" else "plan sync")
    other = type(world)(world.project.parent / "other")
    other("init --objective Ship --goal-id g")
    edited_in_a_turn(other, edit, shares_tree=False)
    assert world("gate list")["total"] == other("gate list")["total"] == 0
    assert standing(world) == standing(other)
    assert finish(world) == finish(other)


def test_nothing_gets_past_a_removal_that_waits_and_undoing_the_edit_ends_the_wait(world):
    follower = edited_in_a_turn(world, FORBIDDEN["remove"])
    assert world.ask()["reason_code"] == "owner_needed"
    write(world, PLAN), follower.look()
    assert (world("gate list")["total"], finish(world)) == (0, ITEMS[1:])


def test_the_rest_of_an_agents_edit_is_merged_and_masked(world, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "hush-hush-hush")
    follower = follow(world, "- [ ] Write the parser\n- [ ] Remove me\n- [ ] Fix the printer\n- [ ] Ticked\n")
    world.begin()
    write(
        world, "- [x] Write the parser\n- [ ] Fix the old printer\n- [x] Ticked\n- [ ] Use hush-hush-hush\n"
    )
    world("settle --outcome progress --evidence half")
    assert "proves nothing" in " ".join(follower.look())
    assert texts(world) == ["Write the parser", "Remove me", "Fix the old printer", "Use $SERVICE_TOKEN"]
    rows = [world(f"todo show {row['todo_id']}")["todo"] for row in world("todo list")["todos"]]
    assert [gate["blocks"] for gate in world("gate list")["gates"]] == [[rows[1]["todo_id"]]]
    assert (rows[2]["owners_text"], rows[3]["added_by"]) == ("Fix the printer", "agent")
    world("plan sync")
    assert (offered(world), b"hush" in world.journal.read_bytes()) == ("Write the parser", False)


def test_an_agent_that_outlives_its_report_is_still_an_agent(world):
    follower = follow(world, PLAN)
    with follower.agent_at_work():
        world.turn(), follower.look()
        replace(world, *FORBIDDEN["change a check"])
    follower.look()
    assert world("gate list")["total"] == 1


def test_an_edit_while_no_agent_works_is_the_owners_and_commands_keep_their_changes(any_world):
    world, follower = any_world, follow(any_world, PLAN)
    world.turn(), follower.look()
    world("todo update", world("todo list")["todos"][0]["todo_id"], "--priority", "P1")
    assert not follower.has_changed()
    replace(world, "verify: `true`", "verify: `echo new`"), replace(world, *FORBIDDEN["reorder"])
    assert follower.has_changed()
    follower.look()
    todo = world.ask()["selected_todo"]
    assert (todo["verify"], todo["priority"], follower.has_changed()) == ("echo new", "P1", False)
    assert finish(world) == ["Copy the rows", "Tell everybody", "Drop the old table"]


@pytest.mark.parametrize("broken", ["", PLAN + "```\n", "<<<<<<< a\n- [ ] x\n=======\n>>>>>>> b\n", None])
def test_a_broken_file_changes_nothing_and_is_reported_once(world, broken):
    follower = follow(world, PLAN)
    os.remove(world.project / "PLAN.md") if broken is None else write(world, broken)
    assert [len(follower.look()) for _ in range(2)] == [1, 0]
    assert "plan sync" in world("status")["goals"][0]["needs_owner"][0]["command"]
    assert (world.attempt("plan sync").status, texts(world)) == (1, ITEMS)
    world.turn(), write(world, PLAN), follower.look()
    assert (world("status")["goals"][0]["needs_owner"], read(world).count("[x]")) == ([], 1)


def test_the_loss_of_most_items_is_believed_only_at_a_second_look(world, monkeypatch):
    follower, half = follow(world, PLAN), PLAN[: PLAN.index("2.")]
    write(world, half)
    with monkeypatch.context() as patch:  # the editor finishes saving during the pause
        patch.setattr(plan_file.time, "sleep", lambda seconds: seconds == 9 and write(world, PLAN))
        patch.setattr(plan_file, "SECOND_LOOK_SECONDS", 9)
        assert follower.look() == []
    assert b"cancelled" not in world.journal.read_bytes()
    write(world, half), follower.look()
    assert texts(world) == ITEMS[:1]
    write(world, PLAN), follower.look()
    assert (finish(world), texts(world, "cancelled")) == (ITEMS, [])


def test_every_way_to_finish_ticks_and_reopening_clears_and_no_other_byte_changes(world):
    plan = "\ufeff# É\r\n\r\n- [ ] settled  \r\n- [] completed\r\n*\t[ ] last"
    write(world, plan, "real.md")
    os.chmod(world.project / "real.md", 0o640), os.symlink("real.md", world.project / "PLAN.md")
    world("plan sync PLAN.md")
    world.turn(), world("todo complete completed")
    assert read(world) == plan.replace("[ ] s", "[x] s").replace("[]", "[x]")
    assert (os.stat(world.project / "real.md").st_mode & 0o777, read(world, "real.md")) == (
        0o640,
        read(world),
    )
    world("todo reopen settled"), world("plan sync")
    assert (offered(world), "[ ] settled" in read(world)) == ("settled", True)
    replace(world, "[ ] settled", "[x] settled")
    assert len(world("plan sync")["ticked"]) == 1


@pytest.mark.parametrize("box", ["[ ]", "[]"])
def test_an_edit_at_the_moment_of_ticking_is_kept(world, monkeypatch, box):
    follower, tick = follow(world, f"- {box} one\n- [ ] two\n", shares_tree=False), ticks.tick

    def edit_first(*arguments, **options):
        write(world, f"- [ ] zero\n- {box} one\n- [ ] two\n")
        return tick(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(ticks, "tick", edit_first)
        world.turn()
    follower.look()
    assert (read(world), texts(world)) == ("- [ ] zero\n- [x] one\n- [ ] two\n", ["zero", "two"])


def test_ticks_and_an_appending_owner_lose_nothing(world):
    follower = follow(world, "".join(f"- [ ] Item {n}\n" for n in range(30)), shares_tree=False)
    stop, count = threading.Event(), 0

    def append():
        nonlocal count
        while not stop.wait(0.01):
            with open(world.project / "PLAN.md", "a") as file:
                file.write(f"\n<!-- note {count} -->\n")
            count += 1

    (owner := threading.Thread(target=append)).start()
    try:
        for _ in range(30):
            world.turn(), follower.look()
    finally:
        stop.set(), owner.join()
    follower.look()
    assert (read(world).count("[x]"), read(world).count("<!-- note")) == (30, count)


def test_an_unchanged_plan_is_not_parsed_again_and_stays_out_of_the_todos(world, monkeypatch):
    section = "Long words. " * 200
    follower = follow(
        world, f"## Part\n{section}\n\n" + "".join(f"{n}. [ ] Item {n}\n" for n in range(1, 501))
    )
    assert "500 rounds" in follower.first_lines[0] and "--unordered" in follower.first_lines[0]
    tables = json.loads(world.journal.read_bytes().splitlines()[1])["put"]
    assert len(json.dumps(tables["todo"])) < 500 * 200
    assert world.journal.read_text().count(section.strip()) == 1
    monkeypatch.setattr(formats, "read_path", None)
    world.turn()
    assert (follower.look(), world("plan sync")["edits"], read(world).count("[x]")) == ([], [], 1)


def test_the_owners_own_check_outranks_the_plans_and_a_goal_has_one_plan(world):
    world("goal set --verify make")
    assert "keeps its own check" in " ".join(follow(world, PLAN).first_lines)
    write(world, PLAN, "other.md")
    assert (world("goal show")["goal"]["verify"], world.attempt("plan sync other.md").code) == (
        "make",
        "conflict",
    )


def test_a_dry_run_shows_the_edits_and_writes_nothing(world):
    follow(world, PLAN), replace(world, *FORBIDDEN["remove"])
    before = world.files()
    assert (len(world("plan sync --dry-run")["removed"]), world.files()) == (1, before)
