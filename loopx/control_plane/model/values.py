"""Limits and checks on what enters the state, and how times and long texts are written."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from loopx.episode.plain import digest
from loopx.errors import LoopxError, usage

MINUTE, HOUR, DAY = 60, 3600, 86400
MAX_TEXT_BYTES = 16 * 1024
MAX_EVIDENCE_BYTES = 64 * 1024
MAX_PATH_BYTES = 255  # every command in a packet repeats the state directory
MAX_OPEN_TODOS = 100_000
MAX_IMPORT_BYTES = 64 * 1024 * 1024
MAX_NUMBER = 10**15  # sums of these stay exact, and inside what JSON readers accept
MAX_DURATION = 3650 * DAY
_UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY}


def _name(punctuation: str, longest: int) -> Callable[[str], None]:
    def check(value: str) -> None:
        plain = value.translate(dict.fromkeys(map(ord, punctuation)))
        if not (value[:1].isalnum() and plain.isascii() and plain.isalnum() and len(value) <= longest):
            raise usage(
                f"{cut(value, 80)!r} is not a valid id",
                f"Use 1 to {longest} ASCII letters, digits or any of {punctuation} "
                "and start with a letter or digit.",
            )

    return check


identifier = _name("._-", 64)
todo_reference = _name("._-", 64)  # an id or its start; a command gets the whole id in its place
capability = _name("._-:", 40)
foreign_id = _name("._-:+@/=", 128)  # made by a host or a chat bridge, often from a timestamp


class Text:
    """The check on free text. Whatever passes it is also masked."""

    def __init__(self, limit: int, *, may_be_blank: bool = False) -> None:
        self.limit, self.may_be_blank = limit, may_be_blank

    def __call__(self, value: str) -> None:
        if len(value) > self.limit or len(value.encode()) > self.limit:
            raise LoopxError(
                "limit_exceeded",
                f"the text is longer than {self.limit:,} bytes",
                "Put the detail in a file and name the file instead.",
            )
        if not self.may_be_blank and not value.strip():
            raise usage("the text is empty")


text = Text(MAX_TEXT_BYTES)
evidence = Text(MAX_EVIDENCE_BYTES, may_be_blank=True)
label = Text(1024)
lesson = Text(500)


def unicode(value: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise usage("the text is not valid Unicode", "Pass it as UTF-8.") from None
    return value


@contextmanager
def about(what: str) -> Iterator[None]:
    """Say which argument or item a refusal is about."""
    try:
        yield
    except LoopxError as error:
        raise LoopxError(error.code, f"{what}: {error.message}", error.hint) from None


def system_text(value: str) -> None:
    """A path or a shell command: the operating system takes no NUL in either."""
    text(value)
    if "\0" in value:
        raise usage("a path or command cannot hold a NUL character")


def path(value: str) -> None:
    system_text(value)
    quoting = 6 * sum(map(value.count, "'\"\\"))  # the most that a shell line in JSON adds for each
    if len(value.encode()) + quoting > MAX_PATH_BYTES or not value.isprintable():
        raise usage(f"a path must be printable, and at most {MAX_PATH_BYTES} bytes")


def between(low: float, high: float = MAX_NUMBER) -> Callable[[float], None]:
    def check(value: float) -> None:
        if not low <= value <= high:
            raise usage(f"expected a number from {low:g} to {high:g}")

    return check


def instant(value: str) -> float:
    """Seconds since the epoch, from an ISO 8601 time with a zone."""
    hint = "Write a time as 2030-01-31T09:00:00Z or 2030-01-31T10:00:00+01:00."
    try:
        moment = datetime.fromisoformat(value.upper())
    except ValueError:
        raise usage(f"{cut(value, 80)!r} is not an ISO 8601 time", hint) from None
    if moment.tzinfo is None:
        raise usage(f"the time {value} has no zone", hint)
    if not 1971 <= moment.year <= 8999:
        raise usage(f"the time {value} is outside the years 1971 to 8999", hint)
    return moment.timestamp()


def duration(value: str) -> float:
    """Seconds, from `90s`, `30m`, `2h` or `1d`."""
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)([smhd])", value.lower())
    seconds = float(match[1]) * _UNITS[match[2]] if match else 0
    if not 0 < seconds <= MAX_DURATION:
        raise usage(f"{cut(value, 80)!r} is not a duration", "Write 90s, 30m, 2h or 1d, up to 3650d.")
    return seconds


def iso(seconds: float) -> str:
    precision = "milliseconds" if seconds % 1 else "seconds"
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def optional_iso(seconds: float | None) -> str | None:
    return None if seconds is None else iso(seconds)


def cut(value: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, with an ellipsis where text was left out."""
    data = value[: limit + 1].encode(errors="replace")
    return value if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "…"


def cut_middle(value: str, limit: int) -> str:
    """As `cut`, but it keeps the end too, and more of that: the end says how something turned out."""
    data = value.encode(errors="replace")
    if len(data) <= limit:
        return value
    room = limit - len(" … ".encode())
    start, end = data[: room // 3], data[len(data) - (room - room // 3) :]
    return f"{start.decode(errors='ignore')} … {end.decode(errors='ignore')}"


def first_line(value: str, limit: int) -> str:
    return cut(value.strip().partition("\n")[0], limit)


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(names[:5]) + more


def inert(value: str) -> str:
    """Text that a terminal will show and not obey: controls and direction overrides are spelt out."""
    hostile = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(hostile, lambda match: ascii(match[0])[1:-1], value.replace("\r\n", "\n"))


def fingerprint(*parts: object) -> str:
    return digest("\0".join(map(str, parts)))
