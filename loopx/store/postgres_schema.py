"""The tables of the PostgreSQL store: creating them, and migrating them from an earlier format."""

import time
from typing import Any

import psycopg

from loopx.errors import LoopxError
from loopx.store import codec, protocol
from loopx.store.snapshot import Snapshot

Connection = psycopg.Connection[tuple[Any, ...]]
TABLES = ("loopx_format", "loopx_goals", "loopx_journal", "loopx_archive")
# This also brings the tables of an earlier format up to date.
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
ALTER TABLE loopx_archive ADD COLUMN IF NOT EXISTS bucket smallint;
CREATE INDEX IF NOT EXISTS loopx_archive_bucket ON loopx_archive (goal_id, bucket, revision);
INSERT INTO loopx_format SELECT {codec.FORMAT} WHERE NOT EXISTS (SELECT FROM loopx_format);
"""


def value_of(cursor: psycopg.Cursor[tuple[Any, ...]]) -> Any:
    """The answer to a query for one value."""
    [(value,)] = cursor.fetchall()
    return value


def _lock_timeout() -> str:
    milliseconds = max(1, int(protocol.lock_wait() * 1000))  # 0 would mean for ever
    return f"SET LOCAL lock_timeout = {min(milliseconds, 2**31 - 1)};"


def stored_format(connection: Connection, *, begin: bool = False) -> object:
    """With `begin`, a transaction starts too. It includes this read, so no migration overlaps it."""
    query = "SELECT max(format) FROM loopx_format"
    return value_of(connection.execute(f"{query}; BEGIN; {_lock_timeout()}" if begin else query))


def create(connection: Connection) -> None:
    with connection.transaction():
        connection.execute(_lock_timeout() + SCHEMA)


def restore_format(connection: Connection, where: str) -> None:
    snapshots = []
    for (checkpoint,) in connection.execute("SELECT checkpoint FROM loopx_goals"):
        snapshots.append(snapshot := Snapshot())
        snapshot.load(checkpoint, where)
    connection.execute("INSERT INTO loopx_format VALUES (%s)", [protocol.format_of(snapshots)])


def migrate(connection: Connection, where: str) -> None:
    """Keep a copy of the tables, then raise the format. Old lines stay, and are upgraded when read."""
    with connection.transaction():
        # Every writer, of any release, reads this table in its transaction. So those that saw the old
        # format finish first, and the others see the new one.
        connection.execute(_lock_timeout() + "LOCK TABLE loopx_format")
        old_format = codec.require_format(stored_format(connection), where)
        if old_format == codec.FORMAT:
            return  # another process was first
        try:
            _copy_tables(connection, f"loopx_format_{old_format}_{time.time_ns()}")
            connection.execute(SCHEMA)
        except psycopg.errors.InsufficientPrivilege:
            raise LoopxError(
                "storage_error",
                f"this role may not migrate {where} from format {old_format}",
                "Run one command that writes as a role that owns the tables and has CREATE on the database.",
            ) from None
        connection.execute("UPDATE loopx_format SET format = %s", [codec.FORMAT])


def _copy_tables(connection: Connection, schema: str) -> None:
    connection.execute(f"CREATE SCHEMA {schema}")
    for table in TABLES:
        connection.execute(f"CREATE TABLE {schema}.{table} (LIKE {table} INCLUDING ALL)")
        connection.execute(f"INSERT INTO {schema}.{table} SELECT * FROM {table}")
