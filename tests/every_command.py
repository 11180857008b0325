"""A goal with something of everything, and a line for each command that works on it."""

from loopx.cli import app
from loopx.runtime import catalog
from tests.workspace.repos import new_repository

HOLD = "task-lease acquire todo-1 --agent-id alice"
BEFORE = {
    "quota spend": "refresh-state --outcome progress",
    "restore": "export --output backup.jsonl",
    **dict.fromkeys(("task-lease renew", "task-lease release", "task-lease transfer"), HOLD),
}
INSTEAD = {
    "install": "install claude",
    "run": "run --once --agent-id worker --agent-cmd true",
    "plan draft": "plan draft More --file NEW.md --agent-cmd 'echo \"- [ ] More\" > NEW.md'",
}
ON_A_BRANCH = ("diff", "revert")
# The others talk to a host on stdin and stdout, or to a chat service.
SELF_CONTAINED = [name for name in catalog.COMMANDS if name not in ("hook", "mcp", "chat sync")]


def fill(world):
    (world.project / "PLAN.md").write_text("- [ ] From a plan\n")
    world.add("First", "--verify true --write-scope src")
    world.add("Second"), world.add("Third"), world.add("Fourth", "--required-capability credentials")
    world.add("Done", "--priority P0 --verify true")
    world.turn("done", "--evidence ok --cost-usd 0.5")
    world.ask("--turn-instance-id turn-1 --todo-id todo-3")
    world("episode note act tried")
    world("memory record goal tried --outcome 1")
    world("gate ask Publish? --blocks todo-2")
    world("monitor add CI --watch-only")
    world("inbox send Hello")
    world("lesson add 'Tests need PYTHONPATH=src'")


def example(world, name):
    """The command's own example, after whatever it needs first."""
    if name in BEFORE:
        world(BEFORE[name])
    line = INSTEAD.get(name) or app.describe(catalog.load(name))[1]
    if name in ON_A_BRANCH:
        land_a_todo(world, "h")
        return f"{line} --goal-id h"
    return line.replace("5f1c09be7a", world.ask()["scheduler_hint"]["reset_token"])


def land_a_todo(world, goal_id):
    new_repository(world.project, {"README": "Hello\n"})
    world(f"goal create Land --goal-id {goal_id}")
    world.add("Land it", f"--goal-id {goal_id}")
    world(f"run --git --goal-id {goal_id} --agent-cmd 'touch it; loopx settle --outcome done'")
