"""From every legal prefix, a fault at every later step; then a retry."""

import errno
import os
import subprocess
import sys
from unittest import mock

import pytest

from tests.control_plane.settlement_adapters import (
    ADAPTERS,
    Commands,
    Driver,
    Landing,
    TaskLease,
    fault,
    journal,
)
from tests.control_plane.settlement_oracle import (
    CLOSE,
    SPEND,
    VALIDATE,
    WRITE,
    Trace,
    broken_laws,
    charges,
    effects,
    steps,
)

MATRIX = [
    pytest.param(adapter, adapter.plan[1:length], step, id=f"{adapter.__name__}-{length - 1}-{step}")
    for adapter in ADAPTERS
    for length in range(1, len(adapter.plan))
    for step in adapter.plan[length:]
]


def reach(adapter, prefix):
    if prefix:
        with fault(adapter.world, prefix[-1], "dies after"):
            assert steps(adapter.lawful_trace().added) == prefix


def finish(adapter):
    """A retry commits exactly what is missing, and another commits nothing."""
    retry = adapter.lawful_trace()
    assert retry.result["ok"]
    assert steps(retry.before + retry.added) == adapter.plan[1:]
    assert adapter.lawful_trace().added == []
    charged = int(SPEND in adapter.plan)
    status = adapter.world("quota status")
    assert (status["used"]["turns"], status["quota"]["spent_slots"]) == (charged, charged)
    assert status["quota"]["reserved_slots"] == 0


def fail_then_finish(adapter, prefix, step, how):
    reach(adapter, prefix)
    with fault(adapter.world, step, how):
        trace = adapter.lawful_trace()
    end = adapter.plan.index(step) + (how == "dies after")
    assert steps(trace.before + trace.added) == adapter.plan[1:end]
    if how == "refuses":
        assert trace.result["failure"]["step_kind"] == step
        assert trace.result["error"]["code"] == "storage_error"
    finish(adapter)


@pytest.mark.parametrize(("adapter_type", "prefix", "step"), MATRIX)
def test_a_refused_commit(any_world, adapter_type, prefix, step):
    fail_then_finish(adapter_type(any_world), prefix, step, "refuses")


@pytest.mark.parametrize(("adapter_type", "prefix", "step"), MATRIX)
@pytest.mark.parametrize("how", ["dies before", "dies after"])
def test_a_death_beside_a_commit(world, adapter_type, prefix, step, how):
    fail_then_finish(adapter_type(world), prefix, step, how)


@pytest.mark.parametrize("adapter_type", [Commands, Driver, Landing])
@pytest.mark.parametrize("prefix", [(), (WRITE,), (WRITE, SPEND)], ids=len)
def test_a_failed_goal_check_leaves_only_the_closeout_to_do(world, adapter_type, prefix):
    adapter = adapter_type(world)
    reach(adapter, prefix)
    with adapter.refusing(CLOSE):
        trace = adapter.lawful_trace()
    assert trace.result["failure"]["kind"] == "terminal_closeout_rejected"
    assert steps(journal(world)) == (WRITE, SPEND)
    finish(adapter)


def test_a_commit_on_the_branch_is_not_validated_again(world):
    adapter = Landing(world)
    with fault(world, WRITE, "dies before"):
        assert adapter.lawful_trace().landed == [adapter.effect_id]
    with adapter.refusing(VALIDATE):
        assert adapter.lawful_trace().result["receipts"][1]["step_kind"] == WRITE


@pytest.mark.parametrize("adapter_type", [Commands, Driver, TaskLease])
def test_validation_is_repeated_until_the_writeback_and_never_after(world, adapter_type):
    adapter = adapter_type(world)
    with fault(world, WRITE, "dies before"):
        adapter.lawful_trace()
    with adapter.refusing(VALIDATE):
        assert adapter.lawful_trace().result["failure"]["step_kind"] == VALIDATE
    reach(adapter, (WRITE,))
    with adapter.refusing(VALIDATE):
        finish(adapter)


@pytest.mark.parametrize(("first", "second"), [(Commands, Driver), (Driver, Commands)])
@pytest.mark.parametrize("prefix", [(WRITE,), (WRITE, SPEND), (WRITE, SPEND, CLOSE)], ids=len)
def test_one_adapter_resumes_what_another_began(world, first, second, prefix):
    adapter = first(world)
    reach(adapter, prefix)
    adapter.__class__ = second
    finish(adapter)


@pytest.mark.parametrize("adapter_type", [Commands, Driver, TaskLease])
def test_a_write_that_the_disk_refuses_is_taken_back(world, adapter_type):
    adapter = adapter_type(world)
    before = world.journal.read_bytes()
    with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        assert adapter.lawful_trace().result["failure"]["kind"] == "writeback_rejected"
    assert world.journal.read_bytes() == before
    finish(adapter)


def test_there_is_no_spend_without_a_writeback(any_world):
    adapter = Commands(any_world)
    refused = any_world.attempt("quota spend --agent-id alice")
    assert (refused.status, refused["receipts"]) == (1, [])
    assert (refused["failure"]["kind"], refused["failure"]["step_kind"]) == ("writeback_missing", SPEND)
    assert charges(journal(any_world)) == (0, 0)
    finish(adapter)


@pytest.mark.parametrize("prefix", [(WRITE,), (WRITE, SPEND)], ids=len)
def test_a_report_cannot_drift_after_its_writeback(world, prefix):
    adapter = Commands(world)
    reach(adapter, prefix)
    before = journal(world)
    for drifted in (
        "--agent-id alice --outcome progress --evidence works",
        "--agent-id alice --outcome done --evidence other",
        "--agent-id alice --outcome done --evidence works --next-todo More",
        "--agent-id bob --outcome done --evidence works",
    ):
        assert (
            world.attempt(f"settle --turn-instance-id t1 {drifted}")["failure"]["kind"] == "identity_mismatch"
        )
    assert journal(world) == before
    finish(adapter)


def test_a_lease_key_replays_its_own_arguments_and_no_others(any_world):
    adapter = TaskLease(any_world)
    any_world.add("Other", "--todo-id other")
    with fault(any_world, WRITE, "refuses"):
        failed = adapter.lawful_trace().result
    assert (failed["lease"], failed["held"], failed["replayed"]) == (None, False, False)
    first = adapter.lawful_trace().result
    assert (first["version"], first["replayed"]) == (1, False)  # the failure used up neither version nor key

    before = journal(any_world)
    for drifted in (
        "work --agent-id alice --ttl 1h",
        "work --agent-id alice --write-scope src",
        "work --agent-id alice --expected-version 0",
        "work --agent-id bob",
        "other --agent-id alice",
    ):
        refused = any_world.attempt(f"task-lease acquire {drifted} --idempotency-key t1")
        assert (refused["failure"]["kind"], refused["receipts"]) == ("identity_mismatch", [])
    any_world.wait(minutes=10)
    again = adapter.lawful_trace().result
    assert (again["lease"], again["replayed"], again["held"]) == (first["lease"], True, True)
    assert journal(any_world) == before


REPORT = "--outcome done --evidence works"
KILLED_AT_AN_EVENT = """
import os, signal, sys
from loopx.cli.main import invoke
from loopx.store.journal import FileLedger

def append_and_die(ledger, commit, append=FileLedger.append):
    append(ledger, commit)
    if commit["event"] == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGKILL)

FileLedger.append = append_and_die
invoke(sys.argv[2:])
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs sh and SIGKILL")


def run_arguments(world, agent):
    """`loopx run` with an agent that does the work, and counts how often it was started."""
    world.now = None
    world.add("Do the work", "--todo-id work --verify 'test -e starts'")
    return ["run", "--once", "--agent-id", "alice", "--agent-cmd", f"echo $LOOPX_TURN_ID >> starts; {agent}"]


def assert_settled_once(world):
    [name] = (world.project / "starts").read_text().split()
    commits = journal(world)
    # A run that finds the plan finished may close the goal by itself, outside any turn.
    turn = [commit for commit in commits if commit.get("detail", {}).get("turn_instance_id")]
    assert broken_laws(Trace(f"g:alice:work:{name}", Commands.plan, [], turn, None)) == set()
    assert [step for step, _ in effects(turn)][:2] == [WRITE, SPEND]
    assert [commit["event"] for commit in commits].count("goal.closed") == 1
    assert (charges(commits), world("quota status")["state"]) == ((1, 1), "terminal_no_followup")


@posix_only
@pytest.mark.parametrize(
    "agent",
    [
        "true",
        f"loopx refresh-state {REPORT}",
        f"loopx settle {REPORT}",
        f"loopx settle {REPORT} --no-follow-up",
    ],
    ids=["nothing", "writeback", "spend", "closeout"],
)
def test_a_run_goes_on_from_whatever_its_agent_committed(world, agent):
    assert world.spawn("", *run_arguments(world, agent))["outcomes"] == {"done": 1}
    assert_settled_once(world)


@posix_only
@pytest.mark.parametrize("event", ["turn.reported", "turn.spent", "goal.closed"])
def test_a_run_resumes_after_a_kill(world, event):
    arguments = run_arguments(world, "true")
    command = [sys.executable, "-c", KILLED_AT_AN_EVENT, event, *arguments]
    killed = subprocess.run(
        command, cwd=world.project, env=world.environment(), capture_output=True, timeout=120
    )
    assert (killed.returncode, journal(world)[-1]["event"]) == (-9, event)
    assert world.spawn("", *arguments)["stopped"] == "goal_closed"
    assert_settled_once(world)
