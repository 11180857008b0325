"""A goal's state in memory: named tables of records, and the changes made since the last commit."""

from collections.abc import ItemsView, Iterator, MutableMapping, ValuesView
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar, overload

from loopx.control_plane.model.plan_records import PlanDocument, PlanEdit, PlanFile, PlanItem, item_key
from loopx.control_plane.model.records import (
    Agent,
    Alert,
    Counter,
    Gate,
    Goal,
    GoalCheck,
    Guard,
    Host,
    Lease,
    Lesson,
    Message,
    Monitor,
    RecentTurn,
    Regression,
    Retry,
    Thread,
    Todo,
    Totals,
    Turn,
)
from loopx.episode.episode import Episode
from loopx.episode.scores import Scores
from loopx.errors import LoopxError

Row = TypeVar("Row")
Default = TypeVar("Default")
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
    "host": Host,
    "report": RecentTurn,
    "goal_check": GoalCheck,
    "plan_file": PlanFile,
    "plan_document": PlanDocument,
    "plan_item": PlanItem,
    "held_edit": PlanEdit,
    "lesson": Lesson,
    "regression": Regression,
    "alert": Alert,
    "retry": Retry,
}
NO_TOTALS, NO_GUARD, NO_AGENT = Totals(), Guard(), Agent()
ONLY_ROW = ""  # the key in a table that holds one record


class Source(Protocol):
    """Where a state's committed records come from."""

    def rows(self, table: str) -> dict[str, Any]: ...

    def archived(self, table: str, key: str) -> Any: ...


class _Copy:
    """A source whose tables are copies of another state's, so that writing to them touches nothing."""

    def __init__(self, state: "State") -> None:
        self._state = state
        self._tables: Tables = {}

    def rows(self, table: str) -> dict[str, Any]:
        if table not in self._tables:
            self._tables[table] = dict(self._state.source.rows(table))
        return self._tables[table]

    def archived(self, table: str, key: str) -> Any:
        return Table[Any](self._state, table).find(key)


class Change(NamedTuple, Generic[Row]):
    old: Row | None  # None if it was not in the live table
    new: Row | None  # None if it was deleted; an archived record is as it was archived


class Changes:
    """What the next commit will hold."""

    def __init__(self) -> None:
        self.put: Tables = {}
        self.remove: dict[str, list[str]] = {}
        self.archive: Tables = {}
        self.before: Tables = {}  # each touched record as it was, to tell what has changed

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

    @overload
    def get(self, key: str, /) -> Row | None: ...

    @overload
    def get(self, key: str, default: Row | Default, /) -> Row | Default: ...

    def get(self, key: str, default: object = None, /) -> object:
        return self._rows.get(key, default)  # the inherited one raises and catches, and most look-ups miss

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
        self._note(key)
        self._rows[key] = row
        self._state.changes.put.setdefault(self._name, {})[key] = row

    def __delitem__(self, key: str) -> None:
        self._note(key)
        del self._rows[key]
        self._state.changes.put.get(self._name, {}).pop(key, None)
        self._state.changes.remove.setdefault(self._name, []).append(key)

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def push(self, key: str, row: Row, kept: int) -> None:
        """Add a row to a table that holds only the latest few."""
        self.pop(key, None)
        self[key] = row
        for old in list(self)[:-kept]:
            del self[old]

    def archive(self, key: str, row: Row) -> None:
        """Take a record out of the live table; `find` still returns it."""
        self._note(key)
        self.pop(key, None)
        self._state.changes.archive.setdefault(self._name, {})[key] = row

    def find(self, key: str) -> Row | None:
        """The record with this id, live or archived."""
        for rows in (self._rows, self._state.changes.archive.get(self._name, {})):
            if key in rows:
                return rows[key]
        row: Row | None = self._state.source.archived(self._name, key)
        return row

    def changed(self) -> "list[Change[Row]]":
        """What has happened to this table since the last commit."""
        changes = self._state.changes
        archived = changes.archive.get(self._name, {})
        return [
            Change(old, self._rows.get(key, archived.get(key)))
            for key, old in changes.before.get(self._name, {}).items()
        ]

    def _note(self, key: str) -> None:
        self._state.changes.before.setdefault(self._name, {}).setdefault(key, self._rows.get(key))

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
        self.goal_row: Table[Goal] = Table(self, "goal")
        self.totals_row: Table[Totals] = Table(self, "totals")
        self.goal_check_row: Table[GoalCheck] = Table(self, "goal_check")
        self.plan_file_row: Table[PlanFile] = Table(self, "plan_file")
        self.plan_documents: Table[PlanDocument] = Table(self, "plan_document")
        self.plan_items: Table[PlanItem] = Table(self, "plan_item")
        self.plan_marks: Table[str] = Table(self, "plan_mark")  # where each todo is ticked in the plan file
        self.owed_ticks: Table[bool] = Table(self, "owed_tick")  # ticks to set there, or to clear
        self.held_edits: Table[PlanEdit] = Table(self, "held_edit")
        self.lessons: Table[Lesson] = Table(self, "lesson")
        self.last_done: Table[list[str]] = Table(self, "last_done")  # a few todos' title and evidence
        self.last_messages: Table[list[str]] = Table(self, "last_message")  # a few texts, with the reply
        self.todos: Table[Todo] = Table(self, "todo")
        self.regressions: Table[Regression] = Table(self, "regression")
        self.turns: Table[Turn] = Table(self, "turn")
        self.leases: Table[Lease] = Table(self, "lease")
        self.guards: Table[Guard] = Table(self, "guard")
        self.gates: Table[Gate] = Table(self, "gate")
        self.answers: Table[Gate] = Table(self, "answer")  # the latest few, for the packet
        self.monitors: Table[Monitor] = Table(self, "monitor")
        self.messages: Table[Message] = Table(self, "message")
        self.agents: Table[Agent] = Table(self, "agent")
        self.threads: Table[Thread] = Table(self, "thread")
        self.hosts: Table[Host] = Table(self, "host")
        self.refused: Table[float] = Table(self, "refused")  # when a host last refused each of a few commands
        self.run_terms: Table[Any] = Table(self, "run_term")  # the goal's settings as files last gave them
        self.spends: Table[int] = Table(self, "spend")  # slots, by the time they count from
        self.news: Table[str] = Table(self, "news")  # what the owner is to be told once
        self.told: Table[float] = Table(self, "told")  # when a standing notice last went out
        self.sent: Table[dict[str, int]] = Table(self, "sent")  # how much of a notice each channel has had
        self.alerts: Table[Alert] = Table(self, "alert")
        self.reports: Table[RecentTurn] = Table(self, "report")
        self.retries: Table[Retry] = Table(self, "retry")
        self.lease_receipts: Table[list[Any]] = Table(self, "lease_receipt")
        self.past_episodes: Table[dict[str, Any]] = Table(self, "past_episode")
        self.memory = Scores(Table(self, "memory"))

    def copy(self) -> "State":
        """A state to try changes on. They can never be committed."""
        return State(_Copy(self))

    @property
    def goal(self) -> Goal:
        return self.goal_row[ONLY_ROW]

    @goal.setter
    def goal(self, goal: Goal) -> None:
        self.goal_row[ONLY_ROW] = goal

    @property
    def totals(self) -> Totals:
        totals: Totals = self.source.rows("totals").get(ONLY_ROW, NO_TOTALS)
        return totals

    @totals.setter
    def totals(self, totals: Totals) -> None:
        self.totals_row[ONLY_ROW] = totals

    @property
    def goal_check(self) -> GoalCheck | None:
        return self.goal_check_row.get(ONLY_ROW)

    @goal_check.setter
    def goal_check(self, check: GoalCheck) -> None:
        self.goal_check_row[ONLY_ROW] = check

    @property
    def plan_file(self) -> PlanFile | None:
        return self.plan_file_row.get(ONLY_ROW)

    @plan_file.setter
    def plan_file(self, seen: PlanFile) -> None:
        self.plan_file_row[ONLY_ROW] = seen

    def plan_item(self, todo_id: str) -> tuple[str, PlanItem] | None:
        """The file that a todo came from, and its item there. The file that is followed comes first."""
        for source in sorted(self.plan_documents, key=lambda source: source != self.goal.plan):
            if item := self.plan_items.get(item_key(source, todo_id)):
                return source, item
        return None

    def add(self, counter: Counter, amount: int = 1) -> int:
        """Raise one of the totals, and return it."""
        total = getattr(self.totals, counter) + amount
        self.totals = self.totals._replace(**{counter: total})
        return int(total)

    def touch(self, now: float, *, plan: bool = False) -> None:
        """Something happened that a waiting host should look at: backoff starts again."""
        totals = self.totals
        plan_version = totals.plan_version + 1 if plan else totals.plan_version
        self.totals = totals._replace(changes=totals.changes + 1, changed_at=now, plan_version=plan_version)

    def guard(self, subject: str) -> Guard:
        guard: Guard = self.source.rows("guard").get(subject, NO_GUARD)
        return guard

    def agent(self, agent_id: str) -> Agent:
        return self.agents.get(agent_id, NO_AGENT)

    def turn_of(self, agent_id: str | None) -> Turn | None:
        """The agent's unsettled turn. It never has two."""
        return next((turn for turn in self.turns.values() if turn.agent_id == agent_id), None)

    def turn_on(self, subject: str) -> Turn | None:
        """The turn that is working on a subject."""
        lease = self.leases.get(subject)
        return self.turns.get(lease.turn_instance_id or "") if lease else None

    def expiry(self, turn: Turn) -> float:
        return turn.expires_at if turn.is_written_back else self.leases[turn.subject].expires_at

    def is_gated(self, subject: str) -> bool:
        return any(subject in gate.blocks for gate in self.gates.values())

    def episode_rows(self, subject: str) -> Table[Any]:
        return Table(self, f"episode:{subject}")

    def episode(self, subject: str) -> Episode:
        return Episode(subject, rows=self.episode_rows(subject))

    def new_id(self, table: Literal["todo", "gate", "monitor", "message", "lesson"]) -> str:
        """The next free id such as `todo-7`; users may have taken some for their own."""
        counters: dict[str, Counter] = {
            "todo": "todo_ids",
            "gate": "gate_ids",
            "monitor": "monitor_ids",
            "message": "message_ids",
            "lesson": "lesson_ids",
        }
        while True:
            candidate = f"{table}-{self.add(counters[table])}"
            if Table[Any](self, table).find(candidate) is None:
                return candidate
