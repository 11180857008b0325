"""A real terminal of 80 columns, read through an emulator."""

import fcntl
import os
import pty
import select
import struct
import termios

import pyte

from tests.hosts.support import until

NASTY = "<img src=x onerror=alert(1)></pre></title>[b](u) **b** [red]|`{{7*7}}&amp; \x1b[2J\u202e"
INERT = NASTY.replace("\x1b", r"\x1b").replace("\u202e", r"\u202e")


class Terminal:
    def __init__(self, world, line, rows=40):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", rows, 80, 0, 0))
        env = {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": str(rows), "NO_COLOR": ""}
        self.process = world.popen(line, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        self.screen = pyte.Screen(80, rows)
        self._stream = pyte.ByteStream(self.screen)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.terminate()
        os.close(self._ours)
        self.process.wait(60)

    def read(self, seconds=0):
        """What has been written since the last read."""
        data = b""
        while select.select([self._ours], [], [], seconds)[0]:
            try:
                chunk = os.read(self._ours, 65536)
            except OSError:  # the other end is closed
                break
            if not chunk:
                break
            data += chunk
        self._stream.feed(data)
        return data

    def text(self):
        self.read()
        return "\n".join(row.rstrip() for row in self.screen.display).strip()

    def wait_for(self, *texts):
        return until(lambda: all(text in self.text() for text in texts) and self.text())

    def ended(self):
        until(lambda: self.text() is not None and self.process.poll() is not None)
        return self.text()
