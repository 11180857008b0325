"""Slack's Web API. The cursor is the `ts` of the latest message or thread reply that the history showed."""

import html
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from loopx.channels.chat import TRY_LATER, ChatError, Heard, MessageRefused, Page
from loopx.channels.chat_settings import ChatSettings
from loopx.channels.http import Http, seconds

PAGE_SIZE = 200  # and so how many of the latest messages have their threads watched
SPOKEN_SUBTYPES = (None, "thread_broadcast", "file_share", "bot_message")
ABOUT_THE_MESSAGE = ("msg_too_long", "cannot_reply_to_message", "restricted_action_thread_locked")
HINTS = {
    **dict.fromkeys(
        ("invalid_auth", "not_authed", "token_revoked", "account_inactive"), "Check token in [chat]."
    ),
    "channel_not_found": "Check chat_id in [chat], and invite the app to that channel.",
    "not_in_channel": "Invite the app to the channel.",
    "missing_scope": "Give the app chat:write and the history scope for this chat, then reinstall it.",
}


class Client:
    def __init__(self, settings: ChatSettings, http: Http) -> None:
        self._settings, self._http = settings, http

    def read(self, cursor: str | None) -> Iterator[Page]:
        # The history holds no thread replies, but each parent in it says when its latest came.
        pages = self._pages("conversations.history")
        history, since = next(pages), Decimal(cursor or 0)
        newest = str(max([since, *(Decimal(one.get("latest_reply", one["ts"])) for one in history)]))
        if cursor is None:
            yield Page([], newest)
            return
        while not history or Decimal(history[-1]["ts"]) > since:
            if (older := next(pages, None)) is None:
                break
            history += older
        found = list(history)
        try:
            for parent in history:
                if Decimal(parent.get("latest_reply", 0)) > since:
                    for replies in self._pages("conversations.replies", ts=parent["ts"], oldest=cursor):
                        found += replies
        except ChatError:  # a thread that cannot be read must not hold up the rest
            yield Page(self._heard_since(found, since), cursor)
            raise
        yield Page(self._heard_since(found, since), newest)

    def post(self, text: str, reply_to: str, key: str) -> str:
        message = {
            "channel": self._settings.chat_id,
            "text": html.escape(text, quote=False),
            **dict.fromkeys(("mrkdwn", "link_names", "unfurl_links", "unfurl_media"), False),
        }
        if reply_to:
            message["thread_ts"] = reply_to
        return str(self._call("chat.postMessage", body=message)["ts"])

    def _heard_since(self, messages: list[Any], since: Decimal) -> list[Heard]:
        return [
            self._heard(message)
            for message in sorted(messages, key=lambda message: Decimal(message["ts"]))
            if Decimal(message["ts"]) > since and message.get("subtype") in SPOKEN_SUBTYPES
        ]

    def _heard(self, message: Any) -> Heard:
        thread = message.get("thread_ts", message["ts"])  # a thread is named by its first message
        return Heard(
            message["ts"],
            self._settings.chat_id,
            message.get("user", ""),
            _plain(message.get("text", "")),
            parent="" if thread == message["ts"] else thread,
            anchor=thread,
            is_from_bot=bool(message.get("bot_id")),
        )

    def _pages(self, method: str, **arguments: str) -> Iterator[list[Any]]:
        query = {"channel": self._settings.chat_id, "limit": str(PAGE_SIZE), **arguments}
        while True:
            body = self._call(method, query=query)
            yield body["messages"]
            if not (cursor := body.get("response_metadata", {}).get("next_cursor")):
                return
            query["cursor"] = cursor

    def _call(self, method: str, *, query: dict[str, str] | None = None, body: object = None) -> Any:
        answer = self._http.call(f"/api/{method}", bearer=self._settings.secret, query=query, body=body)
        if answer.body["ok"]:
            return answer.body
        error = answer.body["error"]
        message = f"Slack refused {method}: {error}"
        if error in ("ratelimited", "rate_limited"):
            raise ChatError(message, retry_after=seconds(answer.headers.get("retry-after")))
        failure = MessageRefused if error in ABOUT_THE_MESSAGE else ChatError
        raise failure(message, HINTS.get(error, TRY_LATER))


def _plain(text: str) -> str:
    """The text as it was typed, without a mention at its start."""
    text = re.sub(r"\A\s*<@[^<>]*>", "", text)
    text = re.sub(r"<([^<>|]*)(?:\|([^<>]*))?>", _link, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _link(match: re.Match[str]) -> str:
    target, label = match.groups()
    if not label:
        return target
    return label if target.endswith(label) else f"{label} ({target})"
