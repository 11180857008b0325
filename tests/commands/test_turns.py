"""Beginning and settling, checks, and quota."""

import os
import subprocess
import time

import pytest

from tests.packets import validator


def kinds(result):
    validator("settlement").validate(result)
    return [receipt["step_kind"] for receipt in result["receipts"]]


def test_the_same_id_returns_the_same_turn_and_then_its_receipts(world):
    todo = world.add("Work")
    first, again = (world.ask("--turn-instance-id T")["turn"] for _ in range(2))
    assert (
        first
        == again
        == {
            "turn_instance_id": "T",
            "effect_id": f"g:default:{todo}:T",
            "expires_at": world.later(minutes=45),
        }
    )
    assert world.attempt("quota should-run --turn-instance-id T --agent-id other").code == "identity_mismatch"
    settled = world("settle --outcome done")
    assert world.ask("--turn-instance-id T")["receipts"] == settled["receipts"]
    assert world("settle --outcome done")["replayed"]
    assert world.used()["turns"] == 1


def test_words_close_nothing(world):
    ids = [world.add(text) for text in "abcd"]
    world.begin()
    result = world.attempt("settle --outcome done --evidence 'COMPLETE, all done' --no-follow-up")
    assert (result.status, result["failure"]["kind"]) == (1, "terminal_closeout_rejected")
    assert all(todo in result["failure"]["reason"] for todo in ids[1:])
    assert kinds(result) == ["validation", "durable_writeback", "quota_spend"]
    assert (world.used()["turns"], world("todo list")["total"], result["goal_status"]) == (1, 3, "active")


def test_done_is_refused_until_the_check_passes(world):
    world.add("Work", "--verify 'echo looking; test -f out'")
    world.begin()
    refused = world.attempt("settle --outcome done --cost-usd 0.25")
    assert (refused["failure"]["kind"], kinds(refused), refused["check"]["output"]) == (
        "validation_failed",
        [],
        "looking\n",
    )
    assert world.used() == {"turns": 0, "tokens": 0, "cost_usd": 0.25}
    (world.project / "out").touch()
    assert world(refused.step("settle")["command"], "--outcome", "done")["check"]["passed"]
    assert [entry["check"]["passed"] for entry in world("evidence")["evidence"]] == [True, False]


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_slow_check_blocks_nothing_and_a_check_changed_meanwhile_does_not_count(world):
    todo = world.add("Work", "--verify 'touch started; until test -f go; do sleep 0.02; done'")
    world.begin()
    settling = world.popen("settle --outcome done")
    wait_for(world.project / "started")
    world(f"todo update {todo} --verify false")
    (world.project / "go").touch()
    assert "changed" in world.collect(settling)["failure"]["reason"]
    assert world(f"todo show {todo}")["todo"]["status"] == "open"


def test_a_check_past_its_time_is_ended_with_its_children(world):
    world("goal set --check-timeout 0.5s")
    todo = world.add("Work", "--verify 'mkfifo pipe; sleep 600 <> pipe & wait'")
    assert "timed out" in world.attempt(f"todo complete {todo}")["error"]["message"]
    with pytest.raises(OSError, match="No such device"):  # nobody has the pipe open any more
        for _ in range(500):
            os.close(os.open(world.project / "pipe", os.O_WRONLY | os.O_NONBLOCK))
            time.sleep(0.01)


def test_checks_run_in_the_worktree_where_the_turn_began(bare, tmp_path):
    git = "git init -q && git -c user.name=n -c user.email=n@example.org commit -q --allow-empty -m x"
    subprocess.run(f"{git} && git worktree add -q ../linked", shell=True, cwd=bare.project, check=True)
    bare("init --objective Ship")
    bare.add("Work", "--verify 'test -f out'")
    linked = type(bare)(tmp_path / "linked/deep")
    linked.begin()
    (tmp_path / "linked/out").touch()
    assert bare("settle --outcome done")["check"]["passed"]


def test_the_goals_check_guards_both_ways_of_closing(world):
    world("goal set --verify 'test -f out'")
    world.begin()
    assert (
        world.attempt("settle --outcome done --no-follow-up")["failure"]["step_kind"] == "terminal_closeout"
    )
    assert "--force" in world.attempt("goal close")["error"]["hint"]
    (world.project / "out").touch()
    assert kinds(world("settle --outcome done --no-follow-up"))[-1] == "terminal_closeout"
    assert world.attempt("todo add More").code == "goal_closed"
    world("goal reopen")
    assert world.used()["turns"] == 1


@pytest.mark.parametrize(
    ("action", "status"),
    [("todo cancel todo-1", "cancelled"), ("goal pause", "done"), ("goal set --max-turns 0", "done")],
)
def test_what_the_owner_did_during_a_turn_stands(world, action, status):
    world.add("Work")
    world.ask("--turn-instance-id T")
    world(action)
    world.ask("--turn-instance-id T")
    world("settle --outcome done")
    assert (world("todo show todo-1")["todo"]["status"], world.used()["turns"]) == (status, 1)


def test_a_report_after_abandonment_must_name_its_turn(world):
    world.add("Work")
    world.ask("--turn-instance-id old")
    world.wait(hours=1)
    world.ask("--turn-instance-id new")
    assert "--turn-instance-id new" in world.attempt("settle --outcome done")["error"]["hint"]
    assert (
        world.attempt("settle --outcome done --turn-instance-id old --tokens 7").code == "identity_mismatch"
    )
    world("settle --outcome done --turn-instance-id new")
    assert world.used() == {"turns": 2, "tokens": 7, "cost_usd": 0}


def test_usage_may_come_late_and_is_never_counted_twice(world):
    world("goal set --max-cost-usd 0.3")
    world.add("a"), world.add("b"), world.add("c")
    world.turn("done", "--cost-usd 0.1")
    world.turn("done")
    for _ in range(2):
        world("quota spend --cost-usd 0.2 --tokens 500")
    assert world.used() == {"turns": 2, "tokens": 500, "cost_usd": 0.3}
    assert world.ask()["reason_code"] == "budget_exhausted"


def test_the_window_rolls_and_reservations_count(world):
    world("goal set --window-hours 1 --compute 0.05")
    for text in "abcd":
        world.add(text)
    world.turn()
    world.wait(minutes=10)
    world.begin("--agent-id big --slots 2 --ttl 1d")
    packet = world.begin()
    assert [packet["quota"][f"{name}_slots"] for name in ("allowed", "spent", "reserved")] == [3, 1, 2]
    assert packet["quota"]["next_eligible_at"] == world.later(minutes=50)
    assert world.ask("--slots 3")["quota"]["next_eligible_at"] == world.later(minutes=60)
    assert world.attempt("quota should-run --slots 4").code == "budget_rejected"
    world.wait(minutes=60)
    assert world.ask("--slots 3")["should_run"]


def test_void_returns_the_charge_once_and_keeps_the_cost(world):
    world.add("Work")
    name = world.turn("done", "--cost-usd 1.5")["turn_instance_id"]
    assert [world(f"quota void --turn-instance-id {name}")["replayed"] for _ in range(2)] == [False, True]
    status = world("quota status")
    assert (status["quota"]["spent_slots"], status["used"]["turns"], status["used"]["cost_usd"]) == (
        0,
        0,
        1.5,
    )


def test_a_longer_window_takes_in_spends_that_had_aged_out(world, monkeypatch):
    monkeypatch.setattr("loopx.control_plane.transitions.quota.EXACT_SPENDS", 2)
    world("goal set --window-hours 1 --todo-turn-limit 99")
    world.add("Work")
    for number in range(6):
        world.turn("progress", f"--evidence {number}")
        world.wait(hours=2)
    assert world("quota status")["quota"]["spent_slots"] == 0
    world("goal set --window-hours 24")
    assert world("quota status")["quota"]["spent_slots"] == 6


def test_a_compute_too_small_for_one_slot_is_refused(world):
    assert world("goal set --compute 0.001")["goal"]["allowed_slots"] == 1
    assert world.attempt("goal set --compute 0.0001").status == 2


def test_plan_ranks_goals_by_unused_share(world):
    for name in ("busy", "idle", "paused"):
        world(f"goal create Other --goal-id {name}")
    world("goal pause --goal-id paused")
    world.begin("--goal-id busy --agent-id a --slots 700")
    world.begin("--goal-id g --agent-id a --slots 7")
    ranked = [goal["goal_id"] for goal in world("quota plan")["goals"]]
    assert ranked == ["idle", "g", "busy", "paused"]
    assert world.attempt("todo list").code == "goal_ambiguous"


def test_a_dry_run_previews_and_changes_nothing(world):
    world.add("Work", "--verify 'touch ran'")
    world.begin()
    before = world.files()
    preview = world("settle --outcome done --no-follow-up --dry-run")
    assert (preview["dry_run"], preview["goal_status"], len(preview["receipts"])) == (True, "closed", 4)
    assert world("todo add More --dry-run")["added"]
    assert world.files() == before
    assert world.ask()["reason_code"] == "turn_in_progress"


def test_a_successor_with_the_same_text_is_a_new_todo(world):
    world.add("Fix the next test")
    assert world.turn("done", "--next-todo 'Fix the next test'")["created"] == ["todo-2"]
    assert world("todo list")["total"] == 1


def test_a_turn_that_completed_work_is_charged_even_if_cancelled(world):
    world.add("Work")
    world.begin("--agent-id a")
    world("todo complete todo-1 --agent-id a")
    assert world("settle --outcome cancelled --agent-id a")["spent_slots"] == world.used()["turns"] == 1


@pytest.mark.parametrize(
    "event", ["todo cancel todo-1", "gate ask Stop? --global", "gate ask Stop? --blocks todo-1", None]
)
def test_a_turn_that_cannot_go_on_is_only_offered_its_settle(world, event):
    world.add("Drop the table")
    world.ask("--turn-instance-id T")
    world(event) if event else world.wait(days=19)
    packet = world.ask("--turn-instance-id T")
    assert (packet["should_run"], packet.kinds[-1], "work" in packet.kinds) == (False, "settle", False)
    world(packet.step("settle")["command"], "--outcome", "cancelled")


@pytest.mark.parametrize(
    ("options", "event", "status"),
    [
        ("", "todo update todo-1 --text Postgres", "open"),
        ("", "gate ask May? --blocks todo-1", "open"),
        ("", "todo update todo-1 --text Postgres --agent-id default", "done"),
        ("", "todo update todo-1 --priority P0", "done"),
        ("--verify true", "todo update todo-1 --text Postgres", "done"),
    ],
)
def test_done_speaks_of_the_todo_as_the_turn_found_it(world, options, event, status):
    world.add("MySQL", options)
    world.begin()
    world(event)
    assert ("left_open" in world("settle --outcome done")) == (status == "open")
    assert world("todo show todo-1")["todo"]["status"] == status


def test_a_question_outlives_its_todo(world):
    world.add("Work")
    world.begin()
    world("todo complete todo-1")
    world("settle --outcome blocked --question Publish?")
    assert world.ask()["reason"] == "Publish?"


def test_a_forgotten_turn_on_closed_work_is_charged_in_the_end(world):
    world.add("Work")
    world.begin("--agent-id gone")
    world("refresh-state --outcome done --agent-id gone")
    world.wait(days=2)
    world.turn("done", "--no-follow-up")
    (goal,) = world("status")["goals"]
    assert (goal["used"]["turns"], goal["signals"], goal["recent_outcomes"]) == (2, [], "dd")


def test_a_replan_sees_why_the_goal_could_not_close(world):
    world("goal set --verify 'echo no docs yet; false'")
    world.begin()
    world.attempt("settle --outcome done --no-follow-up")
    subject = world.ask()["subject"]
    assert (subject["verify"], subject["attempts"][-1]["evidence"]) == (
        "echo no docs yet; false",
        "no docs yet\n",
    )


def test_a_task_lease_outlasts_a_turn_under_it(world):
    world.add("Work")
    world("task-lease acquire todo-1 --agent-id alice --ttl 8h")
    world.turn("progress", agent="alice")
    assert not world.ask("--agent-id bob")["should_run"]
    world("task-lease release todo-1 --agent-id alice")
    assert world.ask("--agent-id bob")["should_run"]
