"""Waiting out rate limits and outages: for the whole goal, or for one agent program."""

from collections.abc import Sequence
from typing import NamedTuple

from loopx.control_plane.model.records import Host
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import HOUR, MINUTE

LONGEST_BACKOFF = HOUR
NO_HOST = Host()


class Cooldown(NamedTuple):
    until: float
    since: float  # when the waits that led to it began; 0 if the owner set it


def _backoff(earlier_limits: int) -> float:
    return float(min(MINUTE * 2 ** min(earlier_limits, 10), LONGEST_BACKOFF))


def start(state: State, host: str, now: float, retry_at: float | None) -> None:
    """A limit was met. Without a host, it holds every turn off."""
    if not host:
        backoff = _backoff(state.add("rate_limits") - 1)
        hold_off(state, max(state.totals.cooldown_until, retry_at or 0, now + backoff), now)
        return
    old = state.hosts.get(host, NO_HOST)
    if old.cooldown_until > now:  # several workers meet the same limit
        state.hosts[host] = old._replace(cooldown_until=max(old.cooldown_until, retry_at or 0))
        return
    # A stated time is believed once. If it turns out too early, the waits grow.
    is_believed = not old.limits and (retry_at or 0) > now
    until = max(retry_at or 0, now if is_believed else now + _backoff(old.limits))
    since = old.cooldown_since if old.limits else now
    state.hosts[host] = old._replace(limits=old.limits + 1, cooldown_since=since, cooldown_until=until)


def hold_off(state: State, until: float, now: float) -> None:
    """Open no turn until then. Cooldowns that follow each other count as one wait."""
    totals = state.totals
    goes_on = totals.cooldown_since and (totals.cooldown_until > now or totals.rate_limits > 1)
    since = totals.cooldown_since if goes_on else now
    state.totals = totals._replace(cooldown_until=until, cooldown_since=since)


def end_for_hosts(state: State, now: float) -> None:
    for name, host in list(state.hosts.items()):
        if host.cooldown_until > now:
            state.hosts[name] = host._replace(cooldown_until=0)


def note_work(state: State, host: str, now: float) -> None:
    """A turn got through, so the next limit starts the waits again."""
    state.totals = state.totals._replace(rate_limits=0)
    old = state.hosts.get(host, NO_HOST)
    if host and old.limits and old.cooldown_until <= now:
        state.hosts[host] = old._replace(limits=0)


def first_free(state: State, hosts: Sequence[str], now: float) -> str:
    """The best host that has no cooldown; empty if there is none."""
    return next((name for name in hosts if state.hosts.get(name, NO_HOST).cooldown_until <= now), "")


def current(state: State, hosts: Sequence[str] = ()) -> Cooldown:
    """What holds turns off: the goal's own cooldown, or that of the host which returns first.

    A caller that names no hosts is taken to use those of the latest run.
    """
    totals = state.totals
    records = (state.hosts.get(name, NO_HOST) for name in hosts or totals.hosts)
    of_hosts = min((Cooldown(host.cooldown_until, host.cooldown_since) for host in records), default=None)
    own = Cooldown(totals.cooldown_until, totals.cooldown_since)
    return max(own, of_hosts) if of_hosts else own
