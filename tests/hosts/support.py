"""Small agents written in shell, and ways to watch them."""

import json
import os
import subprocess
import time
from contextlib import suppress

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="the stand-in agents are shell scripts")
DONE = "loopx settle --outcome done --evidence ok"
PRICES = "[prices]\nscripted = { input = 0.1, output = 1 }\n"
COUNT = 'echo "$LOOPX_AGENT_ID" >> started'
# Works until the file `go` appears, or for two minutes.
HOLD = "echo $$ > pid.new; mv pid.new pid; for _ in $(seq 1200); do [ -e go ] && break; sleep 0.1; done"


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def lines(world, name):
    with suppress(FileNotFoundError):
        return (world.project / name).read_text().splitlines()
    return []


def pid_in(world, name="pid"):
    return int(until(lambda: lines(world, name))[0])


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def status_of(world, todo_id):
    return world("todo show", todo_id)["todo"]["status"]


def once(world, agent, options=""):
    return world(f"run --once {options} --agent-cmd", agent)


def fake_host(world, name, script):
    """Put a shell script on the PATH under a host's name."""
    program = world.project.parent / "bin" / name
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    world.env["LOOPX_NO_REVIEW"] = "1"  # a test that counts on a reviewer gives --review
    world.env["PATH"] = f"{program.parent}{os.pathsep}{os.environ['PATH']}"


def claude_result(text="ok", tokens=0, cost=0, status=None, failed=False):
    result = {
        "type": "result",
        "result": text,
        "is_error": failed or bool(status),
        "api_error_status": status,
    }
    return json.dumps({**result, "total_cost_usd": cost, "usage": {"input_tokens": tokens}})


def claude_request(number, tokens=1_000_000):
    """An answer of the model as Claude Code streams it. With `PRICES` it costs a tenth of a dollar."""
    usage = {"input_tokens": tokens, "output_tokens": 0}
    message = {"id": f"msg_{number}", "model": "scripted", "usage": usage, "content": []}
    return json.dumps({"type": "assistant", "message": message})


def codex_events(*items, failure=None):
    ending = {"type": "turn.completed", "usage": {"input_tokens": 10, "output_tokens": 5}}
    if failure:
        ending = {"type": "turn.failed", "error": {"message": failure}}
    return "\n".join(f"echo '{json.dumps(event)}'" for event in [{"type": "turn.started"}, *items, ending])


def settings_file(world, text):
    (world.project / "loopx.toml").write_text(text, encoding="utf-8")
