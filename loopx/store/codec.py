"""Records to bytes and back. A sealed line is a JSON object whose last field is the CRC-32 of the rest."""

from typing import Any
from zlib import crc32

import orjson

from loopx.control_plane.model.state import RECORD_TYPES, Changes
from loopx.errors import LoopxError

FORMAT = 1
SALVAGED = "state.salvaged"  # the event of a commit that stands in for lost ones
SEAL_BYTES = len(',"crc":"00000000"}\n')

# rev, at, actor and event; then any of subject, detail, peak, put, remove and archive.
Commit = dict[str, Any]


def seal(fields: dict[str, Any]) -> bytes:
    body = orjson.dumps(fields)[:-1]
    return b'%s,"crc":"%08x"}\n' % (body, crc32(body))


def unseal(line: bytes) -> dict[str, Any] | None:
    if len(line) <= SEAL_BYTES or line[-SEAL_BYTES:] != b',"crc":"%08x"}\n' % crc32(line[:-SEAL_BYTES]):
        return None
    fields: dict[str, Any] = orjson.loads(line)
    del fields["crc"]
    return fields


def damaged(where: str, what: str) -> LoopxError:
    return LoopxError(
        "state_damaged",
        f"{where} is damaged: {what}",
        "Nothing was changed. Put back a copy, or run `loopx doctor --repair`.",
    )


def require_format(found: object, where: str) -> None:
    if isinstance(found, int) and found > FORMAT:
        raise LoopxError(
            "state_newer",
            f"{where} has format {found}; this loopx reads format {FORMAT}",
            "Upgrade loopx-harness. Nothing was changed.",
        )
    if found != FORMAT:
        raise damaged(where, "it names no format version")


def read_commit(line: bytes, revision: int, where: str) -> Commit:
    commit = unseal(line)
    if commit is None or commit.get("rev") != revision:
        raise damaged(where, f"revision {revision} " + ("is missing" if commit else "fails its checksum"))
    if revision == 1:
        require_format(commit.get("format"), where)
    return commit


def encode_rows(table: str, rows: dict[str, Any]) -> dict[str, Any]:
    if (record_type := RECORD_TYPES.get(table)) is None:
        return rows
    names = record_type._fields
    defaults = [record_type._field_defaults.get(name, ...) for name in names]
    return {
        key: {
            name: value
            for name, value, default in zip(names, record, defaults, strict=True)
            if value is not default and value != default and (value or default != ())
        }
        for key, record in rows.items()
    }


def decode_rows(table: str, rows: dict[str, Any]) -> dict[str, Any]:
    if (record_type := RECORD_TYPES.get(table)) is None:
        return rows
    return {key: record_type(**fields) for key, fields in rows.items()}


def encode_changes(changes: Changes) -> Commit:
    parts = {
        "put": {table: encode_rows(table, rows) for table, rows in changes.put.items() if rows},
        "remove": changes.remove,
        "archive": {table: encode_rows(table, rows) for table, rows in changes.archive.items()},
    }
    return {name: part for name, part in parts.items() if part}


def latest_time(commit: Commit) -> float:
    """No commit up to this one is dated later, even if the clock has stepped back."""
    return float(commit.get("peak") or commit["at"])


def archive_keys(commit: Commit) -> list[str]:
    return [f"{table}/{key}" for table, rows in commit.get("archive", {}).items() for key in rows]
