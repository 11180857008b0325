"""Lark, Telegram and Slack on loopback, after their documented shapes, limits and errors.

    with SERVICES["slack"]() as chat:
        chat.configure()                      # writes [chat] into the user's config.toml
        question = chat.find("Publish?")      # a Post of the bot's, as a person would read it
        chat.say("Yes", reply_to=question.id)

`fault` may be set to a function of each Call. It can block, or return a Response to give in place of the real
one. `after` is called when a call has had its effect and is not yet answered: raise Drop to lose the answer.
"""

import json
import os
import re
import threading
import time
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Call(NamedTuple):
    path: str
    arguments: dict
    bearer: str
    is_post: bool  # whether it posts a message


class Response(NamedTuple):
    body: object
    status: int = 200
    headers: tuple = ()


class Post(NamedTuple):
    id: str
    text: str  # what a reader sees, with any markup that took effect as MARKUP
    reply_to: str | None


class Drop(Exception):
    """Close the connection without an answer."""


MARKUP = "\N{REPLACEMENT CHARACTER}"
BAD_GATEWAY = Response("<html>Bad Gateway</html>", 502)


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        chat, url = self.server.chat, urlsplit(self.path)
        length = int(self.headers.get("content-length", 0))
        if len(data := self.rfile.read(length)) < length:
            return
        assert not data or self.headers["content-type"].startswith("application/json")
        arguments = {**dict(parse_qsl(url.query)), **json.loads(data or "{}")}
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        call = Call(url.path, arguments, bearer, bool(arguments.keys() & {"text", "content"}))
        chat.calls.append(call)
        try:
            if (response := chat.fault(call)) is None:
                with chat.lock:
                    response = chat.handle(call)
                chat.after(call)
            body = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
            self.send_response(response.status)
            for name, value in [*response.headers, ("Content-Length", len(body))]:
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)
        except (Drop, ConnectionError):
            pass

    do_GET = do_POST = answer

    def log_message(self, *arguments):
        pass


class Service:
    sign = "/"

    def __init__(self):
        self.calls, self.posts, self.messages = [], [], []
        self.clock = time.time
        self.fault = self.after = lambda call: None
        self.lock, self.numbers = threading.RLock(), count(1)
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.chat = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def table(self, **changes):
        table = {"kind": self.kind, "chat_id": self.chat_id, "allow": [self.owner], "base_url": self.url}
        pairs = (table | self.credentials | changes).items()
        return "[chat]\n" + "".join(f"{key} = {json.dumps(one)}\n" for key, one in pairs if one is not None)

    def configure(self, before="", home=None, **changes):
        path = Path(home or os.environ["HOME"], ".config/loopx/config.toml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{before}\n{self.table(**changes)}")

    def say(self, text, reply_to=None, sender=None):
        """A person writes, or sends a picture if the text is None. Returns the message's id."""
        with self.lock:
            return self.add(text, reply_to, sender or self.owner)

    def all(self, words):
        return [post for post in self.posts if words in post.text]

    def find(self, words):
        return next(iter(self.all(words)), None)

    def hang(self, call):
        """A fault: the server takes the call and never answers."""
        self.closing.wait()
        raise Drop

    def secrets(self):
        return [self.secret]


class Telegram(Service):
    kind, chat_id, owner, stranger = "telegram", -1001234, 4242, 666
    secret = "7001:dummy-telegram-secret"
    BOT = 7001

    def __init__(self):
        super().__init__()
        self.credentials = {"token": self.secret}
        self.updates, self.next_update = [], 5_000_000

    def _message(self, text, reply_to, sender, chat_id=None):
        message = {
            "message_id": next(self.numbers),
            "from": {"id": sender, "is_bot": sender == self.BOT, "first_name": "Name"},
            "chat": {"id": chat_id or self.chat_id, "type": "supergroup"},
            "date": int(self.clock()),
            **({"photo": [{"file_id": "x"}]} if text is None else {"text": text.strip()}),
        }
        if reply_to:
            parent = self._get(reply_to)
            message["reply_to_message"] = {key: parent[key] for key in parent if key != "reply_to_message"}
        self.messages.append(message)
        return message

    def _get(self, name):
        return next((one for one in self.messages if one["message_id"] == int(name)), None)

    def _update(self, **content):
        self.updates.append({"update_id": self.next_update, **content})
        self.next_update += 1

    def add(self, text, reply_to, sender, chat_id=None):
        self._update(message=(message := self._message(text, reply_to, sender, chat_id)))
        return str(message["message_id"])

    def edit(self, name, text):
        self._update(edited_message={**self._get(name), "text": text, "edit_date": int(self.clock())})

    def delete(self, name):
        self.messages.remove(self._get(name))

    @staticmethod
    def error(code, description, **more):
        return Response({"ok": False, "error_code": code, "description": description, **more}, code)

    def too_fast(self, seconds):
        return self.error(
            429, f"Too Many Requests: retry after {seconds}", parameters={"retry_after": seconds}
        )

    def refusal(self):
        return self.error(400, "Bad Request: message is too long")

    def handle(self, call):
        token, _, method = call.path.removeprefix("/bot").partition("/")
        if token != self.secret:
            return self.error(401, "Unauthorized")
        return {"getUpdates": self._get_updates, "sendMessage": self._send}[method](**call.arguments)

    def _get_updates(self, offset=0, limit=100, allowed_updates=()):
        assert 1 <= limit <= 100
        if offset <= self.next_update + 10:  # the real server ignores an offset from the future
            self.updates = [update for update in self.updates if update["update_id"] >= offset]
        return Response({"ok": True, "result": self.updates[:limit]})

    def _send(self, chat_id, text, parse_mode=None, reply_parameters=None, link_preview_options=None):
        if str(chat_id) != str(self.chat_id):
            return self.error(400, "Bad Request: chat not found")
        if not 1 <= len(text.strip().encode("utf-16-le")) // 2 <= 4096:
            return self.refusal()
        parent = reply_parameters and str(reply_parameters["message_id"])
        if parent and not self._get(parent):
            if not reply_parameters.get("allow_sending_without_reply"):
                return self.error(400, "Bad Request: message to be replied not found")
            parent = None
        message = self._message(text, parent, self.BOT)
        shown = re.sub(r"<.*?>|[*_]", MARKUP, text) if parse_mode else text
        self.posts.append(Post(str(message["message_id"]), shown, parent))
        return Response({"ok": True, "result": message})


class Slack(Service):
    kind, chat_id, owner, stranger, sign = "slack", "C0CHAT", "U0OWNER", "U0OTHER", "!"
    secret = "dummy-slack-secret"
    page_size = 100  # fewer than were asked for may come

    def __init__(self):
        super().__init__()
        self.credentials = {"token": self.secret}

    def _get(self, ts):
        return next((one for one in self.messages if one["ts"] == ts), None)

    def append(self, thread_ts=None, **fields):
        latest = Decimal(self.messages[-1]["ts"]) if self.messages else 0
        ts = f"{max(Decimal(self.clock()), latest + Decimal('0.0001')):.6f}"
        message = {"type": "message", "ts": ts, **fields}
        if parent := self._get(thread_ts):
            root = self._get(parent.get("thread_ts", thread_ts))
            root.update(thread_ts=root["ts"], latest_reply=ts, reply_count=root.get("reply_count", 0) + 1)
            message["thread_ts"] = root["ts"]
        self.messages.append(message)
        return message

    @staticmethod
    def _linked(text):
        return re.sub(r"https?://[^\s&]+", r"<\g<0>>", text)

    def add(self, text, reply_to, sender):
        if text is None:
            return self.append(reply_to, user=sender, subtype="file_share", text="", files=[{}])["ts"]
        escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return self.append(reply_to, user=sender, text=self._linked(escaped))["ts"]

    def edit(self, name, text):
        self._get(name).update(text=text, edited={"user": self.owner, "ts": f"{self.clock():.6f}"})

    def delete(self, name):
        self.messages.remove(self._get(name))

    @staticmethod
    def error(name, status=200, headers=()):
        return Response({"ok": False, "error": name}, status, headers)

    def too_fast(self, seconds):
        return self.error("ratelimited", 429, [("Retry-After", seconds)])

    def refusal(self):
        return self.error("msg_too_long")

    def handle(self, call):
        if call.bearer != self.secret:
            return self.error("invalid_auth")
        arguments = dict(call.arguments)
        if arguments.pop("channel") != self.chat_id:
            return self.error("channel_not_found")
        methods = {"conversations.history": self._history, "conversations.replies": self._replies}
        return {**methods, "chat.postMessage": self._send}[call.path.removeprefix("/api/")](**arguments)

    def _page(self, messages, limit, cursor, always=()):
        assert int(limit) <= 999
        start = [one["ts"] for one in messages].index(cursor.removeprefix("next:")) if cursor else 0
        end = start + min(int(limit), self.page_size)
        body = {"ok": True, "messages": [*always, *messages[start:end]], "has_more": end < len(messages)}
        if body["has_more"]:
            body["response_metadata"] = {"next_cursor": f"next:{messages[end]['ts']}"}
        return Response(json.dumps(body))

    def _history(self, limit=100, oldest=0, cursor=None):
        shown = [
            one
            for one in reversed(self.messages)
            if one.get("thread_ts", one["ts"]) == one["ts"] or one.get("subtype") == "thread_broadcast"
        ]
        return self._page([one for one in shown if Decimal(one["ts"]) > Decimal(oldest)], limit, cursor)

    def _replies(self, ts, limit=1000, oldest=0, cursor=None):
        if not self._get(ts):
            return self.error("thread_not_found")
        after = max(Decimal(ts), Decimal(oldest))
        replies = [one for one in self.messages if one.get("thread_ts") == ts and Decimal(one["ts"]) > after]
        return self._page(replies, limit, cursor, always=[self._get(ts)])

    def _send(
        self, text, thread_ts=None, mrkdwn=True, link_names=False, unfurl_links=False, unfurl_media=True
    ):
        if len(text) > 4000:  # the documented advice, held to as a limit
            return self.refusal()
        message = self.append(thread_ts, user="U0BOT", bot_id="B0BOT", text=self._linked(text))
        shown = re.sub(r"<.*?>|[*_`]" if mrkdwn else r"<.*?>", MARKUP, text)
        shown = shown.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
        self.posts.append(Post(message["ts"], shown, message.get("thread_ts")))
        return Response({"ok": True, "channel": self.chat_id, "ts": message["ts"], "message": message})


class Lark(Service):
    kind, chat_id, owner, stranger = "lark", "oc_chat", "ou_owner", "ou_other"
    secret, app_id = "dummy-lark-secret", "cli_app"
    monthly_quota = 10_000
    lists_bots = True  # that needs a scope of its own
    repeats_the_id = True  # what a repeated uuid answers is not documented

    def __init__(self):
        super().__init__()
        self.credentials = {"app_id": self.app_id, "app_secret": self.secret}
        self.tokens, self.uuids = {}, {}

    def secrets(self):
        return [self.secret, *self.tokens]

    def _get(self, name):
        return next((one for one in self.messages if one["message_id"] == name), None)

    def append(self, msg_type, content, sender, parent=None, **fields):
        is_bot = sender == self.app_id
        latest = int(self.messages[-1]["create_time"]) if self.messages else 0
        message = {
            "message_id": f"om_{next(self.numbers):032x}",
            "chat_id": self.chat_id,
            "msg_type": msg_type,
            "create_time": str(max(int(self.clock() * 1000), latest + 1)),
            "deleted": False,
            "updated": False,
            "sender": {
                "id": sender,
                "id_type": "app_id" if is_bot else "open_id",
                "sender_type": "app" if is_bot else "user",
            },
            "body": {"content": json.dumps(content)},
            **fields,
        }
        if parent:
            message |= {"parent_id": parent, "root_id": self._get(parent).get("root_id", parent)}
        self.messages.append(message)
        return message

    def add(self, text, reply_to, sender):
        if text is None:
            return self.append("image", {"image_key": "img_1"}, sender, reply_to)["message_id"]
        if not reply_to:
            return self.append("text", {"text": text}, sender)["message_id"]
        mentions = [{"key": "@_user_1", "id": "ou_bot", "id_type": "open_id", "name": "loopx"}]
        return self.append("text", {"text": f"@_user_1 {text}"}, sender, reply_to, mentions=mentions)[
            "message_id"
        ]

    def edit(self, name, text):
        self._get(name).update(updated=True, body={"content": json.dumps({"text": text})})

    def delete(self, name):
        self._get(name).update(deleted=True, body={"content": "This message was recalled"})

    @staticmethod
    def error(code, words, status=400, headers=()):
        return Response({"code": code, "msg": words}, status, headers)

    def too_fast(self, seconds):
        return self.error(
            99991400, "request trigger frequency limit", 429, [("x-ogw-ratelimit-reset", seconds)]
        )

    def refusal(self):
        return self.error(230028, "The messages do NOT pass the audit.")

    def handle(self, call):
        if len(self.calls) > self.monthly_quota:
            return self.error(99991403, "This month's API call quota has been exceeded", 429)
        if call.path == "/open-apis/auth/v3/tenant_access_token/internal":
            return self._token(**call.arguments)
        if self.tokens.get(call.bearer, 0) <= self.clock():
            return self.error(99991663 if call.bearer else 99991661, "Invalid access token for authorization")
        parent = re.fullmatch(r"/open-apis/im/v1/messages(?:/(\w+)/reply)?", call.path)[1]
        return self._send(parent, **call.arguments) if call.is_post else self._list(**call.arguments)

    def _token(self, app_id, app_secret):
        if (app_id, app_secret) != (self.app_id, self.secret):
            return self.error(10014, "app secret invalid", 200)
        if max(self.tokens.values(), default=0) < self.clock() + 1800:
            self.tokens[f"t-dummy-{os.urandom(8).hex()}"] = self.clock() + 7200
        token = max(self.tokens, key=self.tokens.get)
        expire = int(self.tokens[token] - self.clock())
        return Response({"code": 0, "msg": "ok", "tenant_access_token": token, "expire": expire})

    def _list(self, container_id_type, container_id, page_size=20, page_token=0, **order):
        if container_id != self.chat_id:
            return self.error(230002, "Bot/User can NOT be out of the chat.")
        if container_id_type != "chat" or not 1 <= int(page_size) <= 50:
            return self.error(230001, "invalid request parameter")
        start_time = int(order.get("start_time", 0))  # taken as exclusive, the harder reading
        items = [one for one in self.messages if int(one["create_time"]) // 1000 > start_time]
        items = [one for one in items if self.lists_bots or one["sender"]["sender_type"] != "app"]
        if order.get("sort_type") == "ByCreateTimeDesc":
            items.reverse()
        end = int(page_token) + int(page_size)
        data = {"items": items[int(page_token) : end], "has_more": end < len(items)}
        if data["has_more"]:
            data["page_token"] = str(end)
        return Response(json.dumps({"code": 0, "msg": "success", "data": data}))

    def _send(self, parent, msg_type, content, uuid, receive_id=None, receive_id_type=None):
        if not parent and (receive_id_type, receive_id) != ("chat_id", self.chat_id):
            return self.error(230002, "Bot/User can NOT be out of the chat.")
        if len(uuid) > 50:
            return self.error(230001, "invalid request parameter")
        if len(content.encode()) > (150_000 if msg_type == "text" else 30_000):
            return self.error(230025, "The length of the message content reaches its limit.")
        if parent and self._get(parent)["deleted"]:
            return self.error(230011, "The message was withdrawn.")
        if (earlier := self.uuids.get(uuid)) and self.clock() < int(earlier["create_time"]) / 1000 + 3600:
            return Response({"code": 0, "msg": "success", "data": earlier if self.repeats_the_id else {}})
        body = json.loads(content)
        if msg_type == "text":
            shown = re.sub(r"<.*?>|\[.*?\]\(.*?\)", MARKUP, body["text"])
        else:
            body = {"title": "", **(body.get("zh_cn") or body["en_us"])}  # it is listed without its language
            rows = [
                [one["text"] if one["tag"] == "text" else MARKUP for one in row] for row in body["content"]
            ]
            shown = "\n".join("".join(row) for row in rows)
        self.uuids[uuid] = message = self.append(msg_type, body, self.app_id, parent)
        self.posts.append(Post(message["message_id"], shown, parent))
        return Response({"code": 0, "msg": "success", "data": message})


SERVICES = {service.kind: service for service in (Lark, Telegram, Slack)}
