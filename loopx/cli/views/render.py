"""Results as text. A few commands have a layout of their own; the rest are shown field by field."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich.text import Text

from loopx.cli.views import changes, lists, log_screen, plan_screen, report_screen, status_screen
from loopx.cli.views.lines import command, field, flat, line, one_line, word, wrapped
from loopx.runtime.reporting import words
from loopx.runtime.reporting.patch_lines import LineKind, stretches

Result = Mapping[str, Any]
Lines = Iterator[Text]
NOT_FIELDS = ("ok", "error", "next_effect", "ordered_steps", "dry_run", "goal_id", "failure", "offset")
RECORDS = ("goal", "todo")  # the result's main part, which needs no heading
PATCH_STYLES: dict[LineKind, str] = {
    "file": "bold",
    "header": "dim",
    "hunk": "cyan",
    "added": "green",
    "removed": "red",
    "context": "",
}


def lines(name: str, result: Result, width: int) -> list[Text]:
    shown = [line(("Dry run: nothing was changed.", "yellow"))] if result.get("dry_run") else []
    is_settlement = "spent_slots" in result
    if set(result) != {"ok", "error"}:
        if name in changes.SENTENCES:
            shown.append(line(changes.sentence(name, result)))
        elif is_settlement:
            shown += _settlement(result, width)
        else:
            shown += LAYOUTS.get(name, _fields)(result, width)
    if error := result.get("error"):
        output = "" if result.get("check", {}).get("passed", True) else result["check"]["output"]
        message = f"{error['message']}\n{output}".rstrip().replace("\n", "\n  | ")
        shown += [
            line(("error: ", "bold red"), message, (f" [{error['code']}]", "dim")),
            field("hint", error["hint"]),
        ]
    steps = result.get("next_effect", {}).get("ordered_steps", ())
    # Every change points an agent to its next decision, which a person has no use for.
    is_for_agent = name == "quota should-run" or is_settlement
    if steps and (is_for_agent or steps[0]["kind"] != "should_run"):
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
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").removesuffix(".")
    return value if isinstance(value, str) else json.dumps(value)


def _fields(result: Result, width: int, indent: int = 0) -> Lines:
    for record in RECORDS if not indent else ():
        if isinstance(result.get(record), dict):
            result = {**result[record], **{name: result[name] for name in result if name != record}}
    for name, value in result.items():
        label = flat(name)
        value = "none recorded" if name == "cost_usd" and value == 0 else value  # which need not mean free
        value = "none" if value is None and name.startswith("max_") else value  # no limit is worth saying
        if (
            value in (None, "", [], {})
            or (not indent and name in NOT_FIELDS)
            or (name == "replayed" and value is False)
        ):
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
            "more answers": work.get("more_answers"),
        }
        yield from _fields(details, width, 2)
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
        "check": f"passed: {check['command']}" if check and check["passed"] else None,
        "created": result["created"],
        "observation": result.get("observation"),
        "note": result.get("stalled") or result.get("left_open"),
        "goal": result["goal_status"] if result["goal_status"] != "active" else None,
    }
    yield from (field(name, _scalar(value)) for name, value in shown.items() if value)
    if "packet" in result:
        yield from _packet(result["packet"], width)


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
            yield line("    ", entry["says"])
        else:
            yield line((entry["says"], "bold"))


def _with_verdict(all_is_well: str) -> Callable[[Result, int], Lines]:
    def layout(result: Result, width: int) -> Lines:
        yield from _fields(result, width)
        if result["ok"]:
            yield line((all_is_well, "green"))

    return layout


def _verbatim(result: Result, width: int) -> Lines:
    """What is meant to be pasted or piped stands alone."""
    yield from [line(result["text"])] if "text" in result else _fields(result, width)


def _report(result: Result, width: int) -> Lines:
    return _verbatim(result, width) if "text" in result else report_screen.screen(result, width)


def _patch(result: Result, width: int) -> Lines:
    for kind, rows in stretches(result["text"]):
        yield line(("\n".join(row.removesuffix("\r") for row in rows), PATCH_STYLES[kind]))
    if not result["text"]:
        yield line(("No change.", "dim"))


def _schema(result: Result, width: int) -> Lines:
    yield line(json.dumps(result.get("schema") or result["schemas"], indent=2))


def _goal(result: Result, width: int) -> Lines:
    yield line((result["goal_id"], "bold"))
    yield from _fields(result, width)


def _completed(result: Result, width: int) -> Lines:
    how = f"Its check passed: {result['check']['command']}" if result["check"] else "No check ran."
    yield from wrapped(width, f"{result['todo_id']} is done. {how}")


def _uninstalled(result: Result, width: int) -> Lines:
    yield from _fields(result, width) if result["changed"] else [line("There was nothing to remove.")]


def _created(result: Result, width: int) -> Lines:
    goal = result["goal"]
    verb = "Created" if result["created"] else "There is already"
    yield from wrapped(width, f"{verb} the goal ", (goal["goal_id"], "bold"), f": {goal['objective']}")
    limits = [] if goal["max_turns"] is None else [words.count(goal["max_turns"], "turn")]
    if goal["max_tokens"] is not None:
        limits.append(words.count(goal["max_tokens"], "token"))
    limits.append("no limit on cost" if goal["max_cost_usd"] is None else words.dollars(goal["max_cost_usd"]))
    facts = {"budget": ", ".join(limits), "deadline": goal["deadline"], "check": goal["verify"] or "none"}
    yield from _fields({**facts, "state": result["state_dir"]}, width)
    # The step for an agent ends with what names this goal and its state.
    scope = result["ordered_steps"][0]["command"].partition(" --goal-id ")[2]
    yield from (line(), line(("Next, have an agent plan it and do it:", "dim")))
    yield command(f"loopx run --host claude --goal-id {scope}")


LAYOUTS: dict[str, Callable[[Result, int], Lines]] = {
    "status": status_screen.screen,
    "quota should-run": _packet,
    "todo list": lists.todos,
    "gate list": lists.gates,
    "goal list": lists.goals,
    "inbox list": lists.messages,
    "lesson list": lists.lessons,
    **dict.fromkeys(("settings show", "settings accept"), lists.settings),
    **dict.fromkeys(("goal show", "goal set", "goal move"), _goal),
    "todo complete": _completed,
    "uninstall": _uninstalled,
    "log": log_screen.screen,
    "report": _report,
    "run": report_screen.run_ending,
    "diff": _patch,
    **dict.fromkeys(("init", "goal create"), _created),
    "plan show": plan_screen.screen,
    "history": lists.history,
    "evidence": lists.evidence,
    "notify": _notices,
    "demo": _demo,
    "doctor": _with_verdict("The state is sound."),
    "replay": _with_verdict("Every decision came out the same."),
    **dict.fromkeys(("install", "heartbeat-prompt"), _verbatim),
    "schema": _schema,
}
