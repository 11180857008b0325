"""What `run` shows, on a real terminal and off one."""

import json
import re

import pytest

from tests.cli.screens import Terminal
from tests.hosts.support import claude_result, fake_host, posix_only, until
from tests.landing.project import CHECK, DONE

pytestmark = posix_only


def write_events(project, command, *more):
    """Claude Code's events for one command, with `more` blocks in the same answer."""
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": command}}
    events = [
        {"type": "assistant", "message": {"id": "m", "usage": {}, "content": [call, *more]}},
        {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "t"}]}},
    ]
    (project.out / "events").write_text("".join(json.dumps(event) + "\n" for event in events))


def test_a_terminal_shows_the_work_then_what_needs_you_and_ends_with_the_next_command(project):
    write_events(project, "pytest \x1b[2J [red]")
    wait = 'for _ in $(seq 600); do [ -e "$OUT/go" ] && break; sleep 0.05; done'
    result = '{"type": "result", "total_cost_usd": 1.25, "usage": {"input_tokens": 9}}'
    fake_host(project, "claude", f"cat $OUT/events; {wait}; touch $LOOPX_TURN_ID; {DONE}; echo '{result}'")
    project.add("Write the lexer " + "很长" * 40)
    project("gate ask 'Which index?' --blocks", project.add("Publish"))
    with Terminal(project, "run --host claude --workers 2 --no-review --max-cost-usd 20") as terminal:
        screen = terminal.wait_for(r"└ pytest \x1b[2J [red]", "Needs you: Which index?", " waiting: ")
        assert "0 of 2 done" in screen
        assert re.search(r"^default-\d +\d+s  turn 1  Write the lexer .*…$", screen, re.MULTILINE)
        assert not terminal.screen.cursor.hidden  # as a kill would leave it
        (project.out / "go").touch()
        terminal.wait_for("1 of 2 done · $1.25 of $20.00", "default-1, default-2 waiting")
        terminal.read(0.7)
        assert terminal.read(1.2) == b""  # an idle screen is not drawn again
        project("gate answer gate-1 --text PyPI")
        screen = terminal.ended()
    assert "Needs you" not in screen
    assert "The goal is closed. 2 of 2 todos done." in screen
    assert screen.endswith("Next:\n  git merge loopx/g")
    assert not terminal.screen.cursor.hidden


def test_off_a_terminal_each_event_is_a_line(project, capsys):
    project("goal set --verify", CHECK)
    project.todo("one", f"await two-began; echo one > a.txt; {DONE}; touch $OUT/one-landed")
    tries = f"{DONE}; echo BROKEN > a.txt; {DONE}; echo both > a.txt; {DONE}"
    project.todo("two", f"touch $OUT/two-began; await one-landed; echo two > a.txt; {tries}")
    summary = project.run("--workers 2")
    said = [row[9:] for row in capsys.readouterr().err.splitlines() if row[9:].startswith("turn 2")]
    expected = [
        r"turn 2 began: Do two \(default-\d, command\)",
        "turn 2 could not land: .*conflict in a.txt",
        "turn 2 failed a check: ! grep .*",
        rf"turn 2 done: Do two \(landed as {project.shown('two')['commit'][:7]}, \d+s, cost unknown\)",
    ]
    assert re.fullmatch("\n".join(expected), "\n".join(said))
    assert summary["next_command"] == "git merge loopx/g"


def test_a_runs_lines_have_titles_and_no_ids_leases_or_paths(project):
    plan = project.project / "PLAN.md"
    plan.write_text("- [ ] T1 Write the lexer\n- [ ] T2 Paint the shed\n")
    ask = "loopx settle --outcome blocked --question May?"
    until_idle = "until grep -q waiting $OUT/said; do sleep 0.05; done"
    project.script("T3", DONE)
    project.script("T1", f"{until_idle}; sed -i.old 's/T2.*/T3 Ship it/' {plan}; {ask}")
    with (project.out / "said").open("w") as said:
        run = project.popen(project.run_line("--plan PLAN.md --workers 2 --verify true"), stderr=said)
    until(lambda: "for the owner: May?" in project.said("said"))
    project.script("T1", DONE)
    project("gate answer gate-1 --approve")
    project.collect(run)
    for words in (
        "waiting: no other work can start yet",
        'the plan changed: added "Ship it"; removed "Paint the shed"',
        "May?  loopx gate answer gate-1 --goal-id g --text",
        "running the final checks",
        "Read `loopx report` before you merge loopx/g.",
    ):
        assert words in project.said("said")


def test_an_agents_claim_is_quoted_and_its_loopx_is_shown_by_name(project, capsys):
    write_events(project, "SHIM check", {"type": "text", "text": "All tests pass."})
    calls = 'sed "s|SHIM|$(command -v loopx)|" $OUT/events'
    fake_host(project, "claude", f"{calls}; {DONE} > /dev/null; echo '{claude_result()}'")
    project("todo add Work --verify false")
    project("run --once --host claude")
    assert 'with no accepted report. It said: "All tests pass."' in capsys.readouterr().err
    assert "loopx check" in [action["text"] for action in project("log 1")["actions"]]


def test_a_wait_is_told_in_local_time_like_the_lines_around_it(project):
    project("todo add Later --not-before 2099-01-05T09:00:00.250Z")
    zone, wait = {"TZ": "CET-1"}, "until Jan 05 10:00:00 CET"
    with (project.out / "said").open("w") as said:
        run = project.popen(project.run_line(""), stderr=said, env=zone)
    until(lambda: "waiting" in project.said("said"))
    summary = project.spawn("report", env=zone)["summary"]
    project("goal pause")
    project.collect(run)
    assert wait in project.said("said")
    assert wait in summary[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [("--max-turns 1", "loopx run"), ("--max-cost-usd 1", "loopx goal set --max-cost-usd")],
)
def test_a_run_that_stops_early_says_how_to_go_on(world, options, words):
    world.add("a")
    world.add("b")
    text = world.text(f"run {options} --agent-cmd", f"{DONE} --cost-usd 1")
    assert "1 of 2 todos done" in text
    assert text.splitlines()[-1].strip().startswith(words)
