import os
import random

import pytest

from loopx.backlog.adoption import OldTodo, adopt
from loopx.backlog.formats import read
from loopx.backlog.identity import follow, remember

ROUNDS = 3000 if os.environ.get("LOOPX_TEST_SOAK") else 100


def parse(text):
    return read(text.encode(), "plan.md")


def edited(before, after):
    """Follow an edit in a goal that has done whatever `before` has ticked."""
    old = parse(before)
    done = {todo.todo_id for todo in old.todos if todo.status == "done"}
    return old, follow(remember(old), parse(after), done, old.details.__contains__)


def origins(before, after):
    """For each new item, the number of the old one that it is, or "-"."""
    old, followed = edited(before, after)
    numbers = {todo.todo_id: str(number) for number, todo in enumerate(old.todos, 1)}
    return "".join(numbers.get(todo.todo_id, "-") for todo in followed.todos)


LONG = "Totals round half up, in the currency of the receipt, and never through a float. " * 2


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("- [ ] Parse it\n- [ ] Print it", "# Now\n- [ ] Print it\n## Sub\n- [x] [P0] Parse it", "21"),
        ("- [x] Write the tokeniser", "- [ ] Write the tokenizer", "1"),
        ("- [x] Fix teh parser", "- [ ] Fix the parser", "1"),
        ("- [x] Write the parser", "- [ ] Implement a JSON parser", "1"),
        ("- [x] Speed up the parser", "- [x] Optimise the parser", "1"),
        ("- [ ] Speed up the parser", "- [ ] Optimise the parser", "1"),
        ("- [x] 实现登录页面", "- [ ] 实现用户登录页面", "1"),
        (f"## Task 1: Round ✅\n{LONG}", f"## Task 1: Money\n{LONG}", "1"),
        ("- [x] Add tests for X", "- [ ] Add tests for Y", "-"),
        ("- [x] Add tests for A", "- [ ] Add tests for B", "-"),
        ("- [x] Add tests for login", "- [ ] Remove tests for login", "-"),
        ("- [x] Test the encode path", "- [ ] Test the decode path", "-"),
        ("- [x] Port to python311", "- [ ] Port to python312", "-"),
        ("- [x] Copy staging to live", "- [ ] Copy live to staging", "-"),
        ("- [x] 实现登录页面", "- [ ] 实现注册页面", "-"),
        ("## Task 1: Test X\n- [x] commit", "## Task 1: Test Y\n- [ ] commit", "-"),
        ("- [ ] T1 Parse dates", "- [ ] T1 Publish wheels", "-"),
        ("- [x] Add tests for X", "- [ ] Add tests for Y\n- [x] Add more tests for X", "-1"),
        ("- [x] Run tests", "- [ ] Run tests\n- [x] Run tests", "-1"),
        ("## A\n- [x] Run tests\n## B\n- [ ] Run tests", "## B\n- [ ] Run tests", "2"),
        ("- [ ] a\n- [x] Test\n- [ ] b\n- [ ] Test", "- [ ] b\n- [ ] Test", "34"),
    ],
)
def test_which_items_are_the_same(before, after, expected):
    assert origins(before, after) == expected


def test_a_close_call_about_finished_work_is_reported():
    assert "read as new work" in edited("- [x] Test X", "- [ ] Test Y")[1].not_carried[0]
    assert "stay done" in edited("- [x] Test X", "- [ ] Test X fully")[1].not_carried[0]


def test_renumbering_keeps_ids_wherever_they_occur():
    before = "- [x] T1 Parse\n- [?] T2 Print (depends on T1)\n  - [ ] T3 Colours"
    after = "- [ ] T1 Fetch\n- [x] T2 Parse\n- [?] T3 Print (depends on T2)\n  - [ ] T4 Colours"
    plan = edited(before, after)[1]
    assert [(todo.todo_id, todo.after) for todo in plan.todos] == [
        ("T1-2", ()),
        ("T1", ()),
        ("T2", ("T1", "T3")),
        ("T3", ()),
    ]
    assert (plan.details["T3"].parent, plan.details["T3"].label) == ("T2", "T4")
    assert [(gate.gate_id, gate.blocks) for gate in plan.gates] == [("hold-T2", ("T2", "T3"))]


def test_ids_that_the_file_fixes_are_never_changed():
    assert (
        origins(
            '{"id": "a", "title": "Parse"}', '{"id": "a", "title": "Other"}\n{"id": "b", "title": "Parse"}'
        )
        == "1-"
    )
    assert (
        origins("- [ ] Parse <!-- loopx todo_id=a -->", "- [ ] Parse\n- [ ] Other <!-- loopx todo_id=a -->")
        == "-1"
    )


def test_the_next_features_stories_are_new_work():
    story = '{"userStories": [{"id": "US-001", "title": "%s", "passes": %s}]}'
    assert origins(story % ("Add a badge", "true"), story % ("Add a filter", "false")) == "-"


def word(rng):
    return "".join(rng.choices("bcdfghklmnprstvz", k=7))


def change(rng, items):
    """Items are dicts that carry their true id, if they have one yet."""
    item, action = (
        rng.choice(items),
        rng.choice(["add", "replace", "remove", "move", "typo", "extend", "tick"]),
    )
    if action in ("replace", "remove", "move") and len(items) > 3:
        index = items.index(item)
        del items[index]
        if action == "move":
            items.insert(rng.randint(0, len(items)), item)
        elif action == "replace" and item["done"]:
            items.insert(index, {"words": [*item["words"][:2], word(rng)], "done": False})
    elif action == "add":
        items.insert(rng.randint(0, len(items)), {"words": ["Test", word(rng), word(rng)], "done": False})
    elif action == "typo":
        item["words"][2] = item["words"][2][:-1] + rng.choice("aeiou")
    elif action == "extend" and len(item["words"]) == 3:
        item["words"].append("fully")
    elif action == "tick":
        item["done"] = True


def written(rng, items):
    shape, lines = rng.choice(["- [{1}] T{0} {2}", "{0}. [{1}] {2}", "### Task {0}: {2}\n- [{1}] do it"]), []
    for number, item in enumerate(items, 1):
        if rng.random() < 0.2:
            lines.append(f"## {word(rng)}")
        is_ticked = item["done"] and (not item.get("was_done") or rng.random() < 0.8)  # a tick may get lost
        lines.append(shape.format(number, "x" if is_ticked else " ", " ".join(item["words"])))
    return parse("\n".join(lines))


@pytest.mark.soak
def test_random_edits_never_repeat_or_lose_work():
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        items = [{"words": ["Test", word(rng), word(rng)], "done": False} for _ in range(8)]
        seen, done, used = [], set(), set()
        for _ in range(10):
            plan = follow(seen, written(rng, items), done, used.__contains__)
            for item, todo in zip(items, plan.todos, strict=True):
                assert todo.todo_id == item["id"] if "id" in item else todo.todo_id not in used, seed
                item["id"], item["was_done"] = todo.todo_id, item["done"]
            seen, used = remember(plan), used | plan.details.keys()
            done |= {item["id"] for item in items if item["done"]}
            change(rng, items)


OLD_PLAN = """\
### Task 1: Parser
- [ ] write tests
- [ ] commit
### Task 2: Printer
- [ ] write tests
- [ ] commit
## Phase 9
- [ ] Publish
## Success criteria
- [ ] Tree is clean
"""
# As release 0.1 imported the plan above.
OLD_IDS = [
    "md-0d3280519c8ccbe6",
    "md-a6150e040d011dc2",
    "md-d22febfceaf219c2",
    "md-a02b7506a07c221e",
    "md-3a41045c2fb401c6",
    "md-0af0c434a4da3e0f",
]
OLD_TEXTS = ["write tests", "commit", "write tests", "commit", "Publish", "Tree is clean"]


def old_todos(*statuses):
    return [OldTodo(*fields) for fields in zip(OLD_IDS, OLD_TEXTS, statuses, strict=True)]


@pytest.mark.parametrize("text", [OLD_PLAN, "# Title\n" + OLD_PLAN.replace("commit", "comit")])
def test_a_goal_in_mid_plan_is_adopted(text):
    todos = old_todos("done", "done", "done", "open", "done", "open")
    plan, covers = adopt(todos, parse(text), {"task-2"}.__contains__)
    assert [(todo.todo_id, todo.status) for todo in plan.todos] == [
        ("task-1", "done"),
        ("task-2-2", "open"),
        (OLD_IDS[4], "done"),
    ]
    assert list(covers.values()) == [OLD_IDS[:2], OLD_IDS[2:4], OLD_IDS[4:5]]


def test_a_step_added_since_keeps_its_task_open():
    text = OLD_PLAN.replace("### Task 2", "- [ ] measure it\n### Task 2")
    plan = adopt(old_todos(*["done"] * 6), parse(text), lambda _: False).plan
    assert [todo.status for todo in plan.todos] == ["open", "done", "done"]
