"""Rebuilding one goal's files. Whatever is replaced is copied to a backup first."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from loopx.errors import LoopxError
from loopx.store import codec
from loopx.store.codec import Commit
from loopx.store.journal import HEAD, JOURNAL, LOCK, FileLedger
from loopx.system import disk


def rebuild(directory: str, backup: str, *, accept_loss: bool) -> list[str]:
    """The caller holds the goal's lock."""
    # Two readings, each as far as it is sound: from the first line, and from the checkpoint.
    sound, latest = FileLedger(directory, use_checkpoint=False), FileLedger(directory)
    is_damaged = False
    for ledger in (sound, latest):
        try:
            ledger.catch_up()
        except LoopxError as error:
            if not (accept_loss and error.code == "state_damaged"):
                raise
            is_damaged = True
    if not (sound.revision or latest.revision):
        raise LoopxError(
            "nothing_to_repair",
            f"{directory} holds neither a sound first commit nor a checkpoint",
            "Move that directory away; then `loopx restore` an export, or create the goal again.",
        )
    disk.copy_directory(directory, backup, leave_out=[LOCK] if is_damaged else [LOCK, JOURNAL])
    done = _cut(sound, latest) if is_damaged else []
    sound.checkpoint()
    return [
        *done,
        f"rebuilt the checkpoint and index at revision {sound.revision}",
        f"kept a backup in {backup}",
    ]


def _cut(sound: FileLedger, latest: FileLedger) -> list[str]:
    """End the journal before the damage. Budgets and open work stay as late as they are known."""
    lines = 0
    with suppress(FileNotFoundError), open(sound.path, "rb") as file:
        lines = sum(1 for _ in file)
    last = max(lines, latest.revision, sound.acknowledged())
    if last <= sound.revision:
        return ["dropped a checkpoint that was made from another journal"]
    done = [f"dropped revisions {sound.revision + 1} to {last}, from the damage on"]
    salvage = []
    if latest.revision > sound.revision:
        with suppress(LoopxError):  # so that a repair that is interrupted and repeated finds the same state
            latest.checkpoint()
        salvage = [codec.seal(_restatement(sound, latest))]
        done.append(f"kept the budgets and the open work as they were at revision {latest.revision}")
    disk.replace(sound.path, chain(_sound_lines(sound), salvage))
    with suppress(FileNotFoundError):
        os.remove(os.path.join(sound.directory, HEAD))
    sound.catch_up()
    return done


def _sound_lines(sound: FileLedger) -> Iterator[bytes]:
    """As they are stored, in whichever format, so that the offsets in the index stay true."""
    if sound.revision:
        with open(sound.path, "rb") as file:
            yield from islice(file, sound.revision)


def _restatement(sound: FileLedger, latest: FileLedger) -> Commit:
    return {
        "rev": sound.revision + 1,
        "at": latest.peak,
        "actor": "owner",
        "event": codec.SALVAGED,
        "format": codec.FORMAT,
        "remove": {table: list(sound.rows(table)) for table in sound.table_names()},
        "put": {table: codec.encode_rows(table, latest.rows(table)) for table in latest.table_names()},
    }
