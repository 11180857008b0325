"""Records as JSON for people and programs."""

from collections.abc import Iterator
from typing import Any

from loopx.control_plane.model.values import cut, iso
from loopx.runtime.context import Transaction
from loopx.store.codec import decode_rows

TIMES = ("_at", "_until", "deadline", "not_before")
BRIEF_BYTES = 160


def view(record: Any, *hidden: str) -> dict[str, Any]:
    return {
        name: iso(value) if value and name.endswith(TIMES) else list(value) if value == () else value
        for name, value in record._asdict().items()
        if name not in hidden
    }


def brief(text: str) -> str:
    return cut(text, BRIEF_BYTES)


def archived(tx: Transaction, table: str) -> Iterator[Any]:
    """A table's archived records, the latest first. This reads the journal backward as far as needed."""
    seen = set(tx.ledger.rows(table))
    for commit in tx.ledger.commits(newest_first=True):
        for key, record in reversed(decode_rows(table, commit.get("archive", {}).get(table, {})).items()):
            if key not in seen:
                seen.add(key)
                yield record
