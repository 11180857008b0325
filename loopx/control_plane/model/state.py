"""A goal's state in memory: named tables of records, and the changes made since the last commit."""

from collections.abc import ItemsView, Iterator, MutableMapping, ValuesView
from typing import Any, Protocol, TypeVar

from loopx.control_plane.model.records import (
    MESSAGE,
    MONITOR,
    PLAN,
    Agent,
    Gate,
    Goal,
    Guard,
    Lease,
    Message,
    Monitor,
    Thread,
    Todo,
    Totals,
    Turn,
)
from loopx.episode.episode import Episode
from loopx.episode.scores import Scores
from loopx.errors import LoopxError

Row = TypeVar("Row")
Tables = dict[str, dict[str, Any]]

RECORD_TYPES: dict[str, Any] = {
    "goal": Goal,
    "totals": Totals,
    "todo": Todo,
    "turn": Turn,
    "lease": Lease,
    "guard": Guard,
    "gate": Gate,
    "answer": Gate,
    "monitor": Monitor,
    "message": Message,
    "agent": Agent,
    "thread": Thread,
}
NO_TOTALS, NO_GUARD, NO_AGENT = Totals(), Guard(), Agent()


class Source(Protocol):
    """Where a state's committed records come from."""

    def rows(self, table: str) -> dict[str, Any]: ...

    def archived(self, table: str, key: str) -> Any: ...


class Changes:
    """What the next commit will hold."""

    def __init__(self) -> None:
        self.put: Tables = {}
        self.remove: dict[str, list[str]] = {}
        self.archive: Tables = {}

    def __bool__(self) -> bool:
        return bool(self.put or self.remove or self.archive)


class Table(MutableMapping[str, Row]):
    """Live records by id. Read on first use; every write is noted for the commit."""

    def __init__(self, state: "State", name: str) -> None:
        self._state = state
        self._name = name

    @property
    def _rows(self) -> dict[str, Row]:
        return self._state.source.rows(self._name)

    def __getitem__(self, key: str) -> Row:
        return self._rows[key]

    def __contains__(self, key: object) -> bool:
        return key in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def values(self) -> ValuesView[Row]:
        return self._rows.values()

    def items(self) -> ItemsView[str, Row]:
        return self._rows.items()

    def __setitem__(self, key: str, row: Row) -> None:
        self._rows[key] = row
        self._state.changes.put.setdefault(self._name, {})[key] = row

    def __delitem__(self, key: str) -> None:
        del self._rows[key]
        self._state.changes.put.get(self._name, {}).pop(key, None)
        self._state.changes.remove.setdefault(self._name, []).append(key)

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def archive(self, key: str, row: Row) -> None:
        """Take a record out of the live table; `find` still returns it."""
        self.pop(key, None)
        self._state.changes.archive.setdefault(self._name, {})[key] = row

    def find(self, key: str) -> Row | None:
        """The record with this id, live or archived."""
        for rows in (self._rows, self._state.changes.archive.get(self._name, {})):
            if key in rows:
                return rows[key]
        row: Row | None = self._state.source.archived(self._name, key)
        return row

    def require(self, key: str) -> Row:
        row = self.find(key)
        if row is None:
            lister = {"turn": "history", "message": "inbox list"}.get(self._name, f"{self._name} list")
            raise LoopxError(
                f"{self._name}_not_found",
                f"goal {self._state.goal.goal_id} has no {self._name} {key}",
                f"See `loopx {lister}`.",
            )
        return row


class State:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.changes = Changes()
        self.todos: Table[Todo] = Table(self, "todo")
        self.turns: Table[Turn] = Table(self, "turn")
        self.leases: Table[Lease] = Table(self, "lease")
        self.guards: Table[Guard] = Table(self, "guard")
        self.gates: Table[Gate] = Table(self, "gate")
        self.answers: Table[Gate] = Table(self, "answer")  # the latest few, for the packet
        self.monitors: Table[Monitor] = Table(self, "monitor")
        self.messages: Table[Message] = Table(self, "message")
        self.agents: Table[Agent] = Table(self, "agent")
        self.threads: Table[Thread] = Table(self, "thread")
        self.spends: Table[int] = Table(self, "spend")  # slots, by the time they count from
        self.news: Table[str] = Table(self, "news")  # what the owner is to be told once
        self.told: Table[float] = Table(self, "told")  # when a standing notice last went out
        self.reports: Table[list[Any]] = Table(self, "report")  # the latest few, for `status`
        self.lease_receipts: Table[list[Any]] = Table(self, "lease_receipt")
        self.past_episodes: Table[dict[str, Any]] = Table(self, "past_episode")
        self.memory = Scores(Table(self, "memory"))

    @property
    def goal(self) -> Goal:
        goal: Goal = self.source.rows("goal")[""]
        return goal

    @goal.setter
    def goal(self, goal: Goal) -> None:
        Table[Goal](self, "goal")[""] = goal

    @property
    def totals(self) -> Totals:
        totals: Totals = self.source.rows("totals").get("", NO_TOTALS)
        return totals

    def set_totals(self, **fields: Any) -> None:
        Table[Totals](self, "totals")[""] = self.totals._replace(**fields)

    def add(self, field: str, amount: int = 1) -> int:
        """Raise one of the totals, and return it."""
        total: int = getattr(self.totals, field) + amount
        self.set_totals(**{field: total})
        return total

    def touch(self, now: float, *, plan: bool = False) -> None:
        """Something happened that a waiting host should look at: backoff starts again."""
        totals = self.totals
        self.set_totals(changes=totals.changes + 1, changed_at=now, plan_version=totals.plan_version + plan)

    def guard(self, subject: str) -> Guard:
        guard: Guard = self.source.rows("guard").get(subject, NO_GUARD)
        return guard

    def set_guard(self, subject: str, **fields: Any) -> None:
        self.guards[subject] = self.guard(subject)._replace(**fields)

    def agent(self, agent_id: str) -> Agent:
        return self.agents.get(agent_id, NO_AGENT)

    def set_agent(self, agent_id: str, **fields: Any) -> None:
        self.agents[agent_id] = self.agent(agent_id)._replace(**fields)

    def turn_of(self, agent_id: str) -> Turn | None:
        """The agent's unsettled turn. It never has two."""
        return next((turn for turn in self.turns.values() if turn.agent_id == agent_id), None)

    def expiry(self, turn: Turn) -> float:
        return turn.expires_at if turn.steps else self.leases[turn.subject].expires_at

    def record_of(self, subject: str) -> Todo | Message | Monitor | None:
        """The live record that a subject names."""
        if subject.startswith(MESSAGE):
            return self.messages.get(subject.removeprefix(MESSAGE))
        if subject.startswith(MONITOR):
            return self.monitors.get(subject.removeprefix(MONITOR))
        return self.todos.get(subject)

    def is_gated(self, subject: str) -> bool:
        return any(subject in gate.blocks for gate in self.gates.values())

    def is_open(self, subject: str) -> bool:
        return subject == PLAN or self.record_of(subject) is not None

    def episode_rows(self, subject: str) -> Table[Any]:
        return Table(self, f"episode:{subject}")

    def episode(self, subject: str) -> Episode:
        return Episode(subject, rows=self.episode_rows(subject))

    def new_id(self, table: str) -> str:
        """The next free id such as `todo-7`; users may have taken some for their own."""
        while Table[Any](self, table).find(candidate := f"{table}-{self.add(f'{table}_ids')}") is not None:
            pass
        return candidate
