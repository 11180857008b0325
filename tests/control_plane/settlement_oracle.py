"""The laws of settlement, checked on a result and the journal. It imports nothing from loopx."""

from typing import NamedTuple

VALIDATE, WRITE, SPEND, CLOSE = "validation", "durable_writeback", "quota_spend", "terminal_closeout"
STEP_OF_EVENT = {"turn.reported": WRITE, "lease.acquire": WRITE, "turn.spent": SPEND, "goal.closed": CLOSE}
FAILURES_OF_STEP = {
    VALIDATE: {"validation_failed", "identity_mismatch", "permission_denied", "cancelled"},
    WRITE: {"writeback_rejected", "identity_mismatch"},
    SPEND: {"quota_spend_rejected", "budget_rejected"},
    CLOSE: {"terminal_closeout_rejected", "cancelled"},
}


class Trace(NamedTuple):
    """One attempt to settle, in a goal where nothing else was settled."""

    effect_id: str
    plan: tuple
    before: list  # the journal
    added: list  # the commits that the attempt made
    result: dict | None  # None if the attempt died
    landed: list | None = None  # the effect id of each commit on the branch, if the adapter lands


def effects(commits):
    """The (step, effect id) of each durable effect."""
    found = []
    for commit in commits:
        if step := STEP_OF_EVENT.get(commit["event"]):
            keys = commit.get("archive", {}).get("lease_receipt", ())
            name = commit["detail"].get("turn_instance_id") or next(iter(keys), "").removeprefix("acquire/")
            found.append((step, f"g:{commit['actor']}:{commit['subject']}:{name}"))
    return found


def steps(commits):
    return tuple(step for step, _ in effects(commits))


def charges(commits):
    """(slots, turns), read from the records and not from the events."""
    slots, turns = {}, 0
    for commit in commits:
        put = commit.get("put", {})
        slots |= put.get("spend", {})
        turns = put["totals"][""].get("turns", 0) if "totals" in put else turns
        turns = commit.get("amend", {}).get("totals", {}).get("", {}).get("turns", turns)
    return sum(slots.values()), turns


def broken_laws(trace):
    journal, plan = trace.before + trace.added, trace.plan
    done = steps(journal)
    distinct = tuple(dict.fromkeys(done))
    laws = {
        "identity": all(effect_id == trace.effect_id for _, effect_id in effects(journal)),
        "order": distinct == plan[1 : len(distinct) + 1],
        "at most once": done == distinct and charges(journal) == (int(SPEND in done),) * 2,
        "landed": trace.landed is None or _is_landed_rightly(trace, WRITE in done),
        "scheduler outside": not any(commit["event"].startswith("scheduler") for commit in trace.added),
    }
    broken = {law for law, holds in laws.items() if not holds}
    return broken if trace.result is None else broken | _broken_by_result(trace)


def _is_landed_rightly(trace, is_written):
    """Git comes first, so a commit may be there without its writeback, but never the other way round."""
    if trace.landed:
        is_refused = trace.result and (trace.result["failure"] or {}).get("step_kind") == VALIDATE
        return trace.landed == [trace.effect_id] and not is_refused
    return not is_written


def _broken_by_result(trace):
    result, plan, failure = trace.result, trace.plan, trace.result["failure"]
    receipts = tuple(receipt["step_kind"] for receipt in result["receipts"])
    forbidden = plan[plan.index(failure["step_kind"]) :] if failure else ()
    laws = {
        "identity": all(receipt["effect_id"] == trace.effect_id for receipt in result["receipts"]),
        "order": receipts == plan[: len(receipts)],
        "failure kept": result["ok"] == (failure is None)
        and receipts + forbidden == plan
        and (not failure or failure["kind"] in FAILURES_OF_STEP[failure["step_kind"]]),
        "short circuit": not set(forbidden) & set(steps(trace.added)),
        "receipts are true": set(steps(trace.added)) <= set(receipts)
        and set(receipts) - {VALIDATE} <= set(steps(trace.before + trace.added)),
        "scheduler outside": not any(step.startswith("scheduler") for step in receipts),
    }
    return {law for law, holds in laws.items() if not holds}
