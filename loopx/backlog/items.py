"""What a backlog file holds, whatever its format."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class TodoItem(NamedTuple):
    todo_id: str  # the same for the same item in every import, so that none is added twice
    text: str
    status: Literal["open", "done", "cancelled"] = "open"
    priority: str = "P2"
    after: Sequence[str] = ()
    verify: str | None = None
    required_capabilities: Sequence[str] = ()
    target_capabilities: Sequence[str] = ()
    write_scopes: Sequence[str] = ()
    claimed_by: str | None = None
    excluded_agents: Sequence[str] = ()
    not_before: float | None = None
    evidence: str = ""


class GateItem(NamedTuple):
    gate_id: str
    question: str
    blocks: Sequence[str] = ()
    blocks_agents: Sequence[str] = ()
    is_global: bool = False


class MonitorItem(NamedTuple):
    monitor_id: str
    text: str
    cadence: float  # seconds
    watch_only: bool = False
    due_at: float | None = None
    expires_at: float | None = None


class Backlog(NamedTuple):
    format: str
    todos: Sequence[TodoItem]
    gates: Sequence[GateItem] = ()
    monitors: Sequence[MonitorItem] = ()
    not_carried: Sequence[str] = ()  # one sentence for each kind of thing that could not be kept
