"""Write scopes against a search through paths, and the window against the turns that were let in."""

from datetime import timedelta
from fnmatch import fnmatchcase
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from loopx.control_plane.model.records import Lease
from loopx.control_plane.transitions.leases import ScopeTree

NAMES = ["a", "b", "ab", "ba"]
PATHS = list(product(NAMES, repeat=4))
PARTS = [*NAMES, "A", "*", "a*", "*b", "?", "[ab]a", "**"]
scopes = st.lists(st.sampled_from(PARTS), min_size=1, max_size=3).map("/".join)


def covers(parts, path):
    """Whether the path is one that these parts of a scope name, or lies below one."""
    if not parts:
        return True
    if parts[0] == "**":
        return any(covers(parts[1:], path[skipped:]) for skipped in range(len(path) + 1))
    return bool(path) and fnmatchcase(path[0], parts[0].lower()) and covers(parts[1:], path[1:])


def covered(scope):
    return {path for path in PATHS if covers(scope.split("/"), path)}


@settings(max_examples=200)
@given(st.lists(scopes, max_size=6), scopes)
def test_scopes_that_share_a_path_overlap_and_plain_ones_only_then(held, wanted):
    tree = ScopeTree(Lease(scope, "agent", 1, 0, [scope]) for scope in held)
    found = {lease.subject for lease in tree.overlapping([wanted])}
    paths = covered(wanted)
    for scope in held:
        if paths & covered(scope):
            assert scope in found
        elif "**" not in scope + wanted and any(one.replace("/", "").isalpha() for one in (scope, wanted)):
            assert scope not in found  # only two patterns leave room for doubt


def test_two_globs_that_can_name_one_file_do_not_run_together(world):
    world.add("Tests", "--write-scope src/test_*")
    world.add("Python", "--write-scope src/*.py")
    assert [world.begin(f"--agent-id {name}")["should_run"] for name in "ab"] == [True, False]


def test_a_slot_in_a_shared_bucket_frees_late_but_never_early(world):
    world("goal set --compute 2")  # 2,880 slots a day, so spends share buckets of a minute
    world.add("Work")
    world.wait(seconds=10)
    start = world.now
    world.begin("--slots 2880")
    world("settle --outcome progress --evidence some")
    runs = []
    for seconds in (-1, 60):
        world.now = start + timedelta(days=1, seconds=seconds)
        runs.append(world.ask()["should_run"])
    assert runs == [False, True]
