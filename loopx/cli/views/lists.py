"""The commands that print a page of a list."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rich.text import Text

from loopx.cli.views.lines import BOXES, line, one_line, word, wrapped
from loopx.control_plane.model.values import cut, some
from loopx.runtime.reporting import words

Result = Mapping[str, Any]
Lines = Iterator[Text]
CHECK_LINES = 8


def todos(result: Result, width: int) -> Lines:
    rows = result["todos"]
    id_width = max((len(todo["todo_id"]) for todo in rows), default=0)
    for todo in rows:
        box = BOXES[todo["status"]]
        depth, holder = todo.get("depth", 0), todo["held_by"] or todo["claimed_by"]
        branch = "  " * min(depth - 1, 10) + "└ " if depth else ""
        notes = f"  @{holder}" if holder else ""
        if waits_for := dict.fromkeys(filter(None, [*todo["after"], todo["follows"]])):
            notes += f"  after {', '.join(waits_for)}"
        if todo["is_optional"]:
            notes += "  optional"
        label = (f"{todo['todo_id']:<{id_width}} ", "bold")
        title = words.title(todo["text"], todo["todo_id"])
        yield one_line(
            width, f"{box} ", (f"{todo['priority']} ", "dim"), label, branch, title, (notes, "dim")
        )
    yield _count(result, "todos")


def _count(page: Result, key: str) -> Text:
    shown, end = len(page[key]), page.get("offset", 0) + len(page[key])
    more = f"; for more, add --offset {end}" if end < page["total"] else ""
    total = words.count(page["total"], key.removesuffix("s"))
    return line((total if shown == page["total"] else f"{shown} of {total}{more}", "dim"))


def _entry(name: str, state: str, text: str, width: int) -> Lines:
    yield line((name, "bold"), "  ", word(state))
    yield from wrapped(width, text, lead=["  "])


def gates(result: Result, width: int) -> Lines:
    for gate in result["gates"]:
        held = ["the whole goal"] if gate["is_global"] else [*gate["blocks"], *gate["blocks_agents"]]
        state = gate["decision"] or (f"holds up {some(held)}" if held else "open")
        yield from _entry(gate["gate_id"], state, gate["question"], width)
        if gate["text"]:
            yield from wrapped(width, gate["text"], lead=[("  answer: ", "dim")])
    yield _count(result, "gates")
    if any(not gate["decision"] for gate in result["gates"]):
        yield line(("Answer with `loopx gate answer ID`, and --text 'WORDS', --approve or --reject.", "dim"))


def messages(result: Result, width: int) -> Lines:
    for message in result["messages"]:
        yield from _entry(message["message_id"], message["status"], message["text"], width)
        if message["reply"]:
            yield from wrapped(width, message["reply"], lead=[("  reply: ", "dim")])
    yield _count(result, "messages")


def lessons(result: Result, width: int) -> Lines:
    for lesson in result["lessons"]:
        yield from _entry(lesson["lesson_id"], f"added by the {lesson['added_by']}", lesson["text"], width)
    yield line((words.count(result["total"], "lesson"), "dim"))


def goals(result: Result, width: int) -> Lines:
    cells = max((len(goal["goal_id"]) for goal in result["goals"]), default=0)
    for goal in result["goals"]:
        name = (f"{goal['goal_id']:<{cells}}  ", "bold")
        yield one_line(width, name, word(f"{goal['status']:<8}"), goal["objective"])
    yield _count(result, "goals")


def settings(result: Result, width: int) -> Lines:
    cells = max((len(one["key"]) for one in result["settings"]), default=0)
    for one in result["settings"]:
        value = (
            one["value"] if isinstance(one["value"], str) else json.dumps(one["value"], ensure_ascii=False)
        )
        lead = [(f"{one['key']:<{cells}}  ", "bold")]
        yield from wrapped(width, value, (f"  ({one['source']})", "dim"), lead=lead)
    if result["held"]:
        yield from wrapped(width, (result["held"], "yellow"))


def _older(page: Result) -> str:
    return f"; for older ones, add --before {page['next_before']}" if page["next_before"] else ""


def history(result: Result, width: int) -> Lines:
    for event in result["events"]:
        said = next((str(event[key]) for key in ("evidence", "text", "reason_code") if event.get(key)), "")
        yield one_line(
            width,
            (f"{event['at'][5:16].replace('T', ' ')} ", "dim"),
            f"{cut(event['actor'], 14):<8} ",
            (f"{event['event']:<15} ", "bold"),
            f"{event['subject']} " if event["subject"] else "",
            word(f"{event['outcome']} " if "outcome" in event else ""),
            said,
        )
    more = _older(result)
    yield line((f"{words.count(len(result['events']), 'event')}, times in UTC{more}", "dim"))


def evidence(result: Result, width: int) -> Lines:
    for entry in result["evidence"]:
        turn = f"turn {entry['turn']}, " if entry.get("turn") else ""
        title = entry.get("title") if entry["event"] != "goal.closed" else None
        yield one_line(width, (title or "The goal", "bold"))
        when = words.local(entry["at"], "%b %d %H:%M")
        what = entry.get("outcome") or entry["event"].replace(".", " ")
        yield line("  ", word(what), (f"  {turn}{entry['actor']}, {when}", "dim"))
        if entry.get("evidence"):
            yield from wrapped(width, entry["evidence"], lead=[("  said:  ", "dim")])
        if check := entry.get("check"):
            verdict = word("passed" if check["passed"] else "failed")
            yield from wrapped(width, verdict, f": {check['command']}", lead=[("  check: ", "dim")])
            if output := "\n".join(check["output"].rstrip().split("\n")[-CHECK_LINES:]):
                yield from wrapped(width, (output, "dim"), lead=[("         │ ", "dim")], repeats_lead=True)
        elif entry.get("outcome") in ("done", "progress") or entry["event"] == "todo.completed":
            yield line(("  check: ", "dim"), ("none of its own ran, so this is only claimed", "yellow"))
    yield line((f"{len(result['evidence'])} shown{_older(result)}", "dim"))
