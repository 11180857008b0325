"""`plan show`: the todos under their headings, then what became context and what was doubtful."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.text import Text

from loopx.cli.views.lines import BOXES, field, line, one_line
from loopx.runtime.reporting import words
from loopx.runtime.results.plans import PlanRow


def screen(plan: Mapping[str, Any], width: int) -> Iterator[Text]:
    yield one_line(width, (plan["title"] or "A plan without a title", "bold"), (f"  {plan['format']}", "dim"))
    id_width = max((len(todo["todo_id"]) for todo in plan["todos"]), default=0)
    headings: list[str] = []
    for todo in plan["todos"]:
        if todo["headings"] and todo["headings"] != headings:
            yield one_line(width, (" > ".join(todo["headings"]), "dim"))
        headings = todo["headings"]
        label = (f"{todo['todo_id']:<{id_width}} ", "bold")
        yield one_line(width, f"{BOXES[todo['status']]} ", label, todo["title"], (_notes(todo), "dim"))
        if todo["verify"]:
            yield field("check", todo["verify"], 4)
    end = plan["offset"] + len(plan["todos"])
    more = f"; for more, add --offset {end}" if end < plan["total"] else ""
    rounds = words.count(plan["rounds"], "round")
    flow = f", in {rounds} of at most {plan['widest']:,} at once" if plan["open"] else ""
    yield line(f"{plan['open']:,} of {plan['total']:,} todos open{flow}{more}")
    yield field("the goal's check", plan["verify"] or "none")
    if plan["preamble"]:
        yield one_line(width, ("preamble: ", "dim"), plan["preamble"])
    for section in plan["context"]:
        yield one_line(width, ("context: ", "dim"), f"{section['title']}: {section['text']}")
    yield from (field("will ask", question) for question in plan["gates"])
    yield from (field("note", note) for note in plan["not_carried"])


def _notes(todo: PlanRow) -> str:
    notes = []
    if todo["steps"]:
        notes.append(f"{todo['steps']} steps")
    if waits_for := dict.fromkeys([*todo["after"], *todo["follows"]]):
        notes.append(f"after {', '.join(waits_for)}")
    if todo["is_optional"]:
        notes.append("optional")
    return f"  ({'; '.join(notes)})" if notes else ""
