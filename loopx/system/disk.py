"""Durable writes, and reading a file of lines from either end."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO
from zlib import crc32

from loopx.errors import LoopxError

BLOCK_BYTES = 64 * 1024
TEMPORARY = ".loopx-new"  # a suffix that no file of the user's has


@contextmanager
def typed_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LoopxError(
            "storage_error",
            f"cannot use {error.filename or path}: {error.strerror or error}",
            "Check the path, its permissions and the free space, then repeat the command.",
        ) from error


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # there fsync stops at the drive's cache
        import fcntl

        with suppress(OSError):  # some filesystems do not offer it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def in_place(path: str, flags: int) -> int:
    """Open without emptying, so that a reader or a copy never finds the file empty."""
    return private(path, flags & ~os.O_TRUNC)


def replace(path: str, chunks: Iterable[bytes], mode: int = 0o600) -> None:
    """Publish a whole file or nothing. The temporary name is fixed, so crashes leave at most one."""
    temporary = path + TEMPORARY
    try:
        with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(chunks)
            file.flush()
            _sync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.remove(temporary)
        raise
    sync_directory(os.path.dirname(path) or ".")


@contextmanager
def new_directory(path: str) -> Iterator[str]:
    """Publish a whole directory or nothing: fill the one that this yields. The caller holds a lock."""
    import shutil

    parent = os.path.dirname(path)
    staging = os.path.join(parent, ".new")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        os.mkdir(staging, 0o700)
        yield staging
        os.rename(staging, path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    sync_directory(parent)


def copy_directory(source: str, target: str, *, leave_out: list[str]) -> None:
    """Copy a directory's files, durably."""
    os.mkdir(target, 0o700)
    for name in sorted(os.listdir(source)):
        path = os.path.join(source, name)
        if os.path.isfile(path) and name not in leave_out and not name.endswith(TEMPORARY):
            with open(path, "rb") as file:
                replace(os.path.join(target, name), file)
    sync_directory(os.path.dirname(target))


def sync_directory(path: str) -> None:
    if os.name == "posix":  # Windows cannot open a directory
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def append(path: str, offset: int, line: bytes) -> None:
    """Write a line at `offset`, over any unfinished one. On failure, take it back."""
    with open(path, "r+b", buffering=0) as file:
        if file.seek(0, os.SEEK_END) != offset:
            file.seek(offset - 1)
            # Only an unfinished line may follow. A whole one means that the lock file was removed in use.
            if file.readall().rfind(b"\n") != 0:
                raise LoopxError("busy", f"{path} changed while it was locked", "Repeat the command.")
            file.truncate(offset)
            file.seek(offset)
        try:
            rest = memoryview(line)
            while rest:
                rest = rest[os.write(file.fileno(), rest) :]
            _sync(file.fileno())
        except OSError:
            file.truncate(offset)
            raise


def checksum(file: BinaryIO, start: int, end: int) -> int:
    """The CRC-32 of the bytes between two offsets. The file is left at `end`, if it is that long."""
    file.seek(start)
    crc = 0
    for position in range(start, end, BLOCK_BYTES):
        crc = crc32(file.read(min(BLOCK_BYTES, end - position)), crc)
    return crc


def lines_backward(file: BinaryIO, end: int) -> Iterator[bytes]:
    """The lines before offset `end`, last first. The byte before `end` must be a newline."""
    position, pieces = end - 1, [b"\n"]
    while position > 0:
        start = max(0, position - BLOCK_BYTES)
        file.seek(start)
        first, *whole = file.read(position - start).split(b"\n")
        for piece in reversed(whole):
            yield b"".join([piece, *reversed(pieces)])
            pieces = [b"\n"]
        pieces.append(first)
        position = start
    yield b"".join(reversed(pieces))
