"""Task leases through the command line."""

import pytest

from tests.control_plane.settlement_adapters import journal


class Team:
    """A goal with the todos `a` and `b`. `team.alice("renew a")` runs `task-lease renew a` as alice."""

    def __init__(self, world):
        self.world = world
        world.add("A", "--todo-id a")
        world.add("B", "--todo-id b")

    def alice(self, line):
        return self.world(f"task-lease {line} --agent-id alice")

    def bob(self, line):
        return self.world(f"task-lease {line} --agent-id bob")

    def refusal(self, agent, line):
        """The error code of a call that must fail at validation and write nothing."""
        before = journal(self.world)
        reply = self.world.attempt(f"task-lease {line} --agent-id {agent}")
        assert (reply.status, reply["receipts"], reply["failure"]["step_kind"]) == (1, [], "validation")
        assert reply["error"]["hint"] and not reply["held"]
        assert journal(self.world) == before
        return reply.code


@pytest.fixture
def team(any_world):
    return Team(any_world)


def test_a_lease_from_acquire_to_release(team):
    world = team.world
    taken = team.alice("acquire a --idempotency-key k --expected-version 0")
    assert [(one["step_kind"], one["effect_id"]) for one in taken["receipts"]] == [
        ("validation", "g:alice:a:k"),
        ("durable_writeback", "g:alice:a:k"),
    ]
    assert (taken["version"], taken["held"], taken["lease"]["expires_at"]) == (
        1,
        True,
        world.later(minutes=45),
    )
    assert world(taken.steps[0]["command"])["selected_todo"]["todo_id"] == "a"

    world.wait(minutes=40)
    renewed = team.alice("renew a --ttl 2h --expected-version 1")
    assert (renewed["version"], renewed["lease"]["expires_at"]) == (2, world.later(hours=2))
    moved = team.alice("transfer a --to bob --ttl 5m --expected-version 2")
    assert (moved["version"], moved["lease"]["agent_id"]) == (3, "bob")
    assert moved["lease"]["expires_at"] == world.later(minutes=5)
    assert team.bob("release a --expected-version 3")["held"] is False
    assert team.alice("acquire a --expected-version 0")["version"] == 4
    assert world.used()["turns"] == 0


def test_every_action_replays_under_its_key_and_is_its_own_effect(team):
    world, effect_ids = team.world, set()
    for line in ("acquire a", "renew a", "transfer a --to alice", "release a"):
        first, before = team.alice(f"{line} --idempotency-key k"), journal(world)
        world.wait(minutes=1)
        assert team.alice(f"{line} --idempotency-key k") == first | {"replayed": True}
        assert not first["replayed"] and journal(world) == before
        assert (
            team.refusal("alice", f"{line} --idempotency-key k --expected-version 9") == "identity_mismatch"
        )
        effect_ids.add(first["receipts"][0]["effect_id"])
    assert len(effect_ids) == 4


def test_only_the_holder_of_the_current_version_acts(team):
    actions = ("renew a", "release a", "transfer a --to carol")
    assert {team.refusal("alice", line) for line in actions} == {"lease_not_found"}
    team.alice("acquire a")
    team.alice("renew a")
    assert {team.refusal("bob", line) for line in actions} == {"permission_denied"}
    assert {team.refusal("alice", f"{line} --expected-version 1") for line in actions} == {"version_mismatch"}
    assert team.refusal("bob", "acquire a") == team.refusal("alice", "acquire a") == "lease_held"


def test_eligibility(team):
    world = team.world
    world("todo update b --claimed-by bob")
    assert team.refusal("alice", "acquire b") == "permission_denied"
    team.bob("acquire b")
    assert team.refusal("bob", "transfer b --to alice") == "permission_denied"
    assert team.refusal("alice", "acquire missing") == "todo_not_found"

    team.alice("acquire a")
    world("todo update a --excluded-agent alice")
    assert team.refusal("alice", "renew a") == "permission_denied"
    team.alice("release a")
    assert team.refusal("alice", "acquire a") == "permission_denied"
    world("todo cancel a")
    assert team.refusal("bob", "acquire a") == "todo_closed"
    world("goal close")
    assert team.refusal("bob", "renew b") in ("goal_closed", "lease_not_found")


def test_a_lease_lasts_exactly_its_ttl(team):
    team.alice("acquire a --ttl 90s")
    team.world.wait(seconds=89)
    assert team.refusal("bob", "acquire a") == "lease_held"
    team.world.wait(seconds=1)
    assert team.bob("acquire a")["version"] == 2
    assert team.refusal("alice", "renew a") == "permission_denied"


@pytest.mark.parametrize(
    ("held", "wanted", "conflict"),
    [
        ("src", "src/parser/lexer.py", True),
        ("./src/parser/", "src\\parser", True),
        ("docs/*.md", "docs/index.md", True),
        ("**/*.py", "src/main.py", True),
        (".", "docs", True),
        ("Src", "src", True),
        ("src/parser", "src/parser2", False),
        ("docs/*.md", "docs/logo.png", False),
    ],
)
def test_write_scopes(world, held, wanted, conflict):
    team = Team(world)
    for first, second in ((held, wanted), (wanted, held)):
        team.alice(f"acquire a --write-scope '{first}'")
        reply = world.attempt(f"task-lease acquire b --agent-id bob --write-scope '{second}'")
        assert reply.get("error", {}).get("code") == ("write_scope_conflict" if conflict else None)
        world.wait(hours=1)


def test_a_todos_own_scopes_are_held_too(team):
    team.world("todo update a --write-scope src")
    team.world("todo update b --write-scope src/parser")
    assert team.alice("acquire a --write-scope docs")["lease"]["write_scopes"] == ["docs", "src"]
    assert team.refusal("bob", "acquire b") == "write_scope_conflict"
    assert team.world.begin("--agent-id bob")["decision"] == "wait"
    team.world.wait(minutes=45)
    team.bob("acquire b")
    assert team.refusal("alice", "renew a") == "lease_not_found"  # it cannot come back beside bob's


def test_a_transfer_never_gives_one_path_two_holders(team):
    world = team.world
    world("todo update b --write-scope src")
    team.alice("acquire a --write-scope src --ttl 2h")
    assert world.begin("--agent-id alice --todo-id b")["should_run"]
    assert team.refusal("alice", "transfer a --to bob") == "write_scope_conflict"
    world.wait(hours=1)
    team.alice("transfer a --to bob")
    assert team.refusal("alice", "renew b") == "lease_not_found"


def test_turns_use_the_same_leases(team):
    world = team.world
    team.alice("acquire a --write-scope src")
    assert world.begin("--agent-id bob")["selected_todo"]["todo_id"] == "b"
    assert team.refusal("alice", "acquire b") == "lease_held"
    assert team.refusal("bob", "release b") == team.refusal("bob", "transfer b --to alice") == "turn_open"

    assert world.begin("--agent-id alice --turn-instance-id t1")["selected_todo"]["todo_id"] == "a"
    lease = team.alice("renew a --ttl 3h")["lease"]
    assert (lease["turn_instance_id"], lease["write_scopes"]) == ("t1", ["src"])
    assert world.begin("--agent-id alice --turn-instance-id t1")["turn"]["expires_at"] == world.later(hours=3)
    world("settle --agent-id alice --outcome progress --evidence half")
    team.alice("release a")
    assert team.bob("acquire a --write-scope src")["held"]


def test_closing_a_todo_frees_its_paths(team):
    team.alice("acquire a --write-scope src")
    team.world("todo complete a")
    assert team.bob("acquire b --write-scope src")["held"]


def test_a_silent_holder_still_holds_and_a_late_one_still_settles(team):
    world = team.world
    world.begin("--agent-id alice")
    world.wait(minutes=20)
    assert team.refusal("bob", "acquire a") == "lease_held"
    world.wait(days=2)
    assert world("settle --agent-id alice --outcome done")["outcome"] == "done"
    assert world.used()["turns"] == 1


def test_a_restart_under_the_same_name_does_not_keep_the_old_lease_alive(team):
    world = team.world
    old = team.alice("acquire a --idempotency-key before")["version"]
    world.wait(minutes=30)
    assert team.refusal("alice", "acquire a --idempotency-key after") == "lease_held"
    world.wait(minutes=15)
    assert team.alice("acquire a --idempotency-key after")["version"] > old
    assert team.refusal("alice", f"release a --expected-version {old}") == "version_mismatch"


def test_retaking_an_expired_turn_finishes_and_charges_it_once(team):
    world = team.world
    world.begin("--agent-id alice --turn-instance-id t1")
    world.wait(minutes=45)
    for _ in range(2):
        team.bob("acquire a --idempotency-key k")
    assert world.used()["turns"] == 1
    assert world("history --limit 1")["events"][0]["finished_turns"] == ["t1"]
    late = world.attempt("settle --agent-id alice --turn-instance-id t1 --outcome done")
    assert (late.code, late["outcome"]) == ("identity_mismatch", "abandoned")


def test_of_racing_processes_one_gets_the_lease(team):
    racers = [
        team.world.popen(f"task-lease acquire a --agent-id w{n}", env={"LOOPX_LOCK_TIMEOUT": "2m"})
        for n in range(4)
    ]
    replies = [team.world.collect(racer) for racer in racers]
    assert sorted(reply.status for reply in replies) == [0, 1, 1, 1]
    assert {reply.code for reply in replies if reply.status} == {"lease_held"}


def test_bad_arguments_and_a_dry_run_change_nothing(world):
    team = Team(world)
    before = world.journal.read_bytes()
    for options in ("--ttl 0s", "--ttl 5", "--write-scope ../x", "--write-scope /x", "--expected-version -1"):
        assert world.attempt(f"task-lease acquire a {options}").status == 2
    assert team.alice("acquire a --dry-run")["dry_run"]
    assert world.journal.read_bytes() == before
    assert team.bob("acquire a")["version"] == 1
