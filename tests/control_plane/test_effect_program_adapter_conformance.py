"""One oracle judges all the adapters, and mutations show that it can say no."""

from copy import deepcopy

import pytest

from loopx.control_plane.effect_program import (
    EffectProgram,
    EffectTurn,
    SettlementFailure,
    SettlementIdentity,
    SettlementPlan,
    SettlementReceipt,
    SettlementResult,
)
from loopx.control_plane.transitions.turns import Usage
from loopx.errors import LoopxError
from loopx.runtime.settling import carry_out
from loopx.runtime.transaction import Transaction
from loopx.workspace import queue
from loopx.workspace.branch import Branch
from tests.control_plane.settlement_adapters import (
    ADAPTERS,
    Commands,
    Driver,
    Landing,
    context,
    fault,
    journal,
)
from tests.control_plane.settlement_oracle import (
    CLOSE,
    SPEND,
    STEP_OF_EVENT,
    VALIDATE,
    WRITE,
    broken_laws,
    charges,
    steps,
)

each_adapter = pytest.mark.parametrize("adapter_type", ADAPTERS)


@each_adapter
def test_a_refusal_a_failed_write_a_success_and_a_repeat_are_all_lawful(any_world, adapter_type):
    adapter = adapter_type(any_world)
    with adapter.refusing(VALIDATE):
        refused = adapter.lawful_trace()
    assert refused.result["failure"]["step_kind"] == VALIDATE
    assert refused.result["error"]["hint"]

    with fault(any_world, WRITE, "refuses"):
        unwritten = adapter.lawful_trace()
    assert unwritten.result["failure"]["kind"] == "writeback_rejected"
    assert unwritten.added == []

    settled = adapter.lawful_trace()
    assert settled.result["receipts"] == [
        {"step_kind": step, "effect_id": "g:alice:work:t1", "status": "committed"} for step in adapter.plan
    ]
    assert steps(settled.added) == adapter.plan[1:]

    repeated = adapter.lawful_trace()
    assert (repeated.result["receipts"], repeated.added) == (settled.result["receipts"], [])


@pytest.mark.parametrize("adapter_type", [Commands, Driver])
@pytest.mark.parametrize("answer", ["ack", "fail", None])
def test_the_scheduler_neither_settles_nor_is_needed_to(any_world, adapter_type, answer):
    adapter = adapter_type(any_world)
    assert adapter.packet["turn"]["effect_id"] == adapter.effect_id
    step = adapter.packet.step("scheduler_ack")
    assert step["owner"] == "host"
    if answer:
        assert "receipts" not in any_world(step["command" if answer == "ack" else "on_failure"])
        assert (steps(journal(any_world)), charges(journal(any_world))) == ((), (0, 0))
    assert adapter.lawful_trace().result["ok"]


def reorder_steps(patch):
    bind = SettlementResult.bind

    def newest_first(self, step):
        result = bind(self, step)
        return result._replace(receipts=result.receipts[len(self.receipts) :] + self.receipts)

    patch(SettlementResult, "bind", newest_first)


def drift_the_effect_id(patch):
    receipt_of = SettlementPlan._receipt_of

    def drifting(plan, step):
        receipt = receipt_of(plan, step)
        return receipt._replace(effect_id="g:alice:work:t2") if step.kind == WRITE else receipt

    patch(SettlementPlan, "_receipt_of", drifting)


def repeat_side_effects(patch):
    commit = Transaction.commit

    def twice(tx, event, *subject, **detail):
        changes = deepcopy(tx.state.changes)
        commit(tx, event, *subject, **detail)
        if event in STEP_OF_EVENT:
            tx.state.changes = changes
            commit(tx, event, *subject, **detail)

    patch(Transaction, "commit", twice)


@each_adapter
@pytest.mark.parametrize(
    ("mutate", "law"),
    [(reorder_steps, "order"), (drift_the_effect_id, "identity"), (repeat_side_effects, "at most once")],
)
def test_the_oracle_catches_a_mutant_of_the_product(world, monkeypatch, adapter_type, mutate, law):
    adapter = adapter_type(world)
    mutate(monkeypatch.setattr)
    assert law in broken_laws(adapter.trace())


@each_adapter
def test_the_oracle_catches_a_mutant_that_loses_a_failure(world, monkeypatch, adapter_type):
    adapter = adapter_type(world)
    as_json = SettlementResult.as_json
    monkeypatch.setattr(SettlementResult, "as_json", lambda self: as_json(self._replace(failure=None)))
    with fault(world, WRITE, "refuses"):
        assert broken_laws(adapter.trace()) == {"failure kept"}


def test_the_oracle_catches_a_mutant_that_goes_on_after_a_failure(world, monkeypatch):
    """On the commands only: in the other adapters, no later effect gets past a broken `bind`."""

    def heedless(self, step):
        result = step(self.value)
        return SettlementResult(result.value, self.receipts + result.receipts, self.failure or result.failure)

    adapter = Commands(world)
    monkeypatch.setattr(SettlementResult, "bind", heedless)
    with fault(world, "quota_spend", "refuses"):
        assert CLOSE not in steps(
            adapter.trace().added
        )  # the plan's precondition is a second line of defence
    monkeypatch.setattr(SettlementPlan, "_require_precondition", lambda plan, step: None)
    with fault(world, "quota_spend", "refuses"):
        assert "short circuit" in broken_laws(adapter.trace())


def test_the_oracle_catches_a_mutant_that_lands_twice(world, monkeypatch):
    adapter = Landing(world)
    monkeypatch.setattr(Branch, "find", lambda branch, effect_id: None)
    with fault(world, WRITE, "dies before"):
        adapter.lawful_trace()
    assert broken_laws(adapter.trace()) == {"landed"}


def test_the_oracle_catches_a_mutant_that_lands_nothing(world, monkeypatch):
    adapter = Landing(world)
    monkeypatch.setattr(queue.Landing, "commit", lambda landing: None)
    assert broken_laws(adapter.trace()) == {"landed"}


def test_the_oracle_catches_a_doctored_journal(world):
    trace = Commands(world).lawful_trace()
    write, spend, close = trace.added
    overcharged = deepcopy(spend)
    overcharged["put"]["spend"] = dict.fromkeys(spend["put"]["spend"], 2)
    doctored = {
        "order": [spend, write, close],
        "identity": [write, spend | {"actor": "bob"}, close],
        "at most once": [write, overcharged, close],
        "receipts are true": [write, spend],
        "scheduler outside": [write, spend, {"event": "scheduler.ack"}, close],
    }
    for law, added in doctored.items():
        assert broken_laws(trace._replace(added=added)) == {law}


def test_bind_is_associative_and_stops_at_the_first_failure():
    def earning(kind):
        return lambda n: SettlementResult(n + 1, (SettlementReceipt(kind, "e"),))

    failure = SettlementFailure("writeback_rejected", WRITE, "no")
    start, check, write = SettlementResult(0), earning(VALIDATE), earning(WRITE)
    assert start.bind(check) == check(0) == check(0).bind(SettlementResult)
    assert start.bind(check).bind(write) == start.bind(lambda n: check(n).bind(write))
    assert start.bind(check).bind(write).value == 2
    failed = start.bind(check).bind(lambda _: SettlementResult(failure=failure)).bind(pytest.fail)
    assert failed == SettlementResult(None, check(0).receipts, failure)


def test_a_plan_chains_its_steps_and_keeps_kinds_of_failure_apart():
    def refuse(code):
        raise LoopxError(code, "no", "ask")

    stored = [SettlementReceipt(step, "g:a:w:t") for step in Commands.plan]
    plan = SettlementPlan.of(SettlementIdentity("g", "a", "w", "t"), "agent", Commands.plan, lambda: stored)
    assert [step.precondition for step in plan.steps] == [None, VALIDATE, WRITE, SPEND]
    assert len({step.idempotency_key for step in plan.steps}) == 4
    assert all(step.idempotency_key.startswith("g:a:w:t") for step in plan.steps)
    kinds = [plan.step(step, refuse)("other").failure.kind for step in (VALIDATE, WRITE, SPEND, CLOSE)]
    own = ["identity_mismatch", "permission_denied", "budget_rejected", "cancelled"]
    assert [plan.step(SPEND, refuse)(code).failure.kind for code in own] == own
    assert len({*kinds, *own}) == 8
    with pytest.raises(ZeroDivisionError):  # a bug is not a refusal
        plan.step(WRITE, lambda n: 1 / n)(0)


def test_a_step_that_stores_nothing_earns_no_receipt():
    plan = SettlementPlan.of(SettlementIdentity("g", "a", "w", "t"), "agent", [VALIDATE], list)
    result = plan.step(VALIDATE, lambda _: "looks fine")(None)
    assert (result.receipts, result.failure.code) == ((), "receipt_missing")


@pytest.mark.parametrize("line", ["status", "refresh-state --outcome done"])
def test_a_closeout_alone_cannot_close_a_goal_whose_turn_is_not_spent(world, line):
    world.add("Work")
    world.begin("--turn-instance-id t1")
    world(line)
    result = carry_out(context(world), "t1", None, Usage(), [CLOSE])
    assert (result["failure"]["step_kind"], result["goal_status"]) == (CLOSE, "active")


@pytest.mark.parametrize(
    ("setup", "lane", "capability", "decision", "action", "last_step"),
    [
        ("todo add A", "advancement_task", "run", "run", "normal_run", "settle"),
        ("inbox send Hello", "inbox", "run", "run", "inbox_reply", "settle"),
        ("monitor add CI", "continuous_monitor", "run", "run", "monitor_poll", "monitor_poll"),
        (
            "todo add A --required-capability network",
            *("control_plane_recovery", "repair_bridge", "repair", "repair_bridge", "settle"),
        ),
        ("gate ask Sure? --global", "advancement_task", "skip", "gate", "ask_owner", "answer_gate"),
        ("goal pause", "advancement_task", "skip", "quiet", "skip", "resume_goal"),
    ],
)
def test_the_lens_reads_real_packets(world, setup, lane, capability, decision, action, last_step):
    world(setup)
    packet = world.begin("--agent-id alice --turn-instance-id t1")
    files, runs = world.files(), decision in ("run", "repair")
    turn = EffectTurn.from_packet(packet)
    assert turn.request == ("g", "alice", "t1" if runs else None)
    assert (turn.interpretation.lane, turn.interpretation.capability_action) == (lane, capability)
    assert turn.observation == (runs, decision, action, packet["recommended_action"])
    assert turn.next_effect.next_wake_at == packet["scheduler_hint"]["next_wake_at"]
    assert [step._asdict() for step in turn.next_effect.program.ordered_steps] == packet.steps
    assert turn.next_effect.program.ordered_steps[-1].kind == last_step
    assert world.files() == files


def test_the_lens_reads_the_program_of_any_result(bare):
    first = EffectProgram.from_packet(bare("init --objective Ship --goal-id g"))
    assert first.execution_mode == "serial"
    assert all(step.command.startswith("loopx ") for step in first.ordered_steps)
    assert EffectProgram.from_packet(bare.attempt("todo show missing")) == ("none", [])
