"""Who holds what. Turns and `task-lease` use the same leases."""

from collections.abc import Iterable, Iterator, Sequence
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


def _is_pattern(part: str) -> bool:
    return "*" in part or "?" in part or "[" in part


class ScopeTree:
    """The leases by the parts of their scopes, so that finding an overlap does not try every lease.

    A scope covers all below it. In doubt, as between two patterns, scopes overlap.
    """

    def __init__(self, leases: Iterable[Lease] = ()) -> None:
        self.ending_here: list[Lease] = []
        self.here_or_below: list[Lease] = []
        self.names: dict[str, ScopeTree] = {}
        self.patterns: dict[str, ScopeTree] = {}
        for lease in leases:
            for scope in lease.write_scopes:
                self._add(_parts(scope), lease)

    def _add(self, parts: list[str], lease: Lease) -> None:
        node = self
        node.here_or_below.append(lease)
        for part in parts:
            if "**" in part:
                break
            node = (node.patterns if _is_pattern(part) else node.names).setdefault(part, ScopeTree())
            node.here_or_below.append(lease)
        node.ending_here.append(lease)

    def overlapping(self, scopes: Sequence[str]) -> Iterator[Lease]:
        for scope in scopes:
            nodes = [self]
            for part in _parts(scope):
                if "**" in part:
                    break
                below = []
                for node in nodes:
                    yield from node.ending_here
                    below += node._children_meeting(part)
                nodes = below
            for node in nodes:
                yield from node.here_or_below

    def _children_meeting(self, part: str) -> "list[ScopeTree]":
        if _is_pattern(part):
            named = [child for name, child in self.names.items() if fnmatchcase(name, part)]
            return [*named, *self.patterns.values()]
        matching = [child for pattern, child in self.patterns.items() if fnmatchcase(part, pattern)]
        return [self.names[part], *matching] if part in self.names else matching


def in_the_way(
    state: State, subject: str, scopes: Sequence[str], tree: ScopeTree | None = None
) -> Iterator[Lease]:
    """The leases, expired or not, on this subject or over any of these scopes. One may come twice."""
    if own := state.leases.get(subject):
        yield own
    if scopes:
        yield from (tree or ScopeTree(state.leases.values())).overlapping(scopes)


def grant(state: State, lease: Lease) -> Lease:
    """Store a lease under a version above every earlier one in the goal."""
    lease = state.leases[lease.subject] = lease._replace(version=state.add("lease_version"))
    return lease
