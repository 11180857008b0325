"""Each row of the table in docs/decision.md, and the order of every two rows that can apply together."""

from itertools import combinations

import pytest

from tests.packets import TABLE, assert_coherent

ME = "--agent-id me"


def own_turn(world, name):
    """Open a turn on a todo that is cancelled at once, so that it leaves no work behind."""
    todo = world.add(f"Work for {name}", "--priority P0")
    assert world.begin(f"{ME} --turn-instance-id {name} --todo-id {todo}")["turn"]
    world(f"todo cancel {todo}")


def settled(world):
    own_turn(world, "old")
    world(f"settle {ME} --outcome done")
    return "--turn-instance-id old"


def unfinished(world):
    own_turn(world, "half")
    world(f"refresh-state {ME} --outcome done")


def finished(world):
    world("todo complete", world.add("The last todo"))
    return "--close-when-finished"


def stuck(world):
    first = world.add("Prerequisite")
    world.add("Dependant", f"--after {first}")
    world(f"todo cancel {first}")


def reviewable(world):
    world.add("Finished")
    world("run --once --review --agent-id runner --agent-cmd 'loopx settle --outcome done'")


SITUATIONS = {
    "goal_closed": lambda world: world("goal close"),
    "goal_paused": lambda world: world("goal set --compute 0"),
    "turn_settled": settled,
    "settlement_unfinished": unfinished,
    "turn_in_progress": lambda world: own_turn(world, "live"),
    "goal_check_owed": finished,
    "budget_exhausted": lambda world: world("goal set --deadline", world.later(seconds=-1)),
    "quota_wait": lambda world: world("quota cooldown --until", world.later(hours=1)),
    "inbox_message": lambda world: world("inbox send Hello"),
    "goal_gated": lambda world: world("gate ask Continue? --blocks-agent me"),
    "monitor_due": lambda world: world("monitor add CI"),
    "todo_runnable": lambda world: world.add("Plain", "--priority P4"),
    "capability_missing": lambda world: world.add("Fetch", "--required-capability network"),
    "plan_stuck": stuck,
    "owner_needed": lambda world: world.add("Deploy", "--required-capability production_access"),
    "work_waiting": lambda world: world.add("Later", f"--not-before {world.later(days=1)}"),
    "monitors_quiet": lambda world: world("monitor add Upstream --probe true"),
    "review_due": reviewable,
    "plan_empty": lambda world: None,
}
NEED_A_TURN = ["turn_settled", "settlement_unfinished", "turn_in_progress"]
CODES = list(TABLE)
OPEN_WORK = CODES[CODES.index("inbox_message") : CODES.index("review_due")]
# An agent never has two open turns, and the goal's check is owed only when no work is open.
NEVER_TOGETHER = [
    ("settlement_unfinished", "turn_in_progress"),
    *(("goal_check_owed", code) for code in OPEN_WORK),
]
PAIRS = [pair for pair in combinations(TABLE, 2) if pair not in NEVER_TOGETHER]


def decide(world, *codes):
    # Turns are opened first, before anything could forbid them, and the goal is closed last.
    order = [*NEED_A_TURN, *(code for code in reversed(TABLE) if code not in NEED_A_TURN)]
    results = [SITUATIONS[code](world) for code in order if code in codes]
    flags = [result for result in results if isinstance(result, str) and result.startswith("--")]
    packet = world.ask(" ".join([ME, *flags]))
    assert_coherent(packet)
    return packet


def test_every_documented_row_has_a_situation():
    assert list(SITUATIONS) == list(TABLE)


@pytest.mark.parametrize("code", TABLE)
def test_row(world, code):
    assert decide(world, code)["reason_code"] == code


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_the_earlier_row_wins(world, first, second):
    assert decide(world, first, second)["reason_code"] == first


@pytest.mark.parametrize("code", TABLE)
def test_every_printed_step_works(world, code):
    fillers = {"--outcome": "done", "--evidence": "Done", "--result": "Seen", "--approve": ""}
    for step in decide(world, code).steps:
        if step["command"]:
            world(" ".join([step["command"], *(f"{flag} {fillers[flag]}" for flag in step["needs"])]))
    assert world("doctor")["problems"] == []


@pytest.mark.parametrize("code", OPEN_WORK)
def test_the_goals_check_is_not_owed_while_work_is_open(world, code):
    assert decide(world, "goal_check_owed", code)["reason_code"] == code


def test_the_goals_check_is_owed_only_to_a_caller_that_asks(world):
    finished(world)
    assert world.ask()["reason_code"] == "plan_empty"


@pytest.mark.parametrize(
    ("limit", "outcome"), [("--todo-turn-limit 1", "progress"), ("--stall-limit 1", "no-progress")]
)
def test_the_guard_judges_a_todo_after_the_capability_gate(world, limit, outcome):
    """A todo that lacks the owner's credentials asks for those first, however its turns have gone."""
    world(f"goal set {limit}")
    world.add("Deploy", "--required-capability credentials")
    world.begin("--available-capability credentials")
    world(f"settle --outcome {outcome} --evidence tried")
    assert "needs credentials" in world.ask()["reason"]
    assert "needs credentials" not in world.ask("--available-capability credentials")["reason"]


def test_best_priority_then_oldest(world):
    for text, priority in [("c", "P3"), ("a", "P1"), ("d", "P3"), ("b", "p1")]:
        world.add(text, f"--priority {priority}")
    offered = [world.begin(f"--agent-id a{n}")["selected_todo"]["text"] for n in range(4)]
    assert offered == ["a", "b", "c", "d"]


def test_a_requested_todo_is_never_swapped_for_another(world):
    first, _ = world.add("First"), world.add("Second")
    step = world.ask("--agent-id slow").step("begin_turn")
    world.begin("--agent-id fast")
    packet = world(step["command"])
    assert (packet["reason_code"], packet["turn"]) == ("todo_unavailable", None)
    assert first in packet["reason"]
    assert world(packet.steps[0]["command"])["selected_todo"]["text"] == "Second"


def test_polls_and_todos_take_turns(world):
    world("monitor add CI --cadence 1s")
    world.add("Work")
    actions = []
    for number in range(6):
        world.wait(seconds=5)
        actions.append(world.begin()["effective_action"])
        world(f"settle --outcome progress --evidence {number if actions[-1] == 'normal_run' else 'same'}")
    assert actions == ["monitor_poll", "normal_run"] * 3


@pytest.mark.parametrize("code", list(TABLE)[1:])
def test_pause_and_close_work_from_every_state(world, code):
    decide(world, code)
    world("goal pause")
    assert world.ask(ME)["state"] == "paused"
    world("goal close")
    assert world.ask(ME)["state"] == "terminal_no_followup"
