"""Plans: a turn in one command, following a file, and the cost of a long order."""

import gc
import json
from functools import partial

from loopx.cli.main import OBJECTS_PER_COLLECTION
from loopx.commands import Context, plan, quota, settlement
from loopx.hosts.driver.plan_file import PlanFollower
from scripts.benchmarks import timing
from scripts.benchmarks.states import serial
from scripts.benchmarks.timing import FLOORS, figure, heading, loopx, medians, ratio, timed

ASK = "quota should-run"


def with_plan(states, count):
    project = states.get("todos", 1)
    items = (f"- [ ] T{n:05} Handle case {n} of the grammar, with a test\n" for n in range(count))
    (project / "PLAN.md").write_text("# Parser\n\n" + "".join(items))
    ctx = Context(cwd=project)
    quota.should_run(ctx, begin_turn=True)
    settlement.settle(ctx, outcome="done")
    plan.sync(ctx, "PLAN.md")
    return project


def chained_turn(project, options=""):
    """One command, with a turn open before and after it."""
    line = f"settle --outcome done --evidence 'test {next(serial)} passes' --begin-next {options}"
    return timed(loopx, line, project)


def one_command(states):
    heading("A whole turn as `settle --begin-next`")
    turns = 2 * timing.RUNS + 10
    plain, small, large = states.get("todos", turns), with_plan(states, turns), with_plan(states, 10_000)
    for project in (plain, small, large):
        assert json.loads(loopx(f"{ASK} --begin-turn", project))["should_run"]
    measures = {
        "as JSON": partial(chained_turn, plain),
        "with its brief": partial(chained_turn, plain, "--format brief"),
        "ticking a small plan": partial(chained_turn, small),
        "ticking a plan of 10,000": partial(chained_turn, large),
    }
    times = medians({**FLOORS, **measures})
    figure("write floor", times["write floor"], "ms")
    for name in measures:
        ratio(times, name, "write floor")


def following(states):
    heading("Following a plan of 10,000 numbered items")
    small, large = with_plan(states, 10), with_plan(states, 10_000)
    times = medians({"10 todos": partial(timed, loopx, ASK, small), ASK: partial(timed, loopx, ASK, large)})
    ratio(times, ASK, "10 todos", 2)
    ctx = Context(cwd=large, via="driver")
    follower = PlanFollower(ctx)
    gc.set_threshold(OBJECTS_PER_COLLECTION)  # as in a run
    figure("starting to follow it", timed(follower.start, str(large / "PLAN.md")), "ms")

    def look_after_a_turn():
        quota.should_run(ctx, begin_turn=True)
        settlement.settle(ctx, outcome="done")
        return timed(follower.look)

    looks = {
        "the sync after a turn, with its tick": look_after_a_turn,
        "a look while idle": partial(timed, follower.look),
        "has it changed?": partial(timed, follower.has_changed),
    }
    for name, spent in medians(looks).items():
        figure(name, spent, "ms", 10)
    assert (large / "PLAN.md").read_text().count("[x]") == timing.RUNS + 1
    with open(large / "PLAN.md", "a") as file:
        file.write("- [ ] T10000 One more\n")
    figure("merging an edit", timed(follower.look), "ms")


def plans(states):
    one_command(states)
    following(states)
