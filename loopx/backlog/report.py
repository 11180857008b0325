"""What a reader tells the user: why a file is refused, and what it could not keep."""

import re
from collections.abc import Callable, Iterable

from loopx.control_plane.model import values
from loopx.errors import LoopxError

_EXAMPLES = 5


def invalid(message: str, hint: str = "Correct the file and import it again.") -> LoopxError:
    return LoopxError("invalid_file", message, hint)


class NoTasks(LoopxError):
    """A sound document in which no tasks stand out. A planning turn can work from its title and text."""

    def __init__(self, message: str, title: str, text: str) -> None:
        hint = 'Write each task as "- [ ] ...", or under a heading such as "Task 1", or let an agent plan it.'
        super().__init__("invalid_file", message, hint)
        self.title, self.text = title, text


def parsed(parse: Callable[[str], float], value: str, where: str) -> float | None:
    try:
        return parse(value) if value else None
    except LoopxError as error:
        raise invalid(f"{where}: {error.message}", error.hint) from None


class ImportReport:
    """Losses, gathered by kind so that a large file still gives a short answer."""

    def __init__(self) -> None:
        self._kinds: dict[str, dict[str, None]] = {}
        self._fields: set[str] = set()
        self._with_fields: dict[str, None] = {}

    def add(self, kind: str, example: str) -> None:
        self._kinds.setdefault(kind, {})[example] = None

    def unused(self, fields: Iterable[str], item: str) -> None:
        for field in fields:
            self._fields.add(field)
            self._with_fields[item] = None

    def sentences(self) -> list[str]:
        fields = values.cut(", ".join(sorted(self._fields)), 600)
        kinds = self._kinds | {f"Items with fields that loopx does not keep ({fields})": self._with_fields}
        return [
            f"{kind}: {len(found):,} ({', '.join(values.cut(one, 140) for one in list(found)[:_EXAMPLES])}"
            f"{', …' if len(found) > _EXAMPLES else ''})."
            for kind, found in kinds.items()
            if found
        ]

    def fit(self, text: str, item: str, limit: int = values.MAX_TEXT_BYTES) -> str:
        short = values.cut(text, limit)
        if short != text:
            self.add(f"Texts cut to {limit:,} bytes", item)
        return short

    def name(self, source: str, check: Callable[[str], None] = values.identifier) -> str:
        """`source` if it is valid, else a valid name that is the same in every import."""
        try:
            check(source)
        except LoopxError:
            readable = "-".join(re.findall("[A-Za-z0-9]+", source))[:23] or "x"
            name = f"{readable}-{values.fingerprint(source)}"  # two names must not become one
            self.add("Names changed to valid ids", f"{values.cut(source, 80)} is {name}")
            return name
        return source
