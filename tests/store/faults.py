"""Faults put under the product: into its `os` calls, and into what it sends to PostgreSQL."""

import errno
import os
import shutil
import signal
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest import mock

from tests.postgres_server import sql
from tests.store.harness import Child, forget
from tests.world import World

CALLS = ("write", "fsync", "replace", "rename", "remove", "mkdir", "chmod")
WRITING_WORDS = ("INSERT", "UPDATE loopx", "DELETE", "CREATE", "LOCK", "COMMIT")


@contextmanager
def at_each_write_point(world, visit):
    """Calls `visit(name)` before and after each call that changes the store, and within a write."""
    with _at_each_statement(visit) if world.env.get("LOOPX_STORE") else _at_each_call(visit):
        yield


def _around(visit, name, real):
    def call(*arguments, **options):
        visit(f"before {name}")
        result = real(*arguments, **options)
        visit(f"after {name}")
        return result

    return call


@contextmanager
def _at_each_call(visit):
    def write(descriptor, data, real=os.write):
        visit("before write")
        half = real(descriptor, data[: len(data) // 2])
        visit("within write")
        return half + real(descriptor, data[half:])

    with ExitStack() as stack:
        for name in CALLS:
            call = write if name == "write" else _around(visit, name, getattr(os, name))
            stack.enter_context(mock.patch.object(os, name, call))
        yield


@contextmanager
def _at_each_statement(visit):
    from psycopg import Cursor

    def wrap(real):
        def call(cursor, query, *arguments, **options):
            word = next((word for word in WRITING_WORDS if word in query), None)
            return (_around(visit, word, real) if word else real)(cursor, query, *arguments, **options)

        return call

    with (
        mock.patch.object(Cursor, "execute", wrap(Cursor.execute)),
        mock.patch.object(Cursor, "executemany", wrap(Cursor.executemany)),
    ):
        yield


def write_points(world, line):
    """Run a command undisturbed, and name the points that it passes."""
    points = []
    with at_each_write_point(world, points.append):
        world(line)
    return points


def killed_at(point, world, line):
    points = count()

    def visit(_):
        if next(points) == point:
            if point % 2:  # a temporary file is written through a buffer, and may end anywhere
                for path in world.project.rglob("*.loopx-new"):
                    os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    def run():
        with at_each_write_point(world, visit):
            return world.attempt(line)

    assert Child(run).result() is None
    return False


def full_from(point, world, line):
    """Returns whether the command said that it worked."""
    points = count()

    def visit(name):
        needs_space = name.startswith(("before", "within")) and not name.endswith("remove")
        if next(points) >= point and needs_space:
            if world.env.get("LOOPX_STORE"):
                from psycopg.errors import DiskFull

                raise DiskFull
            raise OSError(errno.ENOSPC, "No space left on device")

    with at_each_write_point(world, visit):
        reply = world.attempt(line)
    if not reply["ok"]:
        assert reply.code == "storage_error", reply
        assert "No space" in reply["error"]["message"] or "DiskFull" in reply["error"]["message"]
    assert not list(world.project.rglob("*.loopx-new"))
    return reply["ok"]


def copy_of(project, target):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(project, target)
    forget()
    return World(target)


def rewinder(world):
    """A function that gives a world with the state as it is now, each time that it is called."""
    url = world.env.get("LOOPX_STORE")
    if not url:
        return lambda: copy_of(world.project, world.project.with_name("scratch"))
    tables = [name for (name,) in sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
    sql(url, "CREATE SCHEMA saved;" + "".join(f"CREATE TABLE saved.{one} AS TABLE {one};" for one in tables))

    def rewind():
        sql(url, "".join(f"DELETE FROM {one}; INSERT INTO {one} TABLE saved.{one};" for one in tables))
        forget()
        return world

    return rewind
