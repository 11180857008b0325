"""What a store must do. It knows commits and tables, and nothing of what they mean."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from loopx.control_plane.model import values
from loopx.errors import LoopxError
from loopx.store.codec import FORMAT, Commit
from loopx.store.snapshot import Snapshot
from loopx.system import settings

RECALLED_COMMITS = 16


class Ledger(Snapshot):
    """One goal at one committed revision."""

    def __init__(self) -> None:
        super().__init__()
        self._recalled: dict[int, Commit] = {}

    def recall(self, position: int, read: Callable[[], Commit]) -> Commit:
        """An old commit, read once for many look-ups. An import archives thousands of todos in one."""
        if position not in self._recalled:
            if len(self._recalled) >= RECALLED_COMMITS:
                # Not the oldest: a run of small commits would push out the one that is dear to read again.
                del self._recalled[min(self._recalled, key=self._records_in)]
            self._recalled[position] = read()
        return self._recalled[position]

    def _records_in(self, position: int) -> int:
        return sum(map(len, self._recalled[position].get("archive", {}).values()))

    def append(self, fields: Mapping[str, object]) -> None:
        """Make the next commit durable. At most once per opening, and only when opened to write."""
        raise NotImplementedError

    def commits(self, *, newest_first: bool = False) -> Iterator[Commit]:
        """The journal up to this revision, verified, in bounded memory."""
        raise NotImplementedError

    def clock(self) -> float:
        """The time by which all users of this store agree on leases and quota."""
        raise NotImplementedError

    def derived_problems(self) -> list[str]:
        """What is wrong with the data that could be rebuilt from the journal."""
        raise NotImplementedError


class Store(Protocol):
    location: str  # safe to print

    def goal_ids(self) -> list[str]: ...

    def clock(self) -> float: ...

    def create(self, goal_id: str, commits: Iterable[Mapping[str, object]]) -> bool:
        """Store a new goal whole, or not at all. False if the id is taken."""

    def open(self, goal_id: str, *, write: bool) -> AbstractContextManager[Ledger]:
        """A reader changes nothing. A writer migrates an old state, and has the goal to itself."""

    def wait(self, goal_id: str, revision: int, seconds: float) -> bool:
        """Whether the goal moved past `revision` within that time."""

    def protect(self) -> None:
        """Make the state survive `git clean` and `git stash` in its project. Safe to call again."""

    def restore_marker(self) -> list[str]:
        """Record the format version again if that record is damaged, and say what was done."""

    def rebuild(self, goal_id: str, *, accept_loss: bool) -> list[str]:
        """Make everything derived anew from the journal, keep a backup, and say what was done."""


def format_of(snapshots: Iterable[Snapshot]) -> int:
    """The format of a state that has lost its own record of it, going by its goals' checkpoints."""
    return max((snapshot.checkpoint_format or FORMAT for snapshot in snapshots), default=FORMAT)


def lock_wait() -> float:
    with values.about("LOOPX_LOCK_TIMEOUT"):
        return values.duration(settings.variable("LOOPX_LOCK_TIMEOUT") or "10s")


def busy(goal_id: str) -> LoopxError:
    return LoopxError(
        "busy",
        f"another process has held goal {goal_id} for over {lock_wait():g} seconds",
        "Try again. If it lasts, end the stuck process; its lock goes with it.",
    )


def no_such_goal(goal_id: str, store: Store) -> LoopxError:
    known = ", ".join(store.goal_ids()[:10])
    hint = f"Goals here: {known}." if known else "Create one with `loopx init --objective TEXT`."
    return LoopxError("goal_not_found", f"there is no goal {goal_id} in {store.location}", hint)
