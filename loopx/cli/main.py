"""The `loopx` command: bind, run, print one result, and exit with its status."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import Any

from loopx.errors import EXIT_STATUS, LoopxError

LONG_RUNNING = ("run", "mcp", "replay", "doctor", "export", "restore", "--watch")
DO_NOT_RUN = 3


def main() -> None:
    argv = sys.argv[1:]
    # Most calls live for milliseconds; collecting garbage and tearing down would be a fifth of that.
    if not any(word in LONG_RUNNING for word in argv):
        gc.disable()
    status = invoke(argv)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (OSError, AttributeError):
            break
    os._exit(status)


def invoke(argv: Sequence[str]) -> int:
    from loopx.runtime.binding import Call

    call, as_text = Call(next(iter(argv), ""), {}), _wants_text(argv)
    try:
        if (bound := _bind(argv)) is None:
            return 0
        call = bound
        result = _execute(call.name, dict(call.arguments), as_text=as_text)
    except LoopxError as error:
        result = {"ok": False, "error": error.as_json()}
    except KeyboardInterrupt:
        result = _failure("interrupted", "interrupted", "Repeat the command; nothing is done twice.")
    except BrokenPipeError:
        return 0
    except Exception as error:
        if os.environ.get("LOOPX_DEBUG"):
            raise
        if isinstance(error, OSError):
            result = _failure("os_error", str(error), "Check the current directory and its permissions.")
        else:
            result = _failure("internal_error", repr(error), "This is a bug. LOOPX_DEBUG=1 shows where.")
    return _finish(call.name, call.arguments, result, as_text=as_text)


def _failure(code: str, message: str, hint: str) -> dict[str, Any]:
    return {"ok": False, "error": LoopxError(code, message, hint).as_json()}


def _wants_text(argv: Sequence[str]) -> bool:
    """Read apart from the binding, because a usage error needs a format too."""
    chosen = "text" if sys.stdout and sys.stdout.isatty() else "json"
    for before, word in zip(["", *argv], argv, strict=False):
        if word == "--":
            break
        if before == "--format" or word.startswith("--format="):
            chosen = word.removeprefix("--format=").lower()
    return chosen == "text"


def _bind(argv: Sequence[str]) -> Any:
    from loopx.runtime.binding import bind

    if "_LOOPX_COMPLETE" not in os.environ and (call := bind(argv)):
        return call
    from loopx.cli import app

    return app.parse(argv)


def _execute(name: str, arguments: dict[str, Any], *, as_text: bool) -> dict[str, Any]:
    from loopx.runtime import catalog
    from loopx.runtime.binding import COMMON, FORMAT
    from loopx.runtime.context import Context

    FORMAT.convert(arguments.pop("format", None))
    ctx = Context(
        **{option.name: arguments.pop(option.name) for option in COMMON if option.name in arguments}
    )
    function = catalog.load(name)
    if as_text and name not in ("hook", "mcp"):
        from loopx.cli import terminal

        return terminal.attend(name, lambda: function(ctx, **arguments), watch=arguments.get("watch", False))
    if arguments.get("watch"):
        raise LoopxError("usage", "--watch needs text output", "Run it on a terminal, or add --format text.")
    result: dict[str, Any] = function(ctx, **arguments)
    return result


def _finish(name: str, arguments: dict[str, Any], result: dict[str, Any], *, as_text: bool) -> int:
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
        elif as_text:
            from loopx.cli import terminal

            terminal.show(name, result)
        else:
            _print_json(result)
    except (OSError, AttributeError):  # the reader has gone, or there never was one
        pass
    return 0 if name == "hook" else status


def _print_json(result: dict[str, Any]) -> None:
    import orjson

    sys.stdout.buffer.write(orjson.dumps(result, option=orjson.OPT_APPEND_NEWLINE))
