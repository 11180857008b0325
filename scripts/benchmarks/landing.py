"""Whole plans through `loopx run` with git, against the best schedule and against other runners."""

import heapq
import json
import random
import statistics
from itertools import pairwise

from scripts.benchmarks import runners
from scripts.benchmarks.runners import Case, take_through
from scripts.benchmarks.timing import figure, heading

UNEVEN = Case([2 * random.Random(f"{n:02}").lognormvariate(0, 0.8) for n in range(1, 49)], workers=8)
SHARED = Case([2] * 12, workers=3, check=runners.IMPORTS, shares_files=True)
INSTANT = Case([0] * 21, workers=1)
CHECK_SECONDS = 2
RIVALS = {"Ralphy": runners.ralphy, "Ralph TUI": runners.ralph_tui}


def best_schedule(seconds, workers):
    """Each task goes, in order and at no cost, to the first worker that is free."""
    free_at = [0] * workers
    for task in seconds:
        heapq.heapreplace(free_at, free_at[0] + task)
    return max(free_at)


def through_loopx(states, case, *options, more_files=None):
    outcome = take_through(states.folder, runners.loopx(case, *options), case, more_files)
    if outcome.status or not (outcome.works or "--no-git" in options):
        raise SystemExit(f"{outcome}\n{outcome.project.with_name('output').read_text()[-2000:]}")
    return outcome


def landing(states):
    ours = _against_the_best(states, "48 uneven tasks, eight workers", UNEVEN, 0, 1.1)
    for name, rival in RIVALS.items() if states.rivals else ():
        theirs = take_through(states.folder, rival(UNEVEN, states.rivals), UNEVEN)
        _show(name, theirs)
        figure(f"loopx against {name}", theirs.seconds / ours.seconds, "times faster", at_least=1.65)
    slow = UNEVEN._replace(check=f"sleep {CHECK_SECONDS}")
    _against_the_best(states, f"The same, with a check of {CHECK_SECONDS} s", slow, CHECK_SECONDS, 1.2)

    heading("12 tasks that share files, three workers")
    _show("loopx", through_loopx(states, SHARED))
    for name, rival in RIVALS.items() if states.rivals else ():
        _show(name, take_through(states.folder, rival(SHARED, states.rivals), SHARED))

    for count in (0, 20_000):
        _cost_of_landing(states, count)


def _against_the_best(states, title, case, check_seconds, at_most):
    heading(title)
    best = best_schedule([seconds + check_seconds for seconds in case.seconds], case.workers)
    figure("the best schedule that cannot see ahead", best, "s")
    _show("loopx", ours := through_loopx(states, case))
    figure("loopx against that schedule", ours.seconds / best, "times as long", at_most)
    return ours


def _show(name, outcome):
    verdict = "the branch works" if outcome.works else "THE BRANCH IS BROKEN"
    if outcome.missing:
        verdict += f", and lacks {len(outcome.missing)} tasks"
    figure(name, outcome.seconds, f"s, exit {outcome.status}; {verdict}")


def many_files(count):
    return {f"src/part{n // 100}/file{n}.py": f"NUMBER = {n}\n" for n in range(count)}


def _cost_of_landing(states, count):
    heading(f"A turn that takes no time, with {count:,} more files")
    files = many_files(count)
    landed, in_tree = (through_loopx(states, INSTANT, how, more_files=files) for how in ("--git", "--no-git"))
    figure("landed", _turn_time(landed), "ms")
    figure("with --no-git", _turn_time(in_tree), "ms")
    figure("landing adds", _turn_time(landed) - _turn_time(in_tree), "ms", 300)
    once = landed.seconds - len(INSTANT.seconds) * _turn_time(landed) / 1000
    figure("once in a run: making and clearing trees", once, "s")


def _turn_time(outcome):
    """The median time from the beginning of one turn to that of the next."""
    with open(outcome.project / ".loopx/goals/g/journal.jsonl") as journal:
        begun = [commit["at"] for commit in map(json.loads, journal) if commit["event"] == "turn.begun"]
    return 1000 * statistics.median(later - earlier for earlier, later in pairwise(begun))
