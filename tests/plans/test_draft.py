"""`plan draft`."""

import json

from tests.hosts.support import claude_result, fake_host, posix_only, settings_file

pytestmark = posix_only
WRITE = "printf '# Dates\\n\\n- [ ] Read them verify: `make test`\\n- [ ] Write them\\n' > PLAN.md"


def test_an_agent_writes_the_plan_and_nothing_runs(bare):
    agent = f"cat > prompt; {WRITE}; loopx plan show PLAN.md > shown; loopx init --objective x > refused"
    drafted = bare("plan draft 'Read dates' --instructions 'Be brief' --agent-cmd", agent)
    assert (drafted["todos"], drafted["checked"], drafted["cost_usd"]) == (2, 1, None)
    assert "loopx run --plan PLAN.md" in drafted["next"]
    for words in ("Read dates", "Be brief"):
        assert words in (bare.project / "prompt").read_text()
    assert len(json.loads((bare.project / "shown").read_text())["todos"]) == 2
    assert json.loads((bare.project / "refused").read_text())["error"]["code"] == "permission_denied"
    assert not (bare.project / ".loopx").exists()


def test_a_plan_that_exists_is_never_written_over(bare):
    (bare.project / "PLAN.md").write_text("mine")
    assert bare.attempt("plan draft x --agent-cmd", WRITE).code == "conflict"
    assert (bare.project / "PLAN.md").read_text() == "mine"


def test_an_agent_that_writes_nothing_is_quoted(bare):
    error = bare.attempt("plan draft x --agent-cmd 'echo Which dates?'")["error"]
    assert (error["code"], "Which dates?" in error["message"]) == ("no_draft", True)


def test_the_planning_table_chooses_the_host_and_the_workers_take_over(bare):
    fake_host(bare, "claude", f"echo '{claude_result('Not logged in', status=401, cost=0.25)}'; exit 1")
    settings_file(bare, "[planning]\nhost = 'claude'\n")
    assert bare("plan draft x --agent-cmd", WRITE)["cost_usd"] == 0.25


def test_no_agent_starts_without_a_budget(bare):
    assert bare.attempt("plan draft x --max-cost-usd 0 --agent-cmd", WRITE).code == "no_draft"
    assert not (bare.project / "PLAN.md").exists()
