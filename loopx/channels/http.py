"""JSON over HTTP. A URL can hold a token, so none is logged or put in an error."""

import logging
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import httpx2

from loopx.channels.chat import ChatError
from loopx.channels.chat_settings import ChatSettings

TIMEOUT_SECONDS = 10
USUAL_WAIT_SECONDS = 30

logging.getLogger("httpx2").disabled = True  # its messages quote the URL
_tls = cache(httpx2.create_ssl_context)  # reading the certificates takes longer than a call


class JsonResponse(NamedTuple):
    body: dict[str, Any]
    headers: Mapping[str, str]


class Http:
    def __init__(self, settings: ChatSettings, before_call: Callable[[], None]) -> None:
        self._base_url, self._title = settings.base_url, settings.traits.title
        self._before_call = before_call

    def call(
        self, path: str, *, bearer: str = "", query: Mapping[str, str] | None = None, body: object = None
    ) -> JsonResponse:
        """A POST if there is a body, else a GET. The caller judges the answer by its body."""
        self._before_call()
        headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
        if body is not None:
            headers["Content-Type"] = "application/json; charset=utf-8"
        method = "GET" if body is None else "POST"
        url = self._base_url + path
        try:
            response = httpx2.request(
                method, url, params=query, json=body, headers=headers, timeout=TIMEOUT_SECONDS, verify=_tls()
            )
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ChatError(f"cannot reach {self._title} ({type(error).__name__})") from None
        try:
            return JsonResponse(dict(response.json()), response.headers)
        except (ValueError, TypeError):  # a proxy's or a gateway's own page
            wait = seconds(response.headers.get("retry-after")) if response.status_code == 429 else 0
            message = f"{self._title} answered with HTTP {response.status_code} and no JSON"
            raise ChatError(message, retry_after=wait) from None


def seconds(given: object) -> float:
    """How long a rate limit says to wait."""
    return max(1, int(str(given))) if str(given).isdecimal() else USUAL_WAIT_SECONDS
