"""Places are judged by running the core's rule, naively."""

import random

import pytest

from loopx.backlog.formats import read
from loopx.backlog.order import parallelism


def parse(text):
    return read(text.encode(), "plan.md")


def rounds(plan):
    left, found = {todo.todo_id: todo for todo in plan.todos if todo.status == "open"}, []

    def is_ready(key):
        others = [place for other in left for place in plan.details[other].places]
        mine = plan.details[key].places if plan.details[key].waits else ()
        is_early = any(one.series == own.series and one.rank < own.rank for own in mine for one in others)
        return not is_early and left.keys().isdisjoint(left[key].after)

    while left:
        ready = [key for key in left if is_ready(key)]
        assert ready, f"deadlock among {list(left)}"
        found.append("".join(plan.details[key].title[0] for key in ready))
        left = {key: todo for key, todo in left.items() if key not in ready}
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("- [ ] a\n- [ ] b", "ab"),
        ("1. [ ] a\n1. [ ] b", "a b"),
        ("1. [ ] a\n2. [-] x\n3. [x] y\n4. [ ] b", "a b"),
        ("## Phase 1\n- [ ] a\n- [ ] b\n## Phase 2\n- [ ] c\n- [ ] d", "ab cd"),
        ("- [ ] T1 a\n- [ ] T2 [P] b\n- [ ] T3 [P] c\n- [ ] T4 d\n- [ ] T5 [P] e", "a bc d e"),
        ("## Tests\n- [ ] T1 [P] a\n## Code\n- [ ] T2 [P] b", "a b"),
        ("## Phase 1\n- [ ] T1 a\n## Polish\n- [ ] T2 b", "a b"),
        ("## Web\n1. [ ] a\n2. [ ] b\n## App\n1. [ ] c\n2. [ ] d", "ac bd"),
        ("- [ ] 1. a\n- [ ] 1.1 b\n- [ ] 1.2 c\n- [ ] 2. d", "b c a d"),
        ("1. First\n   - [ ] a\n   - [ ] b\n2. Second\n   - [ ] c", "ab c"),
        ("- [ ] #7 a\n- [ ] #3 b", "ab"),
        ("- [ ] T1 a\n- [ ] T2 b\n- [ ] T3 c (depends on T1)\n- [ ] T4 d", "a bc d"),
        ("## Task 1: a\n## Task 2: b\n**Depends on:** none\n## Task 3: c\nDepends on Tasks 1 and 2.", "ab c"),
        ("## Task 1: a\n## Task 2: b\n## Task 3: c\nLines shift after Task 1.", "a b c"),
        ("- [ ] T1 a\n- [ ] T2 b\n- [ ] T3 c (depends on T1 and the API)", "a b c"),
        ("- [ ] T1 a\n- [ ] T2 b\n- [ ] T3 c\n- [ ] T4 d (depends on T1-T3)", "a b c d"),
        ("- [ ] T1 a (depends on T3)\n- [ ] T2 b\n- [ ] T3 c", "b c a"),
    ],
)
def test_numbered_means_in_order(text, expected):
    assert rounds(parse(text)) == expected.split()


def test_what_is_loosened_is_reported():
    plan = parse("- [ ] T1 a (depends on T2)\n- [ ] T2 b\n- [ ] T3 c (depends on T9)")
    assert [sentence[-9:] for sentence in plan.not_carried] == ["(line 3).", ": 1 (T1)."]


def test_a_series_keeps_its_name_through_edits_elsewhere():
    text = "## Web\n1. [ ] a\n   1. [ ] b\n## Phase 1: Core\n- [ ] T1 c\n"
    edited = "## App\n1. [ ] x\n" + text.replace("Core", "Base") + "- [ ] T2 y\n"
    before, after = (
        {detail.title: [place.series for place in detail.places] for detail in parse(one).details.values()}
        for one in (text, edited)
    )
    assert before.items() <= after.items()


def test_without_order_only_dependencies_count():
    plan = parse("- [ ] T1 a\n- [ ] T2 b\n- [ ] T3 c (depends on T1)")
    assert parallelism(plan, ordered=False) == (2, 2)


def random_plan(rng):
    lines = []
    for number in range(1, 13):
        if rng.random() < 0.25:
            lines.append(rng.choice(["## Phase {}", "### Day {}", "## Other {}x"]).format(rng.randint(1, 3)))
        name = rng.choice(
            [f"T{number}", f"T{number}", f"T{number} [P]", f"{rng.randint(1, 2)}.{number}", "1.", ""]
        )
        need = f" (depends on T{rng.randint(1, 12)})" if rng.random() < 0.3 else ""
        lines.append(
            f"{'   ' * rng.randint(0, 2)}{rng.choice(['-', '1.'])} [{rng.choice('   x')}] {name} w{need}"
        )
    return parse("\n".join(lines))


def test_no_plan_deadlocks_and_parallelism_is_what_a_run_would_see():
    for seed in range(400):
        plan = random_plan(random.Random(seed))
        reopened = plan._replace(todos=[todo._replace(status="open") for todo in plan.todos])
        for one in (plan, reopened):
            widths = [len(ready) for ready in rounds(one)]
            assert parallelism(one) == (len(widths), max(widths, default=0)), seed
