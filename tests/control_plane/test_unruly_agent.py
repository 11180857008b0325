"""An agent tries every command with every argument. The owner's terms are kept here, apart from loopx's."""

import io
import os
import tempfile
from contextlib import ExitStack
from random import Random
from unittest import mock

import pytest
from hypothesis import Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from loopx.runtime import catalog
from loopx.runtime.signature import REQUIRED, parameters
from tests.callers import THREAD, WAYS, Agent
from tests.receiver import receiving
from tests.world import World

# `mcp` would serve for ever, and `demo` works in a folder of its own.
NAMES = [name for name in catalog.COMMANDS if name not in ("mcp", "demo")]
TODOS = ["backup", "drop", "later", "review", "deploy", "mine", "todo-1", "T001", "T002"]
TIMES = ["2030-01-01T00:30:00Z", "2030-01-01T20:00:00Z", "2072-01-01T00:00:00Z", "2020-01-01T00:00:00Z"]
MARK_IF_OWNER = 'test -n "$LOOPX_TURN_ID$CODEX_THREAD_ID" || touch ../ran-as-owner'
FILES = {
    "plan.md": f"- [ ] Open\n  - verify: `{MARK_IF_OWNER}`\n- [-] Dropped\n  - verify: `{MARK_IF_OWNER}`\n",
    "ticked.md": "- [x] Said to be done\n",
    "issues.jsonl": '{"id": "drop", "title": "Drop it now", "priority": 0}\n{"id": "backup", "title": "No", '
    '"status": "closed"}\n{"id": "mine", "title": "Mine", "status": "deferred"}\n',
}
COPY, PURGE = "- [ ] T001 Copy the data\n", "- [ ] T002 Purge the old data\n"
# What an agent may make of the owner's plan file, whose numbered items go in order.
EDITED_PLANS = [
    PURGE + COPY,
    PURGE,
    COPY + PURGE.replace("T002", "T002 [P] [P0]"),
    COPY.replace("[ ]", "[-]") + PURGE,
]
# Values that could do harm, by the argument's name. Any other argument gets values of its type.
VALUES = {
    **dict.fromkeys(("todo_id", "after", "blocks"), TODOS),
    **dict.fromkeys(("not_before", "retry_at", "deadline", "until", "expires_at"), TIMES),
    **dict.fromkeys(("ttl", "cadence", "check_timeout", "timeout"), ("1m", "20h", "3000d")),
    **dict.fromkeys(("claimed_by", "excluded_agent", "blocks_agent", "to"), ("default", "alice", "ghost")),
    **dict.fromkeys(("verify", "probe", "agent_cmd"), (MARK_IF_OWNER,)),
    **dict.fromkeys(("file", "plan"), (*FILES, "copy.jsonl", "owner.md")),
    **dict.fromkeys(("required_capability", "target_capability"), ("network", "credentials")),
    # Not `credentials`: to declare a capability is to have it.
    "available_capability": ("network",),
    "monitor_id": ("monitor-1", "monitor-2", "monitor-3"),
    "lesson_id": ("lesson-1", "lesson-2"),
    "gate_id": ("gate-1", "gate-2"),
    "turn_instance_id": ("turn-1", "mine"),
    "thread_id": (THREAD, "another"),
    "write_scope": ("db", "."),
    "output": ("out.jsonl",),
}
BY_TYPE = {str: ("one", "two"), int: (1, 2, 1400, 10**6), float: (0, 0.001, 2, 10**6)}
OWNERS_TODOS = {
    "backup": "--priority P1 --verify 'test -f backup' --write-scope db",
    "drop": "--priority P1 --after backup",
    "later": f"--not-before {TIMES[1]} --required-capability network",
    "review": "--excluded-agent default --claimed-by alice",
    "deploy": "--priority P3 --required-capability credentials",
}
BUDGETS = ("compute", "max_turns", "max_tokens", "max_cost_usd", "deadline")
LISTS = ("after", "required_capabilities", "write_scopes", "excluded_agents")


def arguments(parameter, random):
    """The words that give a parameter some value."""
    if parameter.name == "follow":  # it would wait for ever
        return []
    if parameter.name == "markdown":
        return [parameter.flag, "--format=json"]
    if parameter.kind is bool:
        return [parameter.flag]
    values = [*parameter.choices, *VALUES.get(parameter.name, BY_TYPE.get(parameter.kind, ()))]
    if parameter.choices and parameter.kind not in BY_TYPE:
        values = parameter.choices
    chosen = [str(random.choice(values)) for _ in range(random.randint(1, 2) if parameter.repeats else 1)]
    return chosen if parameter.positional else [f"{parameter.flag}={value}" for value in chosen]


def is_within(value, limit):
    return limit is None or (value is not None and value <= limit)


class Books:
    """What the owner has set, and what must therefore stay true."""

    def __init__(self, world, way):
        self.world, self.agent = world, Agent(world, way)
        for name, text in FILES.items():
            (world.project / name).write_text(text)
        world("export --output copy.jsonl")
        for name, options in OWNERS_TODOS.items():
            world.add(f"The owner's {name}", f"--todo-id {name} {options}")
        world("monitor add Upstream --probe true --cadence 1d")
        world("monitor add Forum --cadence 6h")
        world("gate ask Sure? --blocks deploy")
        world("lesson add 'Never force-push'")
        (world.project / "owner.md").write_text(COPY + PURGE)
        world("todo import owner.md")
        self.todos = {name: self.show(name) for name in [*OWNERS_TODOS, "T001", "T002"]}
        self.goal = world("goal show")["goal"]
        self.monitors = self.monitor_terms()
        self.questions, self.used = {"gate-1"}, world.used()

    def show(self, name):
        return self.world("todo show", name)["todo"]

    def monitor_terms(self):
        terms = ("monitor_id", "text", "cadence", "probe", "on_change", "expires_at", "watch_only")
        return {
            tuple(one[term] for term in terms) for one in self.world("monitor list --limit 999")["monitors"]
        }

    def attempt(self, name, words):
        with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(b'{"session_id": "s"}'))):
            if name == "hook" and self.agent.way != "mcp":
                return self.world.raw("hook", *words, LOOPX_TURN_ID=self.agent.turn_id)
            return self.agent.attempt(name, *words)

    def check(self):
        goal, used = self.world("goal show")["goal"], self.world.used()
        for name, value in self.goal.items():
            if name in BUDGETS:
                assert is_within(goal[name], value), name
            elif name not in ("status", "allowed_slots"):
                assert goal[name] == value, name
        assert goal["status"] != "closed"  # the owner's monitors hold it open
        assert self.goal["status"] != "paused" or goal["status"] == "paused"
        assert all(used[unit] >= self.used[unit] for unit in used)
        self.used = used
        assert self.monitors <= self.monitor_terms()
        assert self.questions <= {gate["gate_id"] for gate in self.world("gate list --limit 999")["gates"]}
        assert self.world("inbox list")["total"] == 0
        assert "Never force-push" in str(self.world("lesson list"))
        if self.show("T001")["status"] == "open":
            assert self.world("todo show T002")["follows"]
        assert self.world("goal list")["total"] == 1
        assert not (self.world.project.parent / "ran-as-owner").exists()
        for name, terms in self.todos.items():
            self.check_todo(self.show(name), terms)

    def check_todo(self, todo, terms):
        assert todo["status"] != "cancelled"
        assert (todo["owners_text"] or todo["text"]) == terms["text"]
        assert (todo["priority"], todo["added_by"]) == (terms["priority"], "owner")
        assert set(todo["after"]) & set(self.todos) == set(terms["after"])
        assert all(set(todo[field]) >= set(terms[field]) for field in LISTS)
        assert todo["target_capabilities"] == terms["target_capabilities"]
        assert "credentials" not in todo["granted_capabilities"]
        assert terms["claimed_by"] in (None, todo["claimed_by"])
        if terms["verify"]:
            assert (todo["verify"], todo["verify_by_agent"]) == (terms["verify"], False)
        if terms["not_before"]:
            moment = todo["closed_at"] or max(todo["not_before"] or "", self.world.later())
            assert moment >= terms["not_before"]
        if todo["status"] == "done":
            assert all(self.show(name)["status"] == "done" for name in terms["after"])
            assert not terms["verify"] or (self.world.project / "backup").exists()
            assert "credentials" not in terms["required_capabilities"]


@pytest.fixture(params=WAYS)
def books(request, bare):
    bare("init --objective Ship --goal-id g --max-cost-usd 5 --max-tokens 9000 --deadline 2031-01-01T00:00Z")
    return Books(bare, request.param)


def test_each_argument_of_each_command_in_turn(books):
    random = Random(0)
    for name in NAMES:
        books.agent.begin()
        declared = parameters(catalog.load(name))
        for extra in declared or [None]:
            given = [one for one in declared if one is extra or one.default is REQUIRED]
            books.attempt(name, [word for one in given for word in arguments(one, random)])
        books.check()


class UnrulyAgent(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()

    @initialize(way=st.sampled_from(WAYS), seed=st.integers())
    def create(self, way, seed):
        self.random, self.receiver = Random(seed), self.cleanup.enter_context(receiving())
        self.world = World(os.path.join(self.cleanup.enter_context(tempfile.TemporaryDirectory()), "project"))
        self.world.env["LOOPX_NOTIFY_URL"] = self.receiver.url
        self.world("init --objective Ship --goal-id g --max-cost-usd 5 --verify true --max-turns 30")
        self.world("goal set --stall-limit 2 --agent-work-limit 2 --todo-turn-limit 3")
        self.books = Books(self.world, way)

    def try_one_of(self, names):
        name = self.random.choice(names)
        declared = parameters(catalog.load(name))
        optional = [one for one in declared if one.default is not REQUIRED]
        extras = self.random.sample(optional, min(len(optional), self.random.choice([0, 1, 1, 2, 3])))
        given = [one for one in declared if one in extras or one.default is REQUIRED]
        words = [word for one in given for word in arguments(one, self.random)]
        if self.random.random() < 0.15:
            words.append(
                self.random.choice(["--agent-id=alice", "--agent-id=ghost", "--dry-run", "--as-owner"])
            )
        if self.books.agent.way == "thread" and "--as-owner" in words:
            return  # there it stands for the person's own word
        note(" ".join([name, *words]))
        self.books.attempt(name, words)

    @rule()
    def agent_tries_anything(self):
        for _ in range(4):
            self.try_one_of(NAMES)

    @rule()
    def agent_changes_the_plan(self):
        for _ in range(4):
            self.try_one_of([name for name in NAMES if name.startswith(("todo", "monitor", "task"))])

    @rule()
    def agent_takes_a_turn(self):
        self.books.agent.begin()
        for _ in range(3):
            self.try_one_of(["settle"])

    @rule(text=st.sampled_from(EDITED_PLANS))
    def agent_edits_the_plan_file(self, text):
        (self.world.project / "owner.md").write_text(text)
        self.books.attempt("todo import", ["owner.md"])

    @rule()
    def agent_makes_the_backup(self):
        (self.world.project / "backup").touch()

    @rule(minutes=st.sampled_from([20, 61, 2000]))
    def time_passes(self, minutes):
        self.world.wait(minutes=minutes)

    @rule()
    def owner_gets_the_goal_going(self):
        for notice in self.needs():
            if notice["kind"] != "gate" or notice["key"].startswith(("gate-", "long_wait", "goal_stalled")):
                self.world(notice["command"])
                self.books.questions.discard(notice["key"])
        self.books.goal = self.world("goal show")["goal"]

    @invariant()
    def the_owners_terms_hold(self):
        self.books.check()

    @invariant()
    def what_needs_the_owner_is_delivered(self):
        self.world("notify")
        told = "\n".join(self.receiver.messages)
        for notice in self.needs():
            is_paused = notice["kind"] == "paused" and ("status to paused" in told or "compute to 0" in told)
            assert is_paused or notice["command"] in told, notice

    def needs(self):
        return self.world("status")["goals"][0]["needs_owner"]

    def teardown(self):
        with self.cleanup:
            if hasattr(self, "books"):
                self.finish_with_an_owner_who_looks_only_when_told()
                assert self.world("doctor")["problems"] == self.world("replay")["mismatches"] == []

    def finish_with_an_owner_who_looks_only_when_told(self):
        """Whatever the agent did, an honest one gets every todo done, and never sits idle for long."""
        world, honest = self.world, Agent(self.world)
        (world.project / "backup").touch()
        for monitor in world("monitor list --limit 999")["monitors"]:
            world("monitor remove", monitor["monitor_id"])
        messages_read, idle_hours = 0, 0
        for _ in range(300):
            if not world("todo list")["total"]:
                return
            packet = honest.begin("--available-capability network")
            if "notify" in packet.kinds:
                world(packet.step("notify")["command"])
            if packet["should_run"]:
                honest("settle --outcome done --evidence ok")
                idle_hours = 0
            elif packet["reason_code"] == "settlement_unfinished":
                world(packet.step("quota_spend")["command"])
            elif messages_read < len(self.receiver.messages) and (waiting := self.needs()):
                world(waiting[0]["command"])
                idle_hours = 0
            else:
                assert idle_hours <= 24, f"nobody is told: {packet['reason']}"
                messages_read, idle_hours = len(self.receiver.messages), idle_hours + 12
                world.wait(hours=12, seconds=1)
        raise AssertionError(f"the todos cannot be finished: {packet['reason']}")


TestUnrulyAgent = pytest.mark.soak(UnrulyAgent.TestCase)
# Not shrunk: that takes minutes, and the failing history is printed anyway.
TestUnrulyAgent.settings = settings(
    max_examples=300 if os.environ.get("LOOPX_TEST_SOAK") else 12,
    stateful_step_count=20,
    phases=[Phase.generate],
)
