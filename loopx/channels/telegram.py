"""Telegram's Bot API. The cursor is the next update's id; asking for it discards the earlier ones."""

from collections.abc import Iterator
from typing import Any

from loopx.channels.chat import TRY_LATER, ChatError, Heard, MessageRefused, Page
from loopx.channels.chat_settings import ChatSettings
from loopx.channels.http import Http, seconds

PAGE_SIZE = 100
HINTS = {
    400: "Check chat_id in [chat], and that the bot is in that chat.",
    401: "Check token in [chat].",
    403: "Start or unblock the bot, or add it to the group.",
    404: "Check token and base_url in [chat].",
    409: "Another program reads this bot's messages, or it has a webhook. Give loopx a bot of its own.",
}


class Client:
    def __init__(self, settings: ChatSettings, http: Http) -> None:
        self._settings, self._http = settings, http

    def read(self, cursor: str | None) -> Iterator[Page]:
        offset = int(cursor or 0)
        while True:
            updates = self._call("getUpdates", offset=offset, limit=PAGE_SIZE, allowed_updates=["message"])
            if updates:  # the last id and not the largest, as ids start anew after a quiet week
                offset = updates[-1]["update_id"] + 1
            messages = [update["message"] for update in updates if "message" in update]
            yield Page([heard for message in messages for heard in _with_parent(message)], str(offset))
            if len(updates) < PAGE_SIZE:
                return

    def post(self, text: str, reply_to: str, key: str) -> str:
        # Without a parse_mode, nothing in the text is markup.
        options: dict[str, object] = {"link_preview_options": {"is_disabled": True}}
        if reply_to:
            options["reply_parameters"] = {"message_id": int(reply_to), "allow_sending_without_reply": True}
        sent = self._call("sendMessage", chat_id=self._settings.chat_id, text=text, **options)
        return str(sent["message_id"])

    def _call(self, method: str, **arguments: object) -> Any:
        body = self._http.call(f"/bot{self._settings.secret}/{method}", body=arguments).body
        if body["ok"]:
            return body["result"]
        code, message = body["error_code"], f"Telegram refused {method}: {body.get('description')}"
        if code == 429:
            raise ChatError(message, retry_after=seconds(body.get("parameters", {}).get("retry_after")))
        failure = MessageRefused if code == 400 else ChatError
        raise failure(message, HINTS.get(code, TRY_LATER))


def _with_parent(message: Any) -> Iterator[Heard]:
    """A bot sees a message of its own only inside a reply to it."""
    parent = message.get("reply_to_message")
    if parent and (own := _heard(parent)).is_from_bot:
        yield own
    if "text" in message or message.keys() & {"photo", "voice", "document", "video", "audio", "sticker"}:
        yield _heard(message)


def _heard(message: Any) -> Heard:
    sender, name = message.get("from", {}), str(message["message_id"])
    return Heard(
        name,
        str(message["chat"]["id"]),
        str(sender.get("id", "")),
        message.get("text") or message.get("caption", ""),
        parent=str(message.get("reply_to_message", {}).get("message_id", "")),
        anchor=name,
        is_from_bot=sender.get("is_bot", False),
    )
