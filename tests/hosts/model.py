"""A scripted model on the loopback interface, which speaks to Claude Code, Codex and Gemini CLI."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

TOKENS_IN, TOKENS_OUT = 700, 30


class Use(NamedTuple):
    tool: str
    arguments: dict


class Refusal(NamedTuple):
    status: int
    error: dict


def _claude_events(move, serial):
    is_call = isinstance(move, Use)
    if is_call:
        opening = {"type": "tool_use", "id": f"toolu_{serial}", "name": move.tool, "input": {}}
        piece = {"type": "input_json_delta", "partial_json": json.dumps(move.arguments)}
    else:
        opening, piece = {"type": "text", "text": ""}, {"type": "text_delta", "text": move}
    envelope = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    used = {"input_tokens": TOKENS_IN, "output_tokens": 0}
    yield "message_start", {"message": {**envelope, "content": [], "usage": used}}
    yield "content_block_start", {"index": 0, "content_block": opening}
    yield "content_block_delta", {"index": 0, "delta": piece}
    yield "content_block_stop", {"index": 0}
    ending = {"stop_reason": "tool_use" if is_call else "end_turn"}
    yield "message_delta", {"delta": ending, "usage": {"output_tokens": TOKENS_OUT}}
    yield "message_stop", {}


def _codex_events(move, serial):
    if isinstance(move, Use):
        item = {"type": "function_call", "name": move.tool, "arguments": json.dumps(move.arguments)}
        item["call_id"] = f"call_{serial}"
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": move}]}
    used = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    yield "response.output_item.done", {"item": item}
    yield "response.completed", {"response": {"id": f"resp_{serial}", "usage": used}}


def _gemini_events(move, serial):
    is_call = isinstance(move, Use)
    part = {"functionCall": {"name": move.tool, "args": move.arguments}} if is_call else {"text": move}
    used = {"promptTokenCount": TOKENS_IN, "candidatesTokenCount": TOKENS_OUT}
    used["totalTokenCount"] = TOKENS_IN + TOKENS_OUT
    candidate = {"finishReason": "STOP", "content": {"role": "model", "parts": [part]}}
    yield None, {"candidates": [candidate], "usageMetadata": used}


DIALECTS = {
    "/messages": _claude_events,
    "/responses": _codex_events,
    ":streamGenerateContent": _gemini_events,
}


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        route = self.path.partition("?")[0]
        dialect = next((events for end, events in DIALECTS.items() if route.endswith(end)), None)
        move = self.server.next_move(json.loads(body)) if dialect else Refusal(404, {})
        if isinstance(move, Refusal):
            self._answer(move.status, "application/json", json.dumps({"error": move.error}))
            return
        frames = (
            f"event: {name}\ndata: {json.dumps({'type': name, **data})}"
            if name
            else f"data: {json.dumps(data)}"
            for name, data in dialect(move, len(self.server.heard))
        )
        self._answer(200, "text/event-stream", "\n\n".join(frames) + "\n\n")

    def _answer(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """Plays `moves` in order, then repeats the last. A move is words, a `Use`, a `Refusal`, or a function
    from the conversation so far to one of those. `heard` keeps each request's conversation as text."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.moves, self.heard = ["Nothing to do."], []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def next_move(self, request):
        move = self.moves[min(len(self.heard), len(self.moves) - 1)]
        conversation = [request.get(key) for key in ("messages", "input", "contents")]
        self.heard.append("\n".join(_strings(conversation)))
        return move(self.heard[-1]) if callable(move) else move
