"""The JSON file store: a marker file, and a directory with a lock for each goal."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress

from loopx import json_bytes
from loopx.errors import LoopxError
from loopx.store import codec, protocol
from loopx.store.journal import CHECKPOINT, JOURNAL, LOCK, FileLedger
from loopx.system import disk

MARKER = "loopx-state.json"
# All that `create` puts in a new state directory before its first goal.
FIRST_NAMES = {
    "goals",
    "worktrees",
    *(name + end for name in (".gitignore", MARKER) for end in ("", disk.TEMPORARY)),
}
POLL_SECONDS, LOCK_POLL_SECONDS = 0.1, 0.002
KEPT_LEDGERS = 64

# Ledgers that nobody is using, so that a long-lived process reads only what is new. One is taken out
# while in use: threads never share it, and a failed command's half-made changes go with it.
_idle: dict[str, FileLedger] = {}


def holds_state(directory: str) -> bool:
    """Whether this is loopx's own directory, even with its marker lost."""
    store = FileStore(directory)
    return os.path.exists(store.marker) or any(
        os.path.exists(os.path.join(store.goals, name, file))
        for name in _names(store.goals)
        for file in (CHECKPOINT, JOURNAL)
    )


def foreign(directory: str) -> LoopxError:
    return LoopxError(
        "foreign_state",
        f"{directory} belongs to another program, perhaps the original LoopX",
        "Rename it, or keep this state elsewhere with --global or --state-dir.",
    )


def require_not_foreign(directory: str) -> None:
    if _names(FileStore(directory).goals) and not holds_state(directory):
        raise foreign(directory)


def _marker_line(version: int) -> bytes:
    return codec.seal({"format": version})


def _names(directory: str) -> list[str]:
    try:
        return sorted(
            entry.name for entry in os.scandir(directory) if entry.is_dir() and entry.name[0] != "."
        )
    except (FileNotFoundError, NotADirectoryError):
        return []


@contextmanager
def _locked(path: str, goal_id: str) -> Iterator[None]:
    """The kernel's own lock, which goes with a killed holder. Its file is never removed."""
    # Not `FileLock`, which has a timeout of its own but takes 25 times as long, three times in each turn.
    from filelock import lock_descriptor, unlock_descriptor

    deadline = time.monotonic() + protocol.lock_wait()
    with disk.typed_errors(path), open(path, "ab", buffering=0, opener=disk.private) as file:
        while not lock_descriptor(file.fileno(), blocking=False):
            if time.monotonic() > deadline:
                raise protocol.busy(goal_id)
            time.sleep(LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            unlock_descriptor(file.fileno())


class FileStore:
    def __init__(self, directory: str) -> None:
        self.location = directory
        self.marker = os.path.join(directory, MARKER)
        self.goals = os.path.join(directory, "goals")
        self._store_lock = os.path.join(self.goals, ".lock")  # no goal id starts with a dot
        self._ignore_file = os.path.join(directory, ".gitignore")
        self._inner_repository = os.path.join(self.goals, ".git")  # see git_clean.py

    def clock(self) -> float:
        return time.time()

    def goal_ids(self) -> list[str]:
        with disk.typed_errors(self.location):
            self._require_format()
            return _names(self.goals)

    def create(self, goal_id: str, commits: Iterable[Mapping[str, object]]) -> bool:
        with disk.typed_errors(self.location):
            require_not_foreign(self.location)
            if holds_state(self.location):
                self._prepare_to_write()
            os.makedirs(self.location, 0o700, exist_ok=True)
            os.makedirs(self.goals, 0o700, exist_ok=True)
            with _locked(self._store_lock, goal_id):
                if not holds_state(self.location):
                    self._initialise()
                self._protect()
                if os.path.exists(target := os.path.join(self.goals, goal_id)):
                    return False
                with disk.new_directory(target) as staging:
                    lines = (codec.seal(codec.as_commit(fields)) for fields in commits)
                    disk.replace(os.path.join(staging, JOURNAL), lines)
                    _latest(staging).checkpoint()
        return True

    @contextmanager
    def open(self, goal_id: str, *, write: bool) -> Iterator[FileLedger]:
        with disk.typed_errors(self.location):
            if write:
                self._prepare_to_write()
            else:
                self._require_format()
            directory = self._directory(goal_id)
            with _locked(os.path.join(directory, LOCK), goal_id) if write else nullcontext():
                ledger = _latest(directory)
                if write and ledger.checkpoint_format != codec.FORMAT:
                    # An older loopx may have read the marker before the migration, and now wait for this
                    # lock. It reads the checkpoint next, so that must refuse it before any new line exists.
                    ledger.checkpoint()
                try:
                    yield ledger
                finally:
                    if not ledger.has_draft:
                        if len(_idle) >= KEPT_LEDGERS:
                            _idle.clear()
                        _idle[directory] = ledger

    def wait(self, goal_id: str, revision: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            with self.open(goal_id, write=False) as ledger:
                if ledger.revision != revision:
                    return True
            if (left := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(left, POLL_SECONDS))

    def restore_marker(self) -> list[str]:
        with disk.typed_errors(self.location):
            if self._stored_format():
                return []
            version = self._format_of_goals()
            os.makedirs(self.goals, 0o700, exist_ok=True)
            with _locked(self._store_lock, "creation"):
                disk.replace(backup := self._backup_path(MARKER), [self._marker_bytes()])
                disk.replace(self.marker, [_marker_line(version)])
        return [f"wrote {self.marker} again", f"kept a backup in {backup}"]

    def rebuild(self, goal_id: str, *, accept_loss: bool) -> list[str]:
        from loopx.store import repair

        with disk.typed_errors(self.location):
            self._prepare_to_write()
            directory = self._directory(goal_id)
            with _locked(os.path.join(directory, LOCK), goal_id):
                return repair.rebuild(directory, self._backup_path(goal_id), accept_loss=accept_loss)

    def protect(self) -> None:
        with disk.typed_errors(self.location):
            self._require_format()
            if self._is_projects_own():
                with _locked(self._store_lock, "creation"):
                    self._protect()

    def _protect(self) -> None:
        if not self._is_projects_own():
            return
        from loopx.store import git_clean

        if self._was_cleaned():
            disk.replace(self.marker, [_marker_line(self._format_of_goals())])
            disk.replace(self._ignore_file, [b"*\n"])
        git_clean.protect(self.location, is_new=not _names(self.goals))

    def _is_projects_own(self) -> bool:
        """Whether this is a `.loopx` that loopx made and hid from git, rather than a folder of the user's."""
        if os.path.basename(self.location) != ".loopx" or os.path.islink(self.location):
            return False
        return os.path.exists(self._ignore_file) or os.path.exists(self._inner_repository)

    def _was_cleaned(self) -> bool:
        """Whether git has removed all but `goals`, in a project that became a repository after `init`."""
        is_outside_gone = not (os.path.exists(self.marker) or os.path.exists(self._ignore_file))
        return is_outside_gone and os.path.exists(self._inner_repository)

    def _format_of_goals(self) -> int:
        return protocol.format_of(FileLedger(os.path.join(self.goals, name)) for name in _names(self.goals))

    def _initialise(self) -> None:
        # A directory that was in use for something else keeps its mode, and is not hidden from git.
        if set(os.listdir(self.location)) <= FIRST_NAMES - {".gitignore"}:
            os.chmod(self.location, 0o700)
            disk.replace(self._ignore_file, [b"*\n"])
        disk.replace(self.marker, [_marker_line(codec.FORMAT)])
        disk.sync_directory(os.path.dirname(os.path.abspath(self.location)))

    def _prepare_to_write(self) -> None:
        if self._require_format() != codec.FORMAT:
            self._migrate()
        project_head = os.path.join(os.path.dirname(self.location), ".git", "HEAD")
        if os.path.exists(self._inner_repository) and (os.path.exists(project_head) or self._was_cleaned()):
            self.protect()  # the project has become a repository

    def _migrate(self) -> None:
        """Keep a copy of the state, then raise its format. Old lines stay, and are upgraded when read."""
        os.makedirs(self.goals, 0o700, exist_ok=True)
        with _locked(self._store_lock, "migration"):
            old_format = self._require_format()
            if old_format == codec.FORMAT:
                return  # another process was first
            with disk.new_directory(self._backup_path(f"format-{old_format}")) as staging:
                copy = FileStore(staging)
                os.mkdir(copy.goals, 0o700)
                for name in _names(self.goals):
                    directory = self._directory(name)
                    with _locked(os.path.join(directory, LOCK), name):
                        disk.copy_directory(directory, os.path.join(copy.goals, name), leave_out=[LOCK])
                disk.replace(copy.marker, [_marker_line(old_format)])
            disk.sync_directory(self.location)
            self._protect()
            disk.replace(self.marker, [_marker_line(codec.FORMAT)])

    def _backup_path(self, name: str) -> str:
        os.makedirs(backups := os.path.join(self.location, "backups"), 0o700, exist_ok=True)
        return os.path.join(backups, f"{time.time_ns()}-{name}")

    def _directory(self, goal_id: str) -> str:
        directory = os.path.join(self.goals, goal_id)
        if not os.path.isdir(directory):
            raise protocol.no_such_goal(goal_id, self)
        return directory

    def _require_format(self) -> int:
        version = self._stored_format()
        if version is None:
            raise codec.damaged(self.marker, "it is missing or unreadable")
        return version

    def _stored_format(self) -> int | None:
        """None if the marker is damaged. Raises where there is no state, or a newer one."""
        if self._marker_bytes() == _marker_line(codec.FORMAT):
            return codec.FORMAT
        if not holds_state(self.location):
            raise LoopxError(
                "no_state",
                f"there is no loopx state here (last looked in {self.location})",
                "Run `loopx init --objective TEXT` in your project, or pass --state-dir.",
            )
        if self._was_cleaned():
            return self._format_of_goals()
        line, found = self._marker_bytes(), None  # read again: `init` may have written it just now
        with suppress(ValueError, LookupError, TypeError):
            found = json_bytes.loads(line)["format"]
        if not isinstance(found, int) or found < 1:
            return None
        # The checksum of another format's marker shows that the number is damaged, and not newer.
        others = (_marker_line(version) for version in range(1, codec.FORMAT + 1) if version != found)
        if any(other[-codec.SEAL_BYTES :] in line for other in others):
            return None
        return codec.require_format(found, self.marker)

    def _marker_bytes(self) -> bytes:
        with suppress(FileNotFoundError, NotADirectoryError), open(self.marker, "rb") as file:
            return file.read()
        return b""


def _latest(directory: str) -> FileLedger:
    ledger = _idle.pop(directory, None)
    if ledger is None or not ledger.is_reusable():
        ledger = FileLedger(directory)
    try:
        ledger.catch_up()
    except LoopxError:
        # A reader can meet a writer taking back an unfinished line. Real damage fails twice.
        ledger = FileLedger(directory)
        ledger.catch_up()
    return ledger
