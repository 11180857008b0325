"""An agent runs only in the project where `run` was typed, on its plan's goal, with its budget intact."""

import shutil

import pytest

from tests.safety.support import DONE, git, lines_of, make_repository, tick
from tests.world import World

# The agent says where it is, and what it was asked.
REPORTER = f'echo "$(pwd -P) $(grep -o "Work of [A-Z]" | head -n 1)" >> "$HOME/started"; {DONE} --cost-usd 1'


@pytest.fixture
def started(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return lambda: lines_of(tmp_path / "started")


def with_plan(world, name, letter):
    path = world.project / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"- [ ] Work of {letter}\n")
    return world


def share(how, a, b, request):
    """Give A a goal with a todo, in a state that commands typed in B also find."""
    if how == "database":
        a.env["LOOPX_STORE"] = b.env["LOOPX_STORE"] = request.getfixturevalue("database")
    if how == "variable":
        b.env["LOOPX_STATE_DIR"] = str(a.project / ".loopx")
    a(f"init --objective A --goal-id a {'--global' if 'global' in how else ''}")
    a.add("Work of A")
    if how == "export":
        b("restore", a("export")["output"])
    assert b("todo list --goal-id a")["total"] == 1


@pytest.mark.parametrize("has_git", [False, True])
@pytest.mark.parametrize("how", ["global", "database", "variable", "export", "parent", "global parent"])
def test_a_plan_never_joins_another_projects_goal(tmp_path, request, started, how, has_git):
    a, b = World(tmp_path / "a"), World(tmp_path / ("a/b" if "parent" in how else "b"))
    if has_git:
        git(a.project, "init", "-q")
        git(b.project, "init", "-q")
    share(how, a, b, request)
    if has_git or "parent" not in how:  # a plain subfolder is part of its project until it has a plan
        assert tick(b, REPORTER).code == "wrong_project"
    assert tick(with_plan(b, "PLAN.md", "B"), REPORTER, "--plan PLAN.md")["ok"]
    assert started() == [f"{b.project.resolve()} Work of B"]
    assert [one["text"] for one in a("todo list --goal-id a --status all")["todos"]] == ["Work of A"]


def test_a_run_in_a_linked_worktree_works_there(world, tmp_path, started):
    make_repository(world.project)
    git(world.project, "worktree", "add", "-q", "--detach", tmp_path / "linked")
    world.add("Work of A")
    assert tick(World(tmp_path / "linked"), REPORTER)["ok"]
    assert started() == [f"{(tmp_path / 'linked').resolve()} Work of A"]


def test_a_copied_project_works_in_the_copy(world, tmp_path, started):
    world.add("Work of A")
    copy = World(shutil.copytree(world.project, tmp_path / "copy"))
    assert tick(copy, REPORTER)["ok"]
    assert started() == [f"{copy.project.resolve()} Work of A"]


def test_the_owner_can_move_a_goal_to_another_project(tmp_path, request, started):
    a, b = World(tmp_path / "a"), World(tmp_path / "b")
    share("global", a, b, request)
    assert "loopx goal move --goal-id a" in tick(b, REPORTER)["error"]["hint"]
    b("goal move --goal-id a")
    assert tick(a, REPORTER).code == "wrong_project"
    assert tick(b, REPORTER)["ok"]
    assert started() == [f"{b.project.resolve()} Work of A"]


@pytest.mark.parametrize("first_agent", [DONE, "loopx settle --outcome progress --evidence some"])
@pytest.mark.parametrize("second_plan", ["B.md", "docs/A.md"])
def test_each_plan_has_its_goal(bare, started, first_agent, second_plan):
    first = tick(with_plan(bare, "A.md", "A"), first_agent, "--plan A.md")
    second = tick(with_plan(bare, second_plan, "B"), REPORTER, f"--plan {second_plan}")
    assert first["goal_id"] != second["goal_id"]
    assert started() == [f"{bare.project.resolve()} Work of B"]
    assert bare("todo list --status all --goal-id", first["goal_id"])["total"] == 1
    assert tick(bare, "true", "--plan ./A.md")["goal_id"] == first["goal_id"]


def test_with_every_goal_closed_reading_takes_the_latest_and_writing_asks(world):
    world("goal create Older --goal-id z")
    for name in "zg":
        world.wait(minutes=1)
        world(f"todo add 'Work of {name}' --goal-id {name}")
        world(f"goal close --goal-id {name}")
    for line in ("history", "evidence", "todo list", "goal show", "quota status", "gate list", "replay"):
        assert world(line) == world(line, "--goal-id", "g")
    assert world.ask()["goal_id"] == "g"
    assert world.attempt("goal reopen").code == "goal_ambiguous"


@pytest.fixture
def half_done(bare):
    """A project whose plan has had one paid turn, with a copy of the state from before that turn."""
    git(bare.project, "init", "-q")
    (bare.project / "PLAN.md").write_text("- [ ] First\n- [ ] Second\n")
    git(bare.project, "add", "PLAN.md")
    bare("init --objective Ship --goal-id g --max-cost-usd 5")
    shutil.copytree(bare.project / ".loopx", bare.project.parent / "earlier")
    assert tick(bare, f"{DONE} --cost-usd 2", "--plan PLAN.md")["ok"]
    bare.wait(hours=1)
    return bare


@pytest.mark.parametrize("afterwards", ["nothing", "an earlier copy", "init"])
def test_a_run_does_not_quietly_start_a_new_budget(half_done, receiver, started, afterwards):
    git(half_done.project, "clean", "-ffdx")
    if afterwards == "an earlier copy":
        shutil.copytree(half_done.project.parent / "earlier", half_done.project / ".loopx")
    if afterwards == "init":  # as a script does that sets up and then runs
        half_done("init --objective Ship --goal-id g --max-cost-usd 5")
    for options in ("--plan PLAN.md", ""):
        refusal = tick(half_done, REPORTER, options)
        assert (refusal.get("error", {}).get("code"), started()) == ("state_lost", [])
    assert ["$2.00" in message for message in receiver.messages] == [True]
    assert tick(half_done, REPORTER, "--plan PLAN.md --accept-loss")["ok"]
    assert tick(half_done, REPORTER, "--plan PLAN.md")["ok"]


def test_the_owner_hears_when_the_state_vanishes_under_a_run(half_done, receiver):
    assert not tick(half_done, "git clean -ffdxq", "--plan PLAN.md")["ok"]
    assert len(receiver.messages) == 1
    assert tick(half_done, DONE, "--plan PLAN.md").code == "state_lost"
