"""One goal in PostgreSQL: its journal is the truth, and its checkpoint and index are made from it.

An index that has lost a row would say that a settled turn never was. So its rows fall into buckets by key,
the checkpoint keeps the sum of the revisions in each bucket, and every look-up checks its bucket's sum.
"""

from collections.abc import Iterator, Mapping
from zlib import crc32

from loopx.store import codec, protocol
from loopx.store.codec import Commit
from loopx.store.postgres_errors import typed_errors
from loopx.store.postgres_schema import Connection, value_of

PAGE = 200
BUCKETS = 1024
INSERT = """
WITH line AS (INSERT INTO loopx_journal VALUES (%(goal)s, %(revision)s, %(line)s)),
     keys AS (INSERT INTO loopx_archive
              SELECT %(goal)s, unnest(%(keys)s::text[]), %(revision)s, unnest(%(buckets)s::smallint[]))
UPDATE loopx_goals SET revision = %(revision)s, seal = %(seal)s WHERE goal_id = %(goal)s
RETURNING pg_notify('loopx', goal_id)
"""
LOOK_UP = """
SELECT max(revision) FILTER (WHERE key = %(key)s), coalesce(sum(revision), 0) FROM loopx_archive
WHERE goal_id = %(goal)s AND bucket = %(bucket)s AND revision <= %(revision)s
"""
# How many lines there are in a range of revisions, and whether the last has the seal that is expected.
TAIL = """
SELECT count(*), bool_or(CASE WHEN revision = %(last)s THEN position(%(seal)s IN line) > 0 END)
FROM loopx_journal WHERE goal_id = %(goal)s AND revision BETWEEN %(first)s AND %(last)s
"""


def server_time(connection: Connection) -> float:
    return float(value_of(connection.execute("SELECT extract(epoch FROM clock_timestamp())")))


def _bucket(key: str) -> int:
    return crc32(key.encode()) % BUCKETS


class PostgresLedger(protocol.Ledger):
    def __init__(self, connection: Connection, goal_id: str) -> None:
        super().__init__()
        self.connection = connection
        self.goal_id = goal_id
        self.where = f"goal {goal_id} in PostgreSQL"
        self.checkpoint_revision = 0
        self._bucket_sums = [0] * BUCKETS
        self._journal_index: dict[str, int] | None = None  # stands in for an index that cannot be trusted

    @property
    def needs_rebuild(self) -> bool:
        """Whether the checkpoint or the index is damaged, or of an earlier format."""
        return self.checkpoint_format != codec.FORMAT or self._journal_index is not None

    def read_latest(self) -> None:
        query = "SELECT revision, seal, checkpoint FROM loopx_goals WHERE goal_id = %s"
        [(revision, seal, checkpoint)] = self.connection.execute(query, [self.goal_id], binary=True)
        if header := self.load(checkpoint, self.where):
            self.checkpoint_revision = self.revision
            self._bucket_sums = header.get("index", self._bucket_sums)
            if not self._is_in_journal():
                raise codec.damaged(self.where, f"its journal no longer holds revision {self.revision}")
        self.catch_up(revision, seal)

    def resume(self, connection: Connection) -> bool:
        """Use this ledger again, on another connection. False if the journal was cut or replaced since."""
        self.connection = connection
        return self._is_in_journal()

    def catch_up(self, revision: int, seal: str) -> None:
        for commit, line in self._lines(range(self.revision + 1, revision + 1)):
            self.follow(commit, line)
        if self.seal != seal:
            raise codec.damaged(self.where, f"its journal does not end with revision {revision}")

    def follow(self, commit: Commit, line: bytes, *, own: bool = False) -> None:
        super().follow(commit, line, own=own)
        for key in codec.archive_keys(commit):
            self._bucket_sums[_bucket(key)] += commit["rev"]

    def append(self, fields: Mapping[str, object]) -> None:
        with typed_errors(self.goal_id):
            self.insert(codec.as_commit(fields), own=True)
            if self.needs_rebuild:
                self.rebuild()
            elif self.wants_checkpoint:
                self.checkpoint()
            self.connection.execute("COMMIT")

    def insert(self, commit: Commit, *, own: bool) -> None:
        line, keys = codec.seal(commit), codec.archive_keys(commit)
        self.follow(commit, line, own=own)
        row = {"goal": self.goal_id, "revision": self.revision, "line": line, "seal": self.seal}
        self.connection.execute(INSERT, {**row, "keys": keys, "buckets": list(map(_bucket, keys))})

    def checkpoint(self) -> None:
        self.connection.execute(
            "UPDATE loopx_goals SET checkpoint = %s, checkpoint_revision = %s WHERE goal_id = %s",
            [self.dump(index=self._bucket_sums), self.revision, self.goal_id],
        )
        self.checkpoint_revision, self.checkpoint_format = self.revision, codec.FORMAT

    def rebuild(self) -> None:
        """Write the index and the checkpoint anew. The caller commits."""
        rows, self._bucket_sums, self._journal_index = [], [0] * BUCKETS, None
        for key, revision in self._archivings():
            rows.append((self.goal_id, key, revision, _bucket(key)))
            self._bucket_sums[_bucket(key)] += revision
        self.connection.execute("DELETE FROM loopx_archive WHERE goal_id = %s", [self.goal_id])
        self.connection.cursor().executemany("INSERT INTO loopx_archive VALUES (%s, %s, %s, %s)", rows)
        self.connection.execute(
            "UPDATE loopx_goals SET checkpoint_backup = checkpoint WHERE goal_id = %s", [self.goal_id]
        )
        self.checkpoint()

    def commits(self, *, newest_first: bool = False) -> Iterator[Commit]:
        revisions = range(1, self.revision + 1)
        return (commit for commit, _ in self._lines(revisions[::-1] if newest_first else revisions))

    def archiving_commit(self, key: str) -> Commit | None:
        revision = self._archiving_revision(key)
        if revision is None:
            return None
        return self.recall(revision, lambda: self._commit_at(revision))

    def _commit_at(self, revision: int) -> Commit:
        [(commit, _)] = self._lines(range(revision, revision + 1))
        return commit

    def clock(self) -> float:
        return server_time(self.connection)

    def derived_problems(self) -> list[str]:
        problems = []
        if self.checkpoint_format is None:
            problems.append(f"the checkpoint of {self.where} is damaged")
        query = "SELECT key, revision FROM loopx_archive WHERE goal_id = %s AND revision <= %s"
        if set(self.connection.execute(query, [self.goal_id, self.revision])) != set(self._archivings()):
            problems.append(f"the index of {self.where} does not match its journal")
        return problems

    def _archiving_revision(self, key: str) -> int | None:
        if not self.needs_rebuild:
            wanted = {"goal": self.goal_id, "key": key, "bucket": _bucket(key), "revision": self.revision}
            [(revision, bucket_sum)] = self.connection.execute(LOOK_UP, wanted)
            if bucket_sum == self._bucket_sums[_bucket(key)]:
                return None if revision is None else int(revision)
        if self._journal_index is None:
            self._journal_index = dict(self._archivings())
        return self._journal_index.get(key)

    def _archivings(self) -> Iterator[tuple[str, int]]:
        """Each archived key with its revision, oldest first, from the journal."""
        return ((key, commit["rev"]) for commit in self.commits() for key in codec.archive_keys(commit))

    def _is_in_journal(self) -> bool:
        """Whether the journal still holds every line from the checkpoint to this revision."""
        first, last = self.checkpoint_revision, self.revision
        tail = {"goal": self.goal_id, "first": first, "last": last, "seal": self.seal.encode()}
        [(lines, has_seal)] = self.connection.execute(TAIL, tail)
        return bool(has_seal and lines == last - first + 1)

    def _lines(self, revisions: range) -> Iterator[tuple[Commit, bytes]]:
        query = "SELECT revision, line FROM loopx_journal WHERE goal_id = %s AND revision BETWEEN %s AND %s"
        for start in range(0, len(revisions), PAGE):
            page = revisions[start : start + PAGE]
            lines: dict[int, bytes] = dict(
                self.connection.execute(query, [self.goal_id, min(page), max(page)], binary=True)
            )
            for revision in page:
                if revision not in lines:
                    raise codec.damaged(self.where, f"revision {revision} is missing")
                yield codec.read_commit(lines[revision], revision, self.where), lines[revision]
