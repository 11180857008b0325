"""Markdown plans are read as their authors mean them."""

import subprocess

import pytest

from loopx.backlog.formats import read
from loopx.backlog.report import NoTasks
from loopx.control_plane.model import values


def parse(text):
    return read(text.encode(), "plan.md")


def titles(plan):
    return [plan.details[todo.todo_id].title for todo in plan.todos]


def notes(plan):
    return " ".join(plan.not_carried)


PLAN = """\
# Parser

Reads receipts.

## Context
- Users are on phones

## Validation Commands
- `make test`
- Style: `make lint`

## Phase 1: Core
Keep it small.

### Task 1: Tokenizer
- [x] write tests
- [ ] run them verify: `pytest -q`

Digits may be Arabic.

### Task 2: [P1] Grammar
- [x] write it

### Exit criteria
- [ ] It parses

## Notes
Ask Ann.
"""


def test_a_plan_with_all_its_parts():
    plan = parse(PLAN)
    assert [(todo.todo_id, todo.status, todo.priority, todo.verify) for todo in plan.todos] == [
        ("task-1", "open", "P2", "pytest -q"),
        ("task-2", "done", "P1", None),
    ]
    assert plan.todos[0].text == (
        "Task 1: Tokenizer\n\n- [x] write tests\n- [ ] run them verify: `pytest -q`\n\nDigits may be Arabic."
    )
    detail = plan.details["task-1"]
    assert (detail.file, detail.line, detail.label, titles(plan)) == (
        "plan.md",
        15,
        "Task 1",
        ["Tokenizer", "Grammar"],
    )
    assert detail.headings == [("Phase 1: Core", 12, "Keep it small.\n\n### Exit criteria\n- [ ] It parses")]
    assert (plan.title, plan.verify) == ("Parser", "(make test) && (make lint)")
    assert plan.preamble.startswith("Reads receipts.\n\n## Context\n- Users are on phones")
    assert plan.context == [("Notes", 27, "Ask Ann.")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("### Task 1: A\n- [ ] write tests\n- [ ] run them\n- [ ] commit", "A"),
        ("### Task 1: A\nWrite it.\n## Success criteria\n- [ ] Tree is clean", "A"),
        ("## Success criteria\n- fast\n### Task 1: A\n- [ ] x", "A"),
        (
            "## Task 1: A\n### Step 1: x\n### Step 2: y\n## Task 2: Search criteria\n- [ ] z",
            "A,Search criteria",
        ),
        ("## Task 1: Both\n- [ ] 1.1 A\n- [ ] 1.2 B", "A,B"),
        ("#### T001: A [P]\n- [ ] x\n#### T002: B\n- [ ] y", "A,B"),
        ("**Step 1: A**\n\n- [ ] x\n\n**Step 2: B**\n\n- [ ] y", "A,B"),
        ("## Phase 1: x\n- [ ] A\n- [ ] B\n## Phase 2: C\nLater.", "A,B,C"),
        ("## Phase 1: A\n- x\n### Success criteria\n- [ ] y\n## Phase 2: B\n- z", "A,B"),
        ("## Phase 1: x\n### 1.1 A\n### 1.2 B\n## Phase 2: C\n", "A,B,C"),
        ("## Phase 1\n- [ ] A\n\n**Acceptance criteria:**\n* [ ] x\n## Future ideas\n- [ ] y", "A"),
        ("## Setup\n- [ ] T001 A\n- [ ] T002 B\n## Tarkistus\n- [ ] x", "A,B"),
        ("## Context\n- Users are on phones\n## Steps\n1. A", "A"),
        ("## Steps\n1. A\n   - x\n2. B\n## Verification\n- [ ] y", "A,B"),
        ("## Changes\n### 1. A\nx\n### 2. B\ny\n## Risks\n### 1. x\n### 2. y", "A,B"),
        ("# Shop\n- A\n- B", "A,B"),
        ("## Fix 1: A\nx\n\ny\n## Fix 2: B\nx\n\ny\n## File changes\n- z", "A,B"),
        ("## 1. Scope\nx\n## 2. Work\n### 2.1 Phase 1: A\nx\n### 2.2 Phase 2: B\ny", "A,B"),
        ("# Tasks\n## List\n### 1. A\nx\n### 2. B\ny\n## Graph\nz\n## Tips\nz", "A,B"),
        ("## Part 1\nx\n## Part 2\n### Phase 1: A\n### Phase 2: B\n## Part 3\n- [ ] C", "A,B,C"),
        ("# Shop\n・A\n・B", "A,B"),
        ("## Urgent\n### [ ] A\n- x\n### [ ] B\ny\n## Earlier\n- [x] C", "A,B,C"),
        ("## Steps\n1. A\n2. B\n### What stays\n- x", "A,B"),
        ("## Changes\n### A\nx\n### B\ny\n- z\n## Notes\n- x", "A,B"),
        ("Why.\n## Context\nx\n## 1. A\nx\n\ny\n## 2. B\nz\n## Verification\n- [ ] x", "A,B"),
        ("## Phase 1\n- [ ] A\n## Phase 2\n- [ ] B\n## Who\n### Phase 2\nAnn.", "A,B"),
        ("## Phase 1.1\n- [ ] A\n## Phase 2\n- [ ] B\n## Who\n### Phase 1\nAnn.", "A,B"),
        ("## Phase 1: x\n### 1.1 A\n### 1.2 B\n## Phase 2: y\n### 2.1 C", "A,B,C"),
        ("## F1.1 A\n- [x] Ann\n## F1.2 B\n- [ ] Bob\n## F1.3 C\n- [ ] Ann\n- [ ] Bob", "A,B,C"),
        ("## F1 x\n- [ ] A\n- [ ] B\n## F2 y\n- [ ] C", "A,B,C"),
        ("## Soon\n- [ ] T1 A\n- [ ] T2 B\n## Completed\n- [x] C", "A,B,C"),
        ("## Task 1: A\n- [x] x\n## Done\n- [x] Task 1\n- [ ] It is fast", "A"),
        ("## Setup checklist\n- [ ] A\n## Phase 1\n- [ ] B\n## Task checklist\n- [ ] C", "A,B,C"),
        ("## Phase 1\n- [ ] A\n## Checklist\n### Phase 2\n- [ ] B", "A,B"),
        ("## Phase 1: A\n## Phase 2: B\n## Phase 3: x\n### Steps\n#### Step 1: C\n#### Step 2: D", "A,B,C,D"),
        ("## Check command\n- [ ] A\n- [ ] B", "A,B"),
        (
            "- [ ] S3 bucket\n- [ ] 3 more tests\n- [ ] Python 3 support",
            "S3 bucket,3 more tests,Python 3 support",
        ),
        ("## Задача 1: A\n- [ ] x\n## Задача 2: B\n- [ ] y", "A,B"),
        ("## タスク1：A\n- [ ] x\n## タスク2：B\n- [ ] y", "A,B"),
        ("## 第一步：A\nx\n## 第二步：B\ny", "A,B"),
        ("## 🚀 **Étape 1 : A**\nx\n## Étape 2 : B\ny", "A,B"),
        ("## 1단계: A\nx\n## 2단계: B\ny", "A,B"),
    ],
)
def test_the_unit_is_what_the_author_calls_a_task(text, expected):
    assert titles(parse(text)) == expected.split(",")


@pytest.mark.parametrize(
    ("text", "expected", "doubt"),
    [
        ("## Tehtävä 1\n- [ ] A\n## Tehtävä 2\n- [ ] B", "AB", "read as phases"),
        ("## Tausta\n- x\n## Vaiheet\n1. A\n2. B", "AB", "guessed from the layout"),
        ("## Tausta\n- A\n## Muuta\n- B", "AB", "guessed from the layout"),
        ("# Shop\n## 1. A\nx\n## 2. B\ny", "AB", "guessed from the layout"),
        ("## Task 1: A\n- [ ] x\n## Extra\n- [ ] y", "A", "outside the tasks"),
        ("## Feature 1\n## Feature 2\n## Phase 1: A\n## Phase 2: B", "AB", "give no todo"),
        ("## Steps\nOne.\n\nTwo.\n- A", "A", "guessed from the layout"),
        ("# TODO\n## Web\n- [ ] A\n## App\n- x", "A", "Bullets without a checkbox"),
        ("## 1. x\n- [ ] A\n## 2. y\n- [ ] B\n## 3. C\nz", "ABC", "without checkboxes"),
        ("## Task 1: A\n## Task 3: B", "AB", "out of sequence"),
        ("## Phase 1\n- [ ] A\n## Launch\n- [ ] B", "AB", "may start at once"),
        ("## Tasks\n- [ ] A\n## Sign-off\n- [ ] B", "AB", "Checklists read as todos"),
        ("## Board\nOne.\nTwo.\n## Every week\n- [ ] A", "A", "Checklists read as todos"),
        ("## Phase 1\n- [ ] A\n### Phase 1 success criteria\n- [ ] B", "AB", "Checklists read as todos"),
        ("## Phase 1\n- [ ] A\n## Launch checklist\n### Legal\n- [ ] x", "A", "outside the tasks"),
        ("## Web\n- [ ] A\n## Weekly upkeep checklist\n- [ ] x", "A", "outside the tasks"),
        ("## Web\n- [ ] A\n## Метрики успеха\n- [ ] x", "A", "outside the tasks"),
        ("## Phase 1: x\n## Phase 2: y\n## Steps\n### Step 1: A\n### Step 2: B", "AB", "give no todo"),
        ("## Changes\n### Routing\nx\n### 1. A\ny\n### 2. B\nz", "AB", "Sections among the tasks"),
        ("- [ ] A\n- [-] B", "AB", "read as cancelled"),
        ("## Fitur\n- x\n## Langkah Implementasi\n1. A\n## Teknologi\n- y\n## Performa\n- z", "A", "guessed"),
        ("## Task 1: A\nVerify: `make` passes", "A", "kept as text only"),
        ("## Done\n- [x] A\n## To do\n- x", "A", "Bullets without a checkbox"),
        ("## Task 1: A\n```md\n```sh\nx\n```\ny", "A", "inner one ends early"),
    ],
)
def test_a_doubt_is_reported(text, expected, doubt):
    plan = parse(text)
    assert titles(plan) == list(expected)
    assert doubt in notes(plan)


@pytest.mark.parametrize(
    "body",
    [
        "We should make it faster.",
        "## 1. Overview\nx\n## 2. Storage\ny",
        "## Acceptance criteria\n- [ ] It is fast",
        "One.\n\nTwo.\n\nThree.\n\nFour:\n- red\n- green",
        "## Option A\nx\n## Option B\ny",
        "## Next steps\n### Option A: x\nx\n### Option B: y\ny",
        "## 1. Rakenne\n### Palvelin\nx\n## 2. Tiedot\n### Taulut\ny",
        "## A\n- x\n## B\n- x\n## C\n- x\n## D\n- x",
    ],
)
def test_a_document_without_clear_tasks_is_handed_back(body):
    with pytest.raises(NoTasks, match=r"^plan\.md: ") as caught:
        parse(f"# Speed\n\n{body}")
    assert (caught.value.title, caught.value.text) == ("Speed", f"# Speed\n\n{body}")


def test_prose_after_a_lone_item_is_its_own():
    plan = parse(
        "- [ ] Step 1: Round\n\nTotals round half up.\n\n- [ ] Step 2: Sum\n- [ ] Step 3: Print\n\nEnd."
    )
    assert [todo.text for todo in plan.todos] == [
        "Step 1: Round\n\nTotals round half up.",
        "Step 2: Sum",
        "Step 3: Print",
    ]
    assert plan.preamble == "End."


def test_long_text_is_cut_in_the_todo_and_whole_beside_it():
    plan = parse("## Task 1: A\n" + "word " * 9000 + "end")
    values.text(plan.todos[0].text)
    assert plan.details["task-1"].text.endswith("end")


def test_kiros_marks():
    plan = parse("- [ ] 1. Search\n- [-] 1.1 Index\n- [ ]* 1.2 Test\n- [ ] 2. Ship\n  - [ ]\\* 2.1 Try")
    assert [(todo.text, todo.status, todo.after) for todo in plan.todos] == [
        ("1. Search", "open", ("1.1", "1.2")),
        ("1.1 Index", "open", ()),
        ("1.2 Test", "open", ()),
        ("2. Ship", "open", ("2.1",)),
        ("2.1 Try", "open", ()),
    ]
    assert [key for key, detail in plan.details.items() if detail.is_optional] == ["1.2", "2.1"]
    assert not plan.gates
    assert not parse("- [ ] 1. Search\n- [-] 1.1 Index").gates


@pytest.mark.parametrize("line", ["- [-] 1.1 Index", "- [?] 1.1 Index"])
def test_a_doubtful_mark_is_put_to_the_owner(line):
    plan = parse(f"{line}\n- [-] Photographs")
    assert [todo.status for todo in plan.todos] == ["open", "cancelled"]
    assert [(gate.gate_id, gate.blocks) for gate in plan.gates] == [("hold-1.1", ("1.1",))]


def test_work_without_a_checkbox_may_say_that_it_is_done():
    plan = parse("## Phase 1: A ✅\n## Phase 2: B\n**Status**: Complete\n## Phase 3: Complete the docs\n")
    assert [todo.status for todo in plan.todos] == ["done", "done", "open"]
    assert [todo.status for todo in parse("- Draw a ✓ icon\n- ~~Sum~~\n- Print (done)").todos] == [
        "open",
        "done",
        "done",
    ]


def test_ids_are_the_authors_or_readable():
    plan = parse("- [ ] T001 A\n- [ ] T2 B\n- [ ] T2 Écrire le résumé final du projet\n- [ ] 日本語")
    assert [todo.todo_id for todo in parse("- [ ] **1.1** A\n- [ ] **1.2** B").todos] == ["1.1", "1.2"]
    first, _, repeated, foreign = (todo.todo_id for todo in plan.todos)
    assert (first, repeated[:-4], foreign[:-6]) == ("T001", "ecrire-le-resume-", "todo-")


@pytest.mark.parametrize(
    ("section", "passes"),
    [
        ("## Validation Commands\n```sh\n# all\ncd /\ntest $PWD = /  # moved\n```\n- `true # yes`", True),
        ("## Validation Commands\n```sh\nfalse\ntrue\n```\n- `true`", False),
        ("## Comandos de verificación\n```console\n$ true\nok\n```", True),
    ],
)
def test_the_goals_check_passes_if_every_command_does(section, passes):
    check = parse(f"## Task 1: A\n{section}").verify
    assert (subprocess.run(check, shell=True).returncode == 0) == passes


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("commands", "passes"),
    [
        ("false && true\ntrue", False),
        ("false &&\n  true  # it's the build\ntrue", False),
        ("false \\\n  && true\ntrue", False),
        ("! true\ntrue", False),
        ("true && true\n! false\nfalse && true || true\ntrue", True),
        ("if false && true; then\n  false\nfi\nif true && true\nthen true\nfi", True),
        ("for x in a b; do\n  test $x = b && true\ndone", False),
        ("case a in\na) true && true ;;\nesac", True),
        ("x='a && b\nc'\ntest $(echo \"$x\" | wc -l) = 2", True),
        ("x=$(wc -l <<END\na && b\nEND\n)\ntest $x = 1", True),
        ("(cd / && true)", True),
        ("(false)", False),
    ],
)
def test_no_failure_in_a_block_of_commands_is_passed_over(shell, commands, passes):
    check = parse(f"## Task 1: A\n## Validation Commands\n```sh\n{commands}\n```\n- `true`").verify
    assert (subprocess.run([shell, "-c", check]).returncode == 0) == passes


@pytest.mark.parametrize(
    "section",
    [
        "## Verification\nStart it:\n- `npm run dev`",
        "## Tests\n- `tests/test_a.py`",
        "## Test commands\nSee `a` or `b`.",
        "## Test strategy\n### Test commands\n- `make test`",
        "## Test commands\n```sh\nnpm test\nnpm test -- --watch\n```",
        "## Where we stand\n### Test commands\n- `curl localhost`",
        "## Validation Commands\n- `npm run dev`",
    ],
)
def test_other_commands_are_reported_and_not_run(section):
    plan = parse(f"## Task 1: A\n{section}")
    assert plan.verify is None and "not run" in notes(plan)


def test_the_check_may_stand_above_tasks_of_a_lower_level():
    for unit in ("Task", "Phase"):
        plan = parse(
            f"## Validation Commands\n- `make`\n### {unit} 1: A\n- `rm a`\n### {unit} 2: B\n- `rm b`"
        )
        assert (titles(plan), plan.verify) == (["A", "B"], "make")


def test_a_file_called_todo_announces_its_lists():
    body = "".join(f"## Area {name}\n- {name}\n  - detail\n" for name in "ABCD") + "## Notes\n- x"
    assert titles(read(body.encode(), "TODO.md")) == titles(parse(f"# 待办事项\n{body}")) == list("ABCD")
    with pytest.raises(NoTasks):
        parse(f"# Todo app\n{body}")


@pytest.mark.parametrize(("lines", "expected"), [(9, "ABC"), (1, "PQ")])
def test_short_phases_only_sum_up_longer_numbered_sections(lines, expected):
    features = "".join(f"## Feature {n}: {name}\n" + "x\n" * lines for n, name in enumerate("ABC", 1))
    plan = parse(f"{features}## Order\n### Phase 1: P\nA, B\n### Phase 2: Q\nC")
    assert titles(plan) == list(expected)


def test_a_fence_may_quote_a_document_that_has_fences():
    quoted = "```markdown\n```sh\nmake\n```\n## Task 7: Quoted\n- [ ] x\n```"
    plan = parse(f"## Task 1: A\n{quoted}\n## Task 2: B")
    assert titles(plan) == ["A", "B"]
    assert plan.todos[0].text.endswith(quoted)


def test_what_stands_under_a_finished_phase_is_done():
    plan = parse("## Phase 1 ✅\n### 1.1 A\n### 1.2 B\n## Phase 2\n### 2.1 C")
    assert [todo.status for todo in plan.todos] == ["done", "done", "open"]
    assert parse("# TODO\n## 1. ~~A~~ - no bug\n## 2. B").todos[0].status == "done"
    assert parse("# Fixes (done)\n## Task 1: A").todos[0].status == "done"


def test_a_status_in_code_says_nothing_of_the_task():
    assert parse("## Task 1: A\n```js\nstatus: 'completed'\n```").todos[0].status == "open"


def test_a_command_in_a_sentence_is_not_a_check():
    plan = parse("## Validation Commands\n- `make`: fast\n\n> Note: `make all` is left out.\n## Task 1: A")
    assert plan.verify == "make" and "not run" in notes(plan)


@pytest.mark.parametrize(
    "text",
    [
        "# Shop\nOne.\nTwo.\nThree.\n- [ ] A",
        "## Soon\n- [ ] A\n- [ ] B\n## Some day\n- [ ] C",
        "## Why\nOne.\nTwo.\n## Tasks\n### Web\n- [ ] A",
        "## Why\nOne.\nTwo.\n## Checklist\n- [ ] T001 A",
        "## Tasks\n- [ ] A\n## Sign-off\n- [x] B",
        "## Task 1: A\nVerify: `make`\n- [ ] x verify: `make`",
    ],
)
def test_what_is_clearly_work_raises_no_doubt(text):
    assert notes(parse(text)) == ""


def test_only_a_plain_list_is_read_without_a_doubt():
    assert notes(parse("# Shop\n- A\n- B")) == ""
    plan = parse("# TODO\n## Open\n### Web\n- A\n### App\n- B\n## Help\nAsk.\n## Links\nSee.")
    assert titles(plan) == ["A", "B"] and "guessed" in notes(plan)
