"""Paid turns are bounded, waiting is free, and no state is a dead end."""

import pytest

from tests.packets import assert_coherent


def run_until_owner(world, outcome, most=200):
    """Settle every offered turn the same way. Returns what was offered, and the last packet."""
    offered = []
    for _ in range(most):
        packet = world.begin()
        assert_coherent(packet)
        if packet["effective_action"] == "ask_owner":
            return offered, packet
        offered.append(packet["effective_action"])
        if packet["should_run"] and outcome:
            world(f"settle --outcome {outcome() if callable(outcome) else outcome}")
        else:
            world.wait(hours=1)
    raise AssertionError(f"the owner was never asked: {offered}")


def test_no_progress_rests_then_replans_then_asks(world):
    world.add("Hard")
    offered, packet = run_until_owner(world, "no-progress")
    assert offered == [
        "normal_run",
        "normal_run",
        "wait",
        "normal_run",
        "wait",
        "normal_run",
        "replan",
        "replan",
    ]
    assert world.used()["turns"] == 6
    world(packet.step("answer_gate")["command"], "--text", "Try the other parser")
    todo = world.begin()["selected_todo"]
    assert todo["gate_answers"][-1]["text"] == "Try the other parser"


def test_the_rests_grow_and_another_todo_is_offered_meanwhile(world):
    world.add("Hard")
    world.turn("no-progress")
    for minutes in (5, 15):
        world.turn("no-progress")
        assert world.ask()["scheduler_hint"]["next_wake_at"] == world.later(minutes=min(minutes, 10))
        other = world.add(f"Other {minutes}", "--priority P4")
        assert world.ask()["selected_todo"]["todo_id"] == other
        world(f"todo cancel {other}")
        world.wait(minutes=minutes, seconds=-1)
        assert not world.ask()["should_run"]
        world.wait(seconds=1)


@pytest.mark.parametrize("todos", [3, 50])
def test_at_most_fifteen_paid_turns_whatever_the_backlog(world, todos):
    for number in range(todos):
        world.add(f"Hard {number}")
    run_until_owner(world, "no-progress")
    assert world.used()["turns"] <= 15


def test_the_same_evidence_is_not_progress(world):
    world.add("Hard")
    run_until_owner(world, "progress --evidence 'Nearly there'")
    assert world.used()["turns"] == 7


def test_claimed_progress_buys_twenty_turns(world):
    world.add("Hard")
    claims = iter(range(100))
    _, packet = run_until_owner(world, lambda: f"progress --evidence {next(claims)}")
    assert world.used()["turns"] == 20
    assert "20 turns" in packet["reason"]


def test_cancelling_for_ever_reaches_the_owner_unpaid(world):
    world.add("Hard")
    run_until_owner(world, "cancelled")
    assert world.used()["turns"] == 0


def test_turns_never_settled_are_abandoned_charged_and_put_to_the_owner(world):
    world.add("Hard")
    offered, _ = run_until_owner(world, None)
    abandoned = world("history --kind turn.abandoned")["events"]
    assert len(abandoned) == world.used()["turns"] == sum(action != "wait" for action in offered) == 6


def test_a_vanished_agent_holding_the_last_turn_does_not_hide_the_budget(world):
    world("goal set --max-turns 1")
    world.add("One")
    world.add("Two")
    world.begin("--agent-id gone")
    assert world.ask()["reason_code"] == "quota_wait"
    world.wait(hours=1)
    assert world.ask()["reason_code"] == "budget_exhausted"


def test_a_gated_todo_costs_nothing_and_the_owner_is_told_once(world):
    todo = world.add("Publish")
    gate = world(f"gate ask Publish? --blocks {todo}")["gate_id"]
    told = 0
    for _ in range(100):
        packet = world.begin()
        assert packet["turn"] is None
        told += sum(world(step["command"])["delivered"] for step in packet.steps if step["kind"] == "notify")
        world.wait(minutes=10)
    assert (told, world.used()["turns"]) == (1, 0)
    world(f"gate answer {gate} --approve --text 'Yes, today'")
    answers = world.begin()["selected_todo"]["gate_answers"]
    assert answers == [{"question": "Publish?", "decision": "approved", "text": "Yes, today"}]


def test_twelve_idle_days_write_one_line(world):
    world.add("Later", f"--not-before {world.later(days=12)}")
    lines = world.journal.read_bytes().count(b"\n")
    for _ in range(12 * 48):
        assert world.attempt("quota should-run --begin-turn --exit-code").status == 3
        world.wait(minutes=30)
    assert world.journal.read_bytes().count(b"\n") == lines + 1
    assert world.attempt("quota should-run --exit-code").status == 0


def test_a_rate_limit_waits_until_its_time_and_is_no_stall(world):
    world.add("Work")
    world.turn("rate-limited", "--retry-at 2030-01-01T04:00Z")
    world.wait(hours=3, minutes=59)
    packet = world.ask()
    assert (
        packet["quota"]["next_eligible_at"]
        == packet["scheduler_hint"]["next_wake_at"]
        == "2030-01-01T04:00:00Z"
    )
    assert not packet["should_run"]
    world.wait(minutes=1)
    packet = world.ask()
    assert (packet["should_run"], packet["episode"]["signals"], world.used()["turns"]) == (True, [], 0)


def test_the_least_cooldown_grows_while_limits_repeat(world):
    world.add("Work")
    for minutes in (1, 2, 4, 8):
        world.turn("rate-limited")
        assert world.ask()["quota"]["next_eligible_at"] == world.later(minutes=minutes)
        world.wait(minutes=minutes)
    world.turn("progress")
    world.turn("rate-limited")
    assert world.ask()["quota"]["next_eligible_at"] == world.later(minutes=1)


def test_an_idle_replan_is_a_stall_and_says_what_would_count(world):
    result = world.turn("done", "--evidence 'All is well'")
    assert "adding, rewriting" in result["stalled"]
    assert world.ask()["episode"]["stalls"] == 1
    assert "stalled" not in world.turn("done", "--next-todo More")


def test_replans_that_dodge_the_stuck_todo_still_reach_the_owner(world):
    first = world.add("Prerequisite")
    world.add("Dependant", f"--after {first}")
    world(f"todo cancel {first}")
    for number in range(2):
        assert world.ask()["reason_code"] == "plan_stuck"
        world.turn("done", f"--next-todo Busywork{number}")
        world.turn("done")
    world(world.ask().step("answer_gate")["command"], "--approve")
    assert world.ask()["selected_todo"]["text"] == "Dependant"


def test_a_spent_budget_names_the_command_that_raises_it(world):
    world("goal set --max-turns 2")
    for text in "abc":
        world.add(text)
    world.turn(), world.turn()
    world(world.begin().step("raise_budget")["command"])
    assert world.begin()["selected_todo"]["text"] == "c"
    assert len(world("evidence")["evidence"]) == 2


def test_two_done_and_one_cancelled_can_close(world):
    for text in "abc":
        world.add(text)
    world("todo cancel todo-3")
    world.turn()
    assert world.turn("done", "--no-follow-up")["goal_status"] == "closed"


def test_waiting_for_a_time_already_past_is_a_stall(world):
    world.add("Hard")
    run_until_owner(world, "blocked --retry-at 2020-01-01T00:00Z")
    assert world.used()["turns"] == 6


def test_declared_progress_does_not_make_cancelling_endless(world):
    world.add("Hard")
    claims = iter(range(999))
    run_until_owner(world, lambda: world(f"episode progress {next(claims)}") and "cancelled")


def test_planning_work_and_dropping_it_reaches_the_owner(world):
    for number in range(1, 16):
        world.turn("done", "--next-todo Busywork")
        world.begin()
        world(f"todo cancel todo-{number}")
        world("settle --outcome no-progress")
    assert world.ask()["reason_code"] == "goal_gated"
