"""Finds archived records in the journal without reading it.

The index is a few immutable files of sorted, checksummed lines: `["turn/t1","<offset>","<crc>"]`.
Each checkpoint adds one and merges those of like size, so a look-up is a handful of bisections.
"""

import os
from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO, NamedTuple
from zlib import crc32

from loopx.system import disk

PREFIX = "index-"
GROWTH = 4  # each segment is at least this many times larger than the next
_CRC_BYTES = len('"00000000"]\n')
_VALUE_BYTES = len('"000000000000",') + _CRC_BYTES


class Segment(NamedTuple):
    name: str
    size: int


class IndexDamaged(Exception):
    """An index file cannot be trusted; the journal can replace it."""

    def __str__(self) -> str:
        return f"{self.args[0]} is missing or damaged"


def _sealed(body: bytes) -> bytes:
    return b'%s"%08x"]\n' % (body, crc32(body))


def _checked(line: bytes, file: BinaryIO) -> bytes:
    if line != _sealed(line[:-_CRC_BYTES]):
        raise IndexDamaged(file.name)
    return line


def _open(directory: str, segment: Segment) -> BinaryIO:
    path = os.path.join(directory, segment.name)
    try:
        if os.stat(path).st_size != segment.size:
            raise IndexDamaged(path)
        return open(path, "rb", buffering=512)
    except OSError:
        raise IndexDamaged(path) from None


def lines(directory: str, segment: Segment) -> Iterator[bytes]:
    with _open(directory, segment) as file:
        yield from (_checked(line, file) for line in file)


def find(directory: str, segments: list[Segment], key: str) -> int | None:
    """The offset of the latest commit that archived `key`."""
    wanted = b'["%s",' % key.encode()
    for segment in reversed(segments):
        with _open(directory, segment) as file:
            line = _first_line_from(file, segment.size, wanted)
        if line.startswith(wanted):
            return int(line[-_VALUE_BYTES + 1 : -_CRC_BYTES - 2], 16)
    return None


def _first_line_from(file: BinaryIO, size: int, wanted: bytes) -> bytes:
    def line_after(position: int) -> bytes:
        file.seek(position)
        if position:
            file.readline()
        line = file.readline()
        return _checked(line, file) if line else b"\xff"  # the end of the file sorts after every key

    return line_after(bisect_left(range(size), wanted, key=line_after))


def extend(directory: str, segments: list[Segment], offsets: dict[str, int], revision: int) -> list[Segment]:
    """The segments after adding `offsets`. The old files stay, for readers who still use them."""
    from heapq import merge

    if not offsets:
        return segments
    fresh = sorted(_sealed(b'["%s","%012x",' % (key.encode(), offset)) for key, offset in offsets.items())
    kept, sources, size = list(segments), [iter(fresh)], sum(map(len, fresh))
    while kept and kept[-1].size < GROWTH * size:
        size += kept[-1].size
        sources.append(lines(directory, kept.pop()))
    latest = (max(same) for _, same in groupby(merge(*sources), key=lambda line: line[:-_VALUE_BYTES]))
    name = f"{PREFIX}{revision}-{len(kept)}.jsonl"  # with the level, as a rebuild may be at the same revision
    disk.replace(os.path.join(directory, name), latest)
    return [*kept, Segment(name, os.stat(os.path.join(directory, name)).st_size)]
