"""Each real program lands a todo from its worktree, resolves a conflict, and reviews."""

import pytest

from tests.hosts.real import NAMES, calling, settle, write_plan
from tests.workspace.repos import commit, git


@pytest.mark.parametrize("name", NAMES)
def test_it_lands_resolves_a_conflict_and_reviews(bare, hosts, name):
    host, project = hosts(name), bare.project
    commit(project, {"keep-both.sh": "sed -i '/^[<=>|]/d' greeting\n"})
    write_plan(bare, "Write the greeting")

    def write(name, text):
        def in_its_worktree(heard):
            [tree] = project.glob(".loopx/worktrees/*/default")
            return host.write(name, text, tree)

        return in_its_worktree

    def settle_after_the_owner(heard):
        git(project, "worktree", "add", "../owners", "loopx/g")
        commit(project.parent / "owners", {"greeting": "from the owner\n"})
        git(project, "worktree", "remove", "../owners")
        return settle(host)(heard)

    host.model.moves = [
        *(write("greeting", "from the agent\n"), settle_after_the_owner),
        *(host.shell("sh keep-both.sh"), settle(host), "Done."),
        *(calling(host, "diff"), settle(host), write("scribble", "x"), "Done."),
    ]
    summary = host.run(
        "--plan", "PLAN.md", "--review", "--goal-id", "g", "--allow", "sh keep-both.sh", "--max-turns", "2"
    )
    assert (summary["stopped"], summary["outcomes"]) == ("goal_closed", {"done": 2})
    assert "conflict" in host.model.heard[2]
    assert sorted(git(project, "show", "loopx/g:greeting").splitlines()) == [
        "from the agent",
        "from the owner",
    ]
    assert git(project, "log", "-1", "--format=%s", "loopx/g") == "Write the greeting"
    assert "This turn reviews" in host.model.heard[5]
    assert not list(project.rglob("scribble"))
    assert "scribble" not in git(project, "log", "--all", "--name-only")
