"""The PostgreSQL store: the same sealed lines and checkpoints, as rows. A goal's row is its lock."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from loopx.errors import LoopxError
from loopx.store import codec, protocol
from loopx.store.codec import Commit

Connection = psycopg.Connection[tuple[Any, ...]]
PAGE = 200
CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5,
    "application_name": "loopx",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# Lines are bytea: text and jsonb would refuse NUL, and jsonb would reorder what the checksum covers.
SCHEMA = f"""
SELECT pg_advisory_xact_lock(hashtext('loopx schema'));
CREATE TABLE IF NOT EXISTS loopx_format (format integer NOT NULL);
CREATE TABLE IF NOT EXISTS loopx_goals (
    goal_id text PRIMARY KEY, revision bigint NOT NULL, seal text NOT NULL,
    checkpoint_revision bigint NOT NULL, checkpoint bytea NOT NULL, checkpoint_backup bytea);
CREATE TABLE IF NOT EXISTS loopx_journal (
    goal_id text, revision bigint, line bytea NOT NULL, PRIMARY KEY (goal_id, revision));
CREATE TABLE IF NOT EXISTS loopx_archive (
    goal_id text, key text, revision bigint, PRIMARY KEY (goal_id, key, revision));
INSERT INTO loopx_format SELECT {codec.FORMAT} WHERE NOT EXISTS (SELECT FROM loopx_format);
"""
INSERT = """
WITH line AS (INSERT INTO loopx_journal VALUES (%(goal)s, %(revision)s, %(line)s)),
     keys AS (INSERT INTO loopx_archive SELECT %(goal)s, unnest(%(keys)s::text[]), %(revision)s)
UPDATE loopx_goals SET revision = %(revision)s, seal = %(seal)s WHERE goal_id = %(goal)s
RETURNING pg_notify('loopx', goal_id)
"""
# The last column ties a ledger that this process remembers to the journal, which a restore may have replaced.
HEAD = f"""
SELECT revision, seal, checkpoint_revision, CASE WHEN revision = %(known)s THEN seal::bytea ELSE (
    SELECT substring(line FROM length(line) - {codec.SEAL_BYTES - 1}) FROM loopx_journal
    WHERE goal_id = %(goal)s AND revision = %(known)s) END
FROM loopx_goals WHERE goal_id = %(goal)s
"""
# The timeout frees a goal whose holder is frozen or cut off. An acknowledged commit is always on disk.
SESSION = """
SELECT to_regclass('loopx_format');
SET idle_in_transaction_session_timeout = '60s';
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
# The client library quotes the URL in its messages, so none is passed on: only which of these it was.
REFUSALS = {
    "password": "the server refused the user or password",
    "does not exist": "the database, the role or a certificate file does not exist",
    "pg_hba.conf": "the server does not admit this host",
    "permission denied for": "the role may not use this database",
    "does not support SSL": "the server does not offer TLS",
    "certificate": "a TLS certificate was refused",
    "value": "a setting in the URL has an invalid value",
}

# By process id and URL: a forked child must not talk over its parent's connections.
_idle_connections: dict[tuple[int, str], list[Connection]] = {}
_idle_ledgers: dict[tuple[str, str], "PostgresLedger"] = {}


class PostgresLedger(protocol.Ledger):
    connection: Connection

    def __init__(self, goal_id: str) -> None:
        super().__init__()
        self.goal_id = goal_id
        self.where = f"goal {goal_id} in PostgreSQL"
        self.checkpoint_revision = 0
        self.checkpoint_is_damaged = False

    def catch_up(self, revision: int, seal: str) -> None:
        for commit, line in self._lines(range(self.revision + 1, revision + 1)):
            self.follow(commit, line)
        if self.seal != seal:
            raise codec.damaged(self.where, f"its journal does not end with revision {revision}")

    def append(self, commit: Commit) -> None:
        with _typed_errors(self.goal_id):
            self.insert(commit, own=True)
            if self.wants_checkpoint or self.checkpoint_is_damaged:
                self.checkpoint()
            self.connection.execute("COMMIT")

    def insert(self, commit: Commit, *, own: bool) -> None:
        line = codec.seal(commit)
        self.follow(commit, line, own=own)
        row = {"goal": self.goal_id, "revision": self.revision, "line": line, "seal": self.seal}
        self.connection.execute(INSERT, {**row, "keys": codec.archive_keys(commit)})

    def checkpoint(self) -> None:
        self.connection.execute(
            "UPDATE loopx_goals SET checkpoint = %s, checkpoint_revision = %s WHERE goal_id = %s",
            [self.dump(), self.revision, self.goal_id],
        )
        self.checkpoint_revision, self.checkpoint_is_damaged = self.revision, False

    def commits(self, *, newest_first: bool = False) -> Iterator[Commit]:
        revisions = range(1, self.revision + 1)
        return (commit for commit, _ in self._lines(revisions[::-1] if newest_first else revisions))

    def archiving_commit(self, key: str) -> Commit | None:
        row = self.connection.execute(
            "SELECT max(revision) FROM loopx_archive WHERE goal_id = %s AND key = %s AND revision <= %s",
            [self.goal_id, key, self.revision],
        ).fetchall()[0]
        return next(self._lines(range(row[0], row[0] + 1)))[0] if row[0] else None

    def clock(self) -> float:
        return _server_time(self.connection)

    def derived_problems(self) -> list[str]:
        problems = [f"the checkpoint of {self.where} is damaged"] * self.checkpoint_is_damaged
        query = "SELECT coalesce(sum(revision), 0) FROM loopx_archive WHERE goal_id = %s AND revision <= %s"
        indexed = self.connection.execute(query, [self.goal_id, self.revision]).fetchall()[0][0]
        if indexed != sum(commit["rev"] * len(codec.archive_keys(commit)) for commit in self.commits()):
            problems.append(f"the index of {self.where} does not match its journal")
        return problems

    def _lines(self, revisions: range) -> Iterator[tuple[Commit, bytes]]:
        query = "SELECT revision, line FROM loopx_journal WHERE goal_id = %s AND revision BETWEEN %s AND %s"
        for start in range(0, len(revisions), PAGE):
            page = revisions[start : start + PAGE]
            lines: dict[int, bytes] = dict(
                self.connection.execute(query, [self.goal_id, min(page), max(page)], binary=True)
            )
            for revision in page:
                line = lines.get(revision, b"")
                yield codec.read_commit(line, revision, self.where), line


def _server_time(connection: Connection) -> float:
    return float(connection.execute("SELECT extract(epoch FROM clock_timestamp())").fetchall()[0][0])


def _refused(cause: str) -> LoopxError:
    return LoopxError("storage_error", f"PostgreSQL: {cause}", "Check LOOPX_STORE and the server.")


@contextmanager
def _typed_errors(goal_id: str) -> Iterator[None]:
    try:
        yield
    except errors.LockNotAvailable:
        raise protocol.busy(goal_id) from None
    except psycopg.Error as error:
        state = error.sqlstate or ""
        # Classes 08, 40 and 57 (connection, rollback, shutdown) and an idle-transaction timeout pass.
        if state and not state.startswith(("08", "40", "57", "25P03", "53300")):
            raise _refused(f"the server answered {type(error).__name__} ({state})") from None
        raise LoopxError(
            "busy",
            "PostgreSQL cannot be reached, or the connection was lost",
            "Repeat the command: a turn that was committed is never charged again.",
        ) from None


class PostgresStore:
    location = "the PostgreSQL store"

    def __init__(self, url: str) -> None:
        self._url = url

    def clock(self) -> float:
        with self._connection() as connection:
            return _server_time(connection)

    def goal_ids(self) -> list[str]:
        with self._connection() as connection:
            return sorted(row[0] for row in connection.execute("SELECT goal_id FROM loopx_goals"))

    def create(self, goal_id: str, commits: Iterable[Commit]) -> bool:
        ledger = PostgresLedger(goal_id)
        with self._connection(goal_id, transaction=True) as ledger.connection:
            claim = "INSERT INTO loopx_goals VALUES (%s, 0, '', 0, '') ON CONFLICT DO NOTHING"
            if not ledger.connection.execute(claim, [goal_id]).rowcount:
                return False
            with ledger.connection.pipeline():
                for commit in commits:
                    ledger.insert(commit, own=False)
            ledger.checkpoint()
            ledger.connection.execute("COMMIT")
        return True

    @contextmanager
    def open(self, goal_id: str, *, write: bool) -> Iterator[PostgresLedger]:
        ledger = _idle_ledgers.pop((self._url, goal_id), None) or PostgresLedger(goal_id)
        with self._connection(goal_id, transaction=write) as connection:
            revision, seal, checkpoint_revision, known = self._head(
                connection, goal_id, lock=write, known=ledger.revision
            )
            if known == ledger.seal.encode() and ledger.revision <= revision < ledger.revision + PAGE:
                ledger.connection = connection
                ledger.catch_up(revision, seal)
                if checkpoint_revision != ledger.checkpoint_revision:
                    ledger.tail_bytes, ledger.checkpoint_revision = 0, checkpoint_revision
                    ledger.checkpoint_is_damaged = False
            else:
                ledger = self._load(connection, goal_id)
            try:
                yield ledger
            finally:
                if not ledger.has_draft:
                    _idle_ledgers[self._url, goal_id] = ledger

    def wait(self, goal_id: str, revision: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        with self._connection(goal_id) as connection:
            connection.execute("LISTEN loopx")
            try:
                while self._head(connection, goal_id, lock=False)[0] == revision:
                    if (left := deadline - time.monotonic()) <= 0:
                        return False
                    list(connection.notifies(timeout=left, stop_after=1))
            finally:
                connection.execute("UNLISTEN loopx")
        return True

    def restore_marker(self) -> list[str]:
        with _typed_errors(""), self._connect() as connection:
            if connection.execute("SELECT FROM loopx_format").rowcount:
                return []
            connection.execute(SCHEMA)
        return ["wrote the format version into loopx_format again"]

    def rebuild(self, goal_id: str, *, accept_loss: bool) -> list[str]:
        if accept_loss:
            raise LoopxError(
                "unsupported", "--accept-loss is for files only", "Restore the database from its own backup."
            )
        ledger = PostgresLedger(goal_id)
        with self._connection(goal_id, transaction=True) as connection:
            ledger.connection = connection
            ledger.catch_up(*self._head(connection, goal_id, lock=True)[:2])
            connection.execute("DELETE FROM loopx_archive WHERE goal_id = %s", [goal_id])
            connection.cursor().executemany(
                "INSERT INTO loopx_archive VALUES (%s, %s, %s)",
                [(goal_id, key, one["rev"]) for one in ledger.commits() for key in codec.archive_keys(one)],
            )
            connection.execute(
                "UPDATE loopx_goals SET checkpoint_backup = checkpoint WHERE goal_id = %s", [goal_id]
            )
            ledger.checkpoint()
            connection.execute("COMMIT")
        _idle_ledgers.pop((self._url, goal_id), None)
        return [
            f"rebuilt the checkpoint and index at revision {ledger.revision}",
            "kept a backup in loopx_goals.checkpoint_backup",
        ]

    def _head(self, connection: Connection, goal_id: str, *, lock: bool, known: int = 0) -> tuple[Any, ...]:
        row = connection.execute(HEAD + "FOR UPDATE" * lock, {"goal": goal_id, "known": known}).fetchone()
        if row is None:
            raise protocol.no_such_goal(goal_id, self)
        return row

    def _load(self, connection: Connection, goal_id: str) -> PostgresLedger:
        query = "SELECT revision, seal, checkpoint FROM loopx_goals WHERE goal_id = %s"
        revision, seal, checkpoint = connection.execute(query, [goal_id], binary=True).fetchall()[0]
        ledger = PostgresLedger(goal_id)
        ledger.connection = connection
        ledger.checkpoint_is_damaged = ledger.load(checkpoint, ledger.where) is None
        ledger.checkpoint_revision = ledger.revision
        ledger.catch_up(revision, seal)
        return ledger

    @contextmanager
    def _connection(self, goal_id: str = "", *, transaction: bool = False) -> Iterator[Connection]:
        """A connection for one use. A transaction that the caller does not commit is rolled back."""
        idle = _idle_connections.setdefault((os.getpid(), self._url), [])
        with _typed_errors(goal_id):
            try:
                connection = idle.pop()
                found = _start(connection, transaction)
            except (IndexError, psycopg.Error):  # none idle, or the server has restarted since
                connection = self._connect()
                found = _start(connection, transaction)
            try:
                codec.require_format(found, self.location)
                yield connection
            finally:
                if not connection.closed:
                    connection.rollback()
                    idle.append(connection)

    def _connect(self) -> Connection:
        try:
            settings = {**CONNECTION_DEFAULTS, **conninfo_to_dict(self._url)}
            if "@" in f"{settings.get('host', '')[1:]} {settings.get('port')} {settings.get('dbname')}":
                raise ValueError  # an unescaped @ or / in the password: part of it would be looked up in DNS
            connection = psycopg.connect(autocommit=True, **settings)
        except (psycopg.ProgrammingError, ValueError):
            raise LoopxError(
                "usage",
                "LOOPX_STORE is not a valid PostgreSQL URL",
                "Write postgresql://user:password@host:port/database, and percent-encode special characters.",
            ) from None
        except psycopg.OperationalError as error:
            if cause := next((text for mark, text in REFUSALS.items() if mark in str(error)), None):
                raise _refused(cause) from None
            raise
        if connection.execute(SESSION).fetchall()[0][0] is None:
            with connection.transaction():
                connection.execute(_lock_timeout() + SCHEMA)
        return connection


def _lock_timeout() -> str:
    return f"SET LOCAL lock_timeout = {min(int(protocol.lock_wait() * 1000) or 1, 2**31 - 1)};"


def _start(connection: Connection, transaction: bool) -> object:
    """The database's format version. A transaction begins in the same round trip."""
    begin = f"; BEGIN; {_lock_timeout()}" if transaction else ""
    return connection.execute("SELECT max(format) FROM loopx_format" + begin).fetchall()[0][0]
