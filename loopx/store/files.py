"""The JSON file store: a marker file, and a directory with a lock for each goal."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

import orjson

from loopx.errors import LoopxError
from loopx.store import codec, disk, protocol
from loopx.store.codec import Commit
from loopx.store.journal import CHECKPOINT, JOURNAL, FileLedger

MARKER = "loopx-state.json"
POLL_SECONDS = 0.1
KEPT_LEDGERS = 64

# Ledgers that nobody is using, so that a long-lived process reads only what is new. One is taken out
# while in use: threads never share it, and a failed command's half-made changes go with it.
_idle: dict[str, FileLedger] = {}


def holds_state(directory: str) -> bool:
    """Whether this is loopx's own directory, even with its marker lost."""
    store = FileStore(directory)
    return os.path.exists(store.marker) or any(
        os.path.exists(os.path.join(store.goals, name, CHECKPOINT)) for name in _names(store.goals)
    )


def _names(directory: str) -> list[str]:
    try:
        return sorted(
            entry.name for entry in os.scandir(directory) if entry.is_dir() and entry.name[0] != "."
        )
    except (FileNotFoundError, NotADirectoryError):
        return []


@contextmanager
def _locked(directory: str, goal_id: str) -> Iterator[None]:
    import filelock

    # Never a soft lock, which a killed holder would leave behind; and the file is never removed.
    lock = filelock.FileLock(
        os.path.join(directory, "lock"), poll_interval=0.002, fallback_to_soft=False, preserve_lock_file=True
    )
    try:
        lock.acquire(protocol.lock_wait())
    except filelock.Timeout:
        raise protocol.busy(goal_id) from None
    try:
        yield
    finally:
        lock.release()


class FileStore:
    def __init__(self, directory: str) -> None:
        self.location = directory
        self.marker = os.path.join(directory, MARKER)
        self.goals = os.path.join(directory, "goals")

    def clock(self) -> float:
        return time.time()

    def goal_ids(self) -> list[str]:
        with disk.typed_errors(self.location):
            self._require_format()
            return _names(self.goals)

    def create(self, goal_id: str, commits: Iterable[Commit]) -> bool:
        import shutil

        with disk.typed_errors(self.location):
            if holds_state(self.location):
                self._require_format()
            os.makedirs(self.location, 0o700, exist_ok=True)
            if not os.listdir(self.location):
                os.chmod(self.location, 0o700)
                with open(os.path.join(self.location, ".gitignore"), "wb") as file:
                    file.write(b"*\n")
            os.makedirs(self.goals, 0o700, exist_ok=True)
            with _locked(self.goals, goal_id):
                if not holds_state(self.location):
                    self._write_marker()
                if os.path.exists(target := os.path.join(self.goals, goal_id)):
                    return False
                staging = os.path.join(self.goals, ".new")
                shutil.rmtree(staging, ignore_errors=True)
                try:
                    os.mkdir(staging, 0o700)
                    disk.replace(os.path.join(staging, JOURNAL), map(codec.seal, commits))
                    _refold(staging).checkpoint()
                    disk.sync_directory(staging)
                    os.rename(staging, target)
                finally:
                    shutil.rmtree(staging, ignore_errors=True)
                disk.sync_directory(self.goals)
        return True

    @contextmanager
    def open(self, goal_id: str, *, write: bool) -> Iterator[FileLedger]:
        with disk.typed_errors(self.location):
            self._require_format()
            directory = self._directory(goal_id)
            with _locked(directory, goal_id) if write else nullcontext():
                ledger = _latest(directory)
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

    def rebuild(self, goal_id: str, *, accept_loss: bool) -> list[str]:
        import shutil

        with disk.typed_errors(self.location), _locked(directory := self._directory(goal_id), goal_id):
            done = []
            try:
                self._require_format()
            except LoopxError as error:
                if error.code != "state_damaged":
                    raise
                done.append(f"wrote {self.marker} again")
            known, ledger, lost = FileLedger(directory), FileLedger(directory, use_checkpoint=False), False
            promised = known.revision
            try:
                ledger.catch_up()
                known.catch_up()
            except LoopxError as error:
                if not (accept_loss and error.code == "state_damaged" and ledger.revision):
                    raise
                lost = True
            backup = os.path.join(self.location, "backups", f"{goal_id}-{time.time_ns()}")
            shutil.copytree(directory, backup, ignore=shutil.ignore_patterns("lock", *[JOURNAL] * (not lost)))
            if done:
                self._write_marker()
            if lost:
                with open(ledger.path, "r+b") as file:
                    last = max(promised, sum(1 for _ in file))
                    file.truncate(ledger.offset)
                done.append(f"dropped revisions {ledger.revision + 1} to {last}, from the damage on")
            ledger.checkpoint()
        return [
            *done,
            f"rebuilt the checkpoint and index at revision {ledger.revision}",
            f"kept a backup in {backup}",
        ]

    def _directory(self, goal_id: str) -> str:
        directory = os.path.join(self.goals, goal_id)
        if not os.path.isdir(directory):
            raise protocol.no_such_goal(goal_id, self)
        return directory

    def _require_format(self) -> None:
        try:
            with open(self.marker, "rb") as file:
                marker = orjson.loads(file.read())
        except (FileNotFoundError, NotADirectoryError, orjson.JSONDecodeError):
            if holds_state(self.location):
                raise codec.damaged(self.marker, "it is missing or unreadable") from None
            raise LoopxError(
                "no_state",
                f"there is no loopx state here (last looked in {self.location})",
                "Run `loopx init --objective TEXT` in your project, or pass --state-dir.",
            ) from None
        codec.require_format(marker.get("format") if isinstance(marker, dict) else None, self.marker)

    def _write_marker(self) -> None:
        disk.replace(self.marker, [orjson.dumps({"format": codec.FORMAT}) + b"\n"])
        disk.sync_directory(self.location)


def _refold(directory: str) -> FileLedger:
    ledger = FileLedger(directory, use_checkpoint=False)
    ledger.catch_up()
    return ledger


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
