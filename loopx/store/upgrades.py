"""What changes from each stored format to the next. The stores apply it to every old row that they read."""

from collections.abc import Callable
from typing import Any


def to_format_2(table: str, row: Any) -> Any:
    """A live or archived row as format 2 stores it. Rows are JSON, without the fields at their default."""
    if table == "goal":
        return {**row, "works_in_tree": True}
    if table == "report":
        return dict(zip(("at", "agent_id", "subject", "outcome", "evidence"), row, strict=True))
    if table == "turn" and row.get("cost_usd"):
        return {**row, "cost_kind": "reported"}
    if table == "totals" and row.get("cost_usd"):
        return {**row, "priced_turns": row.get("turns", 0)}
    if table in ("guard", "past_episode"):
        lists = {"attempts": ("outcome", "evidence"), "answers": ("question", "decision", "text")}
        named = {
            field: [dict(zip(keys, item, strict=True)) for item in row[field]]
            for field, keys in lists.items()
            if field in row
        }
        return {**row, **named}
    return row


# By the format that each function reads. A new field with a default needs no change here.
# From format 2 on, a row may be an amendment, which holds only the fields that changed.
UPGRADES: dict[int, Callable[[str, Any], Any]] = {1: to_format_2}
