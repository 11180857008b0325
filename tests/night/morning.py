"""What must be true after the night, judged by git, the project's own check and what the models served."""

import subprocess
from collections import Counter

import psutil
import pytest

from tests.night.codebase import DROPPED, FACTORS, WITH_OWN_CHECK
from tests.night.story import FINDING, QUESTION
from tests.workspace.repos import git

BRANCH = "loopx/units"


def commits(owner):
    """The branch's commits by their subjects, before the merge."""
    rows = [
        row.split(" ", 1) for row in git(owner.project, "log", "--format=%H %s", f"..{BRANCH}").split("\n")
    ]
    found = {subject: commit for commit, subject in rows}
    assert len(found) == len(rows)
    return found


def title(name):
    factor = "the size of a bundle" if name == "bundles" else FACTORS[name]
    return f"Add {name}(), which multiplies by {factor}"


def the_whole_story_was_played(owner):
    story = owner.story
    assert all(map(story.has_happened, ("conflict", "hang", "false done", "limit", "orphan reported")))
    assert {one.host.name for one in story.sessions} == {"claude", "codex"}
    assert len(owner.chat.all(QUESTION)) == 1


def nothing_ran_twice(owner):
    """A second session needs a cause: the story's own, or the limit, which may meet any of Claude Code's."""
    sessions = owner.story.sessions
    expected = Counter([*FACTORS, "dozens", "scores", "bundles", "hours", "review", "finding", "review"])
    assert Counter(one.subject for one in sessions) >= expected
    assert Counter(one.subject for one in sessions if not one.was_turned_away) <= expected
    assert set(commits(owner)) == {*map(title, FACTORS), FINDING}


def nothing_is_left(owner):
    project, home = owner.project, owner.env["HOME"]
    running = psutil.process_iter(["cmdline", "environ"])
    assert [one.info["cmdline"] for one in running if (one.info["environ"] or {}).get("HOME") == home] == []
    assert git(project, "worktree", "list").count("\n") == 0
    assert git(project, "for-each-ref", "--format=%(refname)", "refs/loopx", "refs/stash") == ""
    assert owner.types("git", "status", "--porcelain") == owner.status_in_the_evening
    assert (project / "PLAN.md").read_text().count("- [x] ") == len(FACTORS)


def the_report_agrees(owner, models):
    report, sessions = owner.report(), owner.story.sessions
    done = {todo["title"]: todo for todo in report["done"]}
    assert (report["status"], report["needs_owner"], report["open"]) == ("closed", [], [])
    assert (report["next_command"], report["check"]["passed"]) == (f"git merge {BRANCH}", True)
    assert {text: todo["commit"] for text, todo in done.items()} == commits(owner)
    assert [todo["title"] for todo in report["dropped"]] == [DROPPED]
    checked = {text for text, todo in done.items() if todo["proof"] == "checked"}
    assert checked == set(map(title, WITH_OWN_CHECK))
    flagged = {text: todo["flags"] for text, todo in done.items() if todo["flags"]}
    assert flagged == {title("weeks"): ["tests_changed"], FINDING: ["tests_changed"]}
    assert Counter(turn["host"] for turn in report["turns"]) >= Counter(one.host.name for one in sessions)
    # The kill may have met either of the other two workers between opening a turn and starting its agent.
    assert len(report["turns"]) <= len(sessions) + 2
    for name, model in models.items():
        assert sum(turn["tokens"] for turn in report["turns"] if turn["host"] == name) == model.served
    assert report["used"]["tokens"] == sum(model.served for model in models.values())
    codex = models["codex"]
    dollars = codex.answers * (codex.tokens_in * 2 + codex.tokens_out * 10) / 1e6
    spent = sum(turn["cost_usd"] or 0 for turn in report["turns"] if turn["host"] == "codex")
    assert spent == pytest.approx(dollars)


def every_commit_passes(owner, clone):
    for subject, commit in commits(owner).items():
        git(clone, "checkout", "--quiet", commit)
        checked = subprocess.run(
            owner.codebase.check, shell=True, cwd=clone, env=owner.env, capture_output=True
        )
        assert checked.returncode == 0, (subject, checked)


def the_merge_has_everything(owner):
    project, codebase = owner.project, owner.codebase
    start, weakened = git(project, "rev-parse", "HEAD"), commits(owner)[title("weeks")]
    owner.types("git", "merge", BRANCH)
    for name, factor in FACTORS.items():
        assert owner.types("sh", "-c", codebase.probe.format(name=name)) == f"{7 * factor}\n"
    assert codebase.weakening.new in git(project, "show", weakened)
    added = {
        path.format(name=name) for name in FACTORS for path in (codebase.source_path, codebase.test_path)
    }
    assert set(git(project, "diff", "--name-only", start, "HEAD").split("\n")) == {*added, codebase.changelog}
    news = git(project, "diff", "--unified=0", start, "--", codebase.changelog).rpartition("@@")[2]
    assert sorted(news.split("\n")[1:]) == ["+- Added double.", "+- Added triple."]
