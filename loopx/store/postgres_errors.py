"""What the server and its client library raise, as loopx's errors. None of them quotes the URL."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from psycopg import errors

from loopx.errors import LoopxError
from loopx.store import protocol

# The client library's messages quote the URL. So each is only searched for these words, never shown.
REFUSALS = {
    "password": "the server refused the user or password",
    "does not exist": "the database, the role or a certificate file does not exist",
    "pg_hba.conf": "the server does not admit this host",
    "permission denied for": "the role may not use this database",
    "does not support SSL": "the server does not offer TLS",
    "certificate": "a TLS certificate was refused",
    "value": "a setting in the URL has an invalid value",
}


def refused(cause: str) -> LoopxError:
    return LoopxError("storage_error", f"PostgreSQL: {cause}", "Check LOOPX_STORE and the server.")


@contextmanager
def typed_errors(goal_id: str) -> Iterator[None]:
    try:
        yield
    except errors.LockNotAvailable:
        raise protocol.busy(goal_id) from None
    except psycopg.Error as error:
        state = error.sqlstate or ""
        # Temporary: a lost connection, a rollback, a shutdown, an idle timeout, or too many connections.
        if state and not state.startswith(("08", "40", "57", "25P03", "53300")):
            raise refused(f"the server answered {type(error).__name__} ({state})") from None
        raise LoopxError(
            "busy",
            "PostgreSQL cannot be reached, or the connection was lost",
            "Repeat the command: a turn that was committed is never charged again.",
        ) from None
