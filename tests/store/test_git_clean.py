"""A project's state survives the clean-ups that agents run, and never gets in git's way."""

import shutil
import subprocess

import pytest

from loopx.commands import Context
from tests.store.format_1 import load
from tests.store.harness import assert_sound, play_turns
from tests.store.test_discovery import git, repository
from tests.world import World

CLEAN_UPS = ["clean -fdx", "clean -fdX", "stash -a"]
each_clean_up = pytest.mark.parametrize("clean_up", CLEAN_UPS)


def begin(world, options="", **env):
    world(f"init --objective Ship --goal-id g {options}", **env)
    return world


def protect(world, **options):
    Context(cwd=world.project, **options).store.protect()


def assert_unseen(folder):
    git(folder, "add", "-A")
    assert b"loopx" not in git(folder, "status", "--porcelain", "-uall")


def clean(folder, clean_up):
    (folder / "build.log").touch()
    git(folder, "-c", "status.showUntrackedFiles=all", *clean_up.split())
    assert clean_up == "clean -fdX" or not (folder / "build.log").exists()


def assert_survives(world, clean_up, folder=None):
    folder, before = folder or world.project, world("history --limit 100")
    assert_unseen(folder)
    clean(folder, clean_up)
    assert_unseen(folder)
    assert world("history --limit 100") == before
    assert_sound(world)


@each_clean_up
def test_a_new_state_survives(tmp_path, clean_up):
    world = begin(World(repository(tmp_path / "root")))
    play_turns(world, 1)
    assert_survives(world, clean_up)


@each_clean_up
def test_a_migrated_state_survives_with_its_kept_copy(tmp_path, clean_up):
    world = load(World(repository(tmp_path / "root")))
    world.add("New")
    assert_survives(world, clean_up)
    assert list(world.project.glob(".loopx/backups/*-format-1/goals/g/journal.jsonl"))


@each_clean_up
def test_init_needs_no_git_program(tmp_path, clean_up):
    assert_survives(begin(World(repository(tmp_path / "root")), PATH=str(tmp_path)), clean_up)


@each_clean_up
@pytest.mark.parametrize("then", [protect, lambda world: world.add("Work")], ids=["protect", "a write"])
def test_a_project_that_becomes_a_repository_after_init(world, clean_up, then):
    assert_unseen(repository(world.project))
    then(world)
    assert_survives(world, clean_up)


@each_clean_up
def test_goals_survive_a_clean_up_before_loopx_has_seen_the_repository(world, clean_up):
    play_turns(world, 1)
    clean(repository(world.project), clean_up)
    assert world.used()["turns"] == 1
    assert_sound(world)
    world.add("More")
    assert_survives(world, clean_up)


@each_clean_up
def test_linked_worktrees(tmp_path, clean_up):
    root, linked = repository(tmp_path / "root"), tmp_path / "linked"
    git(root, "worktree", "add", linked)
    world = begin(World(linked))
    assert_survives(world, clean_up, root)
    assert_survives(world, clean_up, linked)


@pytest.mark.parametrize("place", ["root/sub/folder", "linked", "root/library"])
def test_a_state_below_the_top_or_in_a_worktree_or_submodule_of_its_own(tmp_path, place):
    root = repository(tmp_path / "root")
    git(root, "worktree", "add", tmp_path / "linked")
    git(root, "submodule", "add", repository(tmp_path / "library"), "library")
    world = begin(World(tmp_path / place), "--state-dir .loopx")
    world.env["LOOPX_STATE_DIR"] = ".loopx"
    assert_survives(world, "clean -fdx")


def test_git_refuses_to_clean_from_inside(tmp_path):
    world = begin(World(repository(tmp_path / "root")))
    with pytest.raises(subprocess.CalledProcessError):
        git(world.journal.parent, "clean", "-fdx")
    assert_sound(world)


def test_a_gitignore_that_overrules_the_exclude_entry_never_breaks_git_add(tmp_path):
    world = World(repository(tmp_path / "root"))
    (world.project / ".gitignore").write_text("!*/\n")
    play_turns(begin(world), 1)
    assert_unseen(world.project)
    clean(world.project, "clean -fdx")
    assert world.used()["turns"] == 1


def test_protecting_again_changes_nothing_and_mends_what_was_undone(tmp_path):
    world = World(repository(tmp_path / "root"))
    exclude = world.project / ".git/info/exclude"
    exclude.write_text("mine")
    before = begin(world).files()
    protect(world)
    assert world.files() == before
    assert exclude.read_text().split() == ["mine", ".loopx/"]
    shutil.rmtree(world.project / ".git")
    shutil.rmtree(world.project / ".loopx/.git/refs")
    repository(world.project)
    protect(world)
    assert_survives(world, "clean -fdx")


@pytest.mark.parametrize("has_git", [True, False])
def test_a_tracked_state_is_left_to_git(tmp_path, monkeypatch, has_git):
    world = load(World(repository(tmp_path / "root")))
    git(world.project, "add", "-f", ".loopx")
    if not has_git:
        monkeypatch.setenv("PATH", str(tmp_path))
    world.add("New")
    protect(world)
    assert not list((world.project / ".loopx").rglob(".git"))
    assert "loopx" not in (world.project / ".git/info/exclude").read_text()


@pytest.mark.parametrize("by_pointer", [True, False])
def test_a_folder_that_the_user_named_is_left_alone(tmp_path, by_pointer):
    world = World(repository(tmp_path / "root"))
    if by_pointer:
        (world.project / ".loopx").write_text("state\n")
    begin(world, "" if by_pointer else "--state-dir state")
    protect(world, state_dir="state")
    assert not list((world.project / "state").rglob(".git"))
    assert "loopx" not in (world.project / ".git/info/exclude").read_text()


def test_the_users_own_repository_in_the_state_is_kept(bare):
    repository(load(bare).project / ".loopx")
    bare.add("New")
    protect(bare)
    assert b"first" in git(bare.project / ".loopx/goals", "log")
