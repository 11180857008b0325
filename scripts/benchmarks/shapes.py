"""Backlogs of 10,000 todos in many shapes, against a backlog of ten."""

import random
from functools import partial
from pathlib import Path

from loopx.commands import Context, backlog, gate, plan, task_lease, todo
from scripts.benchmarks.states import BUILDERS, add_checklist, add_todos, serial
from scripts.benchmarks.timing import heading, loopx, medians, ratio, timed

ASK = "quota should-run"
KILOBYTE = "The grammar has one more case, which needs a rule, an error message and a test. " * 13


def with_fields(fields, text=""):
    return partial(add_checklist, fields=fields, text=text)


def followed(item):
    def build(ctx, count):
        items = (item.format(n=n + 1, text=KILOBYTE) for n in range(count))
        Path(ctx.cwd, "PLAN.md").write_text("# Parser\n\n" + "".join(items))
        plan.sync(ctx, "PLAN.md")

    return build


def _all_gated(ctx, count):
    add_checklist(ctx, count, "")
    for start in range(0, count, 100):
        gate.ask(ctx, f"Go on from {start}?", blocks=[f"t{n}" for n in range(start, start + 100)])


def _scopes_under_a_lease(ctx, count):
    add_checklist(ctx, count, "write_scopes=src/part{n}")
    task_lease.acquire(ctx.derive(agent_id="peer"), "t0", write_scope=["src"], ttl="1000d")


def _a_gate_each(ctx, count):
    comment = "<!-- loopx:todo todo_id={} role={} {} -->"
    with open(f"{ctx.cwd}/GOAL.md", "w") as file:
        for n in range(count):
            print(f"- [ ] Item {n}", comment.format(f"t{n}", "agent", ""), file=file)
            print(f"- [ ] Allow {n}?", comment.format(f"q{n}", "user", f"unblocks_todo_id=t{n}"), file=file)
    assert backlog.import_(ctx, "GOAL.md")["gates_added"] == count


def _mixed(ctx, count):
    """Each todo has constraints of its own, drawn at random."""
    dice = random.Random(count)
    choices = ("claimed_by=peer{}", "excluded_agents=default,w{}", "required_capabilities=tool{}")
    with open(f"{ctx.cwd}/TODO.md", "w") as file:
        for n in range(count):
            fields = dice.choice(choices).format(dice.randrange(100))
            if n and dice.random() < 0.3:
                fields += f" after=t{dice.randrange(n)}"
            print(f"- [ ] [P{dice.randrange(5)}] Item {n} <!-- loopx todo_id=t{n} {fields} -->", file=file)
    backlog.import_(ctx, "TODO.md")


def _ten_prerequisites(ctx, count):
    with open(f"{ctx.cwd}/TODO.md", "w") as file:
        for n in range(count):
            after = ",".join(f"t{other}" for other in range(n)[-10:])
            print(f"- [ ] Item {n} <!-- loopx todo_id=t{n} {after and f'after={after}'} -->", file=file)
    backlog.import_(ctx, "TODO.md")


def _all_stuck(ctx, count):
    todo.add(ctx, "Dropped", todo_id="dropped")
    add_checklist(ctx, count, "after=dropped")
    todo.cancel(ctx, "dropped")


SHAPES = {
    "chains of ten": add_todos,
    "one long chain": partial(add_todos, chain=10**6),
    "all claimed by a peer": with_fields("claimed_by=peer"),
    "a kilobyte of text each": with_fields("", KILOBYTE),
    "each waiting for credentials": with_fields("required_capabilities=credentials"),
    "each waiting for its own time": with_fields("not_before={time}"),
    "all gated, a hundred to a gate": _all_gated,
    "a gate each": _a_gate_each,
    "a write scope each": with_fields("write_scopes=src/part{n}/*.py"),
    "write scopes, all under a peer's lease": _scopes_under_a_lease,
    "a followed plan of bullets": followed("- [ ] Handle case {n} of the grammar\n"),
    "a followed plan in order": followed("- [ ] T{n:05} Handle case {n} of the grammar\n"),
    "a followed plan with long sections": followed("## Task {n}: Case {n}\n\n{text}\n\n- [ ] Do it\n\n"),
    "a random mix of constraints": _mixed,
    "ten prerequisites each": _ten_prerequisites,
    "a kilobyte of Chinese each": with_fields("", "语法还有一种情况，需要规则和测试。" * 20),
    "each claimed by a different peer": with_fields("claimed_by=peer{n}"),
    "all behind a cancelled todo": _all_stuck,
}
BUILDERS.update(SHAPES)


def _whole_turn(project):
    """On the shape's own work, if any can run; else on a todo that comes after all the others."""
    ctx = Context(cwd=project)
    todo.add(ctx, f"Refill {next(serial)}", priority="P4")
    spent = timed(loopx, f"{ASK} --begin-turn", project)
    return spent + timed(loopx, "settle --outcome done --evidence '12 tests pass'", project)


def shapes(states):
    projects = {"10 todos": states.get("todos", 10)} | {name: states.get(name, 10_000) for name in SHAPES}
    for title, measure in (("should-run", partial(timed, loopx, ASK)), ("A whole turn", _whole_turn)):
        heading(f"{title}, with 10,000 todos")
        times = medians({name: partial(measure, project) for name, project in projects.items()})
        for name in projects:
            ratio(times, name, "10 todos", 2)
