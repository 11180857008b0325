"""A driven agent's side of a loopx command: the driver carries it out, and this waits for the result."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from loopx import json_bytes
from loopx.errors import LoopxError
from loopx.system import exchange

# These mean the same when the next run carries them out, so they are kept if the driver has died.
REPORTING = (
    *("settle", "refresh-state", "quota spend", "monitor poll", "gate ask", "lesson add", "memory record"),
    *("todo add", "todo update", "todo complete", "todo cancel", "episode note", "episode progress"),
)
GONE = "The run that started this turn has ended"


class Forwarded(NamedTuple):
    name: str
    arguments: dict[str, Any]
    result: dict[str, Any]


def forward(folder: str, argv: Sequence[str], *, has_shell: bool = True) -> Forwarded | None:
    """None for what this process should do itself: help, and commands on some other state."""
    checked = ""
    while True:
        try:
            data = exchange.ask(folder, exchange.CommandRequest(os.getcwd(), checked, list(argv)))
        except OSError as error:
            message = f"cannot reach the run that started this turn: {error.strerror}"
            raise LoopxError("driver_gone", message, "If your turn is over, end now.") from None
        if data is None:
            return _without_driver(argv)
        answer = json_bytes.loads(data)
        if "check" not in answer:
            return Forwarded(**answer) if answer else None
        if not has_shell:
            message = "an agent wrote this check, so it runs only from an agent's own shell"
            raise LoopxError("permission_denied", message, "Run the command in your shell.")
        checked = _run_own_check(**answer["check"])


def forward_call(folder: str, function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The same for the MCP server, which has no shell of the agent's in which to run a check."""
    from loopx.runtime import binding

    forwarded = forward(folder, binding.unbind(function, arguments), has_shell=False)
    assert forwarded is not None
    return forwarded.result


def is_kept(argv: Sequence[str]) -> bool:
    """Whether the next run carries this out, if the driver has died."""
    from loopx.runtime.binding import bind

    with suppress(LoopxError):
        call = bind(argv)
        return call is not None and call.name in REPORTING
    return False


def _run_own_check(command: str, root: str, timeout: float) -> str:
    from loopx.runtime import checks

    return json_bytes.dumps(checks.run(command, root, timeout)).decode()


def _without_driver(argv: Sequence[str]) -> Forwarded | None:
    from loopx.runtime.binding import bind

    if bind(argv) is None:
        return None
    if not is_kept(argv):
        hint = "Finish your work and report it as usual: the report is kept for the next run."
        raise LoopxError("driver_gone", f"{GONE}, so nobody can answer", hint)
    return Forwarded("kept", {}, {"ok": True, "kept": f"{GONE}. The next run will carry this out."})
