"""Work is counted in function calls, which a busy machine does not change."""

import cProfile

import pytest

from loopx.backlog import identity, order
from loopx.backlog.formats import read


def calls(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    "piece", ["> ```\nx\n", "> # a\nx\n", "> > ```\n> x\n", "> <div>\nx\n", "> ---\nx\n", "```a\n```b\n```\n"]
)
def test_twice_the_quotes_are_twice_the_work(piece):
    small, large = (calls(read, f"- [ ] a\n\n{piece * count}".encode(), "plan.md") for count in (150, 300))
    assert large < 2.2 * small


def test_a_quoted_item_still_continues_on_unquoted_lines():
    todos = read(b"> - [ ] a\nb\nc\n> - [ ] d\n2. [ ] e\n", "plan.md").todos
    assert [todo.text for todo in todos] == ["a\nb\nc", "d", "e"]


PLANS = {
    "numbered": lambda n: f"{n}. [ ] Port module{n}\n",
    "equal": lambda n: "- [ ] Run the tests\n",
    "tasks": lambda n: f"## Task {n}: Port module{n}\n- [ ] test\n- [ ] commit\n",
    "phases": lambda n: f"## Phase {n}\n- [ ] Port a{n}\n- [ ] Port b{n}\n",
    "forward": lambda n: f"- [ ] T{n} Port module{n}" + (f" (depends on T{n + 1})\n" if n % 2 else "\n"),
}


def read_and_follow(text):
    old = read(text.encode(), "plan.md")
    new = read(text.replace("Port", "Now move").replace("Run the", "Run all").encode(), "plan.md")
    order.parallelism(identity.follow(identity.remember(old), new, (), old.details.__contains__))


@pytest.mark.parametrize("kind", PLANS)
def test_twice_the_items_are_twice_the_work(kind):
    texts = ("".join(map(PLANS[kind], range(1, count + 1))) for count in (200, 400))
    small, large = (calls(read_and_follow, text) for text in texts)
    assert large < 2.2 * small
