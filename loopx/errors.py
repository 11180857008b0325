"""The one error type, and the exit status of each code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

EXIT_STATUS = {"usage": 2, "busy": 4, "state_damaged": 5, "state_newer": 5, "interrupted": 130}


class Error(TypedDict):
    code: str
    message: str
    hint: str


class LoopxError(Exception):
    """A refusal: a stable `code`, the cause in `message`, and a way forward in `hint`."""

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return self.message

    def as_json(self) -> Error:
        # Either text may quote an argument or a path that is not valid Unicode.
        message, hint = (
            text.encode(errors="backslashreplace").decode() for text in (self.message, self.hint)
        )
        return {"code": self.code, "message": message[:4000], "hint": hint[:1000]}


def explained(error: BaseException) -> LoopxError:
    """Any exception as a refusal that can be shown."""
    if isinstance(error, LoopxError):
        return error
    if isinstance(error, OSError):
        return LoopxError("os_error", str(error), "Check the current directory and its permissions.")
    return LoopxError("internal_error", repr(error), "This is a bug. LOOPX_DEBUG=1 shows where.")


def usage(message: str, hint: str = "Add --help to the command to see what it takes.") -> LoopxError:
    return LoopxError("usage", message, hint)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise LoopxError(
            "missing_extra",
            f"this needs the {extra} extra ({error.name} is not installed)",
            f"Install loopx-harness[{extra}] the way you installed loopx.",
        ) from None
