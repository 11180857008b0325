"""Fitting a brief into its size. Others' text is fenced, so that it cannot pass for loopx's own words."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from loopx.control_plane.model.values import cut, cut_middle, inert

MOST_BYTES = 12_000
LEAST_BYTES = 120  # of any one quote


class Quote(NamedTuple):
    title: str
    text: str
    more: str = ""  # the command that shows all of it
    weight: int = 1  # its share of the room, when there is too little
    keeps_end: bool = False
    is_partial: bool = False  # there is more even if all of `text` fits


Part = str | Quote


def render(parts: Sequence[Part]) -> str:
    """Short quotes stay whole, and the long ones share what is left."""
    shown = [part._replace(text=inert(part.text)) if isinstance(part, Quote) else part for part in parts]
    quotes = {index: part for index, part in enumerate(shown) if isinstance(part, Quote)}
    room = MOST_BYTES
    while True:
        limits = _shares(quotes, room)
        paragraphs = [
            part if isinstance(part, str) else _fenced(part, limits[index])
            for index, part in enumerate(shown)
        ]
        text = "\n\n".join(filter(None, paragraphs)) + "\n"
        excess = len(text.encode()) - MOST_BYTES
        if excess <= 0 or room <= 0:
            return text
        room = min(room, sum(limits.values())) - min(max(excess, 50), room // 2 + 1)


def _shares(quotes: dict[int, Quote], room: int) -> dict[int, int]:
    sizes = {index: len(quote.text.encode()) for index, quote in quotes.items()}
    weights, limits = sum(quote.weight for quote in quotes.values()), {}
    for index in sorted(quotes, key=lambda index: sizes[index] / quotes[index].weight):
        share = max(room, 0) * quotes[index].weight // weights
        limits[index] = min(sizes[index], max(share, LEAST_BYTES))
        room, weights = room - limits[index], weights - quotes[index].weight
    return limits


def _fenced(quote: Quote, limit: int) -> str:
    text = cut_middle(quote.text, limit) if quote.keeps_end else cut(quote.text, limit)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    is_cut = quote.more and (quote.is_partial or text != quote.text)
    rest = f"\nThere is more: `{quote.more}`" if is_cut else ""
    return f"{quote.title}:\n{fence}\n{text}\n{fence}{rest}"
