"""What each line of a patch is, for colouring it."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

LineKind = Literal["file", "header", "hunk", "added", "removed", "context"]
BY_SIGN: dict[str, LineKind] = {"@": "hunk", "+": "added", "-": "removed"}


class Stretch(NamedTuple):
    kind: LineKind
    lines: list[str]


def stretches(patch: str) -> Iterator[Stretch]:
    """Neighbouring lines of one kind, together."""
    for kind, alike in groupby(_kinds(patch), key=lambda pair: pair[0]):
        yield Stretch(kind, [line for _, line in alike])


def _kinds(patch: str) -> Iterator[tuple[LineKind, str]]:
    is_in_header = False  # where `---` names a file, and is no removed line
    for line in patch.removesuffix("\n").split("\n") if patch else ():
        if line.startswith("diff --git "):
            is_in_header = True
            yield "file", line
        elif is_in_header and not line.startswith("@@"):
            yield "header", line
        else:
            is_in_header = False
            yield BY_SIGN.get(line[:1], "context"), line
