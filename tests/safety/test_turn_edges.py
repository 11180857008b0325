"""A turn at its edges: one per driven agent, checked where it was worked, with one set of receipts."""

import shutil
import socket

import pytest

from loopx.commands import Context, episode, gate, quota
from loopx.commands import todo as todo_commands
from tests.callers import Agent
from tests.safety.support import git, goal_status, make_repository, todo
from tests.world import World


def scramble(value):
    """Empty every list and mapping in a result, from the inside."""
    if isinstance(value, dict | list):
        for inner in list(value.values() if isinstance(value, dict) else value):
            scramble(inner)
        value.clear()


def test_results_and_arguments_share_nothing_with_the_state(world):
    ctx = Context(cwd=world.project, now=world.now.isoformat())
    blocks, scopes, hosts = ["drop"], ["db"], ["claude"]
    todo_commands.add(ctx, "Drop the table", todo_id="drop", write_scope=scopes)
    todo_commands.add(ctx, "Tidy up", todo_id="tidy", after=blocks)
    todo_commands.add(ctx, "Other work", todo_id="other")
    gate.ask(ctx, "Sure?", blocks=blocks)
    scramble(quota.should_run(ctx, begin_turn=True, host=hosts))
    scramble(episode.set_(ctx, "tried", '["this", "that"]'))
    scramble([blocks, scopes, hosts])

    def read_all():
        shown = [todo_commands.show(ctx, name) for name in ("drop", "tidy", "other")]
        return [*shown, gate.list_(ctx), todo_commands.list_(ctx), episode.show(ctx)]

    before = repr(read_all())
    scramble(read_all())
    assert repr(read_all()) == before
    assert quota.should_run(ctx.derive(agent_id="bob"), begin_turn=True)["should_run"] is False
    assert world("doctor")["problems"] == world("replay")["mismatches"] == []


@pytest.fixture
def worktree(world, tmp_path):
    """A linked worktree. Only the main tree has the file that the checks look for."""
    make_repository(world.project)
    git(world.project, "worktree", "add", "-q", "--detach", tmp_path / "linked")
    (world.project / "made").touch()
    return World(tmp_path / "linked")


@pytest.mark.parametrize("report", ["settle --outcome done", "refresh-state --outcome done"])
def test_a_todo_is_not_proved_in_another_tree_than_its_turns(world, worktree, report):
    name = world.add("Make it", "--verify 'test -f made'")
    worktree.begin()
    shutil.rmtree(worktree.project)
    refusal = world.attempt(report)
    assert (refusal.code, todo(world, name)["status"]) == ("worktree_missing", "open")
    assert str(worktree.project) in refusal["error"]["message"]
    assert world("settle --outcome cancelled")["spent_slots"] == 0


def test_a_goal_is_not_proved_in_another_tree_than_its_last_turns(world, worktree):
    world("goal set --verify 'test -f made'")
    world.add("Make it")
    worktree.begin()
    shutil.rmtree(worktree.project)
    assert world.attempt("settle --outcome done --no-follow-up").code == "worktree_missing"
    assert goal_status(world) == "active"


@pytest.mark.parametrize("outcome", ["rate-limited", "cancelled", "blocked --question Why?"])
def test_only_a_turn_that_worked_can_close_the_goal(world, outcome):
    world.begin()
    before = world.journal.read_bytes()
    assert world.attempt(f"settle --no-follow-up --outcome {outcome}").status == 2
    assert world.journal.read_bytes() == before


@pytest.mark.parametrize("report", ["settle", "refresh-state"])
@pytest.mark.parametrize("then", ["status", "goal pause", "goal set --max-turns 0", "gate ask Go? --global"])
def test_a_driven_agent_that_has_reported_is_given_no_steps(world, report, then):
    world.add("First"), world.add("Second")
    agent = Agent(world)
    agent.begin()
    assert agent(f"{report} --outcome done").steps == []
    world(then)
    for flags in ("", "--begin-turn", "--codex-app"):
        packet = agent(f"quota should-run {flags}")
        assert (packet["should_run"], packet.steps) == (False, [])


@pytest.mark.parametrize(
    "line",
    [
        "quota should-run --turn-instance-id mine",
        "quota should-run --turn-instance-id mine --agent-id other",
        "quota should-run --begin-turn --agent-id other",
        "quota should-run --begin-turn --todo-id second",
        "quota should-run --begin-turn --goal-id h",
        "settle --outcome done --turn-instance-id peers --agent-id peer",
    ],
)
def test_a_driven_agent_has_no_turn_but_its_own(world, line):
    world("goal create Other --goal-id h")
    world.env["LOOPX_GOAL_ID"] = "g"
    for name in ("first", "second", "third"):
        world.add(name, f"--todo-id {name}")
    world.ask("--agent-id peer --turn-instance-id peers --todo-id third")
    agent = Agent(world)
    agent.begin()
    agent("settle --outcome done")
    assert not agent.attempt(line)["ok"]
    holders = [world("status --goal-id", name)["goals"][0]["holders"] for name in "gh"]
    assert [holder["agent_id"] for found in holders for holder in found] == ["peer"]


@pytest.mark.parametrize(("closing", "count"), [("", 3), ("--no-follow-up", 4)])
def test_every_way_of_asking_gives_the_same_receipts(world, closing, count):
    world.add("Work")
    world.ask("--turn-instance-id t")
    first = world(f"settle --outcome done --evidence ok {closing}")["receipts"]
    answers = [
        world("settle --outcome done --evidence ok"),
        world("refresh-state --outcome done --evidence ok"),
        world("quota spend"),
        world.ask("--turn-instance-id t"),
        world.attempt("settle --outcome progress --evidence different"),
        world("evidence")["evidence"][0],
    ]
    assert len(first) == count
    assert [answer["receipts"] for answer in answers] == [first] * len(answers)


@pytest.mark.parametrize(
    "line",
    [
        "init --objective Other --goal-id g",
        "init --objective Ship --goal-id g --max-turns 5",
        "goal create Other --goal-id g",
        "init --objective Ship --compute 0.0001",
        "init --objective Ship --state-dir theirs",
    ],
)
def test_a_dry_run_is_refused_as_the_real_one_is(world, line):
    (world.project / "theirs/goals/one").mkdir(parents=True)
    before = world.files()
    preview = world.attempt(line, "--dry-run")
    assert world.files() == before
    assert preview.get("error") == world.attempt(line)["error"]


@pytest.mark.parametrize("answer", ["--text 'Use the old schema'", "--approve --text 'Use the old schema'"])
def test_the_answer_to_a_replans_question_reaches_the_stuck_todo_only(world, answer):
    world("goal set --stall-limit 1")
    stuck = world.add("Migrate")
    world.turn("no-progress")
    assert world.begin()["reason_code"] == "plan_stuck"
    [question] = world("settle --outcome blocked --question 'Which schema?'")["created"]
    world.add("Unrelated", "--priority P0")
    world(f"gate answer {question} {answer}")
    assert world.begin()["selected_todo"]["gate_answers"] == []
    world("settle --outcome done")
    offered = world.begin()["selected_todo"]
    assert offered["todo_id"] == stuck
    assert [given["text"] for given in offered["gate_answers"]] == ["Use the old schema"]


def test_two_machines_without_agent_ids_do_not_settle_each_others_turns(bare, database, monkeypatch):
    bare.env["LOOPX_STORE"] = database
    bare("init --objective Ship --goal-id g")
    name = bare.add("Work")
    bare.ask("--turn-instance-id theirs")
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(socket, "gethostname", lambda: "another-machine")
        for line in (
            "settle --outcome done",
            "settle --outcome done --turn-instance-id theirs",
            "quota should-run --turn-instance-id theirs",
        ):
            refusal = bare.attempt(line)
            assert not refusal["ok"]
            assert "--agent-id" in refusal["error"]["hint"]
    assert todo(bare, name)["status"] == "open"
    bare("settle --outcome done")
