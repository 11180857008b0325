"""The `loopx` command: bind, run, print one result, and exit with its status."""

import gc
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from loopx.errors import EXIT_STATUS, LoopxError, explained
from loopx.system import settings

if TYPE_CHECKING:
    from loopx.hosts.forwarding import Forwarded
    from loopx.runtime.binding import Call

Result = Mapping[str, Any]
LONG_RUNNING = ("run", "mcp", "replay", "doctor", "export", "restore", "--watch", "--follow")
OBJECTS_PER_COLLECTION = 50_000  # at the usual 700, half the time to read a large plan goes on collecting
DO_NOT_RUN = 3


def main() -> None:
    argv = sys.argv[1:]
    # Most calls live for milliseconds; collecting garbage and tearing down would be a fifth of that.
    if not any(word in LONG_RUNNING for word in argv):
        gc.disable()
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    status = invoke(argv)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (OSError, AttributeError):
            break
    os._exit(status)


def invoke(argv: Sequence[str]) -> int:
    name, arguments, as_text = next(iter(argv), ""), dict[str, Any](), _wants_text(argv)
    result: Result
    try:
        if forwarded := _forward(argv):
            name, arguments, result = forwarded
        elif call := _bind(argv):
            name, arguments = call
            if name == "report" and arguments.get("markdown") and "format" not in arguments:
                as_text = True  # it is meant for a pipe or a file
            if arguments.get("follow"):
                from loopx.cli.following import follow

                follow(call, as_text=as_text)
                return 0
            result = _execute(call, as_text=as_text)
        else:
            return 0
    except KeyboardInterrupt:
        refusal = LoopxError("interrupted", "interrupted", "Repeat the command; nothing is done twice.")
        result = {"ok": False, "error": refusal.as_json()}
    except BrokenPipeError:
        return 0
    except Exception as error:
        if settings.variable("LOOPX_DEBUG") and not isinstance(error, LoopxError):
            raise
        result = {"ok": False, "error": explained(error).as_json()}
    return _finish(name, arguments, result, as_text=as_text)


def _forward(argv: Sequence[str]) -> "Forwarded | None":
    """In a driven turn the driver carries the command out. Hooks and the MCP server speak to the host."""
    folder = settings.variable("LOOPX_EXCHANGE")
    if folder is None or next(iter(argv), "") in ("hook", "mcp"):
        return None
    from loopx.hosts.forwarding import forward

    return forward(folder, argv)


def _wants_text(argv: Sequence[str]) -> bool:
    """Read apart from the binding, because a usage error needs a format too."""
    chosen = "text" if sys.stdout and sys.stdout.isatty() else "json"
    for before, word in zip(["", *argv], argv, strict=False):
        if word == "--":
            break
        if before == "--format" or word.startswith("--format="):
            chosen = word.removeprefix("--format=").lower()
    return chosen in ("text", "brief")  # what has no brief is shown as text


def _bind(argv: Sequence[str]) -> "Call | None":
    from loopx.runtime.binding import bind

    if not settings.variable("_LOOPX_COMPLETE") and (call := bind(argv)):
        return call
    from loopx.cli import app

    return app.parse(argv)


def _execute(call: "Call", *, as_text: bool) -> Result:
    from loopx.runtime import binding

    watch = call.arguments.get("watch", False)
    is_brief = str(call.arguments.get("format")).lower() == "brief"  # which is on the per-turn path
    if as_text and not is_brief and call.name not in ("hook", "mcp"):
        from loopx.cli import terminal

        return terminal.attend(call.name, lambda: binding.execute(None, call), watch=watch)
    if watch:
        raise LoopxError("usage", "--watch needs text output", "Run it on a terminal, or add --format text.")
    return binding.execute(None, call)


def _finish(name: str, arguments: Result, result: Result, *, as_text: bool) -> int:
    error = result.get("error")
    status = EXIT_STATUS.get(error["code"], 1) if error else 0
    if arguments.get("exit_code") and result.get("should_run") is False:
        status = DO_NOT_RUN
    try:
        if name in ("hook", "mcp"):
            # Their stdout belongs to the host, and some hosts read a failed hook as "keep working".
            if error:
                print(f"loopx: {error['message']}. {error['hint']}", file=sys.stderr)
            elif result and name == "hook":
                _print_json(result)
        elif "brief" in result:
            sys.stdout.buffer.write(result["brief"].encode())
        elif as_text:
            from loopx.cli import terminal

            terminal.show(name, result)
        else:
            _print_json(result)
    except (OSError, AttributeError):  # the reader has gone, or there never was one
        pass
    return 0 if name == "hook" else status


def _print_json(result: Result) -> None:
    from loopx import json_bytes

    sys.stdout.buffer.write(json_bytes.dumps(result) + b"\n")
