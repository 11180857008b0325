"""Reads lines of JSON in bounded memory, from a stream or from files that are still being written."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

CHUNK_BYTES = 64 * 1024
LONGEST_LINE_BYTES = 2 * 1024 * 1024
KEPT_END_BYTES = 128 * 1024


class LineBuffer:
    """Gives whole lines only. An overlong one loses its middle, which is usually inside one JSON string."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def add(self, chunk: bytes) -> str:
        """The lines that `chunk` completes. An empty chunk is the end, and completes the last."""
        finished, newline, rest = chunk.rpartition(b"\n")
        if chunk and not newline:
            self._unfinished += rest
            if len(self._unfinished) > LONGEST_LINE_BYTES:
                del self._unfinished[KEPT_END_BYTES:-KEPT_END_BYTES]
            return ""
        lines, self._unfinished = self._unfinished + finished + newline, bytearray(rest)
        return lines.decode(errors="replace")


def objects_and_text(lines: str) -> Iterator[dict[str, Any] | str]:
    """Each line that is a JSON object, and the runs of other lines between them."""
    # The search for a brace is far quicker than the pattern, which matters in a flood of plain text.
    candidates = re.finditer(r'^\{\s?".*\n?', lines, re.MULTILINE) if "{" in lines else ()
    end = 0
    for match in candidates:
        try:
            found = json.loads(match[0])
        except (ValueError, RecursionError):
            continue
        if match.start() > end:
            yield lines[end : match.start()]
        yield found
        end = match.end()
    if end < len(lines):
        yield lines[end:]


class GrowingFiles:
    def __init__(self) -> None:
        self._positions: dict[str, tuple[int, LineBuffer]] = {}

    def new_objects(self, paths: Iterable[str]) -> Iterator[dict[str, Any]]:
        """What has been added to these files since the last call."""
        for path in paths:
            offset, buffer = self._positions.get(path) or (0, LineBuffer())
            with suppress(OSError):
                if os.path.getsize(path) <= offset:
                    continue
                with open(path, "rb") as file:
                    file.seek(offset)
                    while chunk := file.read(CHUNK_BYTES):
                        self._positions[path] = file.tell(), buffer
                        yield from (
                            one for one in objects_and_text(buffer.add(chunk)) if isinstance(one, dict)
                        )
