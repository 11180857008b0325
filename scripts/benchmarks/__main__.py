"""Times loopx on states that loopx itself builds. Runs are interleaved, and medians are reported."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

from scripts.benchmarks import (
    fleet,
    growth_cases,
    interfaces,
    landing,
    peer,
    plans,
    reports,
    runners,
    running,
    scale,
    shapes,
    timing,
)
from scripts.benchmarks.states import States

SECTIONS = {
    "turn": scale.turn,
    "commands": interfaces.commands,
    "branch": interfaces.branch_commands,
    "hooks": interfaces.hooks,
    "mcp": interfaces.mcp,
    "python": interfaces.python,
    "driver": interfaces.driver,
    "forwarded": running.forwarded,
    "journal": running.journal,
    "idle": running.idle,
    "landing": landing.landing,
    "scale": scale.growth,
    "shapes": shapes.shapes,
    "tenfold": growth_cases.tenfold,
    "history": scale.whole_history,
    "plans": plans.plans,
    "report": reports.reports,
    "fleet": fleet.throughput,
}

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument(
    "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; default: all"
)
parser.add_argument(
    "--full", action="store_true", help="100,000 turns, notes and todos, not 5,000 (minutes more)"
)
parser.add_argument("--runs", type=int, default=11, help="runs of each measurement")
parser.add_argument(
    "--cpu", action="store_true", help="time commands by the processor's clock, on a busy machine"
)
parser.add_argument("--keep", type=Path, help="keep the built states in this folder, and reuse them")
parser.add_argument(
    "--peer", action="store_true", help="also run the original LoopX, which needs Node 22.22+"
)
parser.add_argument("--peer-program", help="its `loopx`; by default 2.1.1 is installed from PyPI")
parser.add_argument(
    "--rivals", action="store_true", help="in `landing`, also run Ralphy and Ralph TUI (750 MB from npm)"
)
parser.add_argument("--rivals-folder", type=Path, help="where npm has installed them already")
options = parser.parse_args()
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(unknown)}")
for name in [name for name in os.environ if name.startswith("LOOPX_")]:
    del os.environ[name]
timing.RUNS = options.runs
if options.cpu:
    timing.CLOCK = timing.processor_time
print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
with tempfile.TemporaryDirectory(prefix="loopx-bench-") as folder:
    rivals = options.rivals_folder and options.rivals_folder.resolve()
    if options.rivals and not rivals:
        runners.install_rivals(rivals := Path(folder, "rivals"))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME"):  # so that no run meets the user's own
        os.environ[name] = folder
    states = States(Path(folder), options.keep, 100_000 if options.full else 5_000, rivals)
    if options.peer or options.peer_program:
        peer.compare(states, options.peer_program)
    for name in options.sections or SECTIONS:
        SECTIONS[name](states)
