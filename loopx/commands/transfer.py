"""`export` and `restore`: a goal out of one store and into another."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any, BinaryIO

from loopx.control_plane.model import values
from loopx.control_plane.packet.steps import Caller, next_effect
from loopx.errors import LoopxError, usage
from loopx.runtime.context import Context, Result, Transaction
from loopx.runtime.signature import command
from loopx.runtime.views import archived
from loopx.store import codec, discovery
from loopx.store.codec import Commit
from loopx.store.files import FileStore
from loopx.store.protocol import Store
from loopx.store.snapshot import Snapshot
from loopx.system import disk

LONGEST_LINE = 8 * values.MAX_IMPORT_BYTES


@command
def export(
    ctx: Context,
    *,
    output: Annotated[
        str | None, "The file. Default: GOAL.loopx.jsonl or GOAL.md.", values.system_text
    ] = None,
    markdown: Annotated[bool, "Write only the todos, as a checklist that imports again."] = False,
    force: Annotated[bool, "Replace the file if it exists."] = False,
) -> Result:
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
        header = {"loopx_export": ctx.goal_id, "format": codec.FORMAT, "revisions": tx.ledger.revision}
        if not ctx.dry_run:
            with disk.typed_errors(path):
                disk.replace(
                    path,
                    [_checklist(tx)] if markdown else map(codec.seal, chain([header], tx.ledger.commits())),
                )
        return {"ok": True, "goal_id": ctx.goal_id, "output": path, "revisions": header["revisions"]}


def _checklist(tx: Transaction) -> bytes:
    from loopx.backlog import checklist
    from loopx.backlog.items import TodoItem

    todos = sorted(chain(tx.state.todos.values(), archived(tx, "todo")), key=lambda todo: todo.serial)
    items = (TodoItem(*(getattr(todo, name) for name in TodoItem._fields)) for todo in todos)
    return checklist.write(tx.state.goal.objective, items).encode()


@command
def restore(ctx: Context, file: Annotated[str, "What `loopx export` wrote.", values.system_text]) -> Result:
    """Bring an exported goal into this state, whole or not at all. It keeps its id, checks and probes.

    Example: loopx restore backup.jsonl --state-dir elsewhere
    """
    ctx.require_owner("restore a goal")
    path = os.path.join(ctx.cwd, file)
    if not (ctx.named_directory or ctx.store_url):
        ctx.directory = discovery.for_new_state(ctx.cwd)
    with disk.typed_errors(path), open(path, "rb") as source:
        name, snapshot = _verified(source, path)
        if ctx.named_goal not in (None, name):
            raise usage(f"the file holds goal {name}, and its receipts carry that id", "Leave out --goal-id.")
        source.seek(0)
        _header(source, path)
        created = not ctx.dry_run and ctx.store.create(name, _commits(source, snapshot.revision, path))
    if not created and _holds_another(ctx.store, name, snapshot):
        raise LoopxError("conflict", f"goal {name} exists here already", "Restore into another --state-dir.")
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


def _verified(source: BinaryIO, path: str) -> tuple[str, Snapshot]:
    """Read it all first: a bad file must not leave even an empty state behind."""
    snapshot = Snapshot()
    try:
        header = _header(source, path)
        for commit in _commits(source, header["revisions"], path):
            snapshot.follow(commit, codec.seal(commit))
        values.identifier(name := snapshot.rows("goal")[""].goal_id)
    except LoopxError as error:
        if error.code != "state_damaged":
            raise
        raise LoopxError("invalid_file", error.message, "Copy or export it again.") from None
    except (LookupError, TypeError, ValueError, AttributeError):
        hint = "Give a file as `loopx export` wrote it. For a plan, use `loopx todo import`."
        raise LoopxError("invalid_file", f"{path} is not a loopx export", hint) from None
    return name, snapshot


def _header(source: BinaryIO, path: str) -> dict[str, Any]:
    header = codec.unseal(_line(source, 4096).removeprefix(BOM_UTF8)) or {}
    codec.require_format(header["loopx_export"] and header["format"], path)
    return header


def _line(source: BinaryIO, limit: int) -> bytes:
    # Git and editors on Windows may have changed the line ends.
    return source.readline(limit).rstrip(b"\r\n") + b"\n"


def _commits(source: BinaryIO, revisions: int, path: str) -> Iterator[Commit]:
    for revision in range(1, revisions + 1):
        yield codec.read_commit(_line(source, LONGEST_LINE), revision, path)
    if source.read(4096).strip():
        raise codec.damaged(path, f"it goes on after revision {revisions}")
