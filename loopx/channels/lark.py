"""Lark and Feishu. The cursor holds two times in milliseconds: the history's end and the latest message."""

import json
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from loopx.channels.chat import TRY_LATER, ChatError, Heard, MessageRefused, Page
from loopx.channels.chat_settings import ChatSettings
from loopx.channels.http import Http, JsonResponse, seconds
from loopx.system import secrets

MESSAGES = "/open-apis/im/v1/messages"
OVERLAP_SECONDS = 5  # the listing takes whole seconds, and may not count the first
RENEW_EARLY_SECONDS = 300
BAD_TOKEN = (99991661, 99991663)
TOO_FAST, QUOTA_SPENT = 99991400, 99991403
WAITS = {230020: 2, 230049: 2, QUOTA_SPENT: 3600}
ABOUT_THE_MESSAGE = (230001, 230011, 230025, 230028)
HINTS = {
    **dict.fromkeys((10003, 10014), "Check app_id, app_secret and base_url in [chat]."),
    **dict.fromkeys((99991672, 230027), "Give the app im:message and im:message.group_msg, and publish it."),
    **dict.fromkeys((230002, 230006, 230013), "Enable the app's bot, publish it, and add it to the chat."),
    230001: "Check chat_id in [chat].",
    QUOTA_SPENT: "This month's API calls are used up. Chat goes on when the tenant has more.",
}


class Token(NamedTuple):
    value: str
    renew_at: float


_tokens: dict[ChatSettings, Token] = {}  # in memory only


class Client:
    def __init__(self, settings: ChatSettings, http: Http) -> None:
        self._settings, self._http = settings, http

    def read(self, cursor: str | None) -> Iterator[Page]:
        query = {"container_id_type": "chat", "container_id": self._settings.chat_id, "page_size": "50"}
        if cursor is None:
            items = self._call(MESSAGES, {**query, "sort_type": "ByCreateTimeDesc"}).get("items") or []
            end = max(map(_time, items), default=0)
            yield Page([self._heard(item) for item in reversed(items) if _is_spoken(item)], f"{end} {end}")
            return
        end, newest = map(int, cursor.split())
        if newest:
            query["start_time"] = str(newest // 1000 - OVERLAP_SECONDS)
        while True:
            data = self._call(MESSAGES, query)
            items = [item for item in data.get("items") or [] if _time(item) >= end]
            newest = max([newest, *map(_time, items)])
            yield Page([self._heard(item) for item in items if _is_spoken(item)], f"{end} {newest}")
            if not data.get("has_more"):
                return
            query["page_token"] = data["page_token"]

    def post(self, text: str, reply_to: str, key: str) -> str:
        # A `text` message would obey <at> and other tags. A rich text's `text` element holds no markup.
        content = {"en_us": {"content": [[{"tag": "text", "text": text}]]}}
        message = {"msg_type": "post", "content": json.dumps(content, ensure_ascii=False), "uuid": key}
        if reply_to:
            sent = self._call(f"{MESSAGES}/{quote(reply_to, safe='')}/reply", None, message)
        else:
            message["receive_id"] = self._settings.chat_id
            sent = self._call(MESSAGES, {"receive_id_type": "chat_id"}, message)
        return str(sent.get("message_id", ""))  # the answer to a repeated uuid is not documented

    def _heard(self, item: Any) -> Heard:
        sender = item["sender"]
        return Heard(
            item["message_id"],
            self._settings.chat_id,
            sender["id"],
            _plain(item),
            parent=item.get("parent_id") or "",
            anchor=item["message_id"],
            is_from_bot=sender["sender_type"] == "app",
        )

    def _call(self, path: str, query: dict[str, str] | None, body: object = None) -> Any:
        answer = self._http.call(path, bearer=self._token(), query=query, body=body)
        if answer.body["code"] in BAD_TOKEN:
            del _tokens[self._settings]
            answer = self._http.call(path, bearer=self._token(), query=query, body=body)
        return _accepted(answer).get("data") or {}

    def _token(self) -> str:
        settings = self._settings
        token = _tokens.get(settings)
        if token is None or token.renew_at <= time.time():
            app = {"app_id": settings.app_id, "app_secret": settings.secret}
            body = _accepted(self._http.call("/open-apis/auth/v3/tenant_access_token/internal", body=app))
            token = Token(body["tenant_access_token"], time.time() + body["expire"] - RENEW_EARLY_SECONDS)
            secrets.remember("CHAT_ACCESS_TOKEN", token.value)
            _tokens[settings] = token
        return token.value


def _accepted(answer: JsonResponse) -> Any:
    if (code := answer.body["code"]) == 0:
        return answer.body
    message = f"Lark refused a call: {answer.body.get('msg')} ({code})"
    wait = seconds(answer.headers.get("x-ogw-ratelimit-reset")) if code == TOO_FAST else WAITS.get(code, 0)
    error = MessageRefused if code in ABOUT_THE_MESSAGE else ChatError
    raise error(message, HINTS.get(code, TRY_LATER), retry_after=wait)


def _time(item: Any) -> int:
    return int(item["create_time"])


def _is_spoken(item: Any) -> bool:
    is_named = (item.get("sender") or {}).get("sender_type") in ("user", "app")
    return is_named and not item.get("deleted") and item["msg_type"] != "system"


def _plain(item: Any) -> str:
    """The text as it was typed, without a mention at its start. Empty if there is none to be read."""
    try:
        content = json.loads(item["body"]["content"])
        text = _rich_text(content) if item["msg_type"] == "post" else content["text"]
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""
    names = {mention["key"]: f"@{mention.get('name')}" for mention in item.get("mentions") or ()}
    text = re.sub(r"\A\s*@_user_\d+", "", text)
    return re.sub(r"@_user_\d+", lambda match: names.get(match[0], match[0]), text)


def _rich_text(post: Any) -> str:
    if "content" not in post:  # it is under the name of its language
        post = next(iter(post.values()), {})
    rows = ["".join(map(_element, row)) for row in post["content"]]
    return "\n".join([post["title"], *rows] if post.get("title") else rows)


def _element(element: Any) -> str:
    if element["tag"] == "at":
        return str(element["user_id"])
    text, link = str(element.get("text", "")), element.get("href")
    return f"{text} ({link})" if link and link != text else text
