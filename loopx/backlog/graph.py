"""Turn a tracker's parents, dependencies and holds into `after` lists without cycles, and gates."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from loopx.backlog.items import Backlog, Detail, GateItem, TodoItem
from loopx.backlog.report import ImportReport, invalid
from loopx.control_plane.model import values

_MAX_ANCESTORS = 32
_MAX_INHERITED = 1_000_000  # each child gets its own copy of what its parents wait for
# Why one todo waits for another. In a cycle, the earlier kinds give way first.
_PAST, _INHERITED, _CHILD, _FORWARD, _BACKWARD = range(5)
_Edges = dict[str, dict[str, int]]
Key = TypeVar("Key", bound=Hashable)


class Node(NamedTuple):
    where: str
    todo: TodoItem  # `after` is as the source has it
    parents: Sequence[str] = ()
    hold: str = ""  # why it must not run, ending the sentence "It was ..."
    is_gate: bool = False  # the owner's to answer, if it is still open
    detail: Detail = Detail(has_fixed_id=True)  # title, text and parent are filled in from the above


def link(format: str, items: Sequence[Node], report: ImportReport) -> Backlog:
    nodes: dict[str, Node] = {}
    for node in items:
        if (first := nodes.setdefault(node.todo.todo_id, node)) is not node:
            raise invalid(f"{first.where} and {node.where} both have the id {node.todo.todo_id}")
    above = {key: _ancestors(key, nodes) for key in nodes}
    still_open = {key for key, node in nodes.items() if node.todo.status == "open"}
    if sum(len(nodes[up].todo.after) for key in still_open for up in above[key]) > _MAX_INHERITED:
        message = f"the subtasks inherit more than {_MAX_INHERITED:,} dependencies from their parents"
        raise invalid(message, "Put a large parent's dependencies on one new task, and depend on that.")
    edges = _edges(nodes, above, report)
    asked: dict[str, list[str]] = {key: [] for key in nodes if key in still_open and nodes[key].is_gate}
    held: dict[str, list[str]] = {key: [] for key in nodes if key in still_open and nodes[key].hold}
    for key in asked:
        if edges.pop(key):
            report.add("Gates asked at once, without waiting for their own dependencies", key)
    for key, targets in edges.items():
        for gate in [target for target in targets if target in asked]:
            del targets[gate]
            if key in still_open:
                asked[gate].append(key)
    _break_cycles(edges, report)
    todos = []
    for key, targets in edges.items():
        line = [one for one in (key, *above[key]) if one in still_open] if key in still_open else []
        for one in line:
            if one in held:
                held[one].append(key)
        todo = nodes[key].todo
        start = max(filter(None, (nodes[one].todo.not_before for one in line)), default=todo.not_before)
        todos.append(todo._replace(text=report.fit(todo.text, key), after=tuple(targets), not_before=start))
    gates = [GateItem(key, report.fit(nodes[key].todo.text, key), tuple(ids)) for key, ids in asked.items()]
    gates += [_hold(nodes[key], ids) for key, ids in held.items() if ids]
    details = {key: _detail(nodes[key], above[key]) for key in edges}
    return Backlog(format, todos, gates, not_carried=report.sentences(), details=details)


def _detail(node: Node, above: list[str]) -> Detail:
    title = node.detail.title or node.todo.text.partition("\n")[0]
    return node.detail._replace(title=title, text=node.todo.text, parent=above[0] if above else None)


def hold_id(todo_id: str) -> str:
    return f"hold-{todo_id if len(todo_id) < 60 else values.fingerprint(todo_id)}"


def _hold(node: Node, blocks: list[str]) -> GateItem:
    key, title = node.todo.todo_id, values.cut(node.todo.text.partition("\n")[0], 200)
    question = f"May work start on {key} ({title})? It was {values.cut(node.hold, 200)} when imported."
    return GateItem(hold_id(key), question, tuple(blocks))


def _ancestors(key: str, nodes: dict[str, Node]) -> list[str]:
    found = [key]
    for one in found:
        found += [up for up in dict.fromkeys(nodes[one].parents) if up in nodes and up not in found]
        if len(found) > _MAX_ANCESTORS + 1:
            raise invalid(f"{nodes[key].where} has more than {_MAX_ANCESTORS} items above it")
    return found[1:]


def _edges(nodes: dict[str, Node], above: dict[str, list[str]], report: ImportReport) -> _Edges:
    order = {key: index for index, key in enumerate(nodes)}
    edges: _Edges = {key: {} for key in nodes}
    for key, node in nodes.items():
        for target in (*node.todo.after, *node.parents):
            if target not in nodes:
                report.add("Links to items that were not imported, left out", f"{key} on {target}")
        for up in above[key] if node.todo.status == "open" else ():
            # What a parent waits for holds its children too, unless it is one of them.
            for target in nodes[up].todo.after if nodes[up].todo.status == "open" else ():
                outside = target in nodes and target != up and up not in above[target]
                if outside and nodes[target].todo.status != "done":
                    edges[key].setdefault(target, _INHERITED)
        for target in node.todo.after:
            if target in nodes:
                edges[key][target] = _BACKWARD if order[target] < order[key] else _FORWARD
        for up in node.parents:
            if up in nodes and node.todo.status != "cancelled":
                edges[up][key] = max(edges[up].get(key, _CHILD), _CHILD)
    for key, node in nodes.items():
        if node.todo.status != "open":
            edges[key] = dict.fromkeys(edges[key], _PAST)
    return edges


def _break_cycles(edges: _Edges, report: ImportReport) -> None:
    # No cycle survives the last round: each has an edge that does not point to an earlier item.
    for kind in (_PAST, _INHERITED, _CHILD, _FORWARD):
        group = components(edges)
        cyclic = [(key, to) for key, targets in edges.items() for to in targets if group[key] == group[to]]
        if not cyclic:
            return
        for key, target in cyclic:
            if edges[key][target] == kind:
                del edges[key][target]
                report.add("Dependencies left out to break a cycle", f"{key} on {target}")


def components(edges: Mapping[Key, Iterable[Key]]) -> dict[Key, Key]:
    """Strongly connected components (Kosaraju), without recursion because chains can be long."""
    finished, seen = [], set()
    sources: dict[Key, list[Key]] = {key: [] for key in edges}
    stack = [(key, False) for key in edges]
    while stack:
        key, leaving = stack.pop()
        if leaving:
            finished.append(key)
        elif key not in seen:
            seen.add(key)
            stack.append((key, True))
            for target in edges[key]:
                sources[target].append(key)
                stack.append((target, False))
    group: dict[Key, Key] = {}
    for root in reversed(finished):
        members = [root]
        for key in members:
            if key not in group:
                group[key] = root
                members += sources[key]
    return group
