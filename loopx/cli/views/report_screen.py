"""`report`, and the last words of `run`. Both end with the command to type next."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from loopx.cli.views.lines import command, cut_to, line, needs, one_line, wrapped
from loopx.runtime.brief.review import MEANINGS
from loopx.runtime.reporting import words
from loopx.runtime.results.report import ReportedTodo

MOST_OPEN = 10


def screen(report: Mapping[str, Any], width: int) -> Iterator[Text]:
    if "html" in report:
        yield line(f"{'Would write' if report.get('dry_run') else 'Wrote'} {report['html']}")
        return
    yield from wrapped(width, (report["objective"], "bold"))
    yield line()
    yield from needs(report["needs_owner"], report["needs_owner_total"], width)
    sections = {
        "Landed" if report["branch"] else "Done": _done(report["done"], width),
        "Worth a look": _looks(report, width),
        "Dropped": _dropped(report["dropped"], width),
        "Still open": _open(report["open"], width),
    }
    for heading, rows in sections.items():
        if shown := list(rows):
            yield from (line((heading, "bold")), *shown, line())
    yield from wrapped(width, "\n".join(report["summary"]))
    yield from _next(report)


def run_ending(run: Mapping[str, Any], width: int) -> Iterator[Text]:
    if "would_do" in run:
        yield from wrapped(width, f"Would do: {run['would_do']}")
        return
    yield line()
    if "error" not in run:  # which follows, and is what needs the owner
        yield from needs(run["needs_owner"], run["needs_owner_total"], width)
    yield from wrapped(width, "\n".join(run["summary"]))
    if run["turns"]:
        yield line(("`loopx report` says what was done, and how it was proved.", "dim"))
    if "error" not in run:
        yield from _next(run)


def _next(result: Mapping[str, Any]) -> Iterator[Text]:
    if result["next_command"]:
        yield from (line(), line(("Next:", "dim")), command(result["next_command"]))


def _turns(todo: ReportedTodo) -> str:
    return f"turn {todo['turns'][-1]}" if todo["turns"] else ""


def _done(todos: Sequence[ReportedTodo], width: int) -> Iterator[Text]:
    turn_cells = max((len(_turns(todo)) for todo in todos), default=0)
    longest = max((cell_len(todo["title"]) for todo in todos), default=0)
    title_cells = max(12, min(longest, width - turn_cells - len("  checked    " + "  1234567")))
    for todo in todos:
        row = line(
            (f"  {todo['proof']}  ", "green" if todo["proof"] == "checked" else "yellow"),
            set_cell_size(cut_to(todo["title"], title_cells), title_cells),
            (f"  {_turns(todo):<{turn_cells}}  {(todo['commit'] or '')[:7]}", "dim"),
        )
        row.rstrip()
        yield row


def _looks(report: Mapping[str, Any], width: int) -> Iterator[Text]:
    for todo in (todo for todo in report["done"] if todo["flags"]):
        yield one_line(width, "  ", todo["title"])
        meaning = words.sentence("; ".join(MEANINGS[flag] for flag in todo["flags"]))
        yield from wrapped(width, (meaning, "yellow"), lead=["    "])
        yield command(f"loopx {'diff' if todo['commit'] else 'todo show'} {todo['todo_id']}", 4)
    for refused in report["refused"]:
        yield one_line(width, "  An agent was not allowed to run: ", refused)


def _dropped(todos: Sequence[ReportedTodo], width: int) -> Iterator[Text]:
    for todo in todos:
        yield one_line(width, "  ", todo["title"])
        yield one_line(width, "    ", (todo["evidence"] or "No reason was given.", "dim"))


def _open(todos: Sequence[ReportedTodo], width: int) -> Iterator[Text]:
    for todo in todos[:MOST_OPEN]:
        tried = f"  ({words.count(len(todo['turns']), 'turn')} so far)" if todo["turns"] else ""
        yield line("  ", cut_to(todo["title"], width - 2 - len(tried)), (tried, "dim"))
    if len(todos) > MOST_OPEN:
        yield line((f"  and {len(todos) - MOST_OPEN:,} more: loopx todo list", "dim"))
