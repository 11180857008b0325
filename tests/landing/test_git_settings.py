"""Settings and marks that change how git sees a file. The agent's edits land, and only those."""

import pytest

from tests.hosts.support import posix_only
from tests.landing.project import BRANCH, DONE
from tests.workspace.repos import script

pytestmark = posix_only


@pytest.mark.parametrize(
    "hiding",
    [
        "git update-index --assume-unchanged a.txt",
        "git update-index --skip-worktree a.txt",
        "git update-index --skip-worktree b.txt; rm b.txt",
    ],
)
def test_an_edit_that_git_is_told_not_to_see_lands(project, hiding):
    project.todo("one", f"{hiding}; echo edited > a.txt; {DONE}")
    project.finish()
    assert project.git("diff", "--name-status", "main", BRANCH) == "M\ta.txt"


def test_edits_land_where_git_assumes_every_file_unchanged(project):
    project.git("config", "core.ignoreStat", "true")
    project.todo("one", f"echo edited > a.txt; rm b.txt; {DONE}")
    project.finish()
    assert project.git("diff", "--name-status", "main", BRANCH) == "M\ta.txt\nD\tb.txt"


def test_a_file_with_the_other_line_ends_lands(project):
    project.git("config", "core.autocrlf", "true")
    project.git("config", "core.safecrlf", "true")
    script(project.project / ".git/hooks/pre-commit", "test ! -e new.txt || echo tidy > new.txt")
    project.todo("one", f"echo new > new.txt; {DONE}")
    project.finish()
    assert project.on_branch("new.txt") == "tidy"


def test_files_committed_before_a_conversion_rule_are_nobodys_edit(project):
    project.commit({"old.txt": b"old\r\n", "other.txt": b"other\r\n"})
    project.commit({".gitattributes": "*.txt text\n"})
    # Git only notices such a file once its time has changed.
    touch = "touch -t 200001010000 old.txt other.txt"
    project.todo("one", f"await two; echo one > a.txt; echo one > other.txt; {DONE}; touch $OUT/one")
    conflict = f"echo two > a.txt; {DONE} > $OUT/no; echo both > a.txt"
    project.todo("two", f"{touch}; touch $OUT/two; await one; {conflict}; {touch}; {DONE}")
    project.finish("--workers 2 --protect old.txt")
    assert project.answer("no")["error"]["code"] == "conflict"
    assert project.git("diff", "--name-only", f"{BRANCH}^", BRANCH) == "a.txt"
    assert project.on_branch("other.txt") == "one"
