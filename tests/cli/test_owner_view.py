"""`status`, `history` and `evidence`, and text output in general."""

import os
import pty
import re
import shlex
import signal

import pytest
from rich.cells import cell_len

from loopx.cli.views import help_screen
from loopx.runtime import catalog
from loopx.runtime.signature import parameters

NASTY = "[bold red]解析器[/] 🙂 \x1b]0;title\x07\x1b[2J\u202e :smile: " + "很长" * 60


@pytest.fixture
def night(world):
    world("goal set --max-cost-usd 10 --objective", NASTY)
    for text in ("Lexer", NASTY, "Publish"):
        world.add(text)
    world("gate ask --blocks todo-3", NASTY)
    world.turn("done", "--evidence '12 tests pass' --cost-usd 2.5", agent="alice")
    world.wait(hours=2)
    world.turn("no-progress", f"--evidence {shlex.quote(NASTY)}", agent="bob")
    world.begin("--agent-id bob")
    return world


def test_status_is_one_screen_that_starts_with_what_needs_the_owner(night):
    screen = night.text("")
    rows = screen.splitlines()
    assert rows[0] == "Needs you (1)"
    assert len(rows) <= 24
    assert max(map(cell_len, rows)) <= 80
    for fact in (
        "1 of 3 done",
        "bob, turn 3: [bold red]解析器",
        "$2.50 of $10.00",
        "█▁",
        "12 tests pass",
        "without progress",
    ):
        assert fact in screen
    night(next(row for row in rows if "gate answer" in row))
    assert "Needs you" not in night.text("status")


def test_status_says_why_it_waits_and_until_when(world):
    world.add("Later", f"--not-before {world.later(hours=3)}")
    assert "2030-01-01 03:00 UTC, in 3h" in world.text("status")


def test_status_of_many_goals_fits_too(night):
    for number in range(50):
        night(f"goal create Other --goal-id a-rather-long-name-for-goal-{number}")
    rows = night.text("status").splitlines()
    assert len(rows) <= 24
    assert max(map(cell_len, rows)) <= 80
    assert night("status")["goals"][0]["goal_id"] == "g"
    assert night("status")["total"] == 51


@pytest.mark.parametrize("name", sorted(set(catalog.COMMANDS) - {"run", "mcp", "hook", "demo", "plan draft"}))
def test_every_command_renders_as_inert_text(night, name, capsys):
    example = help_screen.describe(catalog.load(name))[1].removeprefix("loopx ")
    shown = night.text(example, LOOPX_DEBUG="1") + capsys.readouterr().err
    assert shown.strip()
    assert not set(shown) & set("\x1b\x07\u202e")


def test_markup_is_shown_as_typed(night):
    assert r"[bold red]解析器[/] 🙂 \x1b]0;title\x07\x1b[2J\u202e :smile:" in night.text("todo show todo-2")


def test_a_terminal_gets_text_and_watch_follows_changes(world):
    ours, theirs = pty.openpty()
    process = world.popen("status --watch", stdout=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    try:
        seen = b""
        while b"0 of 0 done" not in seen:
            seen += os.read(ours, 4096)
        world.add("Fresh work")
        while b"Fresh work" not in seen:
            seen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    finally:
        process.kill()
        os.close(ours)


def test_history_is_newest_first_filtered_and_paged(night):
    def events(options):
        return [event["event"] for event in night(f"history {options}")["events"]]

    assert events("--todo-id todo-1") == ["turn.spent", "turn.reported", "turn.begun", "todo.added"]
    assert events("--agent-id bob --kind begun") == ["turn.begun"] * 2
    assert events("--kind gate") == ["gate.asked"]
    assert len(events("--since 1h")) == 4
    assert events("--until 2030-01-01T01:00Z --limit 1") == ["turn.spent"]
    revisions, options = [], ""
    while options is not None:
        page = night(f"history --limit 5 {options}")
        revisions += [event["revision"] for event in page["events"]]
        options = page["next_before"] and f"--before {page['next_before']}"
    assert revisions == list(range(night.journal.read_bytes().count(b"\n"), 0, -1))


def test_since_finds_events_behind_a_clock_that_stepped_back(night):
    night.wait(hours=-2)
    night.add("Dated earlier")
    assert len(night("history --since 2030-01-01T01:00Z")["events"]) == 4


def test_the_newest_page_does_not_read_the_old_journal(world):
    for number in range(30):
        world.add(f"{number} {'x' * 5000}")
    world.journal.write_bytes(world.journal.read_bytes().replace(b"goal.created", b"goal.cremated"[:12]))
    assert len(world("history --limit 5")["events"]) == 5
    assert world.attempt("history --limit 99").code == "state_damaged"


def test_evidence_has_receipts_and_cost(night):
    (entry,) = night("evidence --agent-id alice")["evidence"]
    assert (entry["evidence"], entry["cost_usd"], len(entry["receipts"])) == ("12 tests pass", 2.5, 3)


def test_status_shows_titles_and_turn_numbers(night):
    assert re.search(r"turn 1  done +Lexer", night.text("status"))
    assert "todo-" not in night.text("status")


def test_a_plans_labels_stay_out_of_titles_and_its_tree_shows_once_it_is_finished(world):
    (world.project / "PLAN.md").write_text("- [ ] T1 Parse\n  - [ ] T2 [P] Lex\n")
    world("todo import PLAN.md")
    world.turn()
    world.turn()
    rows = world.text("todo list --tree").splitlines()
    assert rows == ["[x] P2 T1 Parse  after T2", "[x] P2 T2 └ Lex", "2 todos"]


def test_evidence_calls_a_claim_a_claim(world):
    world.add("Said")
    world.add("Proved", "--verify true")
    world.turn()
    world.turn()
    said, proved = (world.text(f"evidence --todo-id {name}") for name in ("todo-1", "todo-2"))
    assert ("only claimed" in said, "validation" in said, "passed" in said) == (True, False, False)
    assert ("only claimed" in proved, "passed: true" in proved) == (False, True)


def test_after_init_the_next_step_is_run(bare):
    step = bare.text("init --objective Ship --state-dir 'my state'").splitlines()[-1]
    assert step.split()[:2] == ["loopx", "run"]
    assert bare(step, "--dry-run")["would_do"]


@pytest.mark.parametrize("name", ["", *catalog.GROUPS, *catalog.COMMANDS])
def test_help_fits_and_names_everything(name):
    rows = [row.plain for row in help_screen.screen(name, 80)]
    assert max(cell_len(row) for row in rows if not row.startswith("Example")) <= 80
    first_words = {row.split()[0] for row in rows if row}
    if name in catalog.COMMANDS:
        assert {one.flag for one in parameters(catalog.load(name))} <= first_words
    else:
        below = (other.removeprefix(name).split()[0] for other in catalog.COMMANDS if other.startswith(name))
        assert set(below) <= first_words


def test_help_starts_with_the_everyday_commands(bare):
    overview, run = bare.text("--help"), bare.text("run -h")
    assert re.findall(r"^  (\w+)", overview, re.MULTILINE)[:4] == ["run", "status", "log", "report"]
    assert re.search(r"^Limits\n  --max-cost-usd", run, re.MULTILINE)
    assert "<bool>" not in overview + run
