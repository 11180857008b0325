"""Scores kept in a file of their own, which several processes may share."""

import json
import os
from collections.abc import Callable
from typing import Any, Self

from loopx.episode.plain import key_text
from loopx.episode.scores import Scores

FORMAT = 1
LOCK_WAIT_SECONDS = 10


class LongMemory(Scores):
    """In this context, what led to the goal (+) and what was a dead end (-)."""

    def __init__(
        self, path: str | os.PathLike[str] | None = None, decay: float = 0.8, cap: float = 5.0
    ) -> None:
        self.path = None if path is None else os.path.realpath(path)
        self._unsaved: list[Callable[[Scores], object]] = []
        super().__init__(self._load(), decay, cap)
        self._saved_episode = self._rows.get("episode")

    def begin(self, name: str) -> Self:
        self._apply(lambda scores: Scores.begin(scores, name))
        return self

    def record(self, context: object, key: object, outcome: float, why: str = "") -> Self:
        context, key = key_text(context), key_text(key)
        self._apply(lambda scores: Scores.record(scores, context, key, outcome, why))
        return self

    def forget(self, context: object = None, key: object = None) -> int:
        before = len(self._rows)
        self._apply(lambda scores: Scores.forget(scores, context, key))
        return before - len(self._rows)

    def save(self) -> Self:
        """Repeat this object's changes on the file as it is now, so that no other writer's are lost."""
        from filelock import FileLock

        from loopx.system import disk

        if self.path is None:
            raise ValueError("this LongMemory was made without a path")
        lock = FileLock(
            f"{self.path}.lock", poll_interval=0.002, fallback_to_soft=False, preserve_lock_file=True
        )
        with lock.acquire(LOCK_WAIT_SECONDS):
            # Another writer's episodes age the scores, but these outcomes belong to this one's.
            rows = self._load() | {"episode": self._saved_episode}
            for change in self._unsaved:
                change(Scores(rows, self.decay, self.cap))
            disk.replace(os.fspath(self.path), [json.dumps({"format": FORMAT, "rows": rows}).encode()], 0o666)
        self._rows, self._unsaved, self._saved_episode = rows, [], rows["episode"]
        return self

    def _apply(self, change: Callable[[Scores], object]) -> None:
        change(self)
        if self.path:
            self._unsaved.append(change)

    def _load(self) -> dict[str, Any]:
        if self.path is None or not os.path.exists(self.path):
            return {}
        with open(self.path, encoding="utf-8-sig") as file:
            stored = json.load(file)
        if not (isinstance(stored, dict) and stored.get("format") == FORMAT and "rows" in stored):
            raise ValueError(f"{self.path} is not a LongMemory file of format {FORMAT}")
        return dict(stored["rows"])
