"""Reading a plan or backlog file, and adding its items to a goal that does not follow it."""

from typing import TYPE_CHECKING

from loopx.backlog import formats
from loopx.backlog.items import Backlog
from loopx.backlog.report import NoTasks
from loopx.control_plane.model import values
from loopx.control_plane.transitions import goals
from loopx.runtime.plans.merging import PlanMerge
from loopx.runtime.signature import options_in
from loopx.runtime.todo_options import TodoOptions, field_name
from loopx.runtime.transaction import Transaction

if TYPE_CHECKING:
    from loopx.runtime.results.plans import Imported

DOCUMENT = "document"  # the format of a file without tasks


def read(path: str) -> Backlog:
    backlog = formats.read_path(path)
    # Items pass the same checks as the arguments of `todo add`.
    checked = {field_name(name): one for name, one in options_in(TodoOptions).items() if name != "not_before"}
    for item in backlog.todos:
        with values.about(f"the item {values.cut(item.text, 60)!r}"):
            values.identifier(item.todo_id)
            values.text(item.text)
            values.evidence(item.evidence)
            for name, parameter in checked.items():
                if value := getattr(item, name):
                    parameter.convert(value)
    for gate in backlog.gates:
        values.text(gate.question)
    for monitor in backlog.monitors:
        values.text(monitor.text)
    if backlog.verify:
        with values.about("the goal's check"):
            values.system_text(backlog.verify)
    return backlog


def read_document(path: str) -> Backlog:
    """As `read`, but a file without tasks is a plan with no todos, whose text a planning turn gets."""
    try:
        return read(path)
    except NoTasks as found:
        return Backlog(DOCUMENT, [], not_carried=[found.message], title=found.title, preamble=found.text)


def import_backlog(tx: Transaction, backlog: Backlog, source: str) -> "Imported":
    goals.require_unclosed(tx.state)
    merge = PlanMerge(tx, backlog, source, "import")
    merge.run(unproved=set())
    if tx.state.changes:
        tx.commit("todo.imported", text=source, count=len(merge.added))
    return result(tx, backlog, merge, merge.notes)


def result(tx: Transaction, backlog: Backlog, merge: PlanMerge | None, notes: list[str]) -> "Imported":
    added = len(merge.added) if merge else 0
    return {
        **tx.result(),
        "format": backlog.format,
        "added": added,
        "gates_added": merge.gates_added if merge else 0,
        "monitors_added": merge.monitors_added if merge else 0,
        "already_there": len(backlog.todos) - added,
        "not_carried": notes,
    }
