"""`log --follow`: ask again and again, and print what is new. As JSON, each piece of news is a line."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from loopx import json_bytes
from loopx.cli import terminal
from loopx.cli.views import log_screen
from loopx.runtime import binding
from loopx.runtime.binding import Call

Result = Mapping[str, Any]
PAUSE_SECONDS = 0.5
MOST_SHOWN = 100_000


def follow(call: Call, *, as_text: bool) -> None:
    is_one_turn = "turn" in call.arguments
    news = _new_actions(call) if is_one_turn else _new_turns(call)
    with suppress(KeyboardInterrupt):
        if not as_text:
            for result in news:
                sys.stdout.buffer.write(json_bytes.dumps(result) + b"\n")
                sys.stdout.buffer.flush()
        elif is_one_turn:
            _show_actions(news)
        else:
            _show_turns(news)


def _again(call: Call, last: Result, **more: object) -> Result:
    """For the same goal, even once it is closed or another has been made."""
    time.sleep(PAUSE_SECONDS)
    return binding.execute(None, Call(call.name, {**call.arguments, "goal_id": last["goal_id"], **more}))


def _new_turns(call: Call) -> Iterator[Result]:
    """A turn is news when it is first seen, and again when it has ended."""
    result = binding.execute(None, call)
    yield result
    while True:
        running = {turn["number"] for turn in result["turns"] if turn["is_running"]}
        if result["goal_status"] == "closed" and not running:
            return
        seen = result["total"]
        result = _again(call, result, after=min(running, default=seen + 1) - 1, limit=MOST_SHOWN)
        news = [
            turn
            for turn in result["turns"]
            if turn["number"] > seen or (turn["number"] in running and not turn["is_running"])
        ]
        if news:
            yield {**result, "turns": news}


def _new_actions(call: Call) -> Iterator[Result]:
    result = binding.execute(None, call)
    yield result
    while result["turn"]["is_running"]:
        # Not by position: a long transcript loses its middle.
        seen = Counter(map(json_bytes.dumps, result["actions"]))
        result = _again(call, result)
        fresh = Counter(map(json_bytes.dumps, result["actions"])) - seen
        if fresh or not result["turn"]["is_running"]:
            yield {**result, "actions": list(map(json_bytes.loads, fresh.elements()))}


def _show_turns(news: Iterator[Result]) -> None:
    console, table = terminal.console(), None
    for result in news:
        table = table or log_screen.TurnTable(result, console.width, will_grow=True)
        terminal.print_lines(console, table.rows(result["turns"]))


def _show_actions(news: Iterator[Result]) -> None:
    console = terminal.console()
    for index, result in enumerate(news):
        if index == 0:
            terminal.print_lines(console, log_screen.beginning(result, console.width))
        terminal.print_lines(console, log_screen.actions(result["actions"], console.width))
        if not result["turn"]["is_running"]:
            terminal.print_lines(console, log_screen.ending(result, console.width))
