"""Delivery through apprise. A URL is a secret: it is never stored, logged or put in an error."""

import hashlib
import logging
from typing import Any, NamedTuple

from loopx.errors import needs_extra


class Channel:
    """One of the owner's URLs."""

    def __init__(self, service: Any, title: str) -> None:
        self._service, self._title = service, title
        self.name = hashlib.sha256(service.url().encode()).hexdigest()[:16]
        self.service_name = str(service.service_name)
        # Some services put the title in the body, or count a character outside the BMP twice.
        self.longest_message = max(40, (service.body_maxlen - len(title) - 20) // 2)

    def send(self, text: str) -> bool:
        import apprise

        if not text.strip():  # part of a long gap, which services refuse as an empty message
            return True
        one = apprise.Apprise(self._service)
        return bool(one.notify(text, self._title, body_format=apprise.NotifyFormat.TEXT))


class Channels(NamedTuple):
    usable: list[Channel]
    has_unknown: bool  # some URL is not one that apprise knows


def channels(urls: str, title: str) -> Channels:
    with needs_extra("notify"):
        import apprise

    logging.getLogger("apprise").disabled = True  # its messages quote the URL
    services = apprise.Apprise()
    are_all_known = services.add(urls)
    return Channels([Channel(service, title) for service in services], not are_all_known)
