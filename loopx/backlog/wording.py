"""How alike two titles are, word by word."""

import re
from typing import NamedTuple

from loopx.backlog import labels
from loopx.control_plane.model import values

# Chinese and Japanese have no spaces, so each character counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\s!-/:-@\[-`{-~\u2000-\u9fff\ufe0f\U0001f000-\U0001ffff]+[+#]*")
_ARTICLES = {"a", "an", "the"}
_SAME_VERB = dict.fromkeys(["write", "create", "implement", "build", "make"], "add")
_BOX = re.compile(r"\[[^\]\n]{0,3}\]")


class Likeness(NamedTuple):
    share: float  # of the words, from 0 to 1; a corrected typo is the same word
    is_replaced: bool  # a word has gone and another has come


def split(title: str) -> tuple[str, ...]:
    found = _WORD.findall(labels.composed(title).casefold())
    last = len(found) - 1  # a final "A" is a name
    kept = [word for index, word in enumerate(found) if word not in _ARTICLES or index == last]
    return tuple(_SAME_VERB.get(word, word) for word in kept) or (title,)


def digest(text: str) -> str:
    """The same after ticking and rewrapping."""
    plain = " ".join(_BOX.sub("", text).split())
    return values.fingerprint(plain)[:8] if plain else ""


def compare(old: tuple[str, ...], new: tuple[str, ...]) -> Likeness:
    if "".join(old) == "".join(new):  # a space was missing
        return Likeness(1, is_replaced=False)
    gone, come = sorted(set(old) - set(new)), sorted(set(new) - set(old))
    for word in list(gone):
        if fixed := next((other for other in come if _is_typo(word, other)), None):
            gone.remove(word)
            come.remove(fixed)
    share = 1 - (len(gone) + len(come)) / (len(set(old)) + len(set(new)))
    # "Copy A to B" is not "Copy B to A".
    moved = sum(one != other for one, other in zip(old, new, strict=False))
    is_swapped = moved == 2 and sorted(old) == sorted(new)
    return Likeness(share, is_replaced=bool(gone and come) or is_swapped)


def _is_typo(one: str, other: str) -> bool:
    """One letter added, lost, changed or swapped with the next. Numbers and short names have no typos."""
    longest = max(len(one), len(other))
    if longest < 3 or abs(len(one) - len(other)) > 1 or any(map(str.isdigit, one + other)):
        return False
    same = 0
    while one[same : same + 1] == other[same : same + 1]:
        same += 1
    one, other = one[same:], other[same:]
    if one[:2] == other[1::-1] and one[2:] == other[2:]:
        return True
    if one[1:] == other or one == other[1:]:
        return longest > 3
    return one[1:] == other[1:] and longest > 4
