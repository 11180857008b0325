"""Where state is found and made, with real git repositories."""

import stat
import subprocess
from pathlib import Path

import pytest

from tests.world import World

SETTINGS = ["user.name=Test", "user.email=test@example.invalid", "protocol.file.allow=always"]


def git(folder, *words):
    options = [word for setting in SETTINGS for word in ("-c", setting)]
    return subprocess.check_output(["git", *options, *map(str, words)], cwd=folder, stderr=subprocess.STDOUT)


def repository(path):
    path.mkdir(parents=True, exist_ok=True)
    git(path, "init")
    git(path, "commit", "--allow-empty", "-m", "first")
    return path


def init(folder, goal="g", options=""):
    return Path(World(folder)(f"init --objective Ship --goal-id {goal} {options}")["state_dir"])


def goal_seen_from(folder, options="", **env):
    return World(folder)(f"goal show {options}", **env)["goal_id"]


def test_init_in_a_subdirectory_makes_private_ignored_state_at_the_root(tmp_path):
    root = repository(tmp_path / "root")
    assert init(root / "src/deep") == root / ".loopx"
    World(root).add("Work")
    assert goal_seen_from(root / "other/place") == "g"
    assert git(root, "status", "--porcelain") == b""
    paths = [root / ".loopx", *(root / ".loopx").rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}


@pytest.mark.parametrize(
    "line",
    ["status", "quota should-run --begin-turn", "todo add x", "goal create x", "doctor --repair", "export"],
)
def test_no_state_anywhere_is_a_distinct_error_that_creates_nothing(bare, line):
    assert bare.attempt(line).code == "no_state"
    assert [*bare.project.iterdir(), *Path.home().iterdir()] == []


def test_the_option_beats_the_variable_which_beats_the_project_and_the_user_directory(tmp_path):
    project, outside = tmp_path / "project", tmp_path / "outside"
    assert Path.home() in init(outside, "user", "--global").parents
    init(project, "near")
    for name in ("variable", "option"):
        init(outside, name, f"--state-dir ../{name}")
    variable = {"LOOPX_STATE_DIR": str(tmp_path / "variable")}
    assert goal_seen_from(project, "--state-dir ../option", **variable) == "option"
    assert goal_seen_from(project, **variable) == "variable"
    assert goal_seen_from(project) == "near"
    assert goal_seen_from(outside) == "user"
    assert not list(outside.iterdir())


def test_init_global_inside_a_project_answers_with_commands_that_reach_it(world):
    reply = world("init --objective Mine --goal-id user --global")
    assert world(reply.steps[0]["command"])["goal_id"] == "user"


@pytest.mark.parametrize("place", ["linked", "root/.worktrees/linked"])
def test_a_linked_worktree_shares_its_main_worktrees_state(tmp_path, place):
    root, linked = repository(tmp_path / "root"), tmp_path / place
    git(root, "worktree", "add", linked)
    assert init(linked / "src") == root / ".loopx"
    assert goal_seen_from(linked / "src") == goal_seen_from(root) == "g"
    world = World(linked)
    world.add("Work", "--verify 'test -f here'")
    (linked / "here").touch()
    assert world.turn()["ok"]


def test_worktrees_of_a_bare_repository_share_state(tmp_path):
    git(tmp_path, "clone", "--bare", repository(tmp_path / "origin"), "bare.git")
    for name in ("one", "two"):
        git(tmp_path / "bare.git", "worktree", "add", tmp_path / name)
    init(tmp_path / "one")
    assert goal_seen_from(tmp_path / "two") == "g"


def test_a_submodule_uses_its_superprojects_state_until_it_has_its_own(tmp_path):
    root, linked = repository(tmp_path / "root"), tmp_path / "linked"
    git(root, "submodule", "add", repository(tmp_path / "library"), "library")
    git(root, "commit", "-m", "add")
    git(root, "worktree", "add", linked)
    git(linked, "submodule", "update", "--init")
    init(root)
    assert goal_seen_from(root / "library") == goal_seen_from(linked / "library") == "g"
    assert init(root / "library", "own") == root / "library/.loopx"
    assert (goal_seen_from(root / "library"), goal_seen_from(root)) == ("own", "g")


def test_init_never_joins_the_state_of_a_folder_above(tmp_path):
    root, above = repository(tmp_path / "r"), tmp_path / "a-folder-with-a-long-name"
    init(above, "above")
    git(root, "worktree", "add", above / "linked")
    assert init(above / "linked") == root / ".loopx"
    assert init(repository(above / "clone")) == above / "clone/.loopx"
    assert init(above / "plain") == above / "plain/.loopx"


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch])
def test_an_empty_dot_git_is_no_repository(tmp_path, make):
    make(tmp_path / ".git")
    assert init(tmp_path / "project") == tmp_path / "project/.loopx"


def test_state_left_in_a_shared_folder_is_not_inherited(tmp_path):
    init(shared := tmp_path / "shared")
    shared.chmod(0o1777)
    assert World(shared / "mine").attempt("status").code == "no_state"
    assert goal_seen_from(shared) == "g"


@pytest.mark.parametrize("text", ["kept/state\n", "\ufeffkept/state\r\n", "{project}/kept/state"])
def test_a_pointer_file_names_the_directory(bare, text):
    (bare.project / ".loopx").write_bytes(text.format(project=bare.project).encode())
    assert bare.attempt("status").code == "no_state"
    assert init(bare.project) == bare.project / "kept/state"
    assert World(bare.project / "src")("goal show")["goal"]["root"] == str(bare.project)


@pytest.mark.parametrize("data", [b"", b"\n", b"\0\1\2"])
def test_a_pointer_file_that_names_nothing_is_refused(bare, data):
    (bare.project / ".loopx").write_bytes(data)
    assert bare.attempt("status").code == bare.attempt("init --objective Ship").code == "invalid_file"


def test_the_original_loopxs_folder_is_left_alone(bare):
    (bare.project / ".loopx/goals/theirs").mkdir(parents=True)
    (bare.project / ".loopx/goals/theirs/ACTIVE_GOAL_STATE.md").write_text("# Goal")
    (bare.project / ".loopx/registry.json").write_text("{}")
    before = bare.files()
    assert bare.attempt("status").code == bare.attempt("doctor --repair").code == "no_state"
    for options in ("", "--state-dir .loopx"):
        assert bare.attempt(f"init --objective Ship {options}").code == "foreign_state"
    bare("init --objective Ship --goal-id g --global")
    assert goal_seen_from(bare.project) == "g"
    assert bare.files() == before


def test_a_named_directory_that_is_in_use_keeps_its_mode_and_is_not_ignored(bare):
    (bare.project / "notes").touch()
    bare.project.chmod(0o755)
    init(bare.project, options="--state-dir .")
    assert stat.S_IMODE(bare.project.stat().st_mode) == 0o755
    assert not (bare.project / ".gitignore").exists()


def test_a_moved_project_takes_its_goal_and_its_open_turn_along(world, tmp_path):
    world.add("Work", "--verify 'test -f out'")
    world.begin()
    moved = World(world.project.rename(tmp_path / "new 名前"))
    (world.project).mkdir()  # something else now has the old name
    (moved.project / "out").touch()
    assert moved("settle --outcome done")["ok"]
    assert moved("doctor")["ok"]
