"""A session's events on disk, one JSON object a line: private, masked, and bounded by dropping the middle."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from loopx.agents.events import Event, HostError, Printed, Refused, Said, SessionUsage, ToolCall
from loopx.system import disk

BEGINNING_BYTES = 1024 * 1024
END_BYTES = 1024 * 1024  # at least this much of the end is kept, and at most three times as much
KINDS: dict[str, type[Event]] = {
    "said": Said,
    "printed": Printed,
    "tool_call": ToolCall,
    "usage": SessionUsage,
    "refused": Refused,
    "error": HostError,
}
NAMES = {kind: name for name, kind in KINDS.items()}
GAP = Printed("[The middle of this transcript was left out.]")


class Entry(NamedTuple):
    at: float
    event: Event


def _line(event: Event) -> bytes:
    entry = {"at": round(time.time(), 3), "event": NAMES[type(event)], **event._asdict()}
    return json.dumps(entry, ensure_ascii=False).encode(errors="replace") + b"\n"


def append(path: str, events: Sequence[Event]) -> None:
    with open(path, "a+b", opener=disk.private) as file:
        if size := file.tell():
            file.seek(size - 1)
            if file.read(1) != b"\n":  # its writer was killed
                file.write(b"\n")
        file.writelines(map(_line, events))
        if file.tell() <= BEGINNING_BYTES + 3 * END_BYTES:
            return
        file.seek(-END_BYTES, os.SEEK_END)
        file.readline()
        end = file.read()
        file.seek(BEGINNING_BYTES)
        file.readline()
        file.truncate(file.tell())
        file.write(_line(GAP) + end)


def read(path: str) -> Iterator[Entry]:
    """The events so far, also while the session runs. A file that is not there has none."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        for line in file:
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # a line that was cut short
                fields = json.loads(line)
                at, kind = fields.pop("at"), KINDS[fields.pop("event")]
                yield Entry(at, kind(**fields))
