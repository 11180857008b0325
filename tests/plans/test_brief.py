"""The brief: what it tells, that it fits, and that the commands in it work for an agent."""

import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from loopx.commands import Context
from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.transitions import turns
from loopx.hosts import mcp_server, prompts
from tests.hosts.test_mcp import converse
from tests.packets import assert_coherent, validator
from tests.plans.support import write

FILLED = {"TEXT": "'Try it another way'", "ID": "part", "COMMAND": "true", "WHY": "pointless"}
FILLED |= {"OUTCOME": "done", "EVIDENCE": "ok", "RESULT": "green"}


def brief(world, options="--begin-turn"):
    text, status = world.raw(f"quota should-run --format brief {options}")
    assert status == 0
    return text


def driven(world, packet, **surroundings):
    ctx = Context(cwd=world.project, via="driver", now=world.now.isoformat())
    return prompts.for_turn(ctx, packet, prompts.Surroundings(**surroundings))


def own_words(text):
    """The text outside the fences, as a Markdown parser finds them."""
    return "\n".join(token.content for token in MarkdownIt().parse(text) if token.type == "inline")


def commands(text):
    report = re.findall(r"^  (loopx .*)$", text, re.MULTILINE)[-1]
    lines = [*re.findall(r"`(loopx [^`]*)`", own_words(text)), report]
    return [" ".join(FILLED.get(word, word) for word in line.split()) for line in lines]


def test_an_ordinary_brief_is_short_and_its_last_command_settles_the_turn(world):
    world("goal set --objective", "Ship the recipe parser")
    for name in ("tokenizer", "grammar", "unit table", "fraction reader", "manual"):
        world.add(f"Write the {name}, with tests", "--verify 'true pytest -q tests/test_parser.py'")
    world.turn("done", "--evidence 'Added tokens.py; all 12 tests pass'")
    text = brief(world)
    assert len(text.encode()) < 900
    assert all(said in text for said in ("Write the grammar", "12 tests pass", "Write the unit table"))
    assert world(commands(text)[-1])["check"]["passed"]


def test_the_owners_words_and_lessons_reach_later_turns(world):
    world.add("Work"), world.add("Gated"), world("gate ask 'Which licence?' --blocks todo-2")
    world("inbox send 'Never touch the vendor folder'")
    assert "--lesson" in brief(world)
    world("settle --outcome done --evidence Understood --lesson 'vendor/ is read-only'")
    world.turn("done", "--evidence 'All good'")
    world("todo reopen todo-1 --reason 'It fails on an empty file'")
    text = brief(world)
    for said in (
        "Never touch the vendor",
        "vendor/ is read-only",
        "fails on an empty file",
        "Which licence?",
    ):
        assert said in text


def test_lessons_are_bounded_and_the_owners_are_safe_from_agents(world):
    agent, own = {"LOOPX_TURN_ID": "t"}, world("lesson add 'Use tabs'")["lesson_id"]
    assert not world("lesson add 'use tabs'", **agent)["added"]
    last = [world(f"lesson add 'Fact {number}'", **agent)["lesson_id"] for number in range(25)][-1]
    assert [one["text"] for one in world("lesson list")["lessons"]][:2] == ["Use tabs", "Fact 5"]
    assert world.attempt(f"lesson remove {own}", **agent).code == "permission_denied"
    assert [world(f"lesson remove {last}", **agent)["removed"] for _ in range(2)] == [True, False]
    refusals = [world.attempt(f"lesson add 'Rule {number}'").status for number in range(20)]
    assert refusals == [0] * 19 + [1]


def test_an_attempt_keeps_its_beginning_its_end_and_what_it_ran_and_changed(world):
    world.add("Work"), world.begin()
    with Context(cwd=world.project, now=world.now.isoformat()).write() as tx:
        for number in range(30):
            tx.state.episode("todo-1").step(f"make step{number}", "output", error=number == 29)
        report = Report("no-progress", f"Began with X. {'Then more. ' * 900}It ended in Y.", changed=["a.py"])
        turns.spend(tx.state, turns.write_back(tx.state, tx.state.turn_of("default"), report, tx.now), tx.now)
        tx.commit("turn.reported")
    assert world.ask()["selected_todo"]["attempts"][0]["evidence"].endswith("It ended in Y.")
    text = brief(world)
    for said in ("Began with X.", "It ended in Y.", "make step0", "make step29 (failed)", "Changed: a.py"):
        assert said in text
    assert "loop" not in own_words(text).replace("loopx", "")


@pytest.mark.parametrize("filler", ["word ", "`", "\x1b", "字"])
def test_it_fits_at_every_limit_and_each_cut_has_a_command(world, filler):
    def long(size):
        return f"start {filler * (size // len(filler.encode()))} end"

    world("goal set --objective", long(15_000))
    write(world, f"# T\n{long(9000)}\n## Part\n{long(9000)}\n\n- [ ] Work\n  {long(15_000)}\n- [ ] Next\n")
    world("plan sync PLAN.md")
    for number in range(20):
        world("lesson add", f"{number} {long(480)}")
    for number in range(3):
        world("inbox send", long(9000)), world.turn("done", "--evidence ok")
        world.begin(), world("settle --outcome progress --evidence", f"{long(60_000)} ENDING{number}")
    text = brief(world)
    assert 8000 < len(text.encode()) <= 12_000
    assert "\x1b" not in text and "start " not in own_words(text)
    assert all(f"ENDING{number}" in text for number in range(3))
    shown = "".join(str(world(line)) for line in commands(text)[:-1])
    assert all(repr(long(size))[1:-1] in shown for size in (480, 9000, 15_000, 60_000))
    assert {"goal", "todo", "lesson", "inbox", "evidence"} <= {line.split()[1] for line in commands(text)}


def test_it_promises_only_checks_that_will_run(world):
    world.add("Unchecked")
    assert "loopx check" not in (text := driven(world, world.begin())) and "no check" in text
    world("settle --outcome done")
    world.add("Needs it", "--verify 'make proof' --required-capability gpu")
    assert "make proof" not in (text := driven(world, world.begin())) and "Do not do the todo" in text
    world("settle --outcome done")
    assert "make proof" in (text := driven(world, world.begin())) and "`loopx check`" in text


def test_the_surroundings_are_told_and_secrets_are_not(world, monkeypatch):
    world.add("Work"), world.turn("progress", "--evidence 'saw hush-hush-hush' --lesson 'is hush-hush-hush'")
    monkeypatch.setenv("LATER_TOKEN", "hush-hush-hush")
    told = {"advice": "Poll it.", "allowed": ["pytest"], "instructions": "Be brief.", "notes": ["A note."]}
    text = driven(world, world.begin(), loopx="/shim/loopx", **told)
    assert all(said in text for said in ("Poll it.", "pytest", "Be brief.", "A note."))
    assert "\n  /shim/loopx settle --turn-instance-id" in text and "hush" not in text


def stall(world):
    while world.ask()["reason_code"] != "plan_stuck":
        world.turn("no-progress", "--evidence 'dead end'"), world.wait(hours=2)


def owners_todo(world):
    world.add("First", "--todo-id first"), world("todo complete first")
    world.add("Hard work", "--verify 'make hard' --after first"), stall(world)
    return ["Hard work", "make hard", "dead end", "--text", "Only the owner can drop"]


def agents_todo(world):
    world.add("First"), world.turn(), world("todo add Theirs", LOOPX_TURN_ID="t"), stall(world)
    return ["Theirs", "todo cancel"]


def cancelled_prerequisite(world):
    world.add("First"), world.add("Second", "--after todo-1"), world("todo cancel todo-1")
    return ["Second", "Only the owner can lift"]


def agents_cancelled_prerequisite(world):
    (
        world.add("First"),
        world("todo add Second --after todo-1", LOOPX_TURN_ID="t"),
        world("todo cancel todo-1"),
    )
    return ["--clear after"]


def expired_monitor(world):
    world(f"monitor add CI --probe true --expires-at {world.later(hours=1)}"), world.wait(hours=2)
    return ["CI", "monitor remove"]


def empty_goal(world):
    return ["whole goal", "fresh agent"]


def due_monitor(world):
    world("monitor add 'The nightly build'")
    return ["The nightly build", "repeat the last result"]


def message(world):
    world("inbox send 'Add a logo'")
    return ["Add a logo", "your reply"]


SITUATIONS = [owners_todo, agents_todo, cancelled_prerequisite, agents_cancelled_prerequisite]
SITUATIONS += [expired_monitor, empty_goal, due_monitor, message]


@pytest.mark.parametrize("situation", SITUATIONS)
@pytest.mark.parametrize("allowed", [None, []], ids=["any shell", "no shell"])
def test_each_job_is_taught_with_commands_that_the_agent_may_run(world, situation, allowed):
    expected, packet = situation(world), world.begin()
    text = driven(world, packet, allowed=allowed)
    assert [said for said in expected if said not in text] == []
    agent = {"LOOPX_TURN_ID": packet["turn"]["turn_instance_id"]}
    if allowed is not None:
        agent["LOOPX_OWNER_CHECKS_ONLY"] = "1"
    for line in commands(text):
        world(line, **agent)
        assert "_".join(line.split()[1:3]) in mcp_server.TOOLS or line.split()[1] in mcp_server.TOOLS


def test_any_packet_has_a_brief(world):
    world.add("Work")
    assert "--begin-turn" in brief(world, "")
    world.begin()
    assert "Work" in brief(world, "")  # its own turn, after a lost context
    assert "do no work (work_waiting)" in brief(world, "--agent-id other")
    assert "FREQ=MINUTELY" in brief(world, "--agent-id other --codex-app")
    assert "Work" in world.raw("todo list --format brief")[0]


def test_begin_next_makes_a_turn_one_command_and_is_safe_to_repeat(any_world):
    world = any_world
    for name in "abc":
        world.add(name, "--required-capability network")
    first = world.begin("--available-capability network --ttl 2h")["turn"]["turn_instance_id"]
    settle = "settle --outcome done --evidence ok --begin-next"
    replies = [world(settle), world(settle), world(f"{settle} --turn-instance-id {first}")]
    assert [reply["replayed"] for reply in replies] == [False, True, True]
    packet = replies[0]["packet"]
    assert_coherent(packet), validator("settlement").validate(replies[0])
    assert (packet["reason_code"], packet["turn"]["expires_at"]) == ("todo_runnable", world.later(hours=2))
    assert [reply["packet"]["turn"] for reply in replies] == [packet["turn"]] * 3
    assert (world.used()["turns"], world("todo list")["total"]) == (1, 2)
    text = world.raw(replies[0].step("settle")["command"], *settle.split()[1:], "--format", "brief")[0]
    assert "Your todo, todo-3" in text and commands(text)[-1].endswith("--begin-next --format brief")


def test_begin_next_does_nothing_for_a_driven_agent_or_a_refused_report(world):
    world.add("a", "--verify 'test -f out'"), world.add("b"), world.ask("--turn-instance-id t")
    assert "packet" not in world.attempt("settle --outcome done --begin-next")
    (world.project / "out").touch()
    assert "packet" not in world("settle --outcome done --begin-next", LOOPX_TURN_ID="t")
    assert world("status")["goals"][0]["holders"] == []


def test_a_turn_with_its_brief_imports_no_heavy_library_even_with_a_plan(world):
    write(world, "- [ ] a\n- [ ] b\n"), world("plan sync PLAN.md"), world.begin()
    argv = [sys.executable, "-X", "importtime", "-m", "loopx", "settle", "--outcome", "done", "--begin-next"]
    options = {"cwd": world.project, "env": world.environment(), "capture_output": True, "text": True}
    done = subprocess.run([*argv, "--format", "brief"], check=True, **options)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "Your todo, b" in done.stdout and "loopx.backlog.ticks" in imported
    assert not imported & {"rich", "typer", "markdown_it"}


@pytest.mark.parametrize("form", ["json", "text", "brief"])
def test_a_failed_checks_output_appears_once(world, form, capsys):
    def count(line):
        return (world.raw(f"{line} --format {form}")[0] + capsys.readouterr().err).count("BROKEN")

    check = "echo BRO''KEN; false"
    world("todo add Work --verify", check), world("goal set --verify", check), world.begin()
    for line in ("settle --outcome done", "todo complete todo-1", "settle --outcome done"):
        assert count(line) == 1
    world("settle --outcome no-progress")
    assert count("quota should-run") == 1
    world("todo cancel todo-1"), world.begin()
    for line in ("settle --outcome done --no-follow-up", "goal close", "quota should-run"):
        assert count(line) == 1


def test_mcp_gives_the_same_brief(world):
    world.add("a"), world.add("b")

    async def conversation(call, tools):
        first = await call("should_run", turn_instance_id="t")
        assert first["brief"] == brief(world, "--turn-instance-id t")
        second = await call("settle", outcome="done", lesson=["Use tabs"], begin_next=True)
        assert "Your todo, todo-2" in second["brief"] and "Use tabs" in second["brief"]
        assert (await call("gate_list", all=True))["total"] == 0

    converse(world, conversation)


def test_the_form_in_the_drafting_prompt_is_read_as_it_means(bare):
    text = prompts.for_draft("Ship it", "PLAN.md", prompts.Surroundings())
    write(bare, [token.content for token in MarkdownIt().parse(text) if token.type == "fence"][-1])
    shown = bare("plan show PLAN.md")
    assert [todo["verify"] for todo in shown["todos"]] == ["make test-input", "make test-output"]
    assert (shown["verify"], shown["rounds"], shown["not_carried"]) == ("make test", 2, [])
