"""A launch in a scratch folder, with a stand-in for the shim, and a watcher that keeps what it sees."""

import os
import shlex

from loopx.agents.program import Launch
from loopx.agents.session import Watcher

# Like the real one, it leaves a request in the exchange folder, and beats on stderr while it blocks.
SHIM = """\
#!/bin/sh
printf '%s\\n' "$*" >> {exchange}/requests || exit 9
if [ "$1" = block ]; then
    for _ in $(seq "$2"); do sleep 1; echo waiting >&2; done
fi
echo "the shim answered $1"
"""


def launch_in(folder, **changes):
    for name in ("project", "shim", "exchange", "scratch"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    shim = folder / "shim/loopx"
    shim.write_text(SHIM.format(exchange=shlex.quote(str(folder / "exchange"))))
    shim.chmod(0o755)
    return Launch(
        prompt="Do the job.",
        cwd=str(folder / "project"),
        environment=dict(os.environ),
        loopx=str(shim),
        exchange_dir=str(folder / "exchange"),
        scratch_dir=str(folder / "scratch"),
        time_limit=120,
    )._replace(**changes)


def of_kind(kind, events):
    return [event for event in events if isinstance(event, kind)]


class Keeping(Watcher):
    def __init__(self, stop_when=lambda: False, busy_when=lambda: False):
        self.events, self.stop_when, self.busy_when = [], stop_when, busy_when

    def on_event(self, event):
        self.events.append(event)

    def stop_reason(self):
        return "asked to" if self.stop_when() else None

    def is_busy(self):
        return self.busy_when()
