"""Budgets, limits, outages and crashes, with stand-ins that speak as the hosts do."""

import json
import time

import pytest

from loopx.agents import acp
from tests.agents import streams
from tests.hosts.support import (
    COUNT,
    DONE,
    HOLD,
    PRICES,
    claude_request,
    claude_result,
    codex_events,
    fake_host,
    is_alive,
    lines,
    once,
    pid_in,
    posix_only,
    settings_file,
    until,
)
from tests.postgres_server import PostgresServer, why_unavailable

pytestmark = posix_only
WORKS = f"{DONE}; echo '{claude_result(tokens=10, cost=0.01)}'"
# A request that costs a tenth of a dollar, five times a second, for ever.
REQUEST = f"echo $n >> requests; echo '{claude_request('N')}' | sed s/_N/_$n/"
SPENDS = f"for n in $(seq 600); do {REQUEST}; sleep 1; done"
ACP_WITHOUT_USAGE = f"""
    read -r _; echo '{{"id": {acp.INITIALIZE}, "result": {{"protocolVersion": 1}}}}'
    read -r _; echo '{{"id": {acp.NEW_SESSION}, "result": {{"sessionId": "s"}}}}'
    read -r _; {streams.echo(streams.acp_permission("loopx status"))}
    read -r _; echo '{{"id": {acp.PROMPT}, "result": {{"stopReason": "end_turn"}}}}'; sleep 60"""


def add_todos(world, count):
    for number in range(count):
        world.add(f"Item {number}")


def needs(world):
    return [need["text"] for need in world("status")["goals"][0]["needs_owner"]]


def limit(resets_at):
    event = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": resets_at}}
    return f"echo '{json.dumps(event)}'; echo '{claude_result('Limit reached', status=429)}'; exit 1"


def test_eight_workers_that_spend_what_they_are_told_share_the_budget(world):
    add_todos(world, 20)
    told = """told=$(echo "$*" | sed 's/.*--max-budget-usd \\([0-9.]*\\).*/\\1/')"""
    fake_host(world, "claude", f"{told}; {DONE}; echo '{claude_result(cost=7777)}' | sed s/7777/$told/")
    summary = world("run --host claude --workers 8 --max-cost-usd 5")
    assert summary["stopped"] == "budget_exhausted"
    assert world.used()["cost_usd"] == pytest.approx(5, abs=0.001)


@pytest.mark.parametrize("budget", ["--max-cost-usd 5", "--max-tokens 50000000"])
def test_eight_streaming_workers_overshoot_by_at_most_a_request_each(world, budget):
    add_todos(world, 20)
    settings_file(world, PRICES)
    fake_host(world, "claude", SPENDS)
    assert world(f"run --host claude --workers 8 {budget}")["stopped"] == "budget_exhausted"
    served = len(lines(world, "requests"))
    assert 50 <= round(world.used()["cost_usd"] * 10) <= served <= 58


def test_hosts_that_tell_their_cost_at_the_end_overshoot_by_at_most_a_turn_each(world):
    add_todos(world, 40)
    fake_host(world, "claude", f"{DONE}; sleep 0.2; echo '{claude_result(cost=1)}'")
    world("run --host claude --workers 8 --max-cost-usd 5")
    assert 5 <= world.used()["cost_usd"] <= 5 + 8


@pytest.mark.parametrize("ending", [HOLD, f"echo '{claude_result('Connection lost', status=529)}'; exit 1"])
def test_a_turn_that_worked_is_charged_however_it_ends(world, ending):
    world.add("a")
    settings_file(world, PRICES)
    fake_host(world, "claude", f"echo '{claude_request(1)}'; {ending}")
    world("run --once --host claude --timeout 1s")
    used = world.used()
    assert (used["turns"], used["tokens"]) == (1, 1_000_000)
    assert used["cost_usd"] == pytest.approx(0.1)


def test_an_unknown_cost_is_never_shown_as_zero(world):
    world.add("a")
    assert once(world, DONE)["cost_usd"] is None
    assert world("evidence")["evidence"][0]["cost_usd"] is None
    assert "Cost     unknown" in world.text("status")


@pytest.mark.parametrize(
    ("budget", "own"), [("--max-cost-usd 1", "--cost-usd 0.4"), ("--max-tokens 100", "--tokens 40")]
)
def test_a_limit_that_cannot_be_enforced_stops_the_run_and_a_commands_own_reports_count(world, budget, own):
    add_todos(world, 6)
    stopped = world.attempt(f"run {budget} --agent-cmd", f"{COUNT}; {DONE}")
    assert (stopped.code, stopped["turns"]) == ("budget_unenforceable", 1)
    assert own.split()[0] in needs(world)[0]
    assert world.attempt("run --once --agent-cmd", COUNT).code == "still_stopped"
    summary = world("run --agent-cmd", f"{COUNT}; {DONE} {own}")
    assert (summary["stopped"], len(lines(world, "started"))) == ("budget_exhausted", 4)


@pytest.mark.parametrize("budget", ["--max-cost-usd 5", "--max-tokens 500"])
@pytest.mark.parametrize(
    ("option", "agent"),
    [
        ("--agent-cmd", f"{DONE}; exit 1"),
        ("--report-grace 1s --agent-cmd", f"{DONE}; sleep 60"),
        ("--timeout 1s --agent-cmd", "sleep 60"),
        ("--acp", ACP_WITHOUT_USAGE),
    ],
    ids=["fails", "lingers", "times out", "acp"],
)
def test_unknown_usage_stops_the_run_however_the_agent_ends(world, budget, option, agent):
    add_todos(world, 3)
    stopped = world.attempt(f"run --max-turns 2 {budget} {option}", agent)
    assert (stopped["stopped"], stopped["turns"]) == ("budget_unenforceable", 1)


def test_a_model_without_a_price_names_the_setting(world):
    add_todos(world, 2)
    fake_host(world, "claude", f"echo '{claude_request(1)}'; {DONE}")
    assert '[prices."scripted"]' in world.attempt("run --host claude --max-cost-usd 5")["error"]["hint"]


def test_the_next_host_takes_over_and_the_first_returns_at_the_stated_time(world):
    add_todos(world, 3)
    reset = time.time() + 7200
    world.now = None
    fake_host(world, "claude", f"echo claude >> started; test -f limited && {{ {limit(reset)}; }}; {WORKS}")
    fake_host(world, "codex", f"echo codex >> started; {DONE}; {codex_events()}")
    (world.project / "limited").touch()
    assert world("run --once --host claude,codex")["outcomes"] == {"rate-limited": 1, "done": 1}
    (world.project / "limited").unlink()
    for seconds, expected in [(-5, "codex"), (5, "claude")]:
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(reset + seconds))
        world("run --once --host claude,codex", LOOPX_NOW=moment)
        assert lines(world, "started")[-1] == expected
    assert (len(lines(world, "started")), world.used()["turns"]) == (4, 3)


def test_one_hosts_cooldown_holds_no_other_off_and_the_owner_can_end_it(world):
    add_todos(world, 2)
    world.now = None
    fake_host(world, "claude", limit(time.time() + 5 * 86400))
    world("run --once --host claude")
    [need] = world("status")["goals"][0]["needs_owner"]
    assert world("run --once --host claude")["stopped"] == "quota_wait"
    assert once(world, DONE)["outcomes"] == {"done": 1}
    world(need["command"])
    assert world.ask("--host claude")["should_run"]


def test_a_sleeping_run_wakes_at_the_reset(world, start):
    world.add("a")
    reset = time.time() + 4
    fake_host(
        world,
        "claude",
        f"date +%s >> started; test $(date +%s) -lt {reset:.0f} && {{ {limit(reset + 1)}; }}; {WORKS}",
    )
    assert world.collect(start("--host claude"), timeout=50)["stopped"] == "goal_closed"
    assert len(lines(world, "started")) <= 2


def test_a_host_without_credit_is_put_to_the_owner_while_the_next_goes_on(world):
    add_todos(world, 3)
    broke = claude_result("Credit balance is too low", status=400)
    fake_host(world, "claude", f"{COUNT}; test -f paid || {{ echo '{broke}'; exit 1; }}; {WORKS}")
    fake_host(world, "codex", f"{DONE}; {codex_events()}")
    assert world("run --max-turns 1 --host claude,codex")["outcomes"] == {"cancelled": 1, "done": 1}
    assert "without claude" in needs(world)[0]
    assert world.attempt("run --host claude").code == "host_billing"
    assert world.ask()["episode"]["stalls"] == 0
    (world.project / "paid").touch()
    world("run --once --host claude,codex")
    assert needs(world) == []


def test_a_host_that_runs_out_of_credit_after_good_turns_stays_put_to_the_owner(world):
    add_todos(world, 3)
    broke = claude_result("Credit balance is too low", status=400)
    fake_host(world, "claude", f"test -f worked && {{ echo '{broke}'; exit 1; }}; touch worked; {WORKS}")
    fake_host(world, "codex", f"{DONE}; {codex_events()}")
    assert world("run --max-turns 2 --host claude,codex")["outcomes"] == {"cancelled": 1, "done": 2}
    assert ["without claude" in text for text in needs(world)] == [True]


def test_an_acp_agent_that_answers_has_ended_well(world):
    for agent, name in ((("--agent-cmd", "true"), "command"), (("--acp", ACP_WITHOUT_USAGE), "acp")):
        world.add(name, f"--todo-id {name} --verify true")
        for _ in range(2):
            world("run --once --no-review", *agent)
        assert any(f"check of {name} passed before" in text for text in needs(world))
    assert "exited None" not in json.dumps(world("log"))


@pytest.mark.parametrize(("crashes", "ending"), [(1, "goal_closed"), (9, "host_failed")])
def test_a_crash_after_good_turns_is_tried_again_for_free(world, crashes, ending):
    add_todos(world, 3)
    crash = f"n=$(wc -l < started); test $n -gt 2 -a $n -le {2 + crashes} && kill -SEGV $$"
    fake_host(world, "claude", f"{COUNT}; {crash}; {WORKS}")
    summary = world.attempt("run --host claude")
    assert (summary["stopped"], world.used()["turns"]) == (ending, summary["outcomes"]["done"])
    assert len(lines(world, "started")) == (4 if crashes == 1 else 5)


def test_a_command_that_always_fails_at_once_stops_early_with_its_words(world):
    add_todos(world, 20)
    summary = world.attempt("run --agent-cmd", "echo no module named agent >&2; exit 1")
    assert (summary.code, summary["turns"]) == ("host_failed", 2)
    assert "no module named agent" in needs(world)[0]


@pytest.mark.parametrize(
    ("agent", "options", "outcome"),
    [(f"{DONE}; {HOLD}", "--report-grace 0.5s", "done"), (HOLD, "--idle-timeout 1s", "no-progress")],
)
def test_an_agent_that_lingers_or_is_silent_is_ended(world, start, agent, options, outcome):
    world.add("a")
    assert world.collect(start(f"--once {options} --agent-cmd", agent), timeout=60)["outcomes"] == {
        outcome: 1
    }
    assert not is_alive(pid_in(world))


def test_a_refused_command_is_shown_with_the_setting_that_allows_it(world, capsys):
    world.add("a")
    use = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "npm run lint"}}
    asked = {"type": "assistant", "message": {"id": "m", "usage": {}, "content": [use]}}
    denied = {"type": "system", "subtype": "permission_denied", "tool_use_id": "t"}
    fake_host(world, "claude", f"echo '{json.dumps(asked)}'; echo '{json.dumps(denied)}'")
    world("run --once --host claude")
    assert "refused: npm run lint  (to permit it, use `allow`" in capsys.readouterr().err
    assert "Refused  npm run lint" in world.text("status")
    assert "allow = " in world.text("status")
    fake_host(world, "claude", "true")
    world("run --once --host claude --allow 'npm run'")
    assert world("status")["goals"][0]["refused"] == []


def test_the_driver_waits_for_a_database_that_restarts_as_the_agent_reports(bare):
    if reason := why_unavailable():
        pytest.skip(reason)
    bare.now = None
    with PostgresServer() as server:
        bare.env["LOOPX_STORE"] = server.new_database()
        bare("init --objective Ship")
        bare.add("a")
        fake_host(bare, "claude", f"{COUNT}; {HOLD}; {WORKS}")
        run = bare.popen("run --host claude")
        try:
            until(lambda: lines(bare, "pid"))
            server.kill()
            (bare.project / "go").touch()
            time.sleep(2)
        finally:
            server.start()
            summary = bare.collect(run)
        assert (summary["stopped"], lines(bare, "started")) == ("goal_closed", ["default"])
        assert bare.used() == {"turns": 1, "tokens": 10, "cost_usd": 0.01}
