"""One goal in a directory: `journal.jsonl` is the truth, and every other file is made from it.

`head.json` names the last revision that was acknowledged, so that a journal that was cut is noticed.
"""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import BinaryIO
from zlib import crc32

from loopx.errors import LoopxError
from loopx.store import codec, index
from loopx.store.codec import Commit
from loopx.store.protocol import Ledger
from loopx.system import disk

JOURNAL, CHECKPOINT, HEAD, LOCK = "journal.jsonl", "checkpoint.jsonl", "head.json", "lock"


class FileLedger(Ledger):
    def __init__(self, directory: str, *, use_checkpoint: bool = True) -> None:
        super().__init__()
        self.directory = directory
        self.path = os.path.join(directory, JOURNAL)
        self.offset = 0
        self._head = os.path.join(directory, HEAD)
        self._checkpoint = os.path.join(directory, CHECKPOINT)
        self._checkpoint_stamp = self._stamp()
        self._segments: list[index.Segment] = []
        self._unindexed: dict[str, int] = {}
        self._problems: list[str] = []
        header = None
        if use_checkpoint:
            with suppress(OSError), open(self._checkpoint, "rb") as file:
                header = self.load(file.read(), self._checkpoint)
        if header:
            self.offset = header["offset"]
            self._segments = [index.Segment(*entry) for entry in header["index"]]
        else:
            self._problems.append(f"{self._checkpoint} is missing or damaged")
        self._start_tail()

    def is_reusable(self) -> bool:
        """False once another process has checkpointed, and so may have removed this one's index files."""
        return self._checkpoint_stamp == self._stamp()

    def catch_up(self) -> None:
        acknowledged = self.acknowledged()  # first, as a writer moves the head after the journal
        with self._open_journal() as file:
            if disk.checksum(file, self._tail_start, self.offset) != self._tail_crc:
                raise codec.damaged(
                    self.path, f"it no longer holds revision {self.revision}, as its checkpoint does"
                )
            for line in file:
                if not line.endswith(b"\n"):
                    # An unfinished line was never committed; a power cut may end it with a zero byte.
                    # A whole line that ends with any other byte has had its newline damaged.
                    if not line.endswith(b"\0") and codec.unseal(line[:-1] + b"\n"):
                        raise codec.damaged(self.path, f"revision {self.revision + 1} has a bad line end")
                    break
                self._move_past(codec.read_commit(line, self.revision + 1, self.path), line, own=False)
        if not self.revision:
            raise codec.damaged(self.path, "it holds no commit")
        if self.revision < acknowledged:
            raise codec.damaged(
                self.path,
                f"its last lines are gone: it ends at revision {self.revision} of {acknowledged}",
                "Put back a copy. Or, to go on without those commits and the spend that they recorded, "
                "run `loopx doctor --repair --accept-loss`.",
            )

    def acknowledged(self) -> int:
        """The revision that the journal is known to have reached; 0 if that is not known."""
        try:
            with open(self._head, "rb") as file:
                head, status = codec.unseal(file.readline()), os.fstat(file.fileno())
            if head is None:  # being written just now, or lost in a power cut
                return 0
            # A copy of a live goal may take the journal first, and then a later head.
            is_copy = head["inode"] != str(status.st_ino)
            if is_copy and os.stat(self.path).st_mtime_ns <= status.st_mtime_ns:
                return 0
        except OSError:
            return 0
        return int(head["rev"])

    def append(self, fields: Mapping[str, object]) -> None:
        commit = codec.as_commit(fields)
        line = codec.seal(commit)
        with disk.typed_errors(self.path):
            disk.append(self.path, self.offset, line)
        self._move_past(commit, line, own=True)
        self._write_head()
        if self.wants_checkpoint or self._problems:
            # The commit stands whatever happens here; a later one will try again.
            with suppress(OSError, LoopxError):
                self.checkpoint()

    def checkpoint(self) -> None:
        if not self._problems:
            self._remove_unused_segments()
        try:
            segments = index.extend(self.directory, self._segments, self._unindexed, self.revision)
        except index.IndexDamaged as damage:
            self._reindex(damage)
            segments = index.extend(self.directory, [], self._unindexed, self.revision)
        disk.replace(self._checkpoint, [self.dump(offset=self.offset, index=list(map(list, segments)))])
        self._segments, self._unindexed, self._problems = segments, {}, []
        self._checkpoint_stamp, self.checkpoint_format = self._stamp(), codec.FORMAT
        self._start_tail()

    def commits(self, *, newest_first: bool = False) -> Iterator[Commit]:
        revisions = range(self.revision, 0, -1) if newest_first else range(1, self.revision + 1)
        with self._open_journal() as file:
            lines = disk.lines_backward(file, self.offset) if newest_first else file
            for revision in revisions:
                yield codec.read_commit(next(lines, b""), revision, self.path)

    def archiving_commit(self, key: str) -> Commit | None:
        offset = self._unindexed.get(key)
        if offset is None:
            try:
                offset = index.find(self.directory, self._segments, key)
            except index.IndexDamaged as damage:
                self._reindex(damage)
                offset = self._unindexed.get(key)
        if offset is None:
            return None
        return self.recall(offset, lambda: self._commit_at(offset, key))

    def _commit_at(self, offset: int, key: str) -> Commit:
        with self._open_journal() as file:
            file.seek(offset)
            fields = codec.unseal(file.readline())
        if fields is None:
            raise codec.damaged(self.path, f"the commit that holds {key} fails its checksum")
        return codec.upgraded(fields, self.path)

    def clock(self) -> float:
        return time.time()

    def derived_problems(self) -> list[str]:
        problems = list(self._problems)
        for segment in self._segments:
            try:
                sum(1 for _ in index.lines(self.directory, segment))
            except index.IndexDamaged as damage:
                problems.append(str(damage))
        # A writer may have replaced the checkpoint meanwhile, and removed the files that it named.
        return problems if self.is_reusable() else []

    def _remove_unused_segments(self) -> None:
        """Remove the index files that the checkpoint does not name. A late reader then uses the journal."""
        for name in set(os.listdir(self.directory)) - {segment.name for segment in self._segments}:
            if name.startswith(index.PREFIX):
                with suppress(OSError):  # Windows keeps a file that a reader has open
                    os.remove(os.path.join(self.directory, name))

    def _write_head(self) -> None:
        """After the journal's sync and without one of its own, so a power cut can only leave it behind."""
        # The commit stands even if this fails.
        with suppress(OSError), open(self._head, "wb", opener=disk.in_place) as file:
            file.write(codec.seal({"rev": self.revision, "inode": str(os.fstat(file.fileno()).st_ino)}))
            file.truncate()

    def _start_tail(self) -> None:
        """From the checkpoint's seal on, `catch_up` checks again what this ledger has already read."""
        self._tail_start, self._tail_crc = self.offset - len(self.seal), crc32(self.seal.encode())

    def _move_past(self, commit: Commit, line: bytes, *, own: bool) -> None:
        self.follow(commit, line, own=own)
        if "archive" in commit:
            self._unindexed.update(dict.fromkeys(codec.archive_keys(commit), self.offset))
        self.offset += len(line)
        self._tail_crc = crc32(line, self._tail_crc)

    def _reindex(self, damage: index.IndexDamaged) -> None:
        offsets, offset = {}, 0
        with self._open_journal() as file:
            for revision, line in enumerate(islice(file, self.revision), 1):
                commit = codec.read_commit(line, revision, self.path)
                offsets.update(dict.fromkeys(codec.archive_keys(commit), offset))
                offset += len(line)
        self._segments, self._unindexed = [], offsets
        self._problems.append(str(damage))

    def _open_journal(self) -> BinaryIO:
        try:
            return open(self.path, "rb")
        except FileNotFoundError:
            raise codec.damaged(self.path, "it is missing") from None

    def _stamp(self) -> tuple[int, int, int] | None:
        try:
            status = os.stat(self._checkpoint)
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns
