"""How a plan was read, for its author to check."""

from bisect import bisect_left
from typing import TYPE_CHECKING

from loopx.backlog import order
from loopx.backlog.items import Backlog, Place, TodoItem
from loopx.control_plane.model.values import cut
from loopx.runtime.plans import recording

if TYPE_CHECKING:
    from loopx.runtime.results.plans import PlanRow, PlanShown

CONTEXT_BYTES = 2000


def shown(plan: Backlog, page: slice, *, ordered: bool) -> "PlanShown":
    flow, earlier = order.parallelism(plan, ordered=ordered), _Earlier(plan)
    return {
        "ok": True,
        "format": plan.format,
        "title": plan.title,
        "verify": plan.verify,
        "todos": [_row(plan, todo, earlier.of(todo) if ordered else []) for todo in plan.todos[page]],
        "total": len(plan.todos),
        "offset": page.start,
        "open": sum(todo.status == "open" for todo in plan.todos),
        "rounds": flow.rounds,
        "widest": flow.widest,
        "preamble": cut(plan.preamble, CONTEXT_BYTES),
        "context": [{"title": one.title, "text": cut(one.text, CONTEXT_BYTES)} for one in plan.context],
        "gates": [gate.question for gate in plan.gates],
        "not_carried": list(plan.not_carried),
    }


class _Earlier:
    """The items just before each place. Those wait for all before them in turn."""

    def __init__(self, plan: Backlog) -> None:
        self._details = plan.details
        self._members: dict[Place, list[str]] = {}
        for name, detail in plan.details.items():
            for place in () if detail.is_optional else detail.places:
                self._members.setdefault(place, []).append(name)
        self._places = sorted(self._members)

    def of(self, todo: TodoItem) -> list[str]:
        detail = self._details[todo.todo_id]
        for place in reversed(detail.places if detail.waits else ()):
            index = bisect_left(self._places, place)
            if index and self._places[index - 1].series == place.series:
                return self._members[self._places[index - 1]][-20:]
        return []


def _row(plan: Backlog, todo: TodoItem, follows: list[str]) -> "PlanRow":
    detail = plan.details[todo.todo_id]
    return {
        "todo_id": todo.todo_id,
        "title": cut(detail.title, 200),
        "status": todo.status,
        "priority": todo.priority,
        "line": detail.line,
        "headings": [section.title for section in detail.headings],
        "steps": sum(not part.is_whole and part.status is not None for part in detail.parts),
        "after": recording.awaited(todo, plan.details),
        "follows": follows,
        "verify": todo.verify,
        "is_optional": detail.is_optional,
    }
