"""Records to bytes and back. A sealed line is a JSON object whose last field is the CRC-32 of the rest."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any, NotRequired, TypedDict, cast
from zlib import crc32

from loopx import json_bytes
from loopx.control_plane.model.state import RECORD_TYPES, Changes, Tables
from loopx.errors import LoopxError

FORMAT = 2
SALVAGED = "state.salvaged"  # the event of a commit that stands in for lost ones
AMENDED = ("totals", "turn", "agent")  # each turn writes these several times, changing few of their fields
SEAL_BYTES = len(',"crc":"00000000"}\n')


class Commit(TypedDict):
    """A line of the journal as it is read: in the current format, whichever it was written in."""

    rev: int
    at: float
    actor: str
    event: str
    format: int
    subject: NotRequired[str]
    detail: NotRequired[dict[str, Any]]
    peak: NotRequired[float]
    put: NotRequired[Tables]
    amend: NotRequired[Tables]
    remove: NotRequired[dict[str, list[str]]]
    archive: NotRequired[Tables]


def as_commit(fields: Mapping[str, object]) -> Commit:
    """Mark a commit whose rows are in the current format, so that no reader upgrades them."""
    return cast(Commit, {**fields, "format": FORMAT})


def seal(fields: Mapping[str, object]) -> bytes:
    body = json_bytes.dumps(fields)[:-1]
    return b'%s,"crc":"%08x"}\n' % (body, crc32(body))


def unseal(line: bytes) -> dict[str, Any] | None:
    if len(line) <= SEAL_BYTES or line[-SEAL_BYTES:] != b',"crc":"%08x"}\n' % crc32(line[:-SEAL_BYTES]):
        return None
    fields: dict[str, Any] = json_bytes.loads(line)
    del fields["crc"]
    return fields


def damaged(
    where: str, what: str, remedy: str = "Put back a copy, or run `loopx doctor --repair`."
) -> LoopxError:
    return LoopxError("state_damaged", f"{where} is damaged: {what}", f"Nothing was changed. {remedy}")


def require_format(found: object, where: str) -> int:
    """The format, if it is the current one or an earlier one."""
    if isinstance(found, int) and found > FORMAT:
        raise LoopxError(
            "state_newer",
            f"{where} has format {found}; this loopx reads format {FORMAT}",
            "Upgrade loopx-harness. Nothing was changed.",
        )
    if not isinstance(found, int) or found < 1:
        raise damaged(where, "it names no format version")
    return found


def upgrade_rows(table: str, rows: dict[str, Any], stored_format: int) -> dict[str, Any]:
    from loopx.store.upgrades import UPGRADES  # here, so that a current state never pays for the import

    for version in range(stored_format, FORMAT):
        rows = {key: UPGRADES[version](table, row) for key, row in rows.items()}
    return rows


def upgrade_table(table: str, document: bytes | memoryview, stored_format: int) -> bytes:
    rows = json_bytes.loads(document)
    if isinstance(rows, list):  # see `encode_table`
        keys, columns = rows
        rows = {key: {name: column[n] for name, column in columns.items()} for n, key in enumerate(keys)}
    return json_bytes.dumps(upgrade_rows(table, rows, stored_format))


def read_commit(line: bytes, revision: int, where: str) -> Commit:
    fields = unseal(line)
    if fields is None:
        raise damaged(where, f"revision {revision} fails its checksum")
    if fields.get("rev") != revision:
        raise damaged(where, f"revision {revision} is missing")
    return upgraded(fields, where)


def upgraded(fields: dict[str, Any], where: str) -> Commit:
    """The commit in an unsealed line. Format 1 named its format only in a goal's first line."""
    if fields.get("format") != FORMAT:
        stored_format = require_format(fields.get("format", 1), where)
        for tables in (fields.get("put", {}), fields.get("amend", {}), fields.get("archive", {})):
            for table, rows in tables.items():
                tables[table] = upgrade_rows(table, rows, stored_format)
    return as_commit(fields)


def encode_rows(table: str, rows: dict[str, Any]) -> dict[str, Any]:
    if (record_type := RECORD_TYPES.get(table)) is None:
        return rows
    names = record_type._fields
    defaults = [record_type._field_defaults.get(name, ...) for name in names]
    return {
        key: {
            name: value
            for name, value, default in zip(names, record, defaults, strict=True)
            # The last test leaves out an empty list whose default is the empty tuple.
            if value is not default and value != default and (value or default != ())
        }
        for key, record in rows.items()
    }


def decode_rows(table: str, rows: dict[str, Any]) -> dict[str, Any]:
    if (record_type := RECORD_TYPES.get(table)) is None:
        return rows
    return {key: record_type(**fields) for key, fields in rows.items()}


def encode_table(table: str, rows: dict[str, Any]) -> bytes:
    """For a checkpoint. Records go as their keys and a column for each field in use, which loads fastest."""
    if (record_type := RECORD_TYPES.get(table)) is None:
        return json_bytes.dumps(rows)
    defaults = record_type._field_defaults
    columns = {
        name: column
        for name, column in zip(record_type._fields, zip(*rows.values(), strict=True), strict=False)
        if name not in defaults or column.count(defaults[name]) < len(column)
    }
    return json_bytes.dumps([list(rows), columns])


def decode_table(table: str, document: bytes | memoryview) -> dict[str, Any]:
    stored = json_bytes.loads(document)
    if isinstance(stored, dict):  # plain values, or records that were upgraded
        return decode_rows(table, stored)
    keys, columns = stored
    record_type = RECORD_TYPES[table]
    for name, default in record_type._field_defaults.items():
        if name not in columns:
            columns[name] = repeat(default, len(keys))
        elif default == ():  # JSON has made each a list, and a record must equal the one that was written
            columns[name] = [value or () for value in columns[name]]
    records = zip(*(columns[name] for name in record_type._fields), strict=True)
    return dict(zip(keys, map(record_type._make, records), strict=True))


def encode_changes(changes: Changes) -> dict[str, Any]:
    put: Tables = {}
    amend: Tables = {}
    for table, rows in changes.put.items():
        earlier = changes.before[table] if table in AMENDED else {}
        for key, row in rows.items():
            old = earlier.get(key)
            if old is None or key in changes.remove.get(table, ()):
                put.setdefault(table, {})[key] = row
            elif row != old:
                fields = zip(row._fields, row, old, strict=True)
                amend.setdefault(table, {})[key] = {name: new for name, new, was in fields if new != was}
    parts = {
        "put": {table: encode_rows(table, rows) for table, rows in put.items()},
        "amend": amend,
        "remove": changes.remove,
        "archive": {table: encode_rows(table, rows) for table, rows in changes.archive.items()},
    }
    return {name: part for name, part in parts.items() if part}


def latest_time(commit: Commit) -> float:
    """No commit up to this one is dated later, even if the clock has stepped back."""
    return float(commit.get("peak") or commit["at"])


def archive_keys(commit: Commit) -> list[str]:
    return [f"{table}/{key}" for table, rows in commit.get("archive", {}).items() for key in rows]
