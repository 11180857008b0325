import random
from collections import Counter

import pytest

from loopx.control_plane.interpreters import decision as interpreters
from loopx.control_plane.model.reasons import TABLE
from loopx.store import codec

LAYERS = ["lifecycle", "recovery", "quota", "work_lane", "capability_gate", "episode_guard"]

BEGIN = "quota should-run --begin-turn"
# What chance alone might never reach.
RARE_SITUATIONS = [
    *(BEGIN, "refresh-state --outcome no-progress", BEGIN, "quota spend"),
    *("monitor add CI", BEGIN, "monitor poll monitor-1 --result red", BEGIN, "monitor remove monitor-1"),
    *("todo add A --todo-id a", "todo add B --after a", "todo cancel a", f"{BEGIN} --todo-id a"),
    *(BEGIN, BEGIN, "settle --outcome done --next-todo C"),
    *("todo complete todo-1", "todo complete todo-2", f"{BEGIN} --close-when-finished"),
]


class History:
    """A seeded mix of owners' and agents' actions. It remembers the verdict that opened each turn."""

    def __init__(self, world, seed):
        self.world, self.rng, self.begun, self.choices = world, random.Random(seed), {}, 0

    def owner(self, n):
        world, rng = self.world, self.rng
        todo = rng.choice([one["todo_id"] for one in world("todo list")["todos"]] or ["none"])
        gates = [one["gate_id"] for one in world("gate list")["gates"]]
        settings = ["", "--priority P1 --write-scope src", "--claimed-by bob", f"--after {todo}"]
        settings += [f"--required-capability {name}" for name in ("network", "credentials")]
        for line in rng.choice(
            [
                *([f"todo add 'Todo {n}' {options}"] for options in rng.sample(settings, 3)),
                [f"todo cancel {todo}"],
                [f"inbox send 'Message {n}'"],
                [f"gate ask 'Sure {n}?' {rng.choice(['--global', f'--blocks {todo}'])}"],
                [f"monitor add 'Watch {n}' --cadence 2h --expires-at {world.later(hours=5)}"],
                [f"task-lease acquire {todo} --agent-id carol"],
                [f"quota cooldown --until {world.later(minutes=20)}"],
                ["goal pause", BEGIN, "goal resume"],
                ["goal close", BEGIN, "goal reopen"],
                ["goal set --max-turns 1", BEGIN, "goal set --max-turns none"],
            ]
        ):
            world.attempt(line)
        for gate in gates:
            world.attempt(f"gate answer {gate} --approve")

    def agent(self, n):
        world, rng = self.world, self.rng
        me = f"--agent-id {rng.choice(['alice', 'bob'])}"
        packet = world.begin(me + " --available-capability network" * (rng.random() < 0.2))
        if "quota_spend" in packet.kinds:
            world(packet.step("quota_spend")["command"])
        if not packet["should_run"]:
            return
        name = packet["turn"]["turn_instance_id"]
        self.begun[name] = packet["reason_code"]
        if rng.random() < 0.4:
            world(f"episode note act {rng.choice('xy')} {me}")
            world(f"episode choose --option x --option y --proposal {rng.choice('xyz')} --rule y {me}")
            self.choices += 1
        outcome = rng.choice(
            [
                *["done"] * 5,
                *["no-progress"] * 3,
                "progress",
                "cancelled",
                "rate-limited",
                "blocked --question Q",
            ]
        )
        if rng.random() < 0.9:  # the rest are left to expire
            command = "refresh-state" if rng.random() < 0.1 else "settle"
            world(f"{command} --outcome {outcome} --evidence e{n} --turn-instance-id {name} {me}")

    def play(self, steps):
        for n in range(steps):
            (self.owner if self.rng.random() < 0.25 else self.agent)(n)
            self.world.wait(minutes=self.rng.choice([0, 1, 1, 5, 20, 60]))
        return self


def commits(world):
    return [codec.unseal(line) for line in world.journal.read_bytes().splitlines(keepends=True)]


def rewrite(world, change):
    """Edit the journal's records of decisions, as if another program had made them."""
    edited = commits(world)
    for commit in edited:
        change(commit.get("detail", {}))
    world.journal.write_bytes(b"".join(map(codec.seal, edited)))
    (world.journal.parent / "checkpoint.jsonl").unlink()


def test_a_long_mixed_history_replays_and_its_turns_are_explained(world):
    for line in RARE_SITUATIONS:
        world(line)
    history = History(world, seed=1).play(550)
    details = [commit.get("detail", {}) for commit in commits(world)]
    codes = Counter(
        detail["decision"]["verdict"]["reason_code"] for detail in details if "decision" in detail
    )
    # Asking about a known turn records nothing, and only a run has reviews.
    assert set(TABLE) - set(codes) == {"turn_settled", "review_due"}
    assert any(detail.get("outcome") == "abandoned" for detail in details)

    files, total = world.files(), codes.total() + history.choices
    assert total > 300
    assert world("replay") == {
        "ok": True,
        "replayed": total,
        "total": total,
        "mismatches": [],
        "other_policy": 0,
    }
    for code, name in {code: name for name, code in history.begun.items()}.items():
        past = world("explain --turn-instance-id", name)
        assert past["reason_code"] == past["recorded"]["reason_code"] == code
    assert world.files() == files


def test_replay_on_either_store(any_world):
    history = History(any_world, seed=2).play(40)
    result = any_world("replay")
    assert result["replayed"] == result["total"] >= len(history.begun) + history.choices > 10


@pytest.fixture
def decided(world):
    """A turn, a choice and a refusal."""
    world.add("A", "--todo-id a --required-capability network")
    world.begin("--turn-instance-id t1")
    world("episode choose --option x --option y --proposal x")
    world.begin("--agent-id other")
    return world


def test_replay_notices_a_changed_policy(decided, monkeypatch):
    monkeypatch.setattr(interpreters, "REWRITING_LAYERS", ())
    result = decided.attempt("replay")
    assert (result.status, result.code, result["replayed"], result["total"]) == (1, "replay_mismatch", 2, 3)
    [mismatch] = result["mismatches"]
    assert commits(decided)[mismatch["revision"] - 1]["event"] == "turn.begun"
    assert mismatch["recorded"]["effective_action"] == "repair_bridge"
    assert mismatch["replayed"]["effective_action"] == "normal_run"


def test_replay_notices_a_changed_choice(decided):
    rewrite(decided, lambda detail: detail.get("choice", {}).update(proposal="y"))
    [mismatch] = decided.attempt("replay")["mismatches"]
    assert (mismatch["recorded"]["option"], mismatch["replayed"]["option"]) == ("x", "y")


def test_decisions_of_another_policy_are_counted_apart(decided):
    rewrite(decided, lambda detail: detail.get("decision", {}).update(policy=0, verdict={}))
    result = decided("replay")
    assert (result["replayed"], result["total"], result["other_policy"]) == (1, 1, 2)
    assert decided("explain --turn-instance-id t1")["other_policy"] is True


def did(explanation):
    assert [layer["layer"] for layer in explanation["layers"]] == LAYERS
    return [layer["did"].split()[0] for layer in explanation["layers"]]


def test_explain_shows_what_each_layer_saw_and_did(world):
    world.add("A", "--required-capability network")
    now = world("explain")
    assert did(now) == ["passed", "passed", "passed", "proposed", "rewrote", "passed"]
    assert now["effective_action"] == world.ask()["effective_action"] == "repair_bridge"
    able = world("explain --available-capability network")
    assert able["effective_action"] == "normal_run" and "network" in able["layers"][4]["saw"]["available"]
    world(f"quota cooldown --until {world.later(hours=1)}")
    assert did(world("explain")) == ["passed", "passed", "answered:", "not", "not", "not"]
    world("goal pause")
    assert world("explain")["layers"][0]["saw"]["status"] == "paused"


def test_explain_says_why_a_todo_was_not_chosen_now_and_then(world):
    world.add("First", "--todo-id first")
    reasons = {
        "younger": ("", "first comes first"),
        "waiting": ("--after first", "waits for first"),
        "claimed": ("--claimed-by bob", "claimed by bob"),
        "lacking": ("--required-capability network", "needs network"),
        "delayed": (f"--not-before {world.later(hours=1)}", "waits until"),
    }
    for name, (options, _) in reasons.items():
        world.add(name, f"--todo-id {name} {options}")
    now = {name: world(f"explain --todo-id {name}")["todo"] for name in reasons}
    assert all(reasons[name][1] in why["reason"] and not why["chosen"] for name, why in now.items()), now

    world.begin("--turn-instance-id t1")
    world("settle --outcome done")
    world.wait(hours=2)
    assert {name: world(f"explain --turn-instance-id t1 --todo-id {name}")["todo"] for name in reasons} == now
    assert world("explain --turn-instance-id t1 --todo-id first")["todo"]["chosen"]
    assert "not open" in world("explain --todo-id first")["todo"]["reason"]

    world.begin("--turn-instance-id t2 --todo-id delayed")
    assert "asked for delayed" in world("explain --turn-instance-id t2 --todo-id younger")["todo"]["reason"]


def test_explain_only_reads_even_when_a_turn_has_expired(decided):
    decided.wait(hours=1)
    files = decided.files()
    assert decided("explain")["reason_code"] == decided.ask()["reason_code"]
    assert "lifecycle" in decided.text("explain")
    assert decided.used()["turns"] == 0
    assert decided.attempt("explain --turn-instance-id missing").code == "turn_not_found"
    assert decided.attempt("explain --todo-id missing").code == "todo_not_found"
    assert decided.attempt("explain --turn-instance-id t1 --available-capability network").code == "usage"
    assert decided.files() == files
