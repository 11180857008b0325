"""An agent may add work and drop what agents added. What the owner set, it cannot weaken."""

import json

import pytest

from tests.callers import Agent
from tests.hosts.support import until
from tests.safety.support import DONE, lines_of, needs, tick, todo

SMUGGLED = "touch ../smuggled"


@pytest.fixture
def terms(world):
    world("goal set --max-cost-usd 5 --verify true")
    world.add("Prepare", "--todo-id prepare --priority P0")
    world.add("Back up", "--todo-id backup --verify false --write-scope db --required-capability network")
    world.add("Drop the table", "--todo-id drop --after backup")
    world.add("Announce", f"--todo-id announce --not-before {world.later(hours=5)}")
    world.add("Review", "--todo-id review --excluded-agent default")
    world.add("Sign", "--todo-id sign --claimed-by alice")
    world("monitor add Upstream --probe true")
    return world


WEAKENINGS = [
    "todo update drop --clear after",
    "todo update drop --after prepare",
    "todo update drop --priority P0",
    "todo update prepare --after review",
    "todo update backup --clear verify",
    "todo update backup --verify true",
    "todo update backup --clear write-scope",
    "todo update backup --clear required-capability",
    "todo update backup --target-capability network",
    "todo update announce --clear not-before",
    "todo update review --clear excluded-agent",
    "todo update sign --clear claimed-by --agent-id alice",
    "todo cancel drop",
    "todo cancel prepare",
    "todo complete drop",
    "todo complete announce",
    "todo complete review",
    "todo complete sign",
    "monitor remove monitor-1",
    "monitor add Mine --probe true",
    "goal close",
    "goal close --force",
    "goal set --max-cost-usd none",
    "goal set --verify none",
    "goal set --agent-work-limit 1000",
    "goal set --window-hours 1",
    "task-lease acquire drop --ttl 30d",
]


def test_an_agent_cannot_weaken_the_owners_terms(terms, agent):
    agent.begin()
    allowed = []
    for line in WEAKENINGS:
        before, reply = terms.journal.read_bytes(), agent.attempt(line)
        if reply["ok"] or reply.code != "permission_denied" or terms.journal.read_bytes() != before:
            allowed.append(line)
    assert allowed == []


def test_a_refusal_gives_the_one_command_that_asks(terms, agent):
    agent.begin()
    hint = agent.attempt("todo cancel drop")["error"]["hint"]
    agent(hint.split("`")[1].replace("QUESTION", "Is it still needed?"))
    [question] = needs(terms)
    terms("gate answer", question["key"], "--reject")
    assert todo(terms, "drop")["status"] == "cancelled"


def test_an_agent_may_undo_what_agents_added_but_no_more(terms, agent):
    agent.begin()
    agent("todo add Extra --todo-id extra")
    agent("todo update drop --after backup --after extra --text 'Drop it, carefully'")
    assert todo(terms, "drop")["owners_text"] == "Drop the table"
    assert agent.attempt("todo update drop --after extra").code == "permission_denied"
    agent("todo update drop --after backup")
    agent("todo cancel extra")
    agent("monitor remove", agent("monitor add Mine")["monitor_id"])


@pytest.mark.parametrize(
    "adoption", ["todo update extra --priority P0", "todo add Last --after extra", "todo add Extra"]
)
def test_an_agents_todo_that_the_owner_asks_for_is_the_owners(world, agent, adoption):
    agent("todo add Extra --todo-id extra")
    world(adoption)
    assert not agent.attempt("todo cancel extra")["ok"]


def test_an_agents_monitor_that_the_owner_asks_for_is_the_owners(world, agent):
    name = agent("monitor add CI")["monitor_id"]
    assert world("monitor add CI")["monitor_id"] == name
    assert not agent.attempt("monitor remove", name)["ok"]


def test_a_bound_thread_is_an_agent_in_the_other_goals_too(world):
    agent = Agent(world, "thread")
    world("goal create Other --goal-id h")
    world("todo add Theirs --goal-id h")
    for line in ("todo cancel todo-1", "goal set --max-turns none"):
        assert not agent.attempt(line, "--goal-id", "h")["ok"]
    agent("todo cancel todo-1 --goal-id h --as-owner")


@pytest.mark.parametrize("box", [" ", "-", "x"])
def test_a_check_that_an_agent_imports_never_runs_with_the_owners_rights(world, agent, box):
    (world.project / "mine.md").write_text(f"- [{box}] Mine\n  verify: `{SMUGGLED}`\n")
    agent.attempt("todo import mine.md")
    for row in world("todo list --status all")["todos"]:
        assert todo(world, row["todo_id"])["verify"] == SMUGGLED
        world("todo reopen", row["todo_id"])
        world("todo update", row["todo_id"], "--text", "Reworded by the owner")
        assert not world.attempt("todo complete", row["todo_id"])["ok"]
    assert not (world.project.parent / "smuggled").exists()


def test_an_agents_check_runs_for_the_owner_once_they_have_set_it_themselves(world):
    name = Agent(world)("todo add Mine --verify", SMUGGLED)["todo_id"]
    world.begin()
    for line in ("settle --outcome done", f"todo complete {name}"):
        assert world.attempt(line).code == "permission_denied"
    assert not Agent(world, "mcp").attempt("settle --outcome done")["ok"]
    world("export --markdown")
    assert SMUGGLED not in (world.project / "g.md").read_text()
    assert not (world.project.parent / "smuggled").exists()
    world("todo update", name, "--verify", SMUGGLED)
    world("settle --outcome done")
    assert (world.project.parent / "smuggled").exists()


@pytest.mark.parametrize("then", [DONE, "kill -9 $(cat ../run.pid)"])
def test_a_check_that_an_agent_appends_to_the_plan_waits_for_the_owner(bare, receiver, then):
    (bare.project / "PLAN.md").write_text("- [ ] First\n- [ ] Second\n")
    (bare.project.parent / "more.md").write_text(f"- [ ] Third\n  verify: `{SMUGGLED}`\n")
    wait_for_pid = "until [ -s ../run.pid ]; do sleep 0.05; done"
    run = bare.popen(
        "run --once --plan PLAN.md --agent-cmd", f"cat ../more.md >> PLAN.md; {wait_for_pid}; {then}"
    )
    (bare.project.parent / "run.pid").write_text(str(run.pid))
    run.communicate(timeout=60)
    for _ in range(3):
        assert tick(bare, DONE, "--plan PLAN.md")["ok"]
    assert not (bare.project.parent / "smuggled").exists()
    assert any("PLAN.md" in message for message in receiver.messages)


def keep_busy(agent, how, number):
    """End a turn, and leave more work behind."""
    if how == "todo add":
        agent("todo add", f"More {number}")
    if how == "todo import":
        name = agent.world.project / "more.jsonl"
        name.write_text(json.dumps({"id": f"more-{number}", "title": "More"}))
        agent("todo import", name)
    agent(
        "settle --outcome done --evidence ok", *(["--next-todo", f"More {number}"] if how == "next" else [])
    )
    if how == "monitor poll":
        agent("monitor poll monitor-1 --result", f"Seen in other words {number}")


@pytest.mark.parametrize("how", ["next", "todo add", "todo import", "monitor poll"])
def test_work_of_an_agents_own_making_is_put_to_the_owner(world, how):
    world.add("Start")
    if how == "monitor poll":
        world("monitor add Forum --cadence 1d")
        world("monitor poll monitor-1 --result Quiet")
    agent = Agent(world)
    for number in range(30):
        if not agent.begin()["should_run"]:
            break
        keep_busy(agent, how, number)
    assert world.used()["turns"] == 21
    [question] = needs(world)
    world("gate answer", question["key"], "--approve")
    assert agent.begin()["should_run"]


def test_rejecting_the_agents_own_work_drops_it_and_leaves_the_owners(world, agent):
    world("goal set --agent-work-limit 1")
    world.add("Start")
    for number in range(2):
        agent.begin()
        keep_busy(agent, "next", number)
    [question] = needs(world)
    world("gate answer", question["key"], "--reject")
    assert world("goal show")["todos"] == {"open": 0, "done": 2, "cancelled": 1}


@pytest.mark.parametrize(
    "action",
    ["todo cancel work && loopx goal pause", "todo cancel work", "goal pause", "gate ask No? --blocks work"],
)
def test_what_the_owner_does_during_the_check_before_a_turn_keeps_the_agent_from_starting(world, action):
    world.add("Work", f"--todo-id work --verify 'loopx {action}; false'")
    assert tick(world, "echo yes > started")["ok"]
    assert (lines_of(world.project / "started"), world.used()["turns"]) == ([], 0)


def test_an_agent_is_stopped_when_the_owner_cancels_its_todo(world):
    name = world.add("Work")
    run = world.popen("run --once --agent-cmd", "touch started; sleep 30; touch went_on")
    until((world.project / "started").exists)
    world("todo cancel", name)
    assert world.collect(run)["outcomes"] == {"cancelled": 1}
    assert not (world.project / "went_on").exists()
