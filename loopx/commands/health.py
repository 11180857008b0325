"""`doctor`: is the state sound?"""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from loopx import json_bytes
from loopx.control_plane.effect_program import STEP_ORDER
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import MINUTE, iso
from loopx.errors import LoopxError, usage
from loopx.runtime import wiring
from loopx.runtime.context import Context
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction
from loopx.store import codec
from loopx.store.snapshot import Snapshot

if TYPE_CHECKING:
    from loopx.runtime.results.audit import Examined, Problem

CLOCK_SLACK = 5 * MINUTE
MOST_PROBLEMS = 20


@command
def doctor(
    ctx: Context,
    *,
    repair: Annotated[bool, "Rebuild checkpoints and indexes from the journal, keeping a backup."] = False,
    accept_loss: Annotated[
        bool, "With --repair: drop a damaged journal's history, from the damage on."
    ] = False,
) -> "Examined":
    """Check the journal, the checkpoints, the settlement invariants, the dates and the host wiring.

    Example: loopx doctor --repair
    """
    if accept_loss and not repair:
        raise usage("--accept-loss goes with --repair")
    if accept_loss:
        ctx.require_owner("drop commits")
    repair = repair and not ctx.dry_run
    problems: list[Problem] = []
    repairs = ctx.store.restore_marker() if repair else []
    roots, revisions = set(), 0
    names = [ctx.named_goal] if ctx.named_goal else ctx.store.goal_ids()
    for name in names:
        one = ctx.for_goal(name)
        try:
            if repair:
                repairs += [f"{name}: {done}" for done in ctx.store.rebuild(name, accept_loss=accept_loss)]
            with one.read() as tx:
                found = list(islice(_problems(tx), MOST_PROBLEMS))
                roots |= {one.project_root(tx.state.goal), one.work_root(tx.state.goal)}
                revisions += tx.ledger.revision
        except LoopxError as error:
            if error.code != "state_damaged":
                raise
            found = [("journal", error.message)]
        problems += [{"goal_id": name, "check": check, "problem": text} for check, text in found]
    problems += [
        {"goal_id": None, "check": "hosts", "problem": text}
        for root in sorted(roots)
        for text in wiring.problems(root)
    ]
    result: Examined = {
        "ok": not problems,
        "goals": len(names),
        "revisions": revisions,
        "problems": problems,
        "repairs": repairs,
    }
    if problems:
        checks = {problem["check"] for problem in problems}
        hint = next(hint for check, hint in HINTS.items() if check in checks)
        code = "state_damaged" if "journal" in checks else "unsound"
        result["error"] = LoopxError(code, problems[0]["problem"], hint).as_json()
    return result


HINTS = {
    "journal": "Put back a copy; or drop the damaged history: `loopx doctor --repair --accept-loss`.",
    "checkpoint": "Run `loopx doctor --repair`.",
    "settlement": "Keep a copy with `loopx export`, and report a bug.",
    "clock": "Correct the clock, or unset LOOPX_NOW.",
    "hosts": "Run `loopx install HOST` again, or `loopx uninstall HOST`.",
}


def _stored(snapshot: Snapshot, table: str) -> object:
    # Through JSON, as a record that this process made may hold tuples where one that was read has lists.
    return json_bytes.loads(json_bytes.dumps(codec.encode_rows(table, snapshot.rows(table))))


def _problems(tx: Transaction) -> Iterator[tuple[str, str]]:
    yield from (("checkpoint", problem) for problem in tx.ledger.derived_problems())
    snapshot, charged = Snapshot(), 0
    state = State(snapshot)
    for commit in tx.ledger.commits():
        for name, row in commit.get("archive", {}).get("turn", {}).items():
            turn = codec.decode_rows("turn", {name: row})[name]
            if tuple(turn.steps) != STEP_ORDER[: max(3, len(turn.steps))]:
                yield "settlement", f"turn {name} has the receipts {turn.steps}, out of order"
            if name in state.turns:  # this commit spends it; a later one can only void or annotate it
                charged += turn.counted
            elif commit["event"] == "turn.voided":
                charged -= commit["detail"]["counted"]
            elif commit["event"] == "turn.spent":
                yield "settlement", f"turn {name} is spent again at revision {commit['rev']}"
        snapshot.apply(commit)
        if commit["event"] == codec.SALVAGED:
            charged = state.totals.turns
    if charged != state.totals.turns:
        yield "settlement", f"{charged} turns were charged, but the total says {state.totals.turns}"
    for name, turn in state.turns.items():
        lease = state.leases.get(turn.subject)
        if not turn.steps and (lease is None or lease.turn_instance_id != name):
            yield "settlement", f"the open turn {name} does not hold its lease"
    for table in sorted({*snapshot.table_names(), *tx.ledger.table_names()}):
        if _stored(snapshot, table) != _stored(tx.ledger, table):
            yield "checkpoint", f"the checkpoint's {table} table differs from the journal"
    if snapshot.peak > tx.now + CLOCK_SLACK:
        yield "clock", f"a record is dated {iso(snapshot.peak)}, in the future"
