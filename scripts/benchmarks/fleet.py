"""Turns per second from several processes, on one goal and on many, in both stores."""

import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context

from loopx.commands import Context
from scripts.benchmarks.states import add_todos, new_goal, turn
from scripts.benchmarks.timing import figure, heading
from tests.postgres_server import PostgresServer, why_unavailable

WORKERS, TURNS_EACH = 4, 150


def _work(options):
    ctx, start = Context(**options), time.time()
    for _ in range(TURNS_EACH):
        turn(ctx)
    return start, time.time()


def throughput(states):
    heading(f"Whole turns from {WORKERS} processes, through the Python API")
    with ExitStack() as stack:
        urls = {"files": ""}
        if why := why_unavailable():
            print(f"  PostgreSQL is left out: {why}")
        else:
            urls["PostgreSQL"] = stack.enter_context(PostgresServer()).new_database()
        pool = stack.enter_context(ProcessPoolExecutor(WORKERS, get_context("spawn")))
        for store, url in urls.items():
            for goals in (1, WORKERS):
                place = {"cwd": states.get("todos", 10), "store_url": url}
                names = [f"fleet-{goals}-{n}" for n in range(goals)]
                for name in names:
                    new_goal(ctx := Context(goal_id=name, **place))
                    add_todos(ctx, WORKERS * TURNS_EACH // goals, chain=1)
                seats = [{"goal_id": names[n % goals], "agent_id": f"w{n}", **place} for n in range(WORKERS)]
                starts, ends = zip(*pool.map(_work, seats), strict=True)
                rate = WORKERS * TURNS_EACH / (max(ends) - min(starts))
                figure(f"{store}, {'one goal' if goals == 1 else 'a goal each'}", rate, "a second")
