"""What a backlog file holds, whatever its format."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from loopx.control_plane.model.vocabulary import TodoStatus

TICKS = ("x", "X", "✓", "✔", "✅")


class TodoItem(NamedTuple):
    todo_id: str  # the same for the same item in every import, so that none is added twice
    text: str
    status: TodoStatus = "open"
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


class Place(NamedTuple):
    """A todo that waits cannot run while an open todo has a place of the same series with a lower rank."""

    series: str
    rank: int


class Section(NamedTuple):
    """A heading, and the text under it that belongs to no todo."""

    title: str
    line: int
    text: str


class LineMark(NamedTuple):
    """A checkbox or a status, between the two halves of its line."""

    line: int
    before: str
    after: str
    done: str = "x"
    open: str = " "


class JsonMark(NamedTuple):
    """A field of the object at `path`. The two values are JSON text."""

    path: tuple[str | int, ...]
    title: str  # the object's, to notice that another has taken its place
    field: str
    done: str
    open: str


class Part(NamedTuple):
    """A list item of a todo, which release 0.1 may have imported as a todo of its own."""

    old_id: str
    title: str
    is_whole: bool  # it is the todo itself, and not one of its steps or notes
    status: TodoStatus | None  # by its checkbox, if it has one


class Detail(NamedTuple):
    """What the plan says about a todo, beyond the todo's own fields."""

    title: str = ""  # one line, without number or tick
    text: str = ""  # the todo's text, never cut
    file: str = ""  # the name given to the reader; in a folder, the path from that folder
    line: int = 0  # 0 inside a JSON document
    label: str = ""  # the author's number for it today: "T014", "2.3", "Task 2"
    headings: Sequence[Section] = ()  # outermost first, and shared between todos: store each once
    parent: str | None = None
    places: Sequence[Place] = ()  # outermost first
    waits: bool = True  # False when it states its dependencies, and so waits for `after` alone
    is_optional: bool = False
    has_fixed_id: bool = False  # the file keeps its id through every edit, as trackers and exports do
    digest: str = ""  # of the text after the title, without ticks; empty if there is none
    marks: Sequence[LineMark | JsonMark] = ()  # what ticking it sets
    parts: Sequence[Part] = ()


class Backlog(NamedTuple):
    format: str
    todos: Sequence[TodoItem]
    gates: Sequence[GateItem] = ()  # a held todo has one, `hold-ID`
    monitors: Sequence[MonitorItem] = ()
    not_carried: Sequence[str] = ()  # one sentence for each kind of loss or doubt; always show them
    details: Mapping[str, Detail] = MappingProxyType({})  # for every todo, by its id
    title: str = ""
    preamble: str = ""  # all that comes before the first todo's section
    context: Sequence[Section] = ()  # later sections that hold no todo
    verify: str | None = None  # the goal's check

    @property
    def has_fixed_ids(self) -> bool:
        """Whether the file names every item, so that none is ever matched by its words."""
        return all(detail.has_fixed_id for detail in self.details.values())
