"""`mcp`: the agent's commands as MCP tools, derived from the same functions."""

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from loopx import __version__, json_bytes
from loopx.commands import (
    check,
    episode,
    gate,
    goal,
    inbox,
    journal,
    lesson,
    monitor,
    quota,
    settlement,
    todo,
)
from loopx.errors import LoopxError, needs_extra, usage
from loopx.hosts import forwarding
from loopx.runtime.brief import writing
from loopx.runtime.context import Context
from loopx.runtime.signature import REQUIRED, command, parameters
from loopx.system import settings

if TYPE_CHECKING:
    from loopx.runtime.results.base import Ok

TOOLS: dict[str, Callable[..., Any]] = {
    "should_run": quota.should_run,
    "settle": settlement.settle,
    "check": check.check,
    "quota_spend": settlement.spend,
    "todo_add": todo.add,
    "todo_list": todo.list_,
    "todo_show": todo.show,
    "todo_update": todo.update,
    "todo_cancel": todo.cancel,
    "goal_show": goal.show,
    "evidence": journal.evidence,
    "log": journal.log,
    "lesson_add": lesson.add,
    "lesson_list": lesson.list_,
    "lesson_remove": lesson.remove,
    "inbox_list": inbox.list_,
    "gate_ask": gate.ask,
    "gate_list": gate.list_,
    "monitor_poll": monitor.poll,
    "monitor_list": monitor.list_,
    "monitor_remove": monitor.remove,
    "episode_note": episode.note,
    "episode_progress": episode.progress,
}
READ_ONLY = [name for name in TOOLS if name.endswith(("_list", "_show", "evidence", "log"))]
NOT_OFFERED = ("exit_code", "follow")
SCOPE = {"goal_id": "Needed only if there are several goals.", "agent_id": "Needed only in a team."}
INSTRUCTIONS = (
    "Call should_run with begin_turn true, and do what its `brief` says. After the work, call settle with "
    "that turn_instance_id and begin_next true: its `brief` is that of the next turn. "
    "Stop when a brief says to do no work. "
    "A command such as `loopx todo show ID` is the tool todo_show, and its flags are the tool's arguments."
)


@command
def mcp(ctx: Context) -> "Ok":
    """Serve the agent's commands over MCP on stdio. Needs the `mcp` extra.

    Example: loopx mcp --agent-id alice
    """
    settings.inherit_from_parent()
    build(ctx.derive()).run()
    return {"ok": True}


def build(ctx: Context) -> Any:
    with needs_extra("mcp"):
        from mcp.server import MCPServer
        from mcp.types import CallToolResult, TextContent, ToolAnnotations
    from anyio.to_thread import run_sync

    class Server(MCPServer):
        async def call_tool(self, name: str, arguments: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
            # Not through the SDK's own binding, which drops a misspelt argument without a word.
            result = await run_sync(_call, ctx, name, arguments)
            text = TextContent(type="text", text=json_bytes.dumps(result).decode())
            return CallToolResult(content=[text], structured_content=dict(result), is_error=not result["ok"])

    server = Server("loopx", instructions=INSTRUCTIONS, version=__version__, log_level="WARNING")
    for name, function in TOOLS.items():
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        hints = ToolAnnotations(
            read_only_hint=name in READ_ONLY, destructive_hint=False, open_world_hint=False
        )
        server.add_tool(
            _described(function), name, description=summary, annotations=hints, structured_output=False
        )
    return server


def _described(function: Callable[..., Any]) -> Callable[..., None]:
    """A signature for the SDK to derive the tool's schema from."""
    from pydantic import Field

    def declare(name: str, hint: Any, help: str, default: Any) -> inspect.Parameter:
        annotation = Annotated[hint, Field(description=help)]
        default = inspect.Parameter.empty if default is REQUIRED else default
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

    fields = [
        declare(_argument(one.name), one.hint, one.help, one.default)
        for one in parameters(function)
        if one.name not in NOT_OFFERED
    ]
    fields += [declare(name, str | None, help, None) for name, help in SCOPE.items()]

    def tool() -> None: ...

    tool.__signature__ = inspect.Signature(fields)  # type: ignore[attr-defined]
    return tool


def _argument(parameter: str) -> str:
    return "whole_goal" if parameter == "global_" else parameter.rstrip("_")  # `global` is Python's own word


def _call(ctx: Context, name: str, arguments: dict[str, Any]) -> Mapping[str, Any]:
    try:
        if name not in TOOLS:
            raise usage(f"there is no tool {name}", f"The tools are {', '.join(TOOLS)}.")
        known = {_argument(one.name): one for one in parameters(TOOLS[name])}
        given = {key: value for key, value in arguments.items() if value is not None}
        scope: Any = {key: str(given.pop(key)) for key in SCOPE if key in given}
        required = [key for key, one in known.items() if one.default is REQUIRED]
        wrong = [f"unknown {key}" for key in given if key not in known]
        wrong += [f"missing {key}" for key in required if key not in given]
        if wrong:
            raise usage(f"arguments: {', '.join(wrong)}", f"{name} takes {', '.join(known)}.")
        options = {known[key].name: value for key, value in given.items()}
        if folder := settings.variable("LOOPX_EXCHANGE"):
            return forwarding.forward_call(folder, TOOLS[name], {**options, **scope, "format": "brief"})
        ctx = ctx.derive(via="mcp", **scope)
        return writing.attach(ctx, TOOLS[name](ctx, **options))
    except LoopxError as error:
        return {"ok": False, "error": error.as_json()}
