"""The `[chat]` table of the user's configuration. No message about it quotes a value."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, cast

from loopx.control_plane.model.values import fingerprint
from loopx.errors import usage
from loopx.system import secrets

ChatKind = Literal["lark", "telegram", "slack"]
KEYS = ("kind", "chat_id", "allow", "token", "app_id", "app_secret", "base_url")


class Traits(NamedTuple):
    title: str
    base_url: str
    credentials: tuple[str, ...]
    longest_pause: float  # between two polls of a quiet chat, in seconds
    is_metered: bool = False  # every call counts against a monthly quota
    command_sign: str = "/"


TRAITS: dict[ChatKind, Traits] = {
    "lark": Traits("Lark", "https://open.larksuite.com", ("app_id", "app_secret"), 600, is_metered=True),
    "telegram": Traits("Telegram", "https://api.telegram.org", ("token",), 10),
    # Slack's own client keeps whatever starts with a slash.
    "slack": Traits("Slack", "https://slack.com", ("token",), 15, command_sign="!"),
}


@dataclass(frozen=True)
class ChatSettings:
    kind: ChatKind
    chat_id: str
    allow: frozenset[str]
    base_url: str
    app_id: str  # a Telegram bot's is the start of its token; Slack needs none
    secret: str = field(repr=False)

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]

    @property
    def key(self) -> str:
        """Names this bot in this chat. A new token leaves it as it is."""
        return fingerprint(self.kind, self.base_url, self.app_id, self.chat_id)[:12]


def parse(table: Mapping[str, object]) -> ChatSettings:
    for name in ("token", "app_secret"):
        if isinstance(value := table.get(name), str) and len(value) >= secrets.SHORTEST_SECRET:
            secrets.remember(f"CHAT_{name.upper()}", value)
    if str(table.get("kind")) not in TRAITS:
        raise usage(f"kind must be one of {', '.join(TRAITS)}")
    kind = cast(ChatKind, table["kind"])
    traits = TRAITS[kind]
    for name in ("token", "app_id", "app_secret"):
        if name in table and name not in traits.credentials:
            raise usage(f"{traits.title} takes {' and '.join(traits.credentials)}, and no {name}")
    credentials = {name: _word(name, table.get(name)) for name in traits.credentials}
    secret, app_id = credentials.get("token") or credentials["app_secret"], credentials.get("app_id", "")
    if kind == "telegram":
        app_id = secret.partition(":")[0]
    chat_id, base_url = _word("chat_id", table.get("chat_id")), table.get("base_url", traits.base_url)
    return ChatSettings(kind, chat_id, _senders(table.get("allow")), _origin(base_url), app_id, secret)


def _word(name: str, value: object) -> str:
    if value is None:
        raise usage(f"{name} is missing")
    if type(value) not in (str, int) or not re.fullmatch(r"[\w:.+=~-]+", str(value), re.ASCII):
        raise usage(f"{name} must be one word of ASCII letters, digits and any of _:.+=~-")
    return str(value)


def _senders(value: object) -> frozenset[str]:
    if not isinstance(value, list) or not value:
        raise usage("allow must list the ids of those who may steer your goals")
    return frozenset(_word("each id in allow", one) for one in value)


def _origin(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"https?://[^\s/?#@]+/?", value):
        raise usage("base_url must be a scheme and a host, such as https://open.feishu.cn")
    return value.removesuffix("/")
