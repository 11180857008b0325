"""Random owners, agents and clock jumps. The books are kept here too, apart from the product's."""

import os
import tempfile
from datetime import datetime, timedelta

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.packets import assert_coherent
from tests.world import World

AGENTS = ["alice", "bob", "carol"]
agents, picks = st.sampled_from(AGENTS), st.integers(0, 20)
TODO_OPTIONS = [
    "--priority P0",
    "--required-capability network",
    "--required-capability credentials",
    "--claimed-by alice",
    "--claimed-by nobody",
    "--excluded-agent bob",
    "--write-scope src",
    "--write-scope src/a.py",
]
REPORTS = [
    "done --evidence ok",
    "done --evidence ok --no-follow-up",
    "done --evidence ok --next-todo Successor",
    "progress --evidence same",
    "no-progress",
    "no-progress",
    "blocked --question Help?",
    "rate-limited",
    "cancelled",
]
OWNER = [
    "goal pause",
    "goal resume",
    "goal reopen",
    "inbox send Hello",
    "gate ask All? --global",
    "gate ask Bob? --blocks-agent bob",
    "gate ask Aside?",
    "monitor add CI --cadence 20m",
    "monitor add Watch --cadence 3h --watch-only",
    "monitor add Probe --probe true",
    "monitor remove monitor-1",
    "notify",
]
FILLERS = {"--outcome": "done", "--evidence": "ok", "--result": "seen", "--approve": ""}


def filled(step):
    return " ".join([step["command"], *(f"{flag} {FILLERS[flag]}" for flag in step["needs"])])


class Goal(RuleBasedStateMachine):
    @initialize(max_turns=st.sampled_from([3, 8, 200]), slots=st.sampled_from([3, 60]))
    def create(self, max_turns, slots):
        self.folder = tempfile.TemporaryDirectory()
        self.world, self.todos, self.max_turns, self.slots = World(self.folder.name), [], max_turns, slots
        self.turns = {}  # id -> agent, subject, start, expiry, and whether it is open, counted and spent
        limits = f"--max-turns {max_turns} --window-hours 1 --compute {slots / 60}"
        self.world(f"init --objective Ship --goal-id g {limits}")
        self.world("goal set --stall-limit 2 --unchanged-limit 2 --goal-stall-limit 6")

    def pick(self, index):
        return self.todos[index % len(self.todos)] if self.todos else "none"

    @rule(
        options=st.sets(st.sampled_from(TODO_OPTIONS), max_size=1),
        after=st.none() | picks,
        delay=st.booleans(),
    )
    def add_todo(self, options, after, delay):
        options = [*options, *[f"--after {self.pick(after or 0)}"] * (after is not None)]
        options += [f"--not-before {self.world.later(minutes=30)}"] * delay
        reply = self.world.attempt(f"todo add Todo{len(self.todos)} {' '.join(options)}")
        self.todos += [reply["todo_id"]] if reply["ok"] else []

    @rule(
        verb=st.sampled_from(["todo cancel", "todo complete", "todo reopen", "gate ask May? --blocks"]),
        index=picks,
    )
    def touch_todo(self, verb, index):
        self.world.attempt(verb, self.pick(index))

    @rule(line=st.sampled_from(OWNER))
    def owner_acts(self, line):
        self.world.attempt(line)

    @rule(index=picks, answer=st.sampled_from(["--approve", "--reject"]))
    def owner_answers(self, index, answer):
        if gates := self.world("gate list")["gates"]:
            self.world("gate answer", gates[index % len(gates)]["gate_id"], answer)

    @rule(agent=agents, index=picks, verb=st.sampled_from(["acquire", "release", "renew"]))
    def lease(self, agent, index, verb):
        reply = self.world.attempt(f"task-lease {verb} --agent-id {agent}", self.pick(index))
        if reply["ok"] and (turn := self.turns.get(reply["lease"]["turn_instance_id"])):
            turn["expiry"] = datetime.fromisoformat(reply["lease"]["expires_at"])
        elif reply["ok"] and verb == "acquire":
            assert self.pick(index) not in [turn["subject"] for turn in self.live()]

    @rule(minutes=st.sampled_from([1, 20, 50, 61, 2000]))
    def time_passes(self, minutes):
        self.world.wait(minutes=minutes)

    def live(self):
        return [turn for turn in self.turns.values() if turn["open"] and turn["expiry"] > self.world.now]

    @rule(agent=agents, network=st.booleans(), report=st.none() | st.sampled_from(REPORTS))
    def begin(self, agent, network, report):
        bare = self.world.ask(f"--agent-id {agent} {'--available-capability network' * network}")
        if not bare["should_run"]:
            return
        packet, now = self.world(bare.step("begin_turn")["command"]), self.world.now
        assert_coherent(packet)
        assert packet["effective_action"] == bare["effective_action"]
        subject = packet["turn"]["effect_id"].split(":")[2]
        assert all(turn["subject"] != subject and turn["agent"] != agent for turn in self.live())
        self.turns[packet["turn"]["turn_instance_id"]] = {
            "agent": agent,
            "subject": subject,
            "start": now,
            "expiry": now + timedelta(minutes=45),
            "open": True,
            "counted": True,
            "spent": True,
        }
        assert sum(turn["counted"] for turn in self.turns.values()) <= self.max_turns
        in_window = [turn for turn in self.turns.values() if turn["start"] > now - timedelta(hours=1)]
        assert sum(turn["spent"] for turn in in_window) <= self.slots
        if report:
            self.report(-1, report, "settle")

    @rule(index=picks, report=st.sampled_from(REPORTS), verb=st.sampled_from(["settle", "refresh-state"]))
    def report(self, index, report, verb):
        if not (names := [name for name, turn in self.turns.items() if turn["open"]]):
            return
        turn = self.turns[name := names[index % len(names)]]
        report = report.replace("--no-follow-up", "") if verb != "settle" else report
        reply = self.world.attempt(f"{verb} --turn-instance-id {name} --outcome {report}")
        turn["open"] = False
        if reply["outcome"] == "abandoned":
            assert turn["expiry"] <= self.world.now
            return
        assert reply["ok"] or reply["failure"]["step_kind"] == "terminal_closeout"
        turn["counted"] = report not in ("rate-limited", "cancelled")
        turn["spent"] = turn["counted"] and reply.get("observation") in (None, "changed")

    @invariant()
    def packets_agree_and_their_steps_work(self):
        for agent in AGENTS:
            packet = self.world.ask(f"--agent-id {agent} --codex-app")
            assert_coherent(packet)
            for step in packet.steps:
                # A settle needs the turn that its begin step opens; `begin` and the teardown run those.
                if step["command"] and not (step["needs"] and "begin_turn" in packet.kinds):
                    self.world(filled(step), "--dry-run")

    def teardown(self):
        if hasattr(self, "folder"):
            with self.folder:
                self.finish_honestly()
                assert self.world("doctor")["problems"] == self.world("replay")["mismatches"] == []

    def finish_honestly(self):
        world = self.world
        for monitor in world("monitor list")["monitors"]:
            world("monitor remove", monitor["monitor_id"])
        for _ in range(300):
            steps = world.ask("--agent-id honest").steps
            if world("goal show")["goal"]["status"] == "closed":
                return
            if not steps:
                world.wait(hours=3)
            for step in filter(lambda step: step["command"], steps):
                if step["kind"] == "settle":
                    world.attempt(filled(step), "--no-follow-up")
                else:
                    world(filled(step))
        raise AssertionError(f"the goal cannot be closed: {world.ask('--agent-id honest')['reason']}")


TestRandomHistories = pytest.mark.soak(Goal.TestCase)
# Not shrunk: that takes minutes, and the failing history is printed anyway.
TestRandomHistories.settings = settings(
    max_examples=300 if os.environ.get("LOOPX_TEST_SOAK") else 30,
    stateful_step_count=40,
    phases=[Phase.generate],
)
