"""A notification service on loopback, for apprise's `json://` URLs."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

SECRET = "hunter2-token"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
        is_refused = len(text) > self.server.longest or not text.strip()
        status = 400 if is_refused else self.server.status
        if status == 200:
            self.server.messages.append(text)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def receiving():
    """A server with `url` and `messages`. Set `status` to make it fail, and `longest` to limit it."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.messages, server.status, server.longest = [], 200, 10**9
        server.url = f"json://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
