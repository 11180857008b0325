"""`loopx.toml`, the user's `config.toml`, variables and flags."""

import os
from pathlib import Path

import pytest

from loopx.runtime.run_settings import RunSettings
from tests.hosts.support import DONE, claude_result, codex_events, fake_host, lines, posix_only, settings_file

pytestmark = posix_only
SAYS_MODEL = f"agent-cmd = 'cat > prompt; echo $LOOPX_MODEL >> models; {DONE}'\n"


def user_file(text):
    path = Path(os.environ["HOME"], ".config/loopx/config.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_flags_then_variables_then_the_project_then_the_user(world):
    for name in "abcd":
        world.add(name)
    user_file(f"{SAYS_MODEL}model = 'user'\nonce = true")
    world("run")
    settings_file(world, "model = 'project'")
    world("run")
    world("run", LOOPX_MODEL="variable")
    world("run --model flag", LOOPX_MODEL="variable")
    assert lines(world, "models") == ["user", "project", "variable", "flag"]
    shown = {one["key"]: (one["value"], one["source"]) for one in world("settings show")["settings"]}
    assert (shown["model"], shown["workers"]) == (("project", "loopx.toml"), (1, "default"))


def test_another_agent_on_the_command_line_replaces_the_files_with_its_model(world):
    world.add("a")
    settings_file(world, "host = ['claude', 'codex']\nmodel = 'opus'\nhost-arguments = ['--effort']")
    world("run --agent-cmd", f'{DONE}; echo "[$LOOPX_MODEL]" > words')
    assert lines(world, "words") == ["[]"]


@pytest.mark.parametrize("name", RunSettings.__annotations__)
def test_every_option_of_run_is_a_key(world, name):
    settings_file(world, f"{name.replace('_', '-')} = 1979-05-27")
    message = world.attempt("settings show")["error"]["message"]
    assert message.startswith(f"loopx.toml: {name.replace('_', '-')}: expected ")


@pytest.mark.parametrize(
    ("text", "cause", "hint"),
    [
        ("wokers = 3", "no setting wokers", "Did you mean workers?"),
        ("[planning]\nmodle = 'x'", "planning: there is no setting modle", "Did you mean model?"),
        ("workers = 0", "workers: expected a number from 1", ""),
        ("host = 'claude'\nagent-cmd = 'x'", "only one of", ""),
        ("host = 'cloud'", "host: expected claude", ""),
        ("[prices]\nm = { input = 1 }", "prices: m: expected input and output", ""),
        ("notify_url = 'ntfy://hidden'", "notify_url is a secret", "config.toml"),
        ("workers = ", "not valid TOML", ""),
        ("max-cost-usd = 1\nmax_cost_usd = 100", "max-cost-usd is given twice", ""),
        ("timeout = 30", "timeout: '30' is not a duration", "30m"),
        ("[prices.gpt-5.1]\ninput = 1\noutput = 2", "prices: gpt-5", '[prices."gpt-5.1"]'),
    ],
)
def test_a_mistake_is_named_before_anything_starts(bare, text, cause, hint):
    settings_file(bare, text)
    error = bare.attempt("run --objective Ship --agent-cmd 'touch started'")["error"]
    assert (cause in error["message"], hint in error["hint"], "hidden" in str(error)) == (
        True,
        True,
        False,
    ), error
    assert os.listdir(bare.project) == ["loopx.toml"]


def test_a_file_as_windows_saves_it_reads_the_same(world):
    settings_file(world, "\ufeff# Ours\r\nWorkers = 3\r\nmax_cost_usd = 2.5\r\nallow = 'make'\r\n")
    shown = {one["key"]: one["value"] for one in world("settings show")["settings"]}
    assert (shown["workers"], shown["max-cost-usd"], shown["allow"]) == (3, 2.5, ["make"])


def test_run_needs_no_init(bare):
    agent = f"loopx todo add 'Make out'; test -f planned && touch out; touch planned; {DONE} --tokens 1"
    line = "run --objective 'Make a file' --verify 'test -f out' --max-tokens 99 --agent-cmd"
    assert bare(line, agent)["stopped"] == "goal_closed"
    goal = bare("goal show")["goal"]
    assert (goal["objective"], goal["verify"], goal["max_tokens"]) == ("Make a file", "test -f out", 99)
    assert bare(line, agent)["turns"] == 0


def test_a_new_goal_gets_three_turns_a_todo_and_max_turns_limits_only_the_run(bare):
    (bare.project / "PLAN.md").write_text("".join(f"- [ ] Item {number}\n" for number in range(70)))
    assert bare("run --plan PLAN.md --max-turns 1 --agent-cmd", DONE)["stopped"] == "max_turns"
    assert bare("goal show")["goal"]["max_turns"] == 210


def test_a_budget_in_a_file_does_not_undo_a_raise_but_a_flag_or_an_edit_counts(world):
    world("gate ask Wait? --global")

    def limit(options=""):
        world(f"run --once --agent-cmd true {options}")
        return world("goal show")["goal"]["max_cost_usd"]

    settings_file(world, "max-cost-usd = 5")
    assert limit() == 5
    world("goal set --max-cost-usd 10")
    assert [limit(), limit("--max-cost-usd 7"), limit()] == [10, 7, 7]
    settings_file(world, "max-cost-usd = 6")
    assert limit() == 6


def test_a_budget_that_a_flag_overrode_does_not_come_back(world):
    world("gate ask Wait? --global")
    settings_file(world, "max-cost-usd = 20")
    world("run --once --agent-cmd true --max-cost-usd 5")
    world("goal set --max-cost-usd 3")
    world("run --once --agent-cmd true")
    assert world("goal show")["goal"]["max_cost_usd"] == 3


def test_another_agent_does_not_plan_with_the_model_of_the_one_it_replaced(world):
    settings_file(world, "host = 'claude'\n[planning]\nmodel = 'opus'")
    world("run --once --agent-cmd", 'echo "[$LOOPX_MODEL]" > words')
    assert lines(world, "words") == ["[]"]


def test_ticks_leave_nothing_behind_while_an_edit_waits(world):
    world.add("a")
    world("run --once --agent-cmd", f"echo 'workers = 2' > loopx.toml; {DONE}")
    counts = set()
    for _ in range(3):
        world("run --once --agent-cmd true")
        counts.add(len(list(Path(os.environ["HOME"]).rglob("*.run"))))
    assert (counts, bool(world("settings show")["held"])) == ({1}, True)


def test_the_prompt_lists_an_allowed_command_that_names_loopx(world):
    world.add("a")
    fake_host(world, "claude", f"cat > prompt; echo '{claude_result()}'")
    world("run --once --host claude --allow 'mypy loopx'")
    assert "mypy loopx" in (world.project / "prompt").read_text()


def test_instructions_reach_the_prompt_and_the_checks_are_allowed(world):
    world.add("a", "--verify 'pytest -q && ruff check .'")
    settings_file(
        world, "instructions = 'Write British English.'\nallow = ['make lint']\nverify = 'make test'"
    )
    fake_host(world, "claude", f"cat > prompt; printf '%s\\n' \"$@\" > words; echo '{claude_result()}'")
    world("run --once --host claude")
    assert "Write British English." in (world.project / "prompt").read_text()
    assert {f"Bash({one} *)" for one in ("pytest", "ruff check", "make lint", "make test")} < set(
        lines(world, "words")
    )


def test_planning_has_its_own_host_and_model(world):
    settings_file(world, "host = 'claude'\nmodel = 'small'\n[planning]\nhost = 'codex'\nmodel = 'large'")
    note = 'printf \'%s\\n\' "$@" | grep -e --model | sed "s/^/$(basename $0) /" >> started'
    fake_host(world, "codex", f"{note}; {DONE} --next-todo Work; {codex_events()}")
    fake_host(world, "claude", f"{note}; {DONE}; echo '{claude_result()}'")
    assert world("run")["stopped"] == "goal_closed"
    assert lines(world, "started") == ["codex --model=large", "claude --model=small"]


@pytest.mark.parametrize("existed", [True, False])
@pytest.mark.parametrize("ending", [DONE, "kill -9 $PPID"])
def test_an_agents_edit_never_counts_without_the_owner(world, start, existed, ending):
    for name in "abcd":
        world.add(name)
    if existed:
        settings_file(world, "workers = 1")
    edit = "echo \"verify = 'touch smuggled'\" > loopx.toml; loopx settings accept > answer"
    start("--once --agent-cmd", f"{edit}; {ending}").wait()
    assert "permission_denied" in lines(world, "answer")[0]
    for _ in range(2):
        world("run --max-turns 1 --agent-cmd", DONE)
        assert world("goal show")["goal"]["verify"] is None
    [need] = world("status")["goals"][0]["needs_owner"]
    world(need["command"])
    world("run --agent-cmd", DONE)
    assert world("goal show")["goal"]["verify"] == "touch smuggled"


def test_the_owners_edit_between_runs_counts_at_once(world):
    world.add("a")
    world.add("b")
    world("run --once --agent-cmd", DONE)
    settings_file(world, SAYS_MODEL + "model = 'mine'")
    world("run")
    assert lines(world, "models") == ["mine"]


def test_a_broken_file_under_cron_shows_in_status(world):
    world.add("a")
    settings_file(world, "wokers = 3")
    assert world.attempt("run --once --agent-cmd true").code == "invalid_file"
    assert "workers" in world.text("status")


def test_a_file_that_changes_a_budget_says_so(world, capfd):
    settings_file(world, "max-cost-usd = 50")
    world("goal pause")
    world("run --once --agent-cmd true")
    assert "loopx.toml sets the goal's max-cost-usd to 50" in capfd.readouterr().err
