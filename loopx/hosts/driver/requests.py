"""Carrying out one loopx command for an agent: outside its sandbox, and with an agent's authority."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from loopx import json_bytes
from loopx.errors import LoopxError, explained, usage
from loopx.hosts.driver.patience import patiently
from loopx.runtime import binding, checks
from loopx.runtime.binding import Call
from loopx.runtime.context import Context, Driven
from loopx.system.exchange import CommandRequest

DO_IT_YOURSELF = b"{}"
LOCAL_COMMANDS = ("hook", "mcp", "demo", "schema")
OWN_STREAMS = ("/dev/", "/proc/")  # as in /dev/stdin, which here would be the driver's
Closing = Callable[[], AbstractContextManager[object]]


def carry_out(ctx: Context, driven: Driven, request: CommandRequest, closing: Closing = nullcontext) -> bytes:
    """The answer that `forwarding.forward` reads. `closing` is held while the goal's check may run."""
    call = None
    try:
        call = binding.bind(request.argv)
        if call is None or call.name in LOCAL_COMMANDS or _is_elsewhere(ctx, call, request.cwd):
            return DO_IT_YOURSELF
        checked = json_bytes.loads(request.checked.encode()) if request.checked else None
        agent_ctx = ctx.derive(
            cwd=request.cwd, agent_id=None, via="call", driven=driven._replace(checked=checked)
        )
        return _answer(call, _execute(agent_ctx, call, closing))
    except checks.AgentMustRun as needed:
        return json_bytes.dumps(
            {"check": {"command": needed.command, "root": needed.root, "timeout": needed.timeout}}
        )
    except Exception as error:
        return _answer(call or Call("", {}), {"ok": False, "error": explained(error).as_json()})


def _answer(call: Call, result: Mapping[str, Any]) -> bytes:
    arguments = {"exit_code": call.arguments.get("exit_code", False)}
    return json_bytes.dumps({"name": call.name, "arguments": arguments, "result": result})


def _is_elsewhere(ctx: Context, call: Call, cwd: str) -> bool:
    named = os.path.expanduser(call.arguments.get("state_dir", ""))
    return bool(named) and os.path.realpath(os.path.join(cwd, named)) != os.path.realpath(ctx.directory)


def _execute(ctx: Context, call: Call, closing: Closing) -> Mapping[str, Any]:
    if call.name == "export":
        ctx.require_owner("have the driver write a file")
    if call.name == "todo import" and call.arguments["file"].startswith(OWN_STREAMS):
        raise usage("in a driven turn, loopx cannot read from a pipe", "Write it to a file, and import that.")

    def attempt() -> Mapping[str, Any]:
        result = binding.execute(ctx, call)
        if result.get("error", {}).get("code") == "busy":
            raise LoopxError(**result["error"])
        return result

    may_close = call.name == "goal close" or call.arguments.get("no_follow_up")
    with closing() if may_close else nullcontext():
        return patiently(attempt)
