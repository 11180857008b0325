"""A project with a plan file, run by a real `loopx run` or followed by the driver's own object."""

import os
import re
from pathlib import Path

from loopx.commands import Context
from loopx.hosts.driver.plan_file import PlanFollower

DONE = "loopx settle --outcome done --evidence ok"
KEEP_PROMPT = 'mkdir -p prompts; cat > "prompts/$(ls prompts | wc -l | xargs printf %03d)"'
AGENT = {"LOOPX_TURN_ID": "some-turn"}


def write(world, text, name="PLAN.md"):
    path = world.project / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def read(world, name="PLAN.md"):
    return (world.project / name).read_bytes().decode()


def replace(world, old, new, name="PLAN.md"):
    assert old in read(world, name)
    write(world, read(world, name).replace(old, new), name)


def run(world, agent=DONE, options="", plan="PLAN.md"):
    return world(f"run --plan {plan} {options} --agent-cmd", f"{KEEP_PROMPT}; {agent}")


def prompts(world):
    return [path.read_text() for path in sorted(Path(world.project, "prompts").glob("*"))]


def tasks(world):
    """The first line of the todo that each agent was given."""
    found = (re.search(r"^Your todo, \S+:\n`+\n(.*)", text, re.MULTILINE) for text in prompts(world))
    return [match[1] if match else None for match in found]


def texts(world, status="open"):
    return [todo["text"] for todo in world(f"todo list --limit 1000 --status {status}")["todos"]]


def offered(world):
    todo = world.ask()["selected_todo"]
    return todo and todo["text"]


def follow(world, text, *, shares_tree=True, name="PLAN.md"):
    if text is not None:
        write(world, text, name)
    store = world.env.get("LOOPX_STORE", "")
    ctx = Context(cwd=world.project, via="driver", now=world.now.isoformat(), store_url=store)
    follower = PlanFollower(ctx, shares_tree=shares_tree)
    follower.first_lines = follower.start(os.fspath(world.project / name))
    return follower
