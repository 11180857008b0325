"""A scripted model on the loopback interface, in the dialects of Anthropic, OpenAI (two) and Gemini."""

import json
import math
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

TOKENS_IN, TOKENS_OUT = 700, 30


class Use(NamedTuple):
    tool: str
    arguments: dict
    namespace: str | None = None  # Codex groups some of its tools


class Refusal(NamedTuple):
    status: int
    error: dict
    headers: tuple[tuple[str, str], ...] = ()


class Limit(NamedTuple):
    """A plan's usage limit, worded as each vendor does."""

    resets_at: float


class Silence(NamedTuple):
    """No answer until the model is shut down."""


def _claude_events(move, serial, tokens_in, tokens_out):
    is_call = isinstance(move, Use)
    if is_call:
        opening = {"type": "tool_use", "id": f"toolu_{serial}", "name": move.tool, "input": {}}
        piece = {"type": "input_json_delta", "partial_json": json.dumps(move.arguments)}
    else:
        opening, piece = {"type": "text", "text": ""}, {"type": "text_delta", "text": move}
    envelope = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "claude-opus-5-6"}
    used = {"input_tokens": tokens_in, "output_tokens": 0}
    yield "message_start", {"message": {**envelope, "content": [], "usage": used}}
    yield "content_block_start", {"index": 0, "content_block": opening}
    yield "content_block_delta", {"index": 0, "delta": piece}
    yield "content_block_stop", {"index": 0}
    ending = {"stop_reason": "tool_use" if is_call else "end_turn"}
    yield "message_delta", {"delta": ending, "usage": {"output_tokens": tokens_out}}
    yield "message_stop", {}


def _codex_events(move, serial, tokens_in, tokens_out):
    if isinstance(move, Use):
        item = {"type": "function_call", "name": move.tool, "arguments": json.dumps(move.arguments)}
        item |= {"call_id": f"call_{serial}", "namespace": move.namespace}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": move}]}
    used = {"input_tokens": tokens_in, "output_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
    yield "response.output_item.done", {"item": item}
    yield "response.completed", {"response": {"id": f"resp_{serial}", "usage": used}}


def _gemini_events(move, serial, tokens_in, tokens_out):
    is_call = isinstance(move, Use)
    part = {"functionCall": {"name": move.tool, "args": move.arguments}} if is_call else {"text": move}
    used = {"promptTokenCount": tokens_in, "candidatesTokenCount": tokens_out}
    used["totalTokenCount"] = tokens_in + tokens_out
    candidate = {"finishReason": "STOP", "content": {"role": "model", "parts": [part]}}
    yield None, {"candidates": [candidate], "usageMetadata": used}


def _chat_events(move, serial, tokens_in, tokens_out):
    if isinstance(move, Use):
        function = {"name": move.tool, "arguments": json.dumps(move.arguments)}
        call = {"index": 0, "id": f"call_{serial}", "type": "function", "function": function}
        delta, reason = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
    else:
        delta, reason = {"role": "assistant", "content": move}, "stop"
    chunk = {"id": f"chat_{serial}", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    used = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
    used["total_tokens"] = tokens_in + tokens_out
    yield None, {**chunk, "choices": [{"index": 0, "delta": delta}]}
    yield None, {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": used}
    yield None, "[DONE]"


def _seconds_until(moment):
    return max(1, math.ceil(moment - time.time()))


def _claude_limit(resets_at):
    facts = {"status": "rejected", "reset": str(math.ceil(resets_at)), "representative-claim": "five_hour"}
    headers = [(f"anthropic-ratelimit-unified-{name}", value) for name, value in facts.items()]
    headers += [("retry-after", str(_seconds_until(resets_at))), ("x-should-retry", "false")]
    return Refusal(429, {"type": "rate_limit_error", "message": "The limit is reached."}, tuple(headers))


def _codex_limit(resets_at):
    return Refusal(429, {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": int(resets_at)})


def _gemini_limit(resets_at):
    wait, kind = f"{_seconds_until(resets_at)}s", "type.googleapis.com/google.rpc."
    details = [
        {"@type": f"{kind}ErrorInfo", "reason": "QUOTA_EXHAUSTED", "domain": "cloudcode-pa.googleapis.com"},
        {"@type": f"{kind}RetryInfo", "retryDelay": wait},
    ]
    message = f"You have exhausted your capacity on this model. Your quota will reset after {wait}."
    return Refusal(429, {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": message, "details": details})


def _chat_limit(resets_at):
    error = {"type": "rate_limit_error", "message": "Rate limit reached"}
    return Refusal(429, error, (("retry-after", str(_seconds_until(resets_at))),))


class Dialect(NamedTuple):
    events: Callable
    limit: Callable


DIALECTS = {
    "/messages": Dialect(_claude_events, _claude_limit),
    "/responses": Dialect(_codex_events, _codex_limit),
    ":streamGenerateContent": Dialect(_gemini_events, _gemini_limit),
    "/chat/completions": Dialect(_chat_events, _chat_limit),
}


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


def _is_ours(entry):
    return entry.get("role") in ("assistant", "model") or entry.get("type") == "function_call"


def _frame(name, data):
    if name:
        return f"event: {name}\ndata: {json.dumps({'type': name, **data})}\n\n"
    return f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, model = self.rfile.read(int(self.headers["Content-Length"])), self.server
        route = self.path.partition("?")[0]
        dialect = next((dialect for end, dialect in DIALECTS.items() if route.endswith(end)), None)
        move = model.next_move(json.loads(body)) if dialect else Refusal(404, {})
        if isinstance(move, Limit):
            move = dialect.limit(move.resets_at)
        if isinstance(move, Silence):
            model.closing.wait()
        elif isinstance(move, Refusal):
            self._answer(move.status, "application/json", json.dumps({"error": move.error}), move.headers)
        else:
            events = dialect.events(move, model.count_answer(), model.tokens_in, model.tokens_out)
            self._answer(200, "text/event-stream", "".join(_frame(*event) for event in events))

    def _answer(self, status, kind, text, headers=()):
        self.send_response(status)
        for name, value in [("Content-Type", kind), ("Content-Length", str(len(text.encode()))), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """Plays `moves` in order, then repeats the last. A move is words, a `Use`, a `Refusal`, a `Limit`,
    `Silence()`, or a function from the conversation so far to one of those.

    With `per_session`, each session plays the moves from the start, so several workers can share the model.
    `heard` keeps each request's conversation as text, and `served` is the tokens of all answers.
    """

    def __init__(self, *, per_session=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.moves, self.heard, self.per_session = ["Nothing to do."], [], per_session
        self.tokens_in, self.tokens_out, self.answers, self.served = TOKENS_IN, TOKENS_OUT, 0, 0
        self.closing, self._lock = threading.Event(), threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def next_move(self, request):
        if not request.get("tools"):  # a side call, such as for a title
            return "A title"
        entries = request.get("messages") or request.get("input") or request.get("contents")
        conversation = "\n".join(_strings(entries))
        with self._lock:
            step = sum(map(_is_ours, entries)) if self.per_session else len(self.heard)
            self.heard.append(conversation)
        move = self.moves[min(step, len(self.moves) - 1)]
        return move(conversation) if callable(move) else move

    def count_answer(self):
        with self._lock:
            self.answers += 1
            self.served += self.tokens_in + self.tokens_out
            return self.answers

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()
