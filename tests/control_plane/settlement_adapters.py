"""The real adapters behind one face, and faults to put under them."""

from contextlib import contextmanager, suppress
from itertools import count
from unittest import mock

from loopx.commands import Context, LoopxError
from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.transitions.turns import Usage
from loopx.hosts.driver import settlement
from loopx.hosts.driver.sites.base import Rules
from loopx.hosts.driver.sites.on_branch import OnBranch
from loopx.runtime.effects import Effects
from tests.control_plane.settlement_oracle import (
    CLOSE,
    SPEND,
    STEP_OF_EVENT,
    VALIDATE,
    WRITE,
    Trace,
    broken_laws,
)
from tests.workspace.repos import BRANCH, git, new_repository, write


class Died(BaseException):
    """Stands for a killed process: no handler of the product's sees it."""


def context(world, **options):
    store = world.env.get("LOOPX_STORE", "")
    now = world.now and world.now.isoformat()
    return Context(goal_id="g", cwd=world.project, store_url=store, now=now, **options)


def journal(world):
    with context(world).read() as tx:
        return list(tx.ledger.commits())


def drive(world, agent_id, outcome, evidence):
    """Settle the turn `t1` as the turn driver does."""
    ctx = context(world, agent_id=agent_id, via="driver")
    with ctx.read() as tx:
        turn = tx.state.turns.require("t1")
    return settlement.settle(Effects(ctx, turn, Usage()), [Report(outcome, evidence)]).as_json()


def land(world, agent_id, turn_id, files):
    """Settle a turn as done, as the driver does where its agent has written `files` in a worktree."""
    if not (world.project / ".git").exists():
        new_repository(world.project, {".gitignore": ".loopx\n"})
    ctx = context(world, agent_id=agent_id, via="driver")
    site = OnBranch(ctx, Rules(verify_each=False, reviews=False), BRANCH, {}, must_nest=False)
    with ctx.read() as tx:
        turn = tx.state.turns.require(turn_id)
    with site.workplace(turn) as place:
        write(place.root, files)
        effects = Effects(ctx.derive(prover=place, finisher=site), turn, Usage())
        return settlement.settle(effects, [Report("done", "works")]).as_json()


def landed(world):
    shape = "--format=%(trailers:key=Loopx-Effect,valueonly)"
    return git(world.project, "log", "--reverse", shape, f"main..{BRANCH}", check=False).split()


@contextmanager
def fault(world, step, how):
    """The store meets this step's commit with `refuses`, `dies before` or `dies after`."""
    with context(world).read() as tx:
        ledger_type = type(tx.ledger)
    append, hits = ledger_type.append, []

    def faulty(ledger, commit):
        if STEP_OF_EVENT.get(commit["event"]) != step:
            return append(ledger, commit)
        hits.append(commit)
        if how == "refuses":
            raise LoopxError("storage_error", "the disk is full", "Free some space.")
        if how == "dies after":
            append(ledger, commit)
        raise Died

    with mock.patch.object(ledger_type, "append", faulty):
        yield
    assert len(hits) == 1, f"{step} was attempted {len(hits)} times"


class Adapter:
    """A goal with one todo, `work`, which alice is about to settle under the name `t1`."""

    effect_id = "g:alice:work:t1"

    def __init__(self, world):
        self.world = world
        world.add("Do the work", "--todo-id work --verify 'test ! -e broken'")

    def trace(self):
        before, result = journal(self.world), None
        with suppress(Died):
            result = self.settle()
        return Trace(self.effect_id, self.plan, before, journal(self.world)[len(before) :], result)

    def lawful_trace(self):
        trace = self.trace()
        assert broken_laws(trace) == set(), trace.result
        return trace


class Commands(Adapter):
    plan = (VALIDATE, WRITE, SPEND, CLOSE)

    def __init__(self, world):
        super().__init__(world)
        world("goal set --verify 'test ! -e unshipped'")
        self.packet = world.begin("--agent-id alice --turn-instance-id t1 --codex-app")

    def settle(self):
        return self.world.attempt(
            "settle --agent-id alice --turn-instance-id t1 --outcome done --evidence works --no-follow-up"
        )

    @contextmanager
    def refusing(self, step):
        """The adapter's own rules refuse this step."""
        marker = self.world.project / {VALIDATE: "broken", CLOSE: "unshipped"}[step]
        marker.touch()
        yield
        marker.unlink()


class Driver(Commands):
    def settle(self):
        return drive(self.world, "alice", "done", "works")


class Landing(Commands):
    """Each attempt brings another edit, so that a second landing would have something to commit."""

    def __init__(self, world):
        super().__init__(world)
        world("todo update work --verify", f"test ! -e '{world.project}/broken'")
        world("goal set --verify", f"test ! -e '{world.project}/unshipped'")
        self.edits = count()

    def settle(self):
        return land(self.world, "alice", "t1", {"work.txt": str(next(self.edits))})

    def trace(self):
        return super().trace()._replace(landed=landed(self.world))


class TaskLease(Adapter):
    plan = (VALIDATE, WRITE)

    def settle(self):
        return self.world.attempt("task-lease acquire work --agent-id alice --idempotency-key t1")

    @contextmanager
    def refusing(self, step):
        assert step == VALIDATE
        self.world("todo update work --claimed-by bob")
        yield
        self.world("todo update work --claimed-by alice")


ADAPTERS = [Commands, Driver, Landing, TaskLease]
