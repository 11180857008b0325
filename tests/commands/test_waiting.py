"""Gates, capabilities, monitors, the inbox, the scheduler and authority."""

import re
import subprocess

import pytest

INSIDE_DRIVER = {"LOOPX_TURN_ID": "T"}


def test_a_gate_blocks_only_what_it_names_and_stays_visible(world):
    gated, _ = world.add("Gated", "--priority P0"), world.add("Free")
    world(f"gate ask May? --blocks {gated}")
    world("gate ask Bob? --blocks-agent bob")
    packet = world.ask()
    assert packet["selected_todo"]["text"] == "Free"
    assert "May?" in [action["text"] for action in packet["interaction_contract"]["user_channel"]["actions"]]
    assert world.ask("--agent-id bob")["reason_code"] == "goal_gated"


def test_rejection_cancels_todos_or_pauses_a_goal(world):
    world.add("Risky")
    gate = world.turn("blocked", "--question May?")["created"][0]
    world(f"gate answer {gate} --reject --text No")
    assert world(f"gate answer {gate} --reject --text No")["replayed"]
    assert world.attempt(f"gate answer {gate} --approve").code == "conflict"
    assert world("todo show todo-1")["todo"]["status"] == "cancelled"
    assert world.ask()["subject"]["gate_answers"][0]["decision"] == "rejected"
    world("gate answer --reject", world("gate ask Continue? --global")["gate_id"])
    assert world.ask()["state"] == "paused"


def test_a_wide_answer_reaches_each_agent_until_it_has_worked(world):
    world.add("a"), world.add("b"), world.add("c")
    world("gate answer --text Go", world("gate ask Continue? --global")["gate_id"])
    world.turn(agent="alice")
    assert world.ask("--agent-id alice")["selected_todo"]["gate_answers"] == []
    assert world.ask("--agent-id bob")["selected_todo"]["gate_answers"][0]["text"] == "Go"


def test_blocked_until_a_time(world):
    world.add("Work")
    world.turn("blocked", f"--retry-at {world.later(minutes=7)}")
    assert world.ask()["scheduler_hint"]["next_wake_at"] == world.later(minutes=7)


def test_capabilities_are_per_call_and_a_blocked_todo_stays_visible(world):
    world.add("Fetch", "--priority P0 --required-capability network --required-capability shell")
    world.add("Local")
    assert world.ask("--available-capability network")["selected_todo"]["text"] == "Fetch"
    packet = world.ask()
    assert packet["selected_todo"]["text"] == "Local"
    assert packet["capability_gate"]["blocked_candidates"] == [{"todo_id": "todo-1", "missing": ["network"]}]


def test_a_finished_repair_grants_the_capability_and_leaves_the_todo_open(world):
    world.add("Fetch", "--required-capability network --verify false")
    assert world.ask()["capability_gate"]["action"] == "repair_bridge"
    world.turn("done")
    assert world.ask()["effective_action"] == "normal_run"
    world("todo cancel todo-1")
    world.add("Another", "--required-capability network")
    assert world.ask()["effective_action"] == "repair_bridge"


def test_a_todo_is_not_blocked_by_what_it_targets_and_cannot_grant_credentials(world):
    world.add("Get a key", "--required-capability credentials --target-capability credentials")
    world.add("Use the key", "--required-capability credentials")
    world.turn()
    assert world.ask()["capability_gate"]["action"] == "ask_owner"


@pytest.mark.parametrize(("capability", "repairs"), [("network", 3), ("credentials", 0)])
def test_the_owner_grants_what_the_agent_cannot_get(world, capability, repairs):
    world.add("Fetch", f"--required-capability {capability}")
    for _ in range(repairs):
        world.turn("no-progress")
    step = world.ask().step("answer_gate")
    assert world("gate list")["gates"][0]["gate_id"] in step["command"]
    assert world.attempt(step["command"], "--text", "hm").status == 2
    world(step["command"], "--approve")
    assert world.ask()["effective_action"] == "normal_run"


def test_a_claim_by_an_absent_agent_asks_the_owner(world):
    world.add("Work", "--claimed-by alice")
    world.wait(hours=23)
    assert world.ask()["reason_code"] == "work_waiting"
    world.wait(hours=1)
    assert world.ask("--agent-id alice")["should_run"]
    world(world.ask().step("answer_gate")["command"], "--approve")
    assert world.ask()["should_run"]


def test_waiting_for_a_commit_on_a_git_remote_takes_no_model(world):
    def git(line):
        subprocess.run(
            f"git -c user.name=n -c user.email=n@example.org {line}",
            shell=True,
            cwd=world.project,
            check=True,
        )

    git("init -q -b main remote")
    git("-C remote commit -q --allow-empty -m one")
    world("monitor add Upstream --cadence 5m --probe 'git ls-remote remote main' --on-change Rebase")

    def tick():
        world.wait(minutes=5)
        packet = world.begin()
        assert packet["effective_action"] == "monitor_quiet_skip"
        return world(packet.step("monitor_poll")["command"])["observation"]

    assert [tick() for _ in range(20)] == ["baseline"] + ["unchanged"] * 19
    (world.project / "remote").rename(world.project / "away")
    assert [tick() for _ in range(3)] == ["failed"] * 3
    assert "failed 3 times" in world("notify")["notices"][0]["text"]
    (world.project / "away").rename(world.project / "remote")
    assert tick() == "unchanged"
    git("-C remote commit -q --allow-empty -m two")
    assert (tick(), world.used()["turns"]) == ("changed", 0)
    assert world.ask()["selected_todo"]["text"].startswith("Rebase")


def poll(world, result):
    return world(world.begin().step("monitor_poll")["command"], "--result", result)


def test_an_unchanged_poll_closes_its_turn_and_spends_no_slot(world):
    world("monitor add CI --cadence 5m")
    seen = []
    for result in ("red", "red", "green"):
        settled = poll(world, result)
        seen.append((settled["observation"], settled["spent_slots"], len(settled["created"])))
        world.wait(minutes=5)
    assert seen == [("baseline", 0, 0), ("unchanged", 0, 0), ("changed", 1, 1)]
    assert world.used()["turns"] == 3


def test_the_unchanged_limit_leads_to_a_replan_unless_watch_only(world):
    world("goal set --unchanged-limit 2")
    world("monitor add CI --cadence 5m")
    for _ in range(3):
        poll(world, "red")
        world.wait(minutes=5)
    assert world.ask()["subject"]["stuck"] == ["monitor/monitor-1"]
    world("monitor remove monitor-1")
    world("monitor add CI --cadence 5m --watch-only")
    for _ in range(5):
        world.wait(minutes=5)
        poll(world, "red")
    assert world.turn("done", "--no-follow-up")["goal_status"] == "closed"


def test_an_expired_monitor_leads_to_one_replan(world):
    world(f"monitor add CI --probe true --expires-at {world.later(minutes=7)}")
    assert world.ask()["scheduler_hint"]["next_wake_at"] == world.later(minutes=7)
    world.wait(minutes=7)
    assert "expired" in world.ask()["reason"]
    world.turn("done", "--next-todo 'Go on without it'")
    assert world("monitor list")["total"] == 0


def test_after_a_long_sleep_a_monitor_is_due_once(world):
    world("monitor add CI --cadence 4h")
    poll(world, "red")
    world.wait(days=3)
    poll(world, "red")
    assert world("monitor list")["monitors"][0]["due_at"] == world.later(hours=4)
    assert not world.ask()["should_run"]


def test_a_message_comes_first_and_its_reply_is_kept(world):
    world.add("Work", "--priority P0")
    sends = [world("inbox send Status? --message-id chat:1")["added"] for _ in range(2)]
    assert sends == [True, False]
    assert world.attempt("inbox send Other --message-id chat:1").code == "conflict"
    assert world.begin()["subject"]["text"] == "Status?"
    assert world.attempt("settle --outcome done").code == "validation_failed"
    world("settle --outcome done --evidence Halfway")
    assert not world("inbox send Status? --message-id chat:1")["added"]
    assert [message["reply"] for message in world("inbox list")["messages"]] == ["Halfway"]
    assert "Halfway" in world("notify")["notices"][0]["text"]


def test_a_message_that_fails_three_turns_goes_back_to_the_owner(world):
    world.add("Work")
    world("inbox send Impossible")
    for outcome in ("no-progress", "progress", "no-progress"):
        world.turn(outcome)
    assert world.ask()["effective_action"] == "normal_run"
    world("gate answer --reject", world("gate list")["gates"][0]["gate_id"])
    assert world("inbox list")["messages"][0]["status"] == "withdrawn"


@pytest.mark.parametrize(
    ("setup", "ladder"),
    [
        ("monitor add CI --probe true --cadence 9d", [15, 30, 60, 60]),
        ("todo add Later --not-before 2031-01-01T00:00Z", [10, 20, 30, 60, 60]),
        ("gate ask Continue? --global", [30, 60, 120, 120]),
        ("todo add Work", [3, 3]),
    ],
)
def test_backoff_and_its_acknowledgement(world, setup, ladder):
    world(setup)
    tokens = set()
    for before, minutes in zip([None, *ladder], ladder, strict=False):
        packet = world.ask("--codex-app")
        hint = packet["scheduler_hint"]
        assert hint["codex_app"] == {
            "recommended_rrule": f"FREQ=MINUTELY;INTERVAL={minutes}",
            "apply_needed": minutes != before,
        }
        for step in packet.steps:
            if step["owner"] == "host":
                world(step["command"])
        tokens.add(hint["reset_token"])
        world.wait(minutes=minutes)
    assert len(tokens) == 1
    world("goal set --max-turns 9")
    hint = world.ask("--codex-app")["scheduler_hint"]
    assert hint["next_wake_at"] == world.later(minutes=ladder[0])
    assert hint["reset_token"] not in tokens


def test_a_stale_ack_is_refused_and_a_failure_stops_the_nagging(world):
    stale = world.ask("--codex-app").step("scheduler_ack")
    world.add("Work")
    assert world.attempt(stale["command"]).code == "stale_reset_token"
    world(world.ask("--codex-app").step("scheduler_ack")["on_failure"])
    assert "scheduler_ack" not in world.ask("--codex-app").kinds


def test_resume_returns_the_step_that_restarts_the_scheduler(world):
    world("goal pause")
    world(world.ask("--codex-app --agent-id app").step("scheduler_ack")["command"])
    packet = world(world("goal resume").steps[0]["command"])
    assert re.search(r"INTERVAL=3' --agent-id app", packet.step("scheduler_ack")["command"])


OWNER_ONLY = [
    "gate answer gate-1 --approve",
    "goal set --max-turns 999",
    "goal set --max-turns none",
    "goal set --window-hours 1",
    "goal set --verify true",
    "goal set --todo-turn-limit 99",
    "quota void --turn-instance-id T",
    "quota cooldown --until none",
    "goal resume",
    "goal reopen",
    "goal create Mine --max-turns none",
    "inbox send Deploy",
    "todo update guarded --clear required-capability",
    "todo update guarded --target-capability credentials",
    "todo update guarded --clear claimed-by",
    "todo complete guarded",
    "todo cancel guarded",
    "goal close",
    "todo reopen todo-2",
    "monitor add X --probe true",
    "todo update todo-1 --verify 'exit 0'",
    "todo update todo-1 --clear verify",
    "todo cancel todo-1",
    "todo complete todo-1",
]


@pytest.mark.parametrize("line", OWNER_ONLY)
def test_authority(world, line):
    world.add("Checked", "--verify true"), world.add("Old")
    world("todo complete todo-2")
    world.ask("--turn-instance-id T")
    world.add("Deploy", "--todo-id guarded --required-capability credentials --claimed-by peer")
    world("gate ask May? --blocks todo-1 --blocks guarded")
    world("quota cooldown --until", world.later(hours=1))
    world("bind-agent-thread --thread-id thread")
    before = world.files()
    assert world.attempt(line, **INSIDE_DRIVER).code == "permission_denied"
    assert world.attempt(f"{line} --as-owner", **INSIDE_DRIVER).code == "permission_denied"
    assert world.attempt(line, CODEX_THREAD_ID="thread").code == "permission_denied"
    assert world.files() == before
    world(f"{line} --dry-run", CLAUDE_CODE_SESSION_ID="unbound")
    world(f"{line} --as-owner", CLAUDE_CODE_SESSION_ID="thread")


def test_an_agent_may_lower_a_budget_and_plan(world):
    world("goal set --max-turns 5 --max-cost-usd 1", **INSIDE_DRIVER)
    world("todo add Work --verify true", **INSIDE_DRIVER)
    assert world("todo show todo-1")["todo"]["verify_by_agent"]


def test_no_answer_is_lost_to_a_long_list_or_an_abandoned_turn(world):
    world.add("Work")
    for number in range(5):
        world("gate answer --text", f"Rule {number}", world(f"gate ask Q{number} --global")["gate_id"])
    world.begin()
    world.wait(hours=1)
    todo = world.begin()["selected_todo"]
    assert (todo["gate_answers_total"], todo["gate_answers"][-1]["text"]) == (5, "Rule 4")
    assert {gate["text"] for gate in world(todo["more_answers"])["gates"]} == {f"Rule {n}" for n in range(5)}


def test_loopxs_own_gates_reach_the_owner_while_other_work_runs(world):
    world.add("Work")
    world.add("Deploy", "--required-capability credentials")
    assert world("notify", **INSIDE_DRIVER)["delivered"] == 1
    assert world(world.ask().step("notify")["command"])["delivered"] == 1
    assert "notify" not in world.ask().kinds


def test_a_claimant_that_keeps_asking_is_not_absent(world):
    first = world.add("First", f"--not-before {world.later(days=9)}")
    world.add("Second", f"--claimed-by alice --after {first}")
    for _ in range(12):
        world.wait(hours=6)
        world.begin("--agent-id alice")
    world(f"todo complete {first}")
    assert world.ask("--agent-id bob")["reason_code"] == "work_waiting"


def test_work_that_excludes_the_only_agent_goes_to_the_owner(world):
    world.add("Review", "--excluded-agent default")
    assert world.begin()["reason_code"] == "work_waiting"
    world.wait(days=1)
    world(world.begin().step("answer_gate")["command"], "--approve")
    assert world.ask()["should_run"]


def test_an_agent_with_no_shell_cannot_use_a_check_as_one(world):
    confined = {**INSIDE_DRIVER, "LOOPX_OWNER_CHECKS_ONLY": "1"}
    assert world.attempt("todo add X --verify 'touch ran'", **confined).code == "permission_denied"
    (world.project / "PLAN.md").write_text("- [ ] X verify: `touch ran`")
    assert world.attempt("todo import PLAN.md", **confined).code == "permission_denied"
    world("todo import PLAN.md", **INSIDE_DRIVER)
    world.ask("--turn-instance-id T")
    assert world.attempt("settle --outcome done", **confined).code == "permission_denied"
    assert not (world.project / "ran").exists()


def test_approving_a_replans_question_lifts_the_wait_for_what_was_cancelled(world):
    first = world.add("Prerequisite")
    second = world.add("Dependant", f"--after {first}")
    world(f"todo cancel {first}")
    [gate] = world.turn("blocked", "--question 'Go on without it?'")["created"]
    world(f"gate answer {gate} --approve")
    assert world.ask()["selected_todo"]["todo_id"] == second
