"""Every kind of subject, and the questions that range over all of them."""

from loopx.control_plane.model.state import State
from loopx.control_plane.transitions.subjects.base import Kind
from loopx.control_plane.transitions.subjects.message import MessageKind
from loopx.control_plane.transitions.subjects.monitor import MonitorKind
from loopx.control_plane.transitions.subjects.plan import PlanKind
from loopx.control_plane.transitions.subjects.review import ReviewKind
from loopx.control_plane.transitions.subjects.todo import TodoKind

# A todo's subject is its bare id, so that kind comes last.
KINDS: tuple[Kind, ...] = (MessageKind(), MonitorKind(), PlanKind(), ReviewKind(), TodoKind())


def kind_of(subject: str) -> Kind:
    return next(kind for kind in KINDS if subject.startswith(kind.prefix))


def text_of(state: State, subject: str) -> str | None:
    """None unless the subject is open."""
    return kind_of(subject).find(state, subject)


def is_open(state: State, subject: str) -> bool:
    return text_of(state, subject) is not None


def open_work(state: State, now: float) -> list[str]:
    """All that keeps the goal from closing."""
    return [*(subject for kind in reversed(KINDS) for subject in kind.holding_open(state, now)), *state.gates]
