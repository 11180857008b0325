"""The number that an author gives a heading or an item: "Task 2", "T014", "2.3", "第一阶段"."""

import re
from typing import NamedTuple
from unicodedata import normalize

from loopx.backlog import words

_PARTS = r"(?:\.\d{1,3}){0,4}[a-z]?"
_HANZI = "[一二三四五六七八九十]{1,3}"
_END = r"(?![0-9A-Za-z]|[.-]\d)"
_WORD = r"[^\s\d:,(`]{1,20}?"
_COUNT = r"[A-Z]?\d{1,3}[A-Za-z]?(?:[.-]\d{1,3}){0,4}[a-z]?"
_LETTER = r"(?<= )(?:[IVX]{1,4}|[A-Z])(?!\s\w)"
_SUFFIXES = "|".join(word for word in words.KINDS if word >= "\u3000")  # Chinese, Japanese and Korean
_PREFIX = r"(?!P[0-4]\b)[A-Z]{1,10}(?:-[A-Z]{1,10})?|#"

_CODE = re.compile(rf"(?P<word>{_PREFIX})-?(?P<number>\d{{1,5}}{_PARTS}){_END}")  # T014
_COUNTED = re.compile(rf"第? ?(?P<number>\d{{1,3}}|{_HANZI}) ?(?P<word>{_SUFFIXES})")  # 第2步
_BARE = re.compile(rf"(?P<word>)(?P<number>\d{{1,3}}{_PARTS}|{_HANZI}(?=、))(?=[.):、*]*+\s|[.、]\D)")  # 2.3
_WORDED = re.compile(rf"(?P<word>{_WORD}(?: {_WORD})??)[ -]?#?(?P<number>{_COUNT}|{_LETTER}|{_HANZI}){_END}")
_DECORATION = re.compile(r"(?:\[(?:[ xX]|P[0-4]?)\]|[^\w#`]|_){0,20}+")
_SEPARATOR = " \t.:：、)]*_-\u2013\u2014"
PARALLEL = re.compile(r"[\[(]P[\])](?!\()")


class Label(NamedTuple):
    written: str  # "Task 2"
    word: str  # "task"; empty for a bare number
    number: str  # "2"
    rest: str  # the text after it
    is_code: bool = False  # "T014", "US-1", "#12"

    @property
    def kind(self) -> words.Kind:
        return words.KINDS.get(self.word.rpartition(" ")[2], "other")

    @property
    def is_named(self) -> bool:
        """Its word is known to number work."""
        return self.kind != "other" and not self.is_code

    @property
    def is_id(self) -> bool:
        """An id of its own, as opposed to the count of a step."""
        return self.is_code or (not self.word and "." in self.number)


def parse(text: str) -> Label | None:
    decoration = _DECORATION.match(text)
    start = decoration.end() if decoration else 0
    for pattern in (_CODE, _COUNTED, _BARE, _WORDED):
        if found := pattern.match(text, start):
            rest = text[found.end() :].lstrip(_SEPARATOR)
            label = Label(
                found[0], composed(found["word"]).casefold(), found["number"], rest, pattern is _CODE
            )
            if label.is_named or any(map(str.isdigit, label.number)) or not label.word:  # not "Option A"
                return label
    return None


def composed(text: str) -> str:
    """In pieces, because sorting a long run of accents takes quadratic time."""
    return "".join(normalize("NFC", text[start : start + 1000]) for start in range(0, len(text), 1000))
