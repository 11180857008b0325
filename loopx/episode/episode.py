"""One episode's memory, and the detectors that read it.

An episode is a flat mapping of small rows, and an event rewrites only a few of them. Alone it
lives in a dict; in a goal the same code writes to a journalled table, so a note costs the same
however long the episode is.
"""

from collections.abc import Iterator, Mapping, MutableMapping
from itertools import groupby
from typing import Any, Literal, Self

from loopx.episode import alarms
from loopx.episode.alarms import Call, Limits, Signal
from loopx.episode.plain import digest, key_text, plain

Since = Literal["progress", "total"]
Rows = MutableMapping[str, Any]
LABEL_LENGTH = 80
CALL, WRITE = "tool_call", "tool_write"
DEFAULT_LIMITS = Limits()


def _count_row(kind: str, key: str) -> str:
    return f"count:{len(kind)}:{kind}{key}"


class EpisodeView:
    """A snapshot of an episode, read-only."""

    def __init__(self, snapshot: "Mapping[str, Any] | EpisodeView | None") -> None:
        snapshot = snapshot.snapshot() if isinstance(snapshot, EpisodeView) else snapshot or {}
        self.name: str = snapshot.get("name", "episode")
        n, fresh = snapshot.get("n", 0), snapshot.get("counts_since_progress", {})
        start = n - snapshot.get("since_progress", 0)
        self._rows: Rows = {"n": n, "start": start}
        for kind, totals in snapshot.get("counts_total", {}).items():
            for key, total in totals.items():
                self._rows[_count_row(kind, key)] = [len(kind), total, fresh.get(kind, {}).get(key, 0), start]
        self._rows.update({f"fact:{name}": value for name, value in snapshot.get("facts", {}).items()})
        self._rows.update({f"event:{number}": event for number, *event in snapshot.get("recent", ())})
        calls = snapshot.get("calls", ())
        self._rows.update({f"call:{number}": call for number, call in enumerate(calls, 1)}, calls=len(calls))

    @property
    def n(self) -> int:
        return int(self._rows.get("n", 0))

    @property
    def since_progress(self) -> int:
        return self.n - int(self._rows.get("start", 0))

    @property
    def facts(self) -> dict[str, Any]:
        names = sorted(name for name in self._rows if name.startswith("fact:"))
        return {name.removeprefix("fact:"): plain(self._rows[name]) for name in names}

    @property
    def recent(self) -> list[list[Any]]:
        """The latest events, oldest first, each as [number, kind, key]."""
        return [[number, *row] for number, row in self._ring("event", self.n)]

    @property
    def calls(self) -> list[Call]:
        """The latest tool calls since the last progress, oldest first."""
        return [Call(*row) for _, row in self._ring("call", self._rows.get("calls", 0))]

    def get(self, name: str, default: Any = None) -> Any:
        row = f"fact:{name}"
        return plain(self._rows[row]) if row in self._rows else default

    def last(self, kind: str | None = None, k: int = 5) -> list[list[Any]]:
        events = [[number, other, key] for number, other, key in self.recent if kind in (None, other)]
        return events[max(0, len(events) - k) :]

    def counts(self, since: Since = "progress", at_least: int = 1) -> Iterator[tuple[str, str, int]]:
        """Every (kind, key, count) whose count is `at_least` that."""
        for name in self._rows:
            if name.startswith("count:") and (count := self._count(name, since)) >= at_least:
                _, kind_length, event = name.split(":", 2)
                yield event[: int(kind_length)], event[int(kind_length) :], count

    def count(self, kind: str, key: object = None, since: Since = "progress") -> int:
        """Events of this kind, with this key if one is given."""
        if key is None:
            return sum(count for other, _, count in self.counts(since) if other == kind)
        return self._count(_count_row(kind, key_text(key)), since)

    def seen(self, kind: str, key: object, since: Since = "progress") -> bool:
        return self.count(kind, key, since) > 0

    def repeated(self, kind: str, key: object, limit: int = 2, since: Since = "progress") -> bool:
        """Whether this was already done `limit` times without progress."""
        return self.count(kind, key, since) >= limit

    def ping_pong(self, kind: str = "place", round_trips: int = 3) -> set[str]:
        """{A, B} if the recent events end with that many trips from A to B and back, else empty."""
        start = self.n - self.since_progress
        keys = (key for number, other, key in self.recent if other == kind and number > start)
        stays = [key for key, _ in groupby(keys)][-(2 * round_trips + 1) :]
        return set(stays) if len(stays) > 2 * round_trips and len(set(stays)) == 2 else set()

    def stalled(self, steps: int) -> bool:
        return self.since_progress >= steps

    def revisits(self, key: object, kind: str = "state") -> int:
        """How often this state was met since the last progress."""
        return self.count(kind, key)

    def looping(
        self,
        stalled: int = 150,
        kind: str = "place",
        round_trips: int = 3,
        repeat: tuple[str, object, int] = ("act", None, 8),
    ) -> bool:
        """Stalled, and also ping-ponging or repeating one action (any one, if its key is None)."""
        repeat_kind, key, limit = repeat
        if key is None:
            most = max((count for other, _, count in self.counts() if other == repeat_kind), default=0)
        else:
            most = self.count(repeat_kind, key)
        return self.stalled(stalled) and (most >= limit or bool(self.ping_pong(kind, round_trips)))

    def alarm(self, limits: Limits = DEFAULT_LIMITS) -> Signal | None:
        """The loop that the recorded tool calls are in, if any."""
        return alarms.alarm(self.calls, limits)

    def snapshot(self) -> dict[str, Any]:
        """Plain JSON data, the same for the same history."""
        snapshot = {
            "name": self.name,
            "n": self.n,
            "since_progress": self.since_progress,
            "facts": self.facts,
            "counts_since_progress": self._nested_counts("progress"),
            "counts_total": self._nested_counts("total"),
            "recent": self.recent,
        }
        if self.calls:
            snapshot["calls"] = [list(row) for _, row in self._ring("call", self._rows["calls"])]
        return snapshot

    def _count(self, row_name: str, since: Since) -> int:
        if since not in ("progress", "total"):
            raise ValueError(f"since is 'progress' or 'total', not {since!r}")
        _kind_length, total, since_mark, mark = self._rows.get(row_name, (0, 0, 0, 0))
        if since == "total":
            return int(total)
        # A count remembers the progress mark it belongs to, so progress resets them all at once.
        return int(since_mark) if mark == self._rows.get("start", 0) else 0

    def _nested_counts(self, since: Since) -> dict[str, dict[str, int]]:
        nested: dict[str, dict[str, int]] = {}
        for kind, key, count in sorted(self.counts(since)):
            nested.setdefault(kind, {})[key] = count
        return nested

    def _ring(self, name: str, newest: int) -> list[tuple[int, Any]]:
        rows = []
        while (row := self._rows.get(f"{name}:{newest}")) is not None:
            rows.append((newest, row))
            newest -= 1
        return rows[::-1]


class Episode(EpisodeView):
    """Events with their counts, a board of facts, and the last `keep` events in order."""

    def __init__(self, name: str = "episode", keep: int = 40, *, rows: Rows | None = None) -> None:
        if keep < 1:
            raise ValueError("keep must be at least 1")
        self.name = name
        self.keep = keep
        self._rows = {} if rows is None else rows

    def note(self, kind: str, key: object) -> Self:
        """Record an event: what was done, where the agent is, or what was seen."""
        text = key_text(key)
        self._tally(kind, text)
        self._push("event", "n", [kind, text], self.keep)
        return self

    def set(self, name: str, value: object) -> Self:
        self._rows[f"fact:{name}"] = plain(value)
        return self

    def progress(self, reason: str = "") -> Self:
        """Something moved: counts since progress and the trail of tool calls start again."""
        self._rows["start"] = self.n
        for number, _ in self._ring("call", self._rows.get("calls", 0)):
            del self._rows[f"call:{number}"]
        return self

    def step(
        self,
        action: object,
        observation: object,
        *,
        error: bool = False,
        writes: bool = False,
        label: str | None = None,
        files: str = "",
    ) -> Self:
        """Record one tool call. Only digests and a label (the action's start, by default) are kept.

        `files` is any digest of the files after the call. With it, an edit is seen however it was made.
        """
        text = key_text(action)
        name, result = digest(text), digest(key_text(observation))
        label = " ".join((label or text).split())[:LABEL_LENGTH].encode(errors="replace").decode()
        advances = writes and not error and not self.seen(WRITE, name, "total")
        if advances:
            self._tally(WRITE, name)
        if files and (earlier := self.calls) and earlier[-1].files not in ("", files):
            # A call that is repeated and writes its own log or cache each time is still a repeat.
            advances = advances or all(call.action != name for call in alarms.since_last_advance(earlier))
        row = [name, result, label, error, writes, advances]
        self._push("call", "calls", [*row, files] if files else row, alarms.WINDOW)
        return self.note(CALL, label)

    def _tally(self, kind: str, key: str) -> None:
        name = _count_row(kind, key)
        total, since_mark = self._count(name, "total"), self._count(name, "progress")
        self._rows[name] = [len(kind), total + 1, since_mark + 1, self._rows.get("start", 0)]

    def _push(self, ring: str, counter: str, row: list[Any], keep: int) -> None:
        number = self._rows[counter] = self._rows.get(counter, 0) + 1
        self._rows[f"{ring}:{number}"] = row
        self._rows.pop(f"{ring}:{number - keep}", None)
