"""What a host's error means, by its HTTP status or else its words, and when a limit resets."""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta

from loopx.agents.events import ErrorKind, HostError
from loopx.control_plane.model.values import DAY, HOUR, MAX_DURATION, MINUTE

STATUS_KINDS: dict[int, ErrorKind] = {
    401: "login",
    402: "billing",
    404: "setup",
    408: "outage",
    413: "too_long",
    429: "limit",
    **dict.fromkeys(range(500, 600), "outage"),
}
# The first match counts: a usage limit also invites you to buy credits.
WORDS: tuple[tuple[ErrorKind, str], ...] = (
    ("limit", r"usage limit|hit your [\w -]{0,30}limit|exhausted your"),
    ("billing", r"credit balance|out of credits|insufficient.(quota|credit|funds)|plan and billing"),
    ("location", r"(location|country|region|territory) (is )?not supported|unsupported.(country|region)"),
    ("too_long", r"prompt is too long|context.(window|length)|input token count|too many tokens"),
    ("limit", r"rate.?limit|too many requests|quota|resource.exhausted"),
    ("login", r"logged in|log ?in again|sign(ing)? in|api.key|authenticat|environment variable|auth method"),
    ("outage", r"overloaded|at capacity|high demand|unavailable|no internet|waiting for network|timed out"),
    ("outage", r"connection (error|refused|failed|lost|dropped|reset)|(unable to|cannot|could not) connect"),
    ("outage", r"stream disconnected|fetch failed|error sending request|socket hang up|ECONN|ENOTFOUND"),
    ("setup", r"^usage:|(unknown|unexpected) (option|argument)|trusted|command not found|config\.toml"),
    ("setup", r"model.{0,60}(not found|not supported|not exist)"),
)
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# By how a unit's name begins. The first match counts.
UNITS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
DELAY = r"(?:resets?|retry|try again) (?:after|in) ((?:\d{1,9}(?:\.\d+)? ?[a-z]+,? ?)+)"
CLOCK_TIME = (
    r"(?:try again at|resets) (?:(?P<month>[a-z]{3}) (?P<day>\d\d?)[a-z]*,? (?:(?P<year>\d{4}) )?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))? ?(?P<half>[ap])m(?: \((?P<zone>[\w/+-]+)\))?"
)


def classify(message: str, status: object = None, kind: ErrorKind | None = None) -> HostError:
    """`kind` is what the host's typed fields say, if anything. An error that nothing explains is a crash."""
    if stated := re.search(r"(?:status(?: code)?|HTTP|error):? ([45]\d\d)\b", message, re.IGNORECASE):
        status = status or int(stated[1])
    if isinstance(status, int):
        kind = kind or STATUS_KINDS.get(status)
    matching = (one for one, words in WORDS if re.search(words, message, re.IGNORECASE | re.MULTILINE))
    kind = kind or next(matching, "login" if status == 403 else "crash")
    return HostError(kind, message, _reset_time(message) if kind in ("limit", "outage") else None)


def plausible_time(moment: object) -> float | None:
    return moment if isinstance(moment, int | float) and 0 < moment < time.time() + MAX_DURATION else None


def _reset_time(message: str) -> float | None:
    if delay := re.search(DELAY, message, re.IGNORECASE):
        parts = re.findall(rf"([\d.]+) ?({'|'.join(UNITS)})", delay[1].lower())
        return plausible_time(time.time() + sum(float(number) * UNITS[unit] for number, unit in parts))
    if stated := re.search(CLOCK_TIME, message, re.IGNORECASE):
        with suppress(ValueError, LookupError, OSError, OverflowError):
            return plausible_time(_clock_time(stated))
    return None


def _clock_time(stated: re.Match[str]) -> float:
    """The end of the stated minute, in the stated zone or else in ours."""
    from zoneinfo import ZoneInfo

    now = datetime.now(ZoneInfo(stated["zone"]) if stated["zone"] else None)
    hour = int(stated["hour"]) % 12 + (12 if stated["half"].lower() == "p" else 0)
    moment = now.replace(hour=hour, minute=int(stated["minute"] or 0), second=59, microsecond=0)
    if not stated["month"]:
        # A time within the last hour is today's. If that is wrong it costs a retry, and not a whole day.
        return (moment + timedelta(days=1) if moment < now - timedelta(hours=1) else moment).timestamp()
    month = MONTHS.index(stated["month"].lower()) + 1
    is_next_year = month < now.month - 1
    year = int(stated["year"] or (now.year + 1 if is_next_year else now.year))
    return moment.replace(year=year, month=month, day=int(stated["day"])).timestamp()
