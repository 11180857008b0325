"""Measuring and reporting."""

import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

RUNS = 11
CLOCK = time.perf_counter
LOOPX = shutil.which("loopx", path=Path(sys.executable).parent)


def run(argv, cwd=None, **options):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, **options)
    if done.returncode:
        raise SystemExit(f"{argv} failed: {done.stdout[-1000:]} {done.stderr[-1000:]}")
    return done.stdout


def loopx(line, cwd, **options):
    return run([LOOPX, *shlex.split(line)], cwd, **options)


def processor_time():
    """Of this process and its ended children. Other programs on the machine add little to it."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(action, *arguments, **options):
    start = CLOCK()
    action(*arguments, **options)
    return 1000 * (CLOCK() - start)


FLOORS = {
    "read floor": lambda: timed(run, [sys.executable, "-c", "import orjson"]),
    "write floor": lambda: timed(run, [sys.executable, "-c", "import orjson, filelock"]),
}


def medians(measures, runs=None):
    """Each measure returns milliseconds. One round is thrown away, to cache bytecode and files."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(1 + (runs or RUNS))]
    return {name: statistics.median(one[name] for one in rounds[1:]) for name in measures}


def heading(text):
    print(f"\n{text}", flush=True)


def ratio(times, name, base, at_most=None):
    value = times[name] / times[base]
    print(f"  {name:<44}{times[name]:9.1f} ms {value:6.2f}x {base}{verdict(value, at_most)}", flush=True)


def figure(name, value, unit, at_most=None, at_least=None):
    print(
        f"  {name:<44}{value:9.{0 if value >= 100 else 2}f} {unit}{verdict(value, at_most, at_least)}",
        flush=True,
    )


def verdict(value, at_most=None, at_least=None):
    if at_most is not None:
        return f"  (at most {at_most}: {'ok' if value <= at_most else 'MISSED'})"
    return "" if at_least is None else f"  (at least {at_least}: {'ok' if value >= at_least else 'MISSED'})"


def peak_megabytes(line, cwd):
    # Through a small parent, because a child's peak starts at its parent's size.
    report = (
        "import os, sys; pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ); "
        "print('\\n', os.wait4(pid, 0)[2].ru_maxrss)"
    )
    peak = int(run([sys.executable, "-S", "-c", report, LOOPX, *shlex.split(line)], cwd).split()[-1])
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
