"""Plans as people write them, from the file to the agent's prompt and back to the file."""

import json
import shutil

import pytest

from tests.hosts.support import posix_only
from tests.plans.support import DONE, prompts, read, replace, run, tasks, texts, write
from tests.world import ROOT

pytestmark = posix_only
BLOCKED = "loopx settle --outcome blocked --question May?"


def test_a_task_is_one_todo_with_its_steps_and_criteria_are_context(bare):
    plan = (
        "# Receipts\n\nUsers are on phones.\n\n## Validation Commands\n- `touch validated`\n\n"
        "## Tasks\n\n### Task 1: Parser\n- [ ] write tests\n- [ ] run them\n- [ ] commit\n\n"
        "### Task 2: Printer\nWrite it.\n\n## Success criteria\n- [ ] Tree is clean\n"
    )
    write(bare, plan)
    summary = run(bare)
    assert (summary["stopped"], tasks(bare)) == ("goal_closed", ["Task 1: Parser", "Task 2: Printer"])
    for said in ("Receipts", "Users are on phones.", "- [ ] run them", "Tree is clean", "touch validated"):
        assert said in prompts(bare)[0]
    assert (bare.project / "validated").exists()
    assert read(bare) == plan.replace("[ ]", "[x]", 3)


def test_a_paragraph_and_its_headings_reach_the_agent_and_context_is_no_todo(bare):
    write(bare, "## Money\n\nAll in cents.\n\n- [ ] Step 1: Round\n\nTotals round half up.\n")
    write(bare, "## Context\n- Users are on phones\n## Steps\n1. Add the route\n", "other.md")
    run(bare), run(bare, plan="other.md")
    assert tasks(bare) == ["Step 1: Round", "Add the route"]
    assert all(said in prompts(bare)[0] for said in ("Money", "All in cents.", "Totals round half up."))
    assert "Users are on phones" in prompts(bare)[1]


@pytest.mark.parametrize(
    "plan",
    [
        "1. [ ] Copy the data\n2. [ ] Drop the old table\n",
        "## Phase 1\n- [ ] Copy the data\n## Phase 2\n- [ ] Drop the old table\n",
    ],
)
def test_what_comes_after_a_blocked_item_waits_until_the_order_is_lifted(bare, plan):
    write(bare, plan)
    run(bare, BLOCKED, "--once")
    assert run(bare, DONE, "--once")["stopped"] == "owner_needed"
    run(bare, "loopx settle --outcome progress --evidence begun", "--once --unordered")
    run(bare, DONE, "--once")
    assert tasks(bare) == ["Copy the data", "Drop the old table", "Drop the old table"]


def test_a_kiro_plan(bare):
    plan = (
        "- [ ] 1. Search\n- [-] 1.1 Index\n  - _Requirements: 1.1_\n- [ ]* 1.2 Test\n"
        "  - _Requirements: 1.2_\n- [ ] 2. Ship\n"
    )
    write(bare, plan)
    run(bare)
    assert tasks(bare) == ["1.1 Index", "1. Search", "1.2 Test", "2. Ship"]
    assert ["It is optional" in text for text in prompts(bare)] == [False, False, True, False]
    assert read(bare) == plan.replace("[ ]", "[x]").replace("[-]", "[x]")


def test_a_folder_of_backlog_md_tasks(bare):
    task = "---\nid: task-{0}\ntitle: {1}\nstatus: To Do\n---\n\n## Acceptance Criteria\n- [ ] It works\n"
    for number, title in enumerate(["Add login", "Add logout"], 1):
        write(bare, task.format(number, title), f"backlog/tasks/task-{number}.md")
    run(bare, plan="backlog")
    assert tasks(bare) == ["Add login", "Add logout"]
    assert "status: Done" in read(bare, "backlog/tasks/task-2.md")
    assert run(bare, plan="backlog")["turns"] == 0


BEADS = [
    {"id": "bd-a", "title": "Second", "priority": "1", "created_at": "2026-01-02T00:00:00Z"},
    {"id": "bd-z", "title": "First", "priority": "1", "created_at": "2026-01-01T00:00:00Z"},
]
RALPH = {
    "userStories": [
        {"id": "US-2", "title": "Second", "priority": 2, "passes": False},
        {"id": "US-1", "title": "First", "priority": 1, "passes": False},
    ]
}
ISSUES = [
    {"number": 9, "title": "Second", "body": "verify: `touch ran`", "state": "OPEN"},
    {"number": 3, "title": "First", "body": "", "state": "OPEN"},
]
TAG = {"master": [{"id": n, "title": t, "status": "pending"} for n, t in ((1, "First"), (2, "Second"))]}


@pytest.mark.parametrize("document", [BEADS, RALPH, ISSUES, TAG], ids=["beads", "ralph", "gh", "tag"])
def test_trackers_run_in_their_order(bare, document):
    text = json.dumps(document, indent=1)
    write(bare, text, "plan.json")
    assert run(bare, plan="plan.json")["stopped"] == "goal_closed"
    assert tasks(bare) == ["First", "Second"]
    assert read(bare, "plan.json") == text.replace("false", "true").replace("pending", "done")
    assert not (bare.project / "ran").exists()


def test_the_owner_is_asked_at_once_about_an_assignee(bare):
    task = {"id": 1, "title": "Theirs", "status": "pending", "assignee": "sam"}
    write(bare, json.dumps({"tasks": [task]}), "tasks.json")
    assert run(bare, DONE, "--once", "tasks.json")["turns"] == 0
    assert "sam" in bare("status")["goals"][0]["needs_owner"][0]["text"]


def test_rewording_redoes_nothing_and_a_new_item_reopens_the_goal_with_its_spend(bare):
    write(bare, "# Parsr\n\n- [ ] Write the tokenizer\n- [ ] Write the grammar\n")
    run(bare)
    write(bare, "# Parser\n\n- [ ] Write the whole tokenizer\n- [x] Write the grammer\n")
    assert run(bare)["turns"] == 0
    assert read(bare).count("[x]") == 2
    write(bare, read(bare) + "- [ ] Publish it\n")
    assert (run(bare)["stopped"], tasks(bare)[2:], bare.used()["turns"]) == ("goal_closed", ["Publish it"], 3)


def test_the_run_follows_what_the_owner_changes_between_turns(bare):
    write(bare, "- [ ] one\n- [ ] deleted\n- [ ] ticked\n- [ ] checked verify: `false`\n")
    run(bare, DONE, "--once")
    replace(bare, "- [ ] deleted\n- [ ] ticked", "- [ ] added verify: `true`\n- [x] ticked")
    replace(bare, "`false`", "`true`")
    assert run(bare)["stopped"] == "goal_closed"
    assert tasks(bare) == ["one", "added", "checked"]


def test_an_item_that_comes_in_the_last_turn_is_run_and_a_check_waits_for_the_owner(bare):
    write(bare, "- [ ] one\n")
    more = "printf -- '- [ ] two\\n- [ ] three verify: `touch ran`\\n' >> PLAN.md"
    run(bare, f"{DONE}; grep -q two PLAN.md || {more}", "--max-turns 2")
    assert run(bare, DONE, "--once")["stopped"] == "owner_needed"
    assert (tasks(bare), (bare.project / "ran").exists()) == (["one", "two"], False)
    bare("plan sync")
    assert (run(bare)["stopped"], (bare.project / "ran").exists()) == ("goal_closed", True)


def test_a_waiting_run_wakes_for_an_edit(bare):
    bare.now = None
    write(bare, "- [?] held\n")
    process = bare.popen("run --plan PLAN.md --agent-cmd", DONE, stderr=-1, text=True)
    try:
        assert any("May work start" in line for line in process.stderr)
        write(bare, "- [ ] held\n")
        assert bare.collect(process)["stopped"] == "goal_closed"
    finally:
        process.kill()


def test_a_document_without_tasks_goes_to_a_planning_turn(bare):
    write(bare, "# Faster search\n\nSearch is slow, since every query scans the table.\n")
    run(bare, f"{DONE} --next-todo 'Add an index'", "--once")
    run(bare)
    assert tasks(bare) == [None, "Add an index"]
    assert all("every query scans the table" in text for text in prompts(bare))


def in_mid_plan(world, name):
    """A goal that release 0.1 ran for some turns. Its plan has no ticks from that, as 0.1 wrote none."""
    source = ROOT / "tests/data/format-1/mid-plan" / name.lower()
    shutil.copytree(source / "state", world.project / ".loopx")
    shutil.copy(source / f"{name}.md", world.project)


def test_a_goal_of_release_0_1_goes_on_with_its_tasks(bare):
    in_mid_plan(bare, "PLAN")
    run(bare, DONE, "--once")
    assert run(bare, DONE, "--once")["stopped"] == "owner_needed"  # the gate on a step holds its task
    bare("gate answer gate-1 --approve")
    assert run(bare)["stopped"] == "goal_closed"
    assert tasks(bare) == ["Task 2: Grammar", "Task 3: Totals"]
    assert (bare("goal list")["total"], bare.used()["turns"], read(bare).count("[ ]")) == (1, 6, 1)


@pytest.mark.parametrize("title", ["Chores", "Small chores"])
def test_a_goal_of_release_0_1_goes_on_with_its_checklist(bare, title):
    in_mid_plan(bare, "TODO")
    replace(bare, "Chores", title, "TODO.md")
    run(bare, f"touch LICENSE; {DONE}", plan="TODO.md")
    assert tasks(bare) == ["Add a licence", "Publish the package"]
    assert (len(texts(bare, "all")), bare.used()["turns"]) == (5, 4)


def test_importing_into_a_goal_of_release_0_1_adds_nothing_twice_and_leaves_other_todos(bare):
    in_mid_plan(bare, "TODO")
    write(bare, "- [ ] Buy a domain\n- [ ] Make a logo\n", "other.md")
    assert [bare(f"todo import {name}")["added"] for name in ("other.md", "TODO.md", "TODO.md")] == [2, 0, 0]
    assert len(texts(bare)) == 4
