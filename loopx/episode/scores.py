"""Outcomes across episodes, as scores that fade. Pure: the rows may be a dict or a journalled table."""

from collections.abc import Iterator, MutableMapping
from typing import Any, Self

from loopx.episode.plain import key_text, plain

PLACES = 4


def _prefix(context: object) -> str:
    text = key_text(context)
    return f"item:{len(text)}:{text}"


class Scores:
    def __init__(self, rows: MutableMapping[str, Any], decay: float = 0.8, cap: float = 5.0) -> None:
        if not (0 <= decay <= 1 and cap > 0):
            raise ValueError("decay must be from 0 to 1, and cap above 0")
        self._rows = rows
        self.decay = decay
        self.cap = float(cap)

    @property
    def episodes(self) -> int:
        return int(self._rows.get("episodes", 0))

    def begin(self, name: str) -> Self:
        """Start a new episode: every older score decays once."""
        self._rows.update(episode=plain(str(name)), episodes=self.episodes + 1)
        return self

    def record(self, context: object, key: object, outcome: float, why: str = "") -> Self:
        """Add an outcome: positive if `key` led to the goal in `context`, negative for a dead end."""
        name = plain(_prefix(context) + key_text(key))
        item = self._rows.get(name)
        score = (self._score(item) if item else 0) + plain(outcome)
        self._rows[name] = {
            "score": round(max(-self.cap, min(self.cap, score)), PLACES),
            "as_of": self.episodes,
            "n": item["n"] + 1 if item else 1,
            "last": self._rows.get("episode"),
            "why": plain(why),
        }
        return self

    def items(self, context: object) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each key of the context, with its score today, its count, its last episode and why."""
        prefix = _prefix(context)
        for name in sorted(name for name in self._rows if name.startswith(prefix)):
            item = self._rows[name]
            facts = {field: item[field] for field in ("n", "last", "why")}
            yield name[len(prefix) :], {"score": self._score(item), **facts}

    def scores(self, context: object) -> dict[str, float]:
        return {key: item["score"] for key, item in self.items(context) if item["score"]}

    def forget(self, context: object = None, key: object = None) -> int:
        """Drop one key, one context, or everything. Returns how many items went."""
        if context is None and key is not None:
            raise ValueError("a key needs its context")
        prefix = "item:" if context is None else _prefix(context)
        if key is None:
            names = [name for name in self._rows if name.startswith(prefix)]
        else:
            names = [name for name in [prefix + key_text(key)] if name in self._rows]
        for name in names:
            del self._rows[name]
        return len(names)

    def _score(self, item: dict[str, Any]) -> float:
        # Decay is applied on reading, so that a new episode rewrites no item.
        score = float(item["score"])
        for _ in range(self.episodes - item["as_of"]):
            score, before = round(score * self.decay, PLACES), score
            if score == before:
                break
        return score
