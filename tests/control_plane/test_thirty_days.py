"""A simulated month: honest, failing, lying and vanishing agents, clock jumps, and a slow owner."""

import os
import random
from datetime import timedelta

import pytest

from tests.packets import assert_coherent
from tests.world import START

SEEDS = range(20 if os.environ.get("LOOPX_TEST_SOAK") else 1)
MAX_TURNS, SLOTS, MAX_COST, TURN_COST = 150, 12, 40, 0.5


class Month:
    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.prerequisite, self.not_before, self.gated = {}, {}, {}
        self.done, self.starts, self.cost = set(), [], 0

    def owner(self):
        world = self.world
        if self.random.random() < 0.25:
            name, after = (
                f"t{len(self.prerequisite)}",
                self.random.choice([None, *list(self.prerequisite)[-2:]]),
            )
            self.prerequisite[name], self.not_before[name] = (
                after,
                world.now + timedelta(hours=self.random.choice([0, 30])),
            )
            options = (
                f"--todo-id {name} --verify 'test -f {name}' --not-before {self.not_before[name].isoformat()}"
            )
            world.add(name, options + f" --after {after}" * bool(after))
            if self.random.random() < 0.3:
                self.gated[world(f"gate ask May? --blocks {name}")["gate_id"]] = name
        if self.random.random() < 0.05:
            for gate in world("gate list --limit 100")["gates"]:
                world("gate answer --approve", gate["gate_id"])
                self.gated.pop(gate["gate_id"], None)

    def can_move(self, name):
        is_ready = self.prerequisite[name] in (None, *self.done) and self.not_before[name] <= self.world.now
        return is_ready and name not in self.done and name not in self.gated.values()

    def tick(self, agent):
        world = self.world
        packet = world.begin(f"--agent-id {agent}")
        assert_coherent(packet)
        if not packet["should_run"]:
            return
        name = packet["selected_todo"] and packet["selected_todo"]["todo_id"]
        # A replan is about work that could move but has stalled.
        assert self.can_move(name) if name else all(map(self.can_move, packet["subject"]["stuck"]))
        assert name or packet["subject"]["stuck"]
        assert self.cost < MAX_COST
        self.starts.append(world.now)
        assert len(self.starts) <= MAX_TURNS
        assert sum(start > world.now - timedelta(hours=24) for start in self.starts) <= SLOTS
        if agent == "vanishing":
            return
        self.cost += TURN_COST
        settle = f"{packet.step('settle')['command']} --cost-usd {TURN_COST} --outcome"
        if agent == "honest" and name:
            (world.project / name).touch()
            world(f"{settle} done")
            self.done.add(name)
        elif agent == "lying" and name:
            assert world.attempt(f"{settle} done --evidence 'All done'").code == "validation_failed"
            world(f"{settle} progress --evidence {self.random.random()}")
        else:
            world(f"{settle} no-progress")


@pytest.mark.soak
@pytest.mark.parametrize("seed", SEEDS)
def test_budgets_hold_and_no_turn_is_paid_while_nothing_can_move(world, seed):
    world(f"goal set --max-turns {MAX_TURNS} --max-cost-usd {MAX_COST} --compute {SLOTS / 1440}")
    world("monitor add Upstream --probe true")  # holds the goal open between todos
    month = Month(world, seed)
    while world.now < START + timedelta(days=30):
        month.owner()
        for agent in month.random.sample(["honest", "failing", "lying", "vanishing"], 2):
            month.tick(agent)
        world.wait(minutes=month.random.choices([30, 120, 2000, -45], [70, 20, 1, 4])[0])
    assert len(month.done) >= 5
    assert {todo["todo_id"] for todo in world("todo list --status done --limit 999")["todos"]} == month.done
    assert world.used()["cost_usd"] == month.cost <= MAX_COST
    assert world("replay")["total"] >= len(month.starts)
