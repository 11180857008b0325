"""Pair the items of two versions of a plan, in close to linear time."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from loopx.backlog import wording

_NEARBY = 3  # how many candidates one clue may bring, which keeps the work linear
_ALIKE, _ALIKE_IN_PLACE, _ALIKE_FOR_FINISHED = 0.6, 0.3, 0.65


class Item(NamedTuple):
    words: tuple[str, ...]
    where: str = ""  # the same for items under the same headings and parent
    digest: str = ""  # of its text after the title
    label: str = ""
    is_finished: bool = False
    has_long_text: bool = False


class Matcher:
    """`pairs` maps an index of `new` to one of `old`. It starts with the pairs that are already known."""

    def __init__(self, old: Sequence[Item], new: Sequence[Item], pairs: dict[int, int]) -> None:
        self.old, self.new, self.pairs = old, new, dict(pairs)
        self.used = set(pairs.values())
        self.refused: dict[int, int] = {}  # alike, but taken for new work because the old item is finished

    def run(self) -> dict[int, int]:
        self._pair_equal_titles()
        self._pair_reworded()
        return self.pairs

    def _pair(self, new: int, old: int) -> None:
        self.pairs[new] = old
        self.used.add(old)

    def _left(self) -> tuple[list[int], list[int]]:
        old = [index for index in range(len(self.old)) if index not in self.used]
        return old, [index for index in range(len(self.new)) if index not in self.pairs]

    def _pair_equal_titles(self) -> None:
        """Equal titles are told apart by text, headings and neighbours; failing that, by ticks and order."""
        self._pair_by(lambda item: (item.words, item.where, item.digest, item.is_finished))
        self._pair_by(lambda item: (item.words, item.where, item.digest))
        self._pair_by(lambda item: (item.words, item.digest))
        self._pair_by(lambda item: (item.words, item.where))
        self._pair_by(lambda item: item.words, neighbour=-1)
        self._pair_by(lambda item: item.words, neighbour=1)
        self._pair_by(lambda item: (item.words, item.where, item.is_finished), even_only=False)
        self._pair_by(lambda item: (item.words, item.where), even_only=False)
        self._pair_by(lambda item: (item.words, item.is_finished), even_only=False)
        self._pair_by(lambda item: item.words, even_only=False)

    def _pair_by(self, key: Callable[[Item], Hashable], neighbour: int = 0, even_only: bool = True) -> None:
        """Pair items of the same key in order; with `even_only`, only where both sides have equally many."""
        old, new = self._left()
        if not (old and new):
            return
        old_anchors, new_anchors = self._anchors(neighbour) if neighbour else ({}, {})
        olds = _grouped((index, (key(self.old[index]), old_anchors.get(index))) for index in old)
        news = _grouped((index, (key(self.new[index]), new_anchors.get(index))) for index in new)
        for value, group in news.items():
            others = olds.get(value, [])
            if len(group) == len(others) or not even_only:
                for one, other in zip(group, others, strict=False):
                    self._pair(one, other)

    def _anchors(self, direction: int) -> tuple[dict[int, int], dict[int, int]]:
        """For each item, the nearest paired one before it (-1) or after it (1), by its index in `old`."""
        sides = []
        for count, paired in ((len(self.old), {old: old for old in self.used}), (len(self.new), self.pairs)):
            anchors, anchor = {}, -1
            for index in range(count)[::-direction]:
                anchors[index] = anchor = paired.get(index, anchor)
            sides.append(anchors)
        return sides[0], sides[1]

    def _pair_reworded(self) -> None:
        old, new = self._left()
        if not (old and new):
            return
        slots = self._slots(old, new)
        old_digests = Counter(item.digest for item in self.old)
        new_digests = Counter(item.digest for item in self.new)
        by_clue = _grouped((index, clue) for index in old for clue in _clues(self.old[index]))
        scored = []
        for index in new:
            item = self.new[index]
            groups = sorted((by_clue[clue] for clue in _clues(item) if clue in by_clue), key=len)
            nearby = [other for group in groups[:_NEARBY] if len(group) <= _NEARBY for other in group]
            has_own_text = bool(item.digest) and old_digests[item.digest] == new_digests[item.digest] == 1
            for other in {*slots[index], *nearby}:
                is_same_text = has_own_text and self.old[other].digest == item.digest
                if score := self._score(index, other, other in slots[index], is_same_text):
                    scored.append((-score, abs(index - other), index, other))
        for _, _, index, other in sorted(scored):
            if index not in self.pairs and other not in self.used:
                self._pair(index, other)

    def _slots(self, old: list[int], new: list[int]) -> dict[int, list[int]]:
        """For each new item, the old ones that stood about as far from the same neighbour."""
        slots: dict[int, list[int]] = {index: [] for index in new}
        for direction in (-1, 1):
            old_anchors, new_anchors = self._anchors(direction)
            gaps = _grouped((index, old_anchors[index]) for index in old[::-direction])
            for anchor, group in _grouped((index, new_anchors[index]) for index in new[::-direction]).items():
                for offset, index in enumerate(group):
                    slots[index] += gaps.get(anchor, [])[max(offset - 1, 0) : offset + 2]
        return slots

    def _score(self, index: int, other: int, is_in_place: bool, is_same_text: bool) -> float:
        """Above 0 if the new item may be the old one reworded."""
        new, old = self.new[index], self.old[other]
        share, is_replaced = wording.compare(old.words, new.words)
        is_alike = share >= (_ALIKE_IN_PLACE if is_in_place else _ALIKE)
        is_proved = is_same_text and new.has_long_text
        if not (is_alike or is_proved):
            return 0
        # Taking new work for finished work would lose it, so an unticked item must say nearly the same.
        says_the_same = share >= _ALIKE_FOR_FINISHED and not is_replaced
        if old.is_finished and not new.is_finished and not (says_the_same or is_proved):
            self.refused[index] = other
            return 0
        clues = [is_in_place, is_same_text, old.where == new.where, old.label == new.label]
        return share + 0.05 * sum(clues)


def _clues(item: Item) -> list[Hashable]:
    """What a reworded item may still share with its old self: a word or two, its text or its number."""
    marks = [(kind, value) for kind, value in (("text", item.digest), ("label", item.label)) if value]
    return list(dict.fromkeys([*item.words, *pairwise(item.words), *marks]))


def _grouped(keyed: Iterable[tuple[int, Hashable]]) -> dict[Hashable, list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for index, key in keyed:
        groups.setdefault(key, []).append(index)
    return groups
