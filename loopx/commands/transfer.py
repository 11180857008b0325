"""`export` and `restore`: a goal out of one store and into another."""

import os
from itertools import chain
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.model import values
from loopx.control_plane.packet.steps import Caller, next_effect
from loopx.errors import LoopxError, usage
from loopx.runtime import exports, projects
from loopx.runtime.context import Context
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction
from loopx.runtime.views import archived
from loopx.store import codec, discovery
from loopx.store.files import FileStore
from loopx.store.protocol import Store
from loopx.store.snapshot import Snapshot
from loopx.system import disk

if TYPE_CHECKING:
    from loopx.runtime.results.audit import Exported, Restored


@command
def export(
    ctx: Context,
    *,
    output: Annotated[
        str | None, "The file. Default: GOAL.loopx.jsonl or GOAL.md.", values.system_text
    ] = None,
    markdown: Annotated[bool, "Write only the todos, as a checklist that imports again."] = False,
    force: Annotated[bool, "Replace the file if it exists."] = False,
) -> "Exported":
    """Write a goal to a file, with its whole history and every receipt.

    Example: loopx export --output backup.jsonl
    """
    with ctx.read() as tx:
        path = os.path.join(ctx.cwd, output or ctx.goal_id + (".md" if markdown else ".loopx.jsonl"))
        own = FileStore(os.path.realpath(ctx.directory))
        if os.path.realpath(path).startswith((own.goals + os.sep, own.marker)):
            raise usage(f"{path} is among the state's own files", "Choose another --output.")
        if os.path.lexists(path) and not (force and os.path.isfile(path)):
            raise LoopxError("conflict", f"{path} exists", "Choose another --output, or add --force.")
        if not ctx.dry_run:
            with disk.typed_errors(path):
                disk.replace(path, [_checklist(tx)] if markdown else exports.lines(tx))
        return {"ok": True, "goal_id": ctx.goal_id, "output": path, "revisions": tx.ledger.revision}


def _checklist(tx: Transaction) -> bytes:
    from loopx.backlog import checklist
    from loopx.backlog.items import Detail, Place, TodoItem

    todos = sorted(chain(tx.state.todos.values(), archived(tx, "todo")), key=lambda todo: todo.serial)
    # Importing the file would give an agent's check the owner's rights.
    todos = [todo._replace(verify=None) if todo.verify_by_agent else todo for todo in todos]
    items = (TodoItem(*(getattr(todo, name) for name in TodoItem._fields)) for todo in todos)
    details = {}
    for todo in todos:
        places = [] if tx.state.goal.unordered else [Place(*place) for place in todo.places.items()]
        details[todo.todo_id] = Detail(places=places, waits=todo.waits, is_optional=todo.is_optional)
    return checklist.write(tx.state.goal.objective, items, details).encode()


@command
def restore(
    ctx: Context, file: Annotated[str, "What `loopx export` wrote.", values.system_text]
) -> "Restored":
    """Bring an exported goal into this state, whole or not at all. It keeps its id, checks and probes.

    Example: loopx restore backup.jsonl --state-dir elsewhere
    """
    ctx.require_owner("restore a goal")
    path = os.path.join(ctx.cwd, file)
    if not (ctx.named_directory or ctx.store_url):
        ctx.directory = discovery.for_new_state(ctx.cwd)
    with disk.typed_errors(path), open(path, "rb") as source:
        found = exports.Export(source, path)
        name, snapshot = found.goal_id, found.snapshot
        if ctx.named_goal not in (None, name):
            raise usage(f"the file holds goal {name}, and its receipts carry that id", "Leave out --goal-id.")
        created = not ctx.dry_run and ctx.store.create(name, found.commits())
    if not created and _holds_another(ctx.store, name, snapshot):
        raise LoopxError("conflict", f"goal {name} exists here already", "Restore into another --state-dir.")
    if not ctx.dry_run:
        projects.note_restored(ctx, name)
    step = Caller(name, ctx.named_agent or "default", ctx.explicit_directory).should_run()
    return {"ok": True, "goal_id": name, "revisions": snapshot.revision, "next_effect": next_effect([step])}


def _holds_another(store: Store, name: str, snapshot: Snapshot) -> bool:
    """Whether the id is taken, other than by an earlier try at this very restore."""
    try:
        with store.open(name, write=False) as ledger:
            last_line = codec.seal(next(ledger.commits(newest_first=True)))  # in the current format
            return ledger.revision != snapshot.revision or not last_line.endswith(snapshot.seal.encode())
    except LoopxError as error:
        if error.code in ("no_state", "goal_not_found"):
            return False
        raise
