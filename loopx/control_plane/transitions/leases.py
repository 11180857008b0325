"""Who holds what. Turns and `task-lease` use the same leases."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Lease
from loopx.control_plane.model.state import State
from loopx.errors import usage

DEFAULT_TTL = "45m"


def _parts(scope: str) -> list[str]:
    # Folded, because `Src` and `src` are one folder on macOS and Windows.
    return [part for part in scope.casefold().replace("\\", "/").split("/") if part not in ("", ".")]


def write_scope(scope: str) -> None:
    values.label(scope)
    if scope.startswith(("/", "\\")) or ".." in _parts(scope):
        raise usage(
            f"the write scope {scope!r} leaves the project", "Give a path such as src/parser or docs/*.md."
        )


def _overlap(one: str, other: str) -> bool:
    """Whether some path could lie in both. A scope covers all below it; in doubt they overlap."""
    for a, b in zip(_parts(one), _parts(other), strict=False):
        if "**" in a or "**" in b:
            return True
        both_patterns = all(any(mark in part for mark in "*?[") for part in (a, b))
        if not (a == b or both_patterns or fnmatchcase(a, b) or fnmatchcase(b, a)):
            return False
    return True


def in_the_way(state: State, subject: str, scopes: Sequence[str]) -> list[Lease]:
    """The leases, expired or not, on this subject or over any of these scopes."""
    if not scopes:
        lease = state.leases.get(subject)
        return [lease] if lease else []
    return [
        lease
        for lease in state.leases.values()
        if lease.subject == subject or any(_overlap(a, b) for a in scopes for b in lease.write_scopes)
    ]


def grant(state: State, lease: Lease) -> Lease:
    """Store a lease under a version above every earlier one in the goal."""
    lease = state.leases[lease.subject] = lease._replace(version=state.add("lease_version"))
    return lease
