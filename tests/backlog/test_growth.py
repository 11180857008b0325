"""Work is counted in function calls, which a busy machine does not change."""

import cProfile

import pytest

from loopx.backlog.formats import read


def calls(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    "piece", ["> ```\nx\n", "> # a\nx\n", "> > ```\n> x\n", "> <div>\nx\n", "> ---\nx\n"]
)
def test_twice_the_quotes_are_twice_the_work(piece):
    small, large = (calls(read, f"- [ ] a\n\n{piece * count}".encode(), "plan.md") for count in (150, 300))
    assert large < 2.2 * small


def test_a_quoted_item_still_continues_on_unquoted_lines():
    todos = read(b"> - [ ] a\nb\nc\n> - [ ] d\n2. [ ] e\n", "plan.md").todos
    assert [todo.text for todo in todos] == ["a\nb\nc", "d", "e"]
