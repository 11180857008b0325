"""A goal's live tables in memory: a checkpoint plus the commits after it.

A checkpoint is a sealed header and one JSON document per table, a line each. A table is parsed only
when it is used, and being one file, a checkpoint is replaced without readers ever seeing a mixture.
"""

from typing import Any
from zlib import crc32

from loopx.store import codec
from loopx.store.codec import Commit

LONGEST_TAIL_BYTES = 64 * 1024


class Snapshot:
    def __init__(self) -> None:
        self.revision = 0
        self.peak = 0.0  # the latest time of any commit; clocks can step back
        self.seal = ""  # the end of the last commit's line, which ties a checkpoint to its journal
        self.checkpoint_format: int | None = None  # None without an intact checkpoint
        self.tail_bytes = 0  # of the lines after the checkpoint
        self.has_draft = False  # holds changes that were never committed, so it must not be reused
        self._checkpoint_bytes = 0
        self._documents: dict[str, bytes | memoryview] = {}
        self._deferred: dict[str, list[Commit]] = {}
        self._tables: dict[str, dict[str, Any]] = {}
        self._changed: set[str] = set()

    def rows(self, table: str) -> dict[str, Any]:
        rows = self._tables.get(table)
        if rows is None:
            rows = self._tables[table] = codec.decode_table(table, self._documents.get(table, b"{}"))
            for commit in self._deferred.pop(table, ()):
                _fold(table, rows, commit)
        return rows

    def table_names(self) -> list[str]:
        return list({**self._documents, **self._tables})

    def archived(self, table: str, key: str) -> Any:
        commit = self.archiving_commit(f"{table}/{key}")
        if commit is None:
            return None
        return codec.decode_rows(table, {key: commit["archive"][table][key]})[key]

    def archiving_commit(self, key: str) -> Commit | None:
        """The latest commit that archived `table/id`. A bare snapshot has no archive."""
        return None

    def apply(self, commit: Commit) -> None:
        """Fold in a commit that was read. This needs no knowledge of what the records mean."""
        for table in self._advance(commit):
            if table in self._documents and table not in self._tables:
                self._deferred.setdefault(table, []).append(commit)
                continue
            rows = self.rows(table)
            _fold(table, rows, commit)
            if not rows:
                self._forget(table)

    def follow(self, commit: Commit, line: bytes, *, own: bool = False) -> None:
        """Move past a line of the journal. The tables already hold the changes of an `own` commit."""
        if own:
            self._advance(commit)
        else:
            self.apply(commit)
        self.seal = line[-codec.SEAL_BYTES :].decode()
        self.tail_bytes += len(line)

    @property
    def wants_checkpoint(self) -> bool:
        # A larger checkpoint is written less often, so that the cost per commit is the same in any goal.
        return self.tail_bytes > max(LONGEST_TAIL_BYTES, self._checkpoint_bytes // 16)

    def dump(self, **extra: object) -> bytes:
        for table in self._changed:
            self._documents[table] = codec.encode_table(table, self.rows(table))
        for table in [table for table, rows in self._tables.items() if not rows]:
            self._forget(table)
        self._changed.clear()
        tables = sorted(self._documents)
        body = b"\n".join([*(self._documents[table] for table in tables), b""])
        header = {"format": codec.FORMAT, "rev": self.revision, "peak": self.peak, "seal": self.seal}
        self._checkpoint_bytes, self.tail_bytes = len(body), 0
        return codec.seal({**header, **extra, "tables": tables, "tables_crc": crc32(body)}) + body

    def load(self, checkpoint: bytes, where: str) -> dict[str, Any] | None:
        """Start from a checkpoint and return its header, or None if it is not intact."""
        end = checkpoint.find(b"\n") + 1
        header = codec.unseal(checkpoint[:end])
        if header is None:
            return None
        stored_format = codec.require_format(header.get("format"), where)
        if header["tables_crc"] != crc32(memoryview(checkpoint)[end:]):
            return None
        for table in header["tables"]:  # as views, since most calls read few of the bytes
            start, end = end, checkpoint.index(b"\n", end) + 1
            self._documents[table] = memoryview(checkpoint)[start : end - 1]
        if stored_format != codec.FORMAT:
            for table, document in self._documents.items():
                self._documents[table] = codec.upgrade_table(table, document, stored_format)
        self.checkpoint_format = stored_format
        self.revision, self.peak, self.seal = header["rev"], header["peak"], header["seal"]
        self._checkpoint_bytes = len(checkpoint)
        return header

    def _advance(self, commit: Commit) -> set[str]:
        self.revision, self.peak = commit["rev"], max(self.peak, commit["at"])
        tables = {*commit.get("remove", ()), *commit.get("put", ()), *commit.get("amend", ())}
        self._changed |= tables
        return tables

    def _forget(self, table: str) -> None:
        del self._tables[table]
        self._documents.pop(table, None)
        self._changed.discard(table)


def _fold(table: str, rows: dict[str, Any], commit: Commit) -> None:
    for key in commit.get("remove", {}).get(table, ()):
        rows.pop(key, None)
    rows.update(codec.decode_rows(table, commit.get("put", {}).get(table, {})))
    for key, fields in commit.get("amend", {}).get(table, {}).items():
        rows[key] = rows[key]._replace(**fields)
