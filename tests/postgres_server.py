"""A real PostgreSQL server of our own, on loopback, in a temporary folder. Scripts can import it too."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

INSTALLATIONS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


def server_programs():
    """The folder that holds `initdb` and `postgres`, or None. Distributions keep it off the PATH."""
    on_path = [Path(found).resolve().parent for found in [shutil.which("initdb")] if found]
    installed = [folder for pattern in INSTALLATIONS for folder in sorted(Path("/").glob(pattern))[::-1]]
    return next((folder for folder in on_path + installed if (folder / "postgres").exists()), None)


def why_unavailable():
    """Why no server can be started here, or None."""
    if server_programs() is None:
        return "PostgreSQL's server programs (initdb, postgres) are not installed"
    return None if find_spec("psycopg") else "psycopg is not installed (extra `postgres`)"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class PostgresServer:
    """`with PostgresServer() as server: url = server.new_database()`. Commits are durable, as by default."""

    def __init__(self):
        self.password = f"pw{secrets.token_hex(8)}"
        self.port = free_port()
        self._process = None
        self._account = {}
        if os.geteuid() == 0:  # the server refuses to run as root
            import pwd

            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="loopx-postgres-"))
        try:
            (self.folder / "password").write_text(self.password)
            if self._account:
                for path in (self.folder, self.folder / "password"):
                    os.chown(path, self._account["user"], self._account["group"])
            options = "-D data -U loopx -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
            if self._launch("initdb", options).wait():
                raise RuntimeError(self.log)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
        shutil.rmtree(self.folder)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def url(self, database="postgres"):
        return f"postgresql://loopx:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"test_{secrets.token_hex(6)}"
        sql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        """Start the server, on the same port and data as before, and wait until it answers."""
        import psycopg

        options = (
            f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories= "
            "-c max_connections=200 -c dynamic_shared_memory_type=mmap"
        )
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            # After a kill, a start fails until the last old backend has gone.
            if self._process is None or self._process.poll() is not None:
                self._process = self._launch("postgres", options)
            with suppress(psycopg.OperationalError):
                sql(self.url(), "SELECT 1")
                return
            time.sleep(0.05)
        raise RuntimeError(self.log)

    def kill(self):
        """kill -9 the server and its backends, so that the next start is a crash recovery."""
        postmaster = self._process.pid
        os.kill(postmaster, signal.SIGSTOP)  # no new backends while they are listed
        for child in _children(postmaster):
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._process = None

    def restart(self):
        self.kill()
        self.start()

    def _launch(self, program, options):
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [server_programs() / program, *options.split()],
                cwd=self.folder,
                env={"PATH": os.defpath, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._account,
            )


def _children(parent):
    if not Path("/proc/self/stat").exists():
        return map(int, subprocess.run(["pgrep", "-P", str(parent)], capture_output=True).stdout.split())
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(path.read_bytes().rpartition(b")")[2].split()[1]) == parent:
                found.append(int(path.parent.name))
    return found


def sql(url, statement, parameters=None):
    """The rows of one statement, run and committed on a connection of its own."""
    import psycopg

    with psycopg.connect(url, autocommit=True, connect_timeout=30) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []
