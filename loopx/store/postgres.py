"""The PostgreSQL store: the same sealed lines and checkpoints, as rows. A goal's row is its lock."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict

from loopx.errors import LoopxError
from loopx.store import codec, protocol
from loopx.store import postgres_schema as schema
from loopx.store.postgres_errors import REFUSALS, refused, typed_errors
from loopx.store.postgres_ledger import PAGE, PostgresLedger, server_time
from loopx.store.postgres_schema import Connection, value_of

CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5,
    "application_name": "loopx",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
HEAD = "SELECT revision, seal, checkpoint_revision FROM loopx_goals WHERE goal_id = %s"
# The timeout frees a goal whose holder is frozen or cut off. An acknowledged commit is always on disk.
SESSION = """
SELECT to_regclass('loopx_format');
SET idle_in_transaction_session_timeout = '60s';
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""

# By process id and URL: a forked child must not talk over its parent's connections.
_idle_connections: dict[tuple[int, str], list[Connection]] = {}
_idle_ledgers: dict[tuple[str, str], PostgresLedger] = {}


class Head(NamedTuple):
    """Where a goal's journal ends."""

    revision: int
    seal: str
    checkpoint_revision: int


class PostgresStore:
    location = "the PostgreSQL store"

    def __init__(self, url: str) -> None:
        self._url = url

    def clock(self) -> float:
        with self._connection() as connection:
            return server_time(connection)

    def goal_ids(self) -> list[str]:
        with self._connection() as connection:
            return sorted(name for (name,) in connection.execute("SELECT goal_id FROM loopx_goals"))

    def create(self, goal_id: str, commits: Iterable[Mapping[str, object]]) -> bool:
        with self._connection(goal_id, write=True) as connection:
            claim = "INSERT INTO loopx_goals VALUES (%s, 0, '', 0, '') ON CONFLICT DO NOTHING"
            if not connection.execute(claim, [goal_id]).rowcount:
                return False
            ledger = PostgresLedger(connection, goal_id)
            with connection.pipeline():
                for fields in commits:
                    ledger.insert(codec.as_commit(fields), own=False)
            ledger.checkpoint()
            connection.execute("COMMIT")
        return True

    @contextmanager
    def open(self, goal_id: str, *, write: bool) -> Iterator[PostgresLedger]:
        ledger = _idle_ledgers.pop((self._url, goal_id), None)
        with self._connection(goal_id, write=write) as connection:
            if ledger and not ledger.resume(connection):  # before the lock, which others are waiting for
                ledger = None
            head = self._head(connection, goal_id, lock=write)
            if ledger and 0 <= head.revision - ledger.revision < PAGE:
                ledger.catch_up(head.revision, head.seal)
                if head.checkpoint_revision != ledger.checkpoint_revision:
                    ledger.tail_bytes, ledger.checkpoint_revision = 0, head.checkpoint_revision
            else:
                ledger = PostgresLedger(connection, goal_id)
                ledger.read_latest()
            try:
                yield ledger
            finally:
                if not (ledger.has_draft or ledger.needs_rebuild):
                    _idle_ledgers[self._url, goal_id] = ledger

    def wait(self, goal_id: str, revision: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        with self._connection(goal_id) as connection:
            connection.execute("LISTEN loopx")
            try:
                while self._head(connection, goal_id, lock=False).revision == revision:
                    if (left := deadline - time.monotonic()) <= 0:
                        return False
                    list(connection.notifies(timeout=left, stop_after=1))
            finally:
                connection.execute("UNLISTEN loopx")
        return True

    def protect(self) -> None:
        """Nothing of a database lies in the project."""

    def restore_marker(self) -> list[str]:
        with typed_errors(""), self._connect() as connection:
            if schema.stored_format(connection) is not None:
                return []
            schema.restore_format(connection, self.location)
        return ["wrote the format version into loopx_format again"]

    def rebuild(self, goal_id: str, *, accept_loss: bool) -> list[str]:
        if accept_loss:
            raise LoopxError(
                "unsupported", "--accept-loss is for files only", "Restore the database from its own backup."
            )
        with self._connection(goal_id, write=True) as connection:
            head = self._head(connection, goal_id, lock=True)
            ledger = PostgresLedger(connection, goal_id)
            ledger.catch_up(head.revision, head.seal)
            ledger.rebuild()
            connection.execute("COMMIT")
        _idle_ledgers.pop((self._url, goal_id), None)
        return [
            f"rebuilt the checkpoint and index at revision {ledger.revision}",
            "kept a backup in loopx_goals.checkpoint_backup",
        ]

    def _head(self, connection: Connection, goal_id: str, *, lock: bool) -> Head:
        row = connection.execute(f"{HEAD} FOR UPDATE" if lock else HEAD, [goal_id]).fetchone()
        if row is None:
            raise protocol.no_such_goal(goal_id, self)
        return Head(*row)

    @contextmanager
    def _connection(self, goal_id: str = "", *, write: bool = False) -> Iterator[Connection]:
        """A connection for one use. A writer's is in a transaction, rolled back unless it commits."""
        idle = _idle_connections.setdefault((os.getpid(), self._url), [])
        with typed_errors(goal_id):
            try:
                connection = idle.pop()
                found = schema.stored_format(connection, begin=write)
            except (IndexError, psycopg.Error):  # none idle, or the server has restarted since
                connection = self._connect()
                found = schema.stored_format(connection, begin=write)
            try:
                if codec.require_format(found, self.location) != codec.FORMAT and write:
                    connection.rollback()
                    schema.migrate(connection, self.location)
                    codec.require_format(schema.stored_format(connection, begin=True), self.location)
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
            settings["client_encoding"] = "UTF8"  # or else a SQL_ASCII database gives bytes for text
            connection = psycopg.connect(autocommit=True, **settings)
        except (psycopg.ProgrammingError, ValueError):
            raise LoopxError(
                "usage",
                "LOOPX_STORE is not a valid PostgreSQL URL",
                "Write postgresql://user:password@host:port/database, and percent-encode special characters.",
            ) from None
        except psycopg.OperationalError as error:
            if cause := next((text for mark, text in REFUSALS.items() if mark in str(error)), None):
                raise refused(cause) from None
            raise
        if value_of(connection.execute(SESSION)) is None:
            schema.create(connection)
        return connection
