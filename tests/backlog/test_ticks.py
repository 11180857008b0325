import json
import os
import random

import pytest

from loopx.backlog.formats import read
from loopx.backlog.identity import follow, remember
from loopx.backlog.order import parallelism
from loopx.backlog.report import NoTasks
from loopx.backlog.ticks import tick
from loopx.control_plane.model import values
from loopx.errors import LoopxError

SCALE = 50 if os.environ.get("LOOPX_TEST_SOAK") else 1


def marks(data, index=0):
    plan = read(data, "plan")
    return plan.details[plan.todos[index].todo_id].marks


TASKS = (
    '{"tasks":[{"subtasks":[{"id":1,"title":"b","status":"pending"}],'
    '"id":1,"title":"\\u00e9\\"", "status" : "%s"}]}'
)
TASK = "---\nid: task-1\ntitle: A\nstatus: '{}'\n---\nstatus: To Do\n- [ ] #1 b"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "## Task 1\n- [ ] a\n  - [ ] b\n- [-] c\n## Task 2\n- [ ] d",
            "## Task 1\n- [x] a\n  - [x] b\n- [-] c\n## Task 2\n- [ ] d",
        ),
        ("## [ ] Task 1\n- [ ] a", "## [x] Task 1\n- [x] a"),
        ("- [ ] a [ ]\n  - [ ] b", "- [x] a [ ]\n  - [ ] b"),
        ("- [ ]* 1.1 a", "- [x]* 1.1 a"),
        ("## Task 1\nNo box.", "## Task 1\nNo box."),
        (TASK.format("To Do"), TASK.format("Done")),
        (TASKS % "pending", TASKS % "done"),
    ],
)
def test_ticking_and_unticking(before, after):
    found = marks(before.encode())
    assert tick(before.encode(), found) == tick(after.encode(), found) == after.encode()
    assert tick(after.encode(), found, done=False) == before.encode()


@pytest.mark.parametrize("changed", [b"- [ ] new\n- [ ] a\n- [ ] b", b"- [ ] a", b"- [ ] a\n- [ ] new [ ] b"])
def test_a_stale_mark_ticks_nothing(changed):
    with pytest.raises(LoopxError) as caught:
        tick(changed, marks(b"- [ ] a\n- [ ] b", 1))
    assert caught.value.code == "conflict"


def test_a_story_is_ticked_in_place_or_not_at_all():
    stories = [
        {"id": n, "title": f'"passes": false, [{n}', "priority": -n, "passes": False} for n in range(3)
    ]

    def saved(stories):
        return b"\xef\xbb\xbf" + json.dumps({"userStories": stories}, indent=3).replace("\n", "\r\n").encode()

    found = marks(saved(stories))
    assert tick(saved(stories), found) == saved([*stories[:2], stories[2] | {"passes": True}])
    for changed in (saved(stories[::-1]), saved(stories)[:-9]):
        with pytest.raises(LoopxError, match="has changed"):
            tick(changed, found)


@pytest.mark.soak
def test_ticking_changes_only_the_mark():
    texts = ["日本語", "עברית [ ]", "e\u0301 \u2028 \x0c \x85 z", "😀  ", "`[x]`"]
    for seed in range(150 * SCALE):
        rng = random.Random(seed)
        pieces = [rng.choice(["", "\ufeff"])]
        for _ in range(4):
            ending = rng.choice(["\n", "\r\n", "\r", "\r\n\r\n"])
            pieces += [rng.choice(["- [", "*\xa0[", "> 1. [", "+\t["]), " ", f"] {rng.choice(texts)}{ending}"]
        pieces[-1] = rng.choice([pieces[-1], pieces[-1].rstrip("\r\n")])
        data = original = "".join(pieces).encode()
        for index in rng.sample(range(4), 4):
            pieces[2 + 3 * index] = "x"
            data = tick(data, marks(original, index))
            assert data == "".join(pieces).encode(), seed


STARTS = [
    *["", "", "- ", "  - ", "1. ", "> ", "# ", "## ", "### "],
    *["- [ ] ", "  - [x] ", "- [-] ", "2. []"] * 2,
]
MIDDLES = [
    "",
    "",
    "Task 1: ",
    "Task 2 ",
    "Phase 1 ",
    "Phase 2: ",
    "Step 3 ",
    "T1 ",
    "T2 [P] ",
    "1. ",
    "1.1 ",
    "第二步",
    "٣. ",
]
ENDS = [
    "",
    "",
    "",
    "",
    " (depends on T2)",
    " verify: `a`",
    " ✅",
    " `b`",
    " (optional)",
    "\n",
    "\n\n---",
    "\n```\nc\n```",
]
WHOLE = [
    "## Steps",
    "## Success criteria",
    "## Validation Commands",
    "## Notes",
    "**Task 3**",
    "```",
    "<!--",
    "-->",
    "- [ ]",
]


def random_document(rng):
    lines = [
        rng.choice(WHOLE)
        if rng.random() < 0.12
        else f"{rng.choice(STARTS)}{rng.choice(MIDDLES)}w{n}w{rng.choice(ENDS)}"
        for n in range(rng.randint(1, 12))
    ]
    return "\n".join(lines)


def everything(plan):
    sections = [*plan.context, *(section for detail in plan.details.values() for section in detail.headings)]
    texts = [plan.title, plan.preamble, *(detail.text for detail in plan.details.values())]
    return "\n".join([*texts, *(f"{section.title} {section.text}" for section in sections)])


@pytest.mark.soak
def test_any_document_is_refused_or_read_whole_and_can_be_ticked():
    outcomes = set()
    for seed in range(1500 * SCALE):
        text = random_document(random.Random(seed))
        try:
            plan = read(text.encode(), "plan.md")
        except LoopxError as error:
            outcomes.add(type(error))
            continue
        if "<!--" not in text:  # a comment in an item is not part of its text
            assert all(f"w{n}w" in everything(plan) for n in range(12) if f"w{n}w" in text), seed
        parallelism(plan)
        for todo in plan.todos:
            values.identifier(todo.todo_id)
            values.text(todo.text)
        ticked = tick(text.encode(), [mark for detail in plan.details.values() for mark in detail.marks])
        after = follow(remember(plan), read(ticked, "plan.md"), (), plan.details.__contains__)
        assert list(after.details) == list(plan.details), seed
        assert all(todo.status == "done" for todo in after.todos if plan.details[todo.todo_id].marks), seed
    assert outcomes == {NoTasks, LoopxError}
