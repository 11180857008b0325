"""`report` as JSON, text and Markdown, against git and a Markdown parser."""

import shlex
import subprocess

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from tests.cli.screens import INERT, NASTY, Terminal
from tests.hosts.support import posix_only
from tests.landing.project import CHECK, DONE


@posix_only
def test_it_says_what_landed_with_which_proof_and_its_last_line_merges_it(project):
    project.commit({"tests/test_a.py": "assert 1\n"})
    project("goal set --verify", CHECK)
    project.todo("one", f"touch one; {DONE} --cost-usd 2", "--verify 'test -f one'")
    project.todo("two", f"echo pass > tests/test_a.py; {DONE}")
    project("todo cancel --reason 'Not needed'", project.add("Extra"))
    project.run()
    report, text = project("report"), project.text("report")
    commits = project.git("rev-list", "--reverse", "main..loopx/g").split()
    assert [(todo["proof"], todo["flags"], todo["commit"], todo["turns"]) for todo in report["done"]] == [
        ("checked", [], commits[0], [1]),
        ("claimed", ["tests_changed"], commits[1], [2]),
    ]
    for fact in ("edited or deleted existing tests", "Not needed", "check passed", "at least $2.00"):
        assert fact in text
    assert max(map(cell_len, text.splitlines())) <= 80
    project.git(*shlex.split(text.splitlines()[-1])[1:])
    assert (project.project / "one").exists()
    assert (project("report")["branch"]["state"], project("report")["next_command"]) == ("merged", None)


@posix_only
def test_it_knows_a_branch_that_conflicts_was_squashed_or_is_gone(project):
    project.todo("one", f"echo theirs > a.txt; {DONE}")
    project.run()
    project.commit({"a.txt": "ours\n"})
    assert project("report")["branch"]["state"] == "conflicts"
    project.commit({"a.txt": "theirs\n"})
    assert project("report")["branch"]["state"] == "merged"
    (project.project / ".git").rename(project.out / "git")
    assert project("report")["branch"] == {"name": "loopx/g", "state": "missing", "command": None}
    project("report --html page.html")
    assert "is not in this checkout" in (project.project / "page.html").read_text(encoding="utf-8")


def test_each_stop_is_explained_with_a_command_that_ends_it(world):
    def stop_and_go_on():
        report = world("report")
        world(report["next_command"])
        return report["summary"][0]

    world.add("a")
    world.add("b")
    world("goal pause")
    assert "paused" in stop_and_go_on()
    world("goal set --max-turns 1")
    world.turn()
    assert "turn budget is used up" in stop_and_go_on()
    world("gate ask 'Which colour?' --global")
    assert "--text" in world("report")["next_command"]
    assert "your answer" in stop_and_go_on()
    assert world("report")["next_command"].startswith("loopx run ")
    world.begin()
    assert world("report")["next_command"].startswith("loopx log --follow")


def test_an_unknown_cost_is_never_zero(world):
    world("goal set --max-cost-usd 5")
    world.add("a")
    world.turn()
    world("report --html page.html")
    page = (world.project / "page.html").read_text(encoding="utf-8")
    for text in (*map(world.text, ("report", "report --markdown", "status", "log")), page):
        assert ("unknown" in text, "$0.00" in text) == (True, False)


def test_a_check_that_passed_on_earlier_work_is_not_called_passed(world):
    world("goal set --verify true")
    world("goal close")
    assert world("report")["check"]["passed"] is True
    world("goal reopen")
    world.add("More")
    world.turn()
    world("goal close --force")
    assert world("report")["check"]["passed"] is None


@pytest.mark.parametrize("text", [NASTY, "1. a", "- b", "# c", "a|b\\|c", "www.x.y/_a_ ~~d~~ <b>", "``e`"])
def test_markdown_keeps_every_text_as_text(world, text):
    plain, check = " ".join(text.replace(NASTY, INERT).split()), f"true # {text}"
    world("goal set --objective", text)
    for number in range(3):
        world(f"todo add --todo-id x{number} --verify", check, "--", text)
    world.turn()
    world("todo cancel x1", f"--reason={text}")
    world("gate ask --", text)
    markdown, _ = world.raw("report --markdown")
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    inlines = [token.children for token in parser.parse(markdown) if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text", "code_inline"}
    shown = ["".join(child.content for child in children) for children in inlines]
    assert shown.count(plain) == 2  # the heading, and the cell
    assert {f"{plain}: {plain}", f"[ ] {plain}", f"checked by true # {plain}"} <= set(shown)
    assert world("report --markdown --format json")["text"] == markdown


def test_markdown_of_a_long_plan_fits_a_pull_request(world):
    items = "".join(f"- [{'x' if n % 2 else ' '}] Case {n} {'*long* ' * 20}\n" for n in range(1000))
    (world.project / "PLAN.md").write_text(items)
    world("todo import PLAN.md")
    markdown, _ = world.raw("report --markdown")
    assert (len(markdown) < 65_536, markdown.count("more, which")) == (True, 2)


def test_the_owners_own_secrets_are_masked_in_every_view(world):
    world.env["DEPLOY_TOKEN"] = secret = "hunter2hunter2"
    world("goal set --objective", f"Use {secret}", "--verify", f"true {secret}")
    world.add(f"{'x' * 150} {secret}", f"--verify 'true {secret}'")
    world.turn()
    world("report --html page.html")
    views = [world.raw(line)[0] for line in ("report", "report --markdown", "log", "log 1", "status")]
    for text in (*views, (world.project / "page.html").read_text(encoding="utf-8")):
        assert ("hunter" in text, "$DEP" in text.replace("\\", "")) == (False, True)


def test_the_page_replaces_only_a_page(world):
    (world.project / "PLAN.md").write_text("mine")
    assert world.attempt("report --html PLAN.md").code == "conflict"
    before = world.files()
    world("report --html page.html --dry-run")
    assert world.files() == before
    assert world("report --html page.html")["html"] == world("report --html page.html")["html"]


@posix_only
def test_a_driven_agent_cannot_have_the_driver_write_the_page(project):
    project.todo("one", f"loopx report --html $OUT/page.html > $OUT/no; {DONE}")
    project.run()
    assert project.answer("no")["error"]["code"] == "permission_denied"


@posix_only
def test_diff_is_coloured_on_a_terminal_and_applies_when_piped(project):
    project.todo("one", rf"printf '\tindented \r\n--- \n{'w' * 200}' > a.txt; {DONE}")
    project.run()
    subprocess.run(["git", "apply"], input=project.text("diff").encode(), cwd=project.project, check=True)
    assert (project.project / "a.txt").read_bytes() == b"\tindented \r\n--- \n" + b"w" * 200
    with Terminal(project, "diff") as terminal:
        rows = terminal.ended().splitlines()
        colours = {row: terminal.screen.buffer[index][0].fg for index, row in enumerate(rows)}
    assert (colours["-a"], colours["+---"], colours["--- a/a.txt"]) == ("red", "green", "default")
