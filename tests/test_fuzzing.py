"""Damaged and swollen bytes for all that reads others' output, in a child with little memory and time."""

import json
import multiprocessing
import os
import random
import resource
import signal
from contextlib import suppress

import pytest

from loopx.agents import catalog
from loopx.backlog.formats import read
from loopx.backlog.order import parallelism
from loopx.errors import LoopxError
from tests.agents import streams
from tests.agents.support import launch_in
from tests.world import World

SCALE = 100 if os.environ.get("LOOPX_TEST_SOAK") else 1
MOST_BYTES, MOST_CPU_SECONDS = 2**30, 20  # for the child, and for one case
MARKDOWN = """\
# A plan

Some words, and a [link](x).

## Validation Commands
- `make test`

## Phase 1: Start
- [x] T001 Set it up
- [ ] T002 [P] Read **dates** verify: `make dates`
  - [ ] A step
- [ ]* T003 [P] 写测试 (depends on T001)

### Task 4: Write
```sh
- [ ] not a task
```
1. First
2. Second <!-- a note -->
"""
TASK = {
    "id": 1,
    "title": "A",
    "status": "pending",
    "dependencies": [2],
    "subtasks": [{"id": 1, "title": "B"}],
}
PLANS = [
    ("plan.md", MARKDOWN),
    (
        "task-1.md",
        "---\nid: task-1\ntitle: A\nstatus: To Do\ndependencies: [task-2]\n---\n\n- [ ] #1 Works\n",
    ),
    ("tasks.json", json.dumps({"tasks": [TASK, {"id": 2, "title": "C", "status": "done"}]})),
    ("prd.json", json.dumps({"userStories": [{"id": "US-1", "title": "A", "priority": 1, "passes": False}]})),
    ("issues.json", json.dumps([{"number": 1, "title": "A", "body": MARKDOWN, "state": "OPEN"}])),
    ("issues.jsonl", '{"id": "a", "title": "A"}\n{"id": "b", "title": "B", "status": "open"}\n'),
]


def damaged(data, chance, most_growth):
    """Swelling a short piece is what finds work that grows faster than the input."""
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        piece, elsewhere = data[start : start + chance.choice([1, 2, 5, 40])], chance.randrange(len(data) + 1)
        swollen = piece * (chance.randint(1, most_growth) // (len(piece) or 1))
        new = chance.choice([b"", chance.randbytes(1), data[elsewhere : elsewhere + 30], piece * 2, swollen])
        data = data[:start] + new + data[start + len(piece) :]
    return data


def read_a_plan(chance, folder):
    name, text = chance.choice([*PLANS, *[PLANS[0]] * 4])
    with suppress(LoopxError):
        parallelism(read(damaged(text.encode(), chance, 200_000), name))


def merge_a_plan(chance, folder):
    world, data = World(folder), MARKDOWN.encode()
    world("init --objective Ship --goal-id g")
    for _ in range(4):
        (folder / "PLAN.md").write_bytes(data)
        before = world.journal.read_bytes()
        if not world.attempt("plan sync PLAN.md")["ok"]:
            assert world.journal.read_bytes() == before
        elif (packet := world.begin())["should_run"]:
            world.attempt(f"settle --turn-instance-id {packet['turn']['turn_instance_id']} --outcome done")
        data = damaged((folder / "PLAN.md").read_bytes(), chance, 20_000)
    assert world("doctor")["problems"] == []


def read_a_stream(chance, folder):
    name = chance.choice(list(streams.CALLS))
    events = [event for number in "abc" for event in streams.CALLS[name](number, "ls -l", "some output")]
    data = damaged("\n".join(map(json.dumps, events)).encode(), chance, 2_000_000)
    reader = catalog.load(name).reader(launch_in(folder))
    for start in range(0, len(data), 65_536):
        reader.feed(chance.choice(["stdout", "stdout", "stderr"]), data[start : start + 65_536])
    json.dumps([reader.take_events(is_last=True), reader.result("exited", 1)], allow_nan=False)


def fuzz(case, count, folder):
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    for seed in range(count):
        (folder / "seed").write_text(str(seed))
        (own := folder / str(seed)).mkdir()
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)  # its signal ends the process
        case(random.Random(seed), own)


@pytest.mark.soak
@pytest.mark.parametrize(("case", "count"), [(read_a_plan, 60), (merge_a_plan, 8), (read_a_stream, 40)])
def test_nothing_crashes_or_passes_the_caps(tmp_path, case, count):
    child = multiprocessing.get_context("spawn").Process(target=fuzz, args=(case, count * SCALE, tmp_path))
    child.start()
    child.join()
    assert child.exitcode == 0, f"seed {(tmp_path / 'seed').read_text()}"
