"""Results as text. A few commands have a layout of their own; the rest are shown field by field."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich.text import Text

from loopx.cli.views import plan_screen
from loopx.cli.views.lines import BOXES, command, field, flat, line, one_line, word
from loopx.cli.views.status_screen import screen
from loopx.control_plane.model.values import cut

Result = Mapping[str, Any]
Lines = Iterator[Text]
NOT_FIELDS = ("ok", "error", "next_effect", "ordered_steps", "dry_run")


def lines(name: str, result: Result, width: int) -> list[Text]:
    shown = [line(("Dry run: nothing was changed.", "yellow"))] if result.get("dry_run") else []
    if set(result) != {"ok", "error"}:
        shown += (_settlement if "spent_slots" in result else LAYOUTS.get(name, _fields))(result, width)
    if error := result.get("error"):
        output = "" if result.get("check", {}).get("passed", True) else result["check"]["output"]
        message = f"{error['message']}\n{output}".rstrip().replace("\n", "\n  | ")
        shown += [
            line(("error: ", "bold red"), message, (f" [{error['code']}]", "dim")),
            field("hint", error["hint"]),
        ]
    if steps := result.get("next_effect", {}).get("ordered_steps"):
        shown.append(line(("Next:", "dim")))
        for step in steps:
            needs = "".join(f" {flag}" if flag == "--approve" else f" {flag} …" for flag in step["needs"])
            shown.append(command(step["command"] + needs) if step["command"] else line("  (do the work)"))
    return shown


def _scalar(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_scalar, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else json.dumps(value)


def _fields(result: Result, width: int, indent: int = 0) -> Lines:
    for name, value in result.items():
        label = flat(name)
        value = "none" if value is None and name.startswith("max_") else value  # no limit is worth saying
        if value in (None, "", [], {}) or (not indent and name in NOT_FIELDS):
            continue
        if isinstance(value, dict):
            yield field(label, "", indent)
            yield from _fields(value, width, indent + 2)
        elif isinstance(value, list) and (isinstance(value[0], dict | list) or len(_scalar(value)) > 60):
            yield field(label, "", indent)
            for item in value:
                if isinstance(item, dict):
                    first, *rest = [*_fields(item, width, indent + 4)] or [line()]
                    yield from (line(" " * indent, "  - ") + first[indent + 4 :], *rest)
                else:
                    yield line(" " * indent, "  - ", flat(_scalar(item)))
        else:
            yield field(label, _scalar(value), indent)


def _packet(packet: Result, width: int) -> Lines:
    verdict = "Run" if packet["should_run"] else "Do not run"
    style = "bold green" if packet["should_run"] else "bold yellow"
    yield line((verdict, style), (f" ({packet['effective_action']})", "dim"), ": ", flat(packet["reason"]))
    if work := packet["selected_todo"] or packet["subject"]:
        yield field(work.get("todo_id") or work["id"], work["text"], 2)
        details = {
            "check": work.get("verify"),
            "more": work.get("more"),
            "last result": work.get("last_result"),
        }
        yield from _fields(details, width, 2)
        yield from _fields({"more answers": work.get("more_answers")}, width, 2)
        for answer in work["gate_answers"]:
            yield field("owner", f"{answer['question']} -> {answer['decision']}. {answer['text']}", 2)
        yield from (field("earlier", f"{one['outcome']}: {one['evidence']}", 2) for one in work["attempts"])
    if turn := packet["turn"]:
        yield field("turn", f"{turn['turn_instance_id']}, until {turn['expires_at']}")
    quota, hint, episode = packet["quota"], packet["scheduler_hint"], packet["episode"]
    turns = "" if quota["turns_left"] is None else f"; {quota['turns_left']} turns left"
    yield field("quota", f"{quota['spent_slots']} of {quota['allowed_slots']} slots spent{turns}")
    yield from (field("loop", signal["message"]) for signal in episode["signals"])
    yield from (field("memory", f"{score:+g} {key}") for key, score in episode["memory"].items())
    for blocked in packet["capability_gate"]["blocked_candidates"]:
        yield field("blocked", f"{blocked['todo_id']} needs {', '.join(blocked['missing'])}")
    yield from (
        field("for the owner", one["text"])
        for one in packet["interaction_contract"]["user_channel"]["actions"]
    )
    yield from _fields(
        {"wake": hint["next_wake_at"], "rule": hint.get("codex_app", {}).get("recommended_rrule")}, width
    )
    yield line(packet["recommended_action"])


def _settlement(result: Result, width: int) -> Lines:
    if result["outcome"]:
        again = " (already settled; nothing was repeated)" if result["replayed"] else ""
        yield line(
            word(result["outcome"]),
            f": {result['turn_instance_id']}, slots spent: {result['spent_slots']}{again}",
        )
    check = result.get("check")
    shown = {
        "receipts": [receipt["step_kind"] for receipt in result["receipts"]],
        "check": (check and check["passed"] and f"passed: {check['command']}") or None,
        "created": result["created"],
        "observation": result.get("observation"),
        "note": result.get("stalled") or result.get("left_open"),
        "goal": result["goal_status"] if result["goal_status"] != "active" else None,
    }
    yield from (field(name, _scalar(value)) for name, value in shown.items() if value)
    if "packet" in result:
        yield from _packet(result["packet"], width)


def _todos(result: Result, width: int) -> Lines:
    todos = result["todos"]
    id_width = max((len(todo["todo_id"]) for todo in todos), default=0)
    for todo in todos:
        box = BOXES[todo["status"]]
        depth, holder = todo.get("depth", 0), todo["held_by"] or todo["claimed_by"]
        branch = "  " * min(depth - 1, 10) + "└ " if depth else ""
        notes = f"  @{holder}" if holder else ""
        if waits_for := dict.fromkeys(filter(None, [*todo["after"], todo["follows"]])):
            notes += f"  after {', '.join(waits_for)}"
        if todo["is_optional"]:
            notes += "  optional"
        label = (f"{todo['todo_id']:<{id_width}} ", "bold")
        yield one_line(
            width, f"{box} ", (f"{todo['priority']} ", "dim"), label, branch, todo["text"], (notes, "dim")
        )
    end = result["offset"] + len(todos)
    more = f"; for more, add --offset {end}" if end < result["total"] else ""
    yield line((f"{len(todos)} of {result['total']:,} todos{more}", "dim"))


def _older(page: Result) -> str:
    return f"; for older ones, add --before {page['next_before']}" if page["next_before"] else ""


def _history(result: Result, width: int) -> Lines:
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
    yield line((f"{len(result['events'])} events, times in UTC{more}", "dim"))


def _evidence(result: Result, width: int) -> Lines:
    for entry in result["evidence"]:
        heading = f"  {entry['subject'] or 'goal'}  {entry['actor']}  "
        yield line((entry["at"], "dim"), (heading, "bold"), word(entry.get("outcome") or entry["event"]))
        check = entry.get("check") or {}
        shown = {
            "evidence": entry.get("evidence"),
            "check": check and f"{'passed' if check['passed'] else 'failed'}: {check['command']}",
            "output": check.get("output", "").rstrip(),
            "turn": entry.get("turn_instance_id"),
            "receipts": [receipt["step_kind"] for receipt in entry.get("receipts", ())],
        }
        yield from _fields(shown, width, 2)
    more = _older(result)
    yield line((f"{len(result['evidence'])} shown{more}", "dim"))


def _notices(result: Result, width: int) -> Lines:
    for notice in result["notices"]:
        yield field(notice["kind"], notice["text"])
        if notice["command"]:
            yield command(notice["command"])
    sent = f"Sent {result['delivered']}." if result["channel"] != "print" else f"{result['delivered']} told."
    yield line((sent if result["delivered"] else "Nothing new to tell.", "dim"))


def _demo(result: Result, width: int) -> Lines:
    for entry in result["story"]:
        if entry["command"]:
            yield one_line(width, ("  $ ", "dim"), (entry["command"], "cyan"))
        yield line(
            ("    " if entry["command"] else "", ""), (entry["says"], "" if entry["command"] else "bold")
        )


def _with_verdict(all_is_well: str) -> Callable[[Result, int], Lines]:
    def layout(result: Result, width: int) -> Lines:
        yield from _fields(result, width)
        if result["ok"]:
            yield line((all_is_well, "green"))

    return layout


def _verbatim(result: Result, width: int) -> Lines:
    """What is meant to be pasted or piped stands alone."""
    yield from [line(result["text"])] if "text" in result else _fields(result, width)


LAYOUTS: dict[str, Callable[[Result, int], Lines]] = {
    "status": screen,
    "quota should-run": _packet,
    "todo list": _todos,
    "plan show": plan_screen.screen,
    "history": _history,
    "evidence": _evidence,
    "notify": _notices,
    "demo": _demo,
    "doctor": _with_verdict("The state is sound."),
    "replay": _with_verdict("Every decision came out the same."),
    **dict.fromkeys(("install", "heartbeat-prompt", "diff"), _verbatim),
    "schema": lambda result, width: iter(
        [line(json.dumps(result.get("schema") or result["schemas"], indent=2))]
    ),
}
