"""One JSON object of a tracker's file, read field by field with its types checked."""

from typing import Any, TypeVar, cast

from loopx.backlog.report import ImportReport, invalid
from loopx.control_plane.model import values

T = TypeVar("T")
_TYPES: dict[type, str] = {str: "a string", list: "a list", int: "a whole number", bool: "true or false"}


def source_id(value: object, where: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not str(value).strip():
        raise invalid(f"{where}: an id is missing, or is neither a string nor a number")
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


class SourceRecord:
    """Reading a field takes it away, so what is left at the end is what was not carried."""

    def __init__(self, value: object, where: str, path: tuple[str | int, ...] = ()) -> None:
        self.where, self.path = values.cut(where, 200), path
        if not isinstance(value, dict):
            raise invalid(f"{self.where} is not a JSON object")
        self.fields: dict[str, Any] = dict(value)

    def take(self, key: str, default: T) -> T:
        value: T | None = self.fields.pop(key, None)
        if isinstance(default, bool) and value in (0, 1):  # as beads' database backups write them
            return cast(T, bool(value))
        if value is not None and type(value) is not type(default):
            raise invalid(f"{self.where}: {key} must be {_TYPES[type(default)]}")
        return default if value is None else value

    def take_list(self, key: str) -> list[object]:
        return self.take(key, [])

    def take_records(self, key: str, noun: str) -> list["SourceRecord"]:
        return [
            SourceRecord(value, f"{self.where}, {noun} number {index + 1}", (*self.path, key, index))
            for index, value in enumerate(self.take_list(key))
        ]

    def take_id(self, key: str) -> str:
        return source_id(self.fields.pop(key, None), self.where)

    def take_text(self, sections: dict[str, str]) -> str:
        """The title and the description, then each of `sections` under its label."""
        parts = []
        for key, label in ({"title": "", "description": ""} | sections).items():
            value = self.fields.get(key)
            if isinstance(value, list) and all(isinstance(line, str) for line in value):
                self.fields[key] = "\n".join(f"- {line}" for line in value)  # as models write criteria
            if part := self.take(key, "").strip():
                parts.append(f"{label}:\n{part}" if label else part)
        if not parts:
            raise invalid(f"{self.where} has no title")
        return "\n\n".join(parts)

    def finish(self, report: ImportReport, item: str) -> None:
        report.unused((key for key, value in self.fields.items() if value), item)
