"""Planning: adding, changing, listing and importing todos."""

import json

import pytest

from tests.packets import assert_coherent

PLAN = """\
# Parser
- [x] Set up
- [ ] Release
  - [ ] [P0] Tokenizer  verify: `test -f tokens`
  - [ ] Tests
```
- [ ] Not a todo
```
# Docs
- [ ] Tests
"""


def imported(world, text, name="PLAN.md"):
    (world.project / name).write_text(text, encoding="utf-8")
    return world.attempt(f"todo import {name}")


def texts(world, options=""):
    return [todo["text"] for todo in world(f"todo list {options}")["todos"]]


def test_a_retried_add_is_one_todo_and_a_reused_id_is_a_conflict(world):
    first, again = world("todo add Work"), world("todo add Work")
    assert (again["todo_id"], first["added"], again["added"]) == (first["todo_id"], True, False)
    assert world.attempt(f"todo add Other --todo-id {first['todo_id']}").code == "conflict"
    world("todo add Mine --todo-id todo-2")
    assert world.add("Next") == "todo-3"


def test_cycles_and_unknown_prerequisites_are_refused(world):
    (
        world.add("a", "--todo-id a"),
        world.add("b", "--todo-id b --after a"),
        world.add("c", "--todo-id c --after b"),
    )
    before = world.files()
    assert "a -> c" in world.attempt("todo update a --after c")["error"]["message"]
    assert world.attempt("todo add d --todo-id d --after d").code == "dependency_cycle"
    assert world.attempt("todo add d --after nothing").code == "todo_not_found"
    assert world.files() == before
    world("todo complete b")
    world("todo update a --after c")
    assert world.attempt("todo reopen b").code == "dependency_cycle"


def test_reopening_a_cancelled_prerequisite_frees_the_plan(world):
    world.add("a", "--todo-id a"), world.add("b", "--after a")
    world("todo cancel a")
    assert world.ask()["reason_code"] == "plan_stuck"
    world("todo reopen a")
    world.turn()
    assert world.ask()["selected_todo"]["text"] == "b"
    assert world("goal show")["todos"] == {"open": 1, "done": 1, "cancelled": 0}


def test_claims_exclusions_and_write_scopes_divide_the_work(world):
    world.add("claimed", "--claimed-by alice")
    world.add("not for bob", "--excluded-agent bob --write-scope src")
    world.add("overlapping", "--write-scope 'SRC/*.py'")
    world.add("apart", "--write-scope srcs")
    assert world.ask("--agent-id alice")["selected_todo"]["text"] == "claimed"
    assert world.begin("--agent-id carol")["selected_todo"]["text"] == "not for bob"
    assert world.begin("--agent-id bob")["selected_todo"]["text"] == "apart"
    world("todo update todo-1 --clear claimed-by")
    assert world.ask("--agent-id dave")["selected_todo"]["text"] == "claimed"


def test_a_long_list_is_short_and_true(world):
    imported(world, "".join(f"- [ ] {number} {'x' * 5000}\n" for number in range(233)))
    page = world("todo list")
    assert (page["total"], len(page["todos"])) == (233, 20)
    assert len(json.dumps(page)) < 8000
    last = world("todo list --offset 232")["todos"]
    assert [world(f"todo show {todo['todo_id']}")["todo"]["text"] for todo in last] == [f"232 {'x' * 5000}"]
    selected = world.ask()["selected_todo"]
    assert len(world(selected["more"])["todo"]["text"]) == selected["text_bytes"] == 5002


@pytest.mark.parametrize("count", [10, 10_000])
def test_the_packet_keeps_its_size(world, count):
    imported(world, "".join(f"- [ ] Handle case {number} of the grammar\n" for number in range(count)))
    for options in ("", "--begin-turn"):
        output = world.raw(f"quota should-run --codex-app {options} --state-dir", world.project / ".loopx")[0]
        assert len(output.encode()) < 3000
    assert json.loads(output)["turn"]["turn_instance_id"] in output[:300]
    assert '"should_run":true' in output[:300]


def test_the_packet_stays_under_8000_bytes_at_every_limit(bare):
    name, text = "n" * 64, "\x01" * 16_000
    capabilities = " ".join(f"--available-capability {letter * 40}" for letter in "abcdefghijklmnop")
    where = f"--goal-id {name} --agent-id {name} --state-dir {f'{bare.project}/':d<255}"
    bare(f"init {where} --objective", text)
    bare(
        f"todo add {where} --todo-id {name} {capabilities.replace('available', 'required')} --verify",
        text,
        text,
    )
    for number in range(5):
        bare(f"monitor add {where} --probe true --watch-only", text + str(number))
        gate = bare(f"gate ask {where} --blocks {name}", text)["gate_id"]
        bare(f"gate answer {gate} {where} --text", text)
        bare(f"gate ask {where}", text + str(number))
        bare(f"memory record goal {where} --outcome 1", text[:1000] + str(number))
        for _ in range(4):
            bare(f"episode note act {where} --todo-id {name}", text[:1000] + str(number))
    for options in ("", f"--turn-instance-id {'t' * 128}", ""):
        assert_coherent(bare.ask(f"{where} {capabilities} --codex-app {options}"))


def test_listing_by_status_search_and_tree(world):
    imported(world, PLAN)
    assert texts(world) == ["Tokenizer", "Release", "Tests", "Tests"]
    assert texts(world, "--status done") == ["Set up"]
    assert texts(world, "--status all --search UP") == ["Set up"]
    tree = [(todo["depth"], todo["text"]) for todo in world("todo list --tree")["todos"]]
    assert tree == [(0, "Release"), (1, "Tokenizer"), (1, "Tests"), (0, "Tests")]


def test_an_import_is_one_commit_and_adds_nothing_twice(world):
    assert imported(world, PLAN)["added"] == 5
    assert world.journal.read_bytes().count(b"\n") == 2
    before = world.journal.read_bytes()
    assert (imported(world, PLAN)["added"], world.journal.read_bytes()) == (0, before)
    grown = imported(world, PLAN.replace("  - [ ] Tests", "  - [x] Tests\n  - [ ] Grammar"))
    assert grown["added"] == 1
    assert "differ" in grown["not_carried"][-1]
    assert len(world("todo list --search Release")["todos"][0]["after"]) == 3


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"- [ ] caf\xe9\n", "invalid_file"),
        (b"- [ ] ok\n- [ ] long verify: `" + b"x" * 20_000 + b"`", "limit_exceeded"),
        (b"", "invalid_file"),
    ],
    ids=["latin-1", "too long", "empty"],
)
def test_a_bad_import_changes_nothing(world, content, code):
    (world.project / "PLAN.md").write_bytes(content)
    before = world.files()
    assert (world.attempt("todo import PLAN.md").code, world.files()) == (code, before)


def test_an_exported_checklist_imports_again(world):
    imported(world, PLAN)
    world.add(
        "Two\nlines, *marked*",
        "--claimed-by alice --required-capability network --not-before 2031-01-01T00:00Z",
    )
    world("export --markdown --output out.md")
    assert world("todo import out.md")["added"] == 0
    world("goal create Copy --goal-id copy")
    world("todo import out.md --goal-id copy")
    for todo in world("todo list --status all --goal-id g")["todos"]:
        old, new = (world(f"todo show {todo['todo_id']} --goal-id {goal}")["todo"] for goal in ("g", "copy"))
        assert old == new


def test_deferred_tracker_items_arrive_gated_once(world):
    issues = [
        {"id": "bd-1", "title": "Now", "status": "open", "priority": 1},
        {"id": "bd-2", "title": "Later", "status": "deferred", "priority": 0},
    ]
    lines = "".join(json.dumps(issue) + "\n" for issue in issues)
    assert [imported(world, lines, "issues.jsonl")["gates_added"] for _ in range(2)] == [1, 0]
    assert world.ask()["selected_todo"]["todo_id"] == "bd-1"
