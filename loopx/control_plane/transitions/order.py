"""The order of a numbered plan. A todo waits while another has a lower rank in one of its series.

Ranks stand in for a list of all earlier todos, so everything here takes linear time.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from loopx.control_plane.model.records import Todo
from loopx.control_plane.model.state import State

Places = Mapping[str, int]
RANK_SIGN = "#"  # in no todo's id


class Order:
    def __init__(self, state: State) -> None:
        self._state = state
        self._is_lifted = state.goal.unordered

    @cached_property
    def _firsts(self) -> dict[str, tuple[int, str]]:
        """The lowest rank that is open in each series, and a todo that has it."""
        firsts: dict[str, tuple[int, str]] = {}
        for todo in self._state.todos.values():
            for series, rank in todo.places.items():
                if (series not in firsts or rank < firsts[series][0]) and not todo.is_optional:
                    firsts[series] = rank, todo.todo_id
        return firsts

    def ahead_of(self, todo: Todo) -> str | None:
        """An open todo that the plan puts before this one."""
        if todo.waits and not self._is_lifted:
            for series, rank in todo.places.items():
                lowest, name = self._firsts.get(series, (rank, None))
                if lowest < rank:
                    return name
        return None


def graph(todos: Iterable[Todo]) -> dict[str, list[str]]:
    """What waits for what by its place. The node `series#3` stands for "all up to rank 3 is closed"."""
    edges: dict[str, list[str]] = {}
    for series, ranks in _by_rank(todos).items():
        for rank, members in ranks:
            edges[f"{series}{RANK_SIGN}{rank}"] = [todo.todo_id for todo in members if not todo.is_optional]
        for (lower, _), (rank, members) in pairwise(ranks):
            waiting = [f"{series}{RANK_SIGN}{rank}", *(todo.todo_id for todo in members if todo.waits)]
            for name in waiting:
                edges.setdefault(name, []).append(f"{series}{RANK_SIGN}{lower}")
    return edges


def disturbed(todos: Sequence[Todo], places: Mapping[str, Places]) -> set[str]:
    """Those of the todos that would wait for others of them than now, if some had new places."""
    moved = [todo._replace(places=places.get(todo.todo_id, todo.places)) for todo in todos]
    return _freed(todos, moved) | _freed(moved, todos)


def _freed(before: Sequence[Todo], after: Sequence[Todo]) -> set[str]:
    new_places, freed = {todo.todo_id: todo.places for todo in after}, set()
    for ranks in _by_rank(before).values():
        # The new series that all earlier todos are in, and their highest rank in each.
        ceiling: dict[str, int] | None = None
        for _, members in ranks:
            for todo in members:
                places = new_places[todo.todo_id]
                if ceiling is not None and not any(
                    places.get(name, 0) > top for name, top in ceiling.items()
                ):
                    freed.add(todo.todo_id)
            for todo in members:
                places = new_places[todo.todo_id]
                shared = places if ceiling is None else ceiling
                ceiling = {name: max(top, places[name]) for name, top in shared.items() if name in places}
    return freed


def _by_rank(todos: Iterable[Todo]) -> dict[str, list[tuple[int, list[Todo]]]]:
    found: dict[str, dict[int, list[Todo]]] = {}
    for todo in todos:
        for series, rank in todo.places.items():
            found.setdefault(series, {}).setdefault(rank, []).append(todo)
    return {series: sorted(ranks.items()) for series, ranks in found.items()}
