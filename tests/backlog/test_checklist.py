import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from loopx.backlog.checklist import write
from loopx.backlog.formats import read
from loopx.backlog.items import TodoItem
from loopx.errors import LoopxError


def parse(text):
    return read(text.encode(), "plan.md")


def ids(text):
    return [todo.todo_id for todo in parse(text).todos]


PLAN = """\
---
tags:
  - parser
---
# Plan

- [ ] [p1] Ship the parser
  - keep it small
    - really
  - [x] Tokenizer verify: `pytest -q`
  - [ ] [P0] Grammar
    - verify: `make check`
  - [-] Photographs
- [X] Café 日本語 <!-- aside -->
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("margin", ["  ", "    ", "\t"])
def test_a_plan(newline, margin):
    backlog = parse("\ufeff" + PLAN.replace("  ", margin).replace("\n", newline))
    assert [(todo.text, todo.status, todo.priority, todo.verify) for todo in backlog.todos] == [
        ("Ship the parser\n- keep it small\n  - really", "open", "P1", None),
        ("Tokenizer", "done", "P1", "pytest -q"),
        ("Grammar", "open", "P0", "make check"),
        ("Photographs", "cancelled", "P1", None),
        ("Café 日本語", "done", "P2", None),
    ]
    assert [todo.todo_id for todo in backlog.todos] == ids(PLAN)
    assert list(backlog.todos[0].after) == ids(PLAN)[1:3]
    [note] = backlog.not_carried
    assert backlog.format == "markdown" and note.startswith("Items marked [-], read as cancelled")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("1. [ ] a", {}),
        ("7) [] a", {}),
        ("-\xa0[\xa0]\xa0a", {}),
        ("> * [ x ] a", {"status": "done"}),
        ("+ [✓]a", {"status": "done"}),
        ("        - [ ] a", {}),
        ("- [ ] a\n  -", {}),
        ("- [x]: a", {"status": "done", "text": ": a"}),
        ("- [ ] **[P0]** a", {"priority": "P0"}),
        ("- [ ] a [p4]", {"priority": "P4"}),
        ("- [ ] a `[P0]` `<!-- b -->`", {"text": "a `[P0]` `<!-- b -->`"}),
        ("- [ ] a (Verify: `b`)", {"verify": "b"}),
        ("- [ ] a - **verify:** `` b `c` ``", {"verify": "b `c`"}),
        ("- [ ] a verify: `b`\n  - verify: `c`", {"verify": "(b) && (c)"}),
        ("- [ ] a\n\n  b\n  ```sh\n  c\n  ```", {"text": "a\n\nb\n\n```sh\nc\n```"}),
        ("- [x](link) a", {"text": "[x](link) a"}),
    ],
)
def test_ways_to_write_an_item(line, expected):
    (todo,) = parse(line).todos
    assert todo == TodoItem(todo.todo_id, "a")._replace(**expected)


def test_without_checkboxes_list_items_are_todos():
    parent, child = parse("# Plan\n1. a\n   - b\n   - verify: `c`\n").todos
    assert (parent.text, parent.after, parent.verify, child.text) == ("a", (child.todo_id,), "c", "b")


def test_a_parent_waits_through_a_plain_bullet():
    parent, child = parse("- [ ] a\n  - group\n    - [ ] b\n").todos
    assert parent.after == (child.todo_id,)


@pytest.mark.parametrize(
    "rest",
    [
        "```\n- [ ] b\n```",
        "<!--\n- [ ] b\n-->",
        "<details>\n- [ ] b\n</details>",
        "\n-[ ] b",
        "\n[ ] b",
        "\nNext: - [ ] b",
        "\n| b | [ ] |",
        "\n- b",
        "\n- [ ]",
    ],
)
def test_what_is_not_a_todo_is_reported(rest):
    backlog = parse(f"- [ ] a\n- [ ] c\n\n{rest}")
    assert [todo.text for todo in backlog.todos] == ["a", "c"]
    (sentence,) = backlog.not_carried
    assert sentence.endswith("not todos: 1 (line 5).")


def test_an_item_indented_too_far_is_reported():
    assert parse("- [ ] a\n        - [ ] b").not_carried[0].endswith("indent, not todos: 1 (line 2).")


@pytest.mark.parametrize(("line", "word"), [("[~] a", "Unknown"), ("[ ] verify: `a` b", "Checks")])
def test_what_is_kept_in_part_is_reported(line, word):
    backlog = parse(f"- {line}")
    assert word in backlog.not_carried[0]


def test_ids_follow_place_and_text():
    plan = "# A\n- [ ] same\n- [ ] same\n  - [ ] same\n# B\n- [ ] same\n"
    assert len(set(ids(plan))) == 4
    edited = plan.replace("# A\n- [ ] same", "# A\n- [ ] new\n- [x] [P0] same verify: `a`\n  - a note")
    assert ids(edited)[1:] == ids(plan)
    assert ids("- [ ] caf\xe9 menu") == ids("- [ ] cafe\u0301\n  menu")
    assert [todo.todo_id for todo in read(plan.encode(), "other.txt").todos] == ids(plan)


def test_nesting_up_to_the_limit():
    lines = [f"{'  ' * depth}- [ ] a\n" for depth in range(33)]
    assert len(parse("".join(lines[:32])).todos) == 32
    with pytest.raises(LoopxError, match="line 33 is nested"):
        parse("".join(lines))


PIECES = [
    *"\n\n\n\r\0\t  \\`*-+=#>_:(.\xa0\u2028a",
    "```",
    "~~~",
    "<!--",
    "-->",
    "<div>",
    "&#10;",
    "1.",
    "[ ]",
]
PIECES += ["[P0]", "verify:", "verify: `a`", "<!-- loopx:todo ", "<!-- loopx todo_id=a -->", "## Agent Todo"]
texts = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), min_size=1, max_size=12).map("".join)
commands = texts.filter(lambda text: text.strip() and "\0" not in text)
names = st.sampled_from(["a", "b-1.2", "c--", "D_"])
several = st.lists(names, max_size=2).map(tuple)
todos = st.builds(
    TodoItem,
    todo_id=names,
    text=texts,
    status=st.sampled_from(["open", "done", "cancelled"]),
    priority=st.sampled_from(["P0", "P1", "P2", "P3", "P4"]),
    after=several,
    verify=st.none() | commands,
    required_capabilities=several,
    target_capabilities=several,
    write_scopes=st.lists(commands, max_size=2).map(tuple),
    claimed_by=st.none() | names,
    excluded_agents=several,
    not_before=st.none() | st.floats(0, 1e11),
    evidence=st.just("") | texts,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(texts, st.lists(todos, min_size=1, max_size=3, unique_by=lambda todo: todo.todo_id))
@example("Plan", [TodoItem("a", "a\n*\xa0b")])
def test_an_export_reads_back_exactly(title, items):
    assert parse(write(title, items, {})).todos == items


def test_an_export_is_readable_and_edits_count():
    todo = TodoItem("a", "Write it\n\n- in `C`", after=["b"], verify="make")
    text = write("Plan", [todo], {})
    assert text == (
        "# Plan\n\n- [ ] [P2] Write it\n\n  \\- in `C` <!-- loopx todo_id=a after=b -->\n  - verify: `make`\n"
    )
    edited = text.replace("[ ] [P2] Write", "[x] [P0] Test").replace("make", "just") + "  - [ ] More\n"
    parent, child = parse(edited).todos
    assert parent == TodoItem("a", "Test it\n\n- in `C`", "done", "P0", ("b", child.todo_id), "just")
