"""The order that places give: kept free of deadlock, and measured. Both take linear time.

A place is a node of the graph here, standing for "every todo of this rank or a lower one is closed".
"""

from collections import Counter
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from loopx.backlog.graph import components
from loopx.backlog.items import Backlog, Place, TodoItem
from loopx.backlog.report import ImportReport, invalid

_Graph = dict[str | Place, list[str | Place]]


class Parallelism(NamedTuple):
    rounds: int  # the longest chain of todos that must follow each other
    widest: int  # the most todos in one round


def parallelism(plan: Backlog, *, ordered: bool = True) -> Parallelism:
    """For the open todos, if each starts as soon as it may. With `ordered=False`, only `after` counts."""
    graph = _graph(plan, [todo for todo in plan.todos if todo.status == "open"], ordered)
    rounds: dict[str | Place, int] = {}
    try:
        for node in TopologicalSorter(graph).static_order():
            earlier = max((rounds[target] for target in graph[node]), default=0)
            rounds[node] = earlier if isinstance(node, Place) else earlier + 1
    except CycleError:
        raise invalid("the `after` fields in the file's loopx comments form a cycle") from None
    widths = Counter(number for node, number in rounds.items() if isinstance(node, str))
    return Parallelism(len(widths), max(widths.values(), default=0))


def untangle(plan: Backlog, report: ImportReport) -> Backlog:
    """A todo that depends on a later one gives up the places in which that one would wait for it.

    That is enough: from any todo that can still be waited for by its place, `after` leads only to earlier
    ones, and so does every place. Closed todos count too, since they can be reopened.
    """
    details = dict(plan.details)
    if early := _depending_on_later(plan):
        group = components(_graph(plan, plan.todos, ordered=True))
        for todo_id in early:
            places = [place for place in details[todo_id].places if group[place] != group[todo_id]]
            if len(places) < len(details[todo_id].places):
                details[todo_id] = details[todo_id]._replace(places=places)
                report.add("Todos taken out of the numbered order, since they depend on a later one", todo_id)
    return plan._replace(details=details, not_carried=report.sentences())


def _graph(plan: Backlog, todos: Sequence[TodoItem], ordered: bool) -> _Graph:
    graph: _Graph = {todo.todo_id: [] for todo in todos}
    for todo in todos:
        graph[todo.todo_id] += [target for target in todo.after if target in graph]
        for place in plan.details[todo.todo_id].places if ordered else ():
            graph.setdefault(place, []).append(todo.todo_id)
    lower: dict[Place, Place] = {}
    places = sorted(node for node in graph if isinstance(node, Place))
    for before, place in pairwise(places):
        if before.series == place.series:
            lower[place] = before
            graph[place].append(before)
    for todo in todos:
        detail = plan.details[todo.todo_id]
        if detail.waits:
            graph[todo.todo_id] += [lower[place] for place in detail.places if place in lower]
    return graph


def _depending_on_later(plan: Backlog) -> list[str]:
    """The todos from which `after` leads to a later one. A parent counts as later than its children."""
    finished: list[str] = []
    parents: list[str] = []
    dependants: dict[str, list[str]] = {}
    for todo in plan.todos:
        while parents and parents[-1] != plan.details[todo.todo_id].parent:
            finished.append(parents.pop())
        parents.append(todo.todo_id)
        for target in todo.after:
            dependants.setdefault(target, []).append(todo.todo_id)
    latest: dict[str, str] = {}
    for todo_id in [*parents, *reversed(finished)]:
        reached = [todo_id]
        for one in reached:
            if one not in latest:
                latest[one] = todo_id
                reached += dependants.get(one, ())
    return [todo.todo_id for todo in plan.todos if latest[todo.todo_id] != todo.todo_id]
