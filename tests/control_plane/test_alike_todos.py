"""A decision judges only some of the todos that are alike, and must come out as if it had judged all."""

import random

import pytest

from loopx.control_plane.interpreters.decision import decide
from loopx.control_plane.interpreters.derived_gates import open_gates
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.records import Agent, Gate, Goal, Lease, Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import DAY
from loopx.control_plane.model.verdict import Request
from loopx.store.snapshot import Snapshot

NOW = 100 * DAY


def blocked_backlog(dice):
    """Each todo is held up in one of a few ways, so that the decision has to look at them all."""
    state = State(Snapshot())
    state.goal = Goal("g", "Ship", 0)
    for part in range(3):
        state.agents[f"peer-{part}"] = Agent(seen_at=NOW - dice.uniform(0, 2 * DAY))
        state.leases[f"p{part}"] = Lease(f"p{part}", "peer", 1, NOW + dice.uniform(1, DAY), [f"src/{part}"])
    ways = {
        "later": lambda: {"not_before": NOW + dice.uniform(1, 3 * DAY)},
        "put off": lambda: {"not_before": NOW + 2 * DAY, "owner_terms": {"not_before": None}},
        "claimed": lambda: {"claimed_by": "peer", "not_before": NOW - dice.uniform(0, 2 * DAY)},
        "claimed by many": lambda: {"claimed_by": f"peer-{dice.randrange(9)}"},
        "scoped": lambda: {"write_scopes": [f"src/{dice.randrange(3)}/file{dice.randrange(99)}"]},
        "stuck": lambda: {"after": ["gone"], "cancelled_after": ["gone"]},
        "secret": lambda: {"required_capabilities": ["credentials"]},
        "gated": dict,
    }
    chosen, gated = dice.sample(sorted(ways), dice.randint(1, 3)), []
    for serial in range(dice.randint(1, 120)):
        way, name = dice.choice(chosen), f"t{serial}"
        fields = {"added_by": dice.choice(["owner", "agent"]), **ways[way]()}
        state.todos[name] = Todo(dice.choice(["P1", "P2"]), serial, name, "Work", 0, **fields)
        if way == "gated" or dice.random() < 0.1:
            gated.append(name)
    for start in range(2):
        state.gates[f"gate-{start}"] = Gate(f"gate-{start}", "Go on?", gated[start::2])
    return state


@pytest.mark.parametrize("seed", range(3))
def test_skipping_alike_todos_changes_no_verdict_and_no_count_of_gates(seed):
    dice = random.Random(seed)
    for _ in range(60):
        state = blocked_backlog(dice)
        situation = Situation(state, Request("me"), NOW)
        assert decide(situation).verdict == decide(situation, judge_all=True).verdict
        assert open_gates(state, NOW, most_alike=2).total == open_gates(state, NOW, most_alike=None).total
