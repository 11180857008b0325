"""Which of a goal's todos the items of a plan file are."""

from collections.abc import Sequence
from typing import NamedTuple

from loopx.backlog import adoption, checks, identity
from loopx.backlog.items import Backlog
from loopx.control_plane.model.plan_records import PlanItem
from loopx.control_plane.model.records import Todo
from loopx.control_plane.model.state import State
from loopx.runtime.transaction import Transaction

OLD_PREFIX = "md-"  # of the ids that release 0.1 gave to a Markdown plan's items
SHARE_OF_A_COPY = 0.8


class Recognised(NamedTuple):
    plan: Backlog  # with the goal's ids
    before: dict[str, PlanItem]  # its items as they were last seen
    replaced: dict[str, str | None]  # open todos of release 0.1 that go, and the todo that stands for each


def recognise(tx: Transaction, plan: Backlog, source: str) -> Recognised:
    state = tx.state
    before = _items_by_source(state).get(source) or _items_of_a_copy(state, plan)
    if not before and (adopted := _adopt(tx, plan)):
        return adopted
    seen = [
        identity.SeenItem(name, item.position, item.title, item.label, item.where, item.digest)
        for name, item in before.items()
    ]
    to_match = () if plan.has_fixed_ids else before
    done = {name for name in to_match if state.todos.require(name).status == "done"}
    followed = identity.follow(seen, plan, done, lambda name: state.todos.find(name) is not None)
    return Recognised(followed, before, {})


def is_known(tx: Transaction, plan: Backlog, source: str) -> bool:
    """Whether the goal has imported this plan, under this release or 0.1."""
    state = tx.state
    if source in state.plan_documents or _items_of_a_copy(state, plan) or _adopt(tx, plan):
        return True
    fixed = [item for item in plan.todos[:20] if plan.details[item.todo_id].has_fixed_id]
    return any((todo := state.todos.find(item.todo_id)) and todo.text == item.text for item in fixed)


def _items_by_source(state: State) -> dict[str, dict[str, PlanItem]]:
    found: dict[str, dict[str, PlanItem]] = {}
    for key, item in state.plan_items.items():
        source, _, name = key.rpartition(":")
        found.setdefault(source, {})[name] = item
    return found


def _items_of_a_copy(state: State, plan: Backlog) -> dict[str, PlanItem]:
    """A file that was renamed or copied is still the same plan."""
    new = {(one.title, one.digest) for one in identity.remember(plan)} if state.plan_documents else set()
    for items in _items_by_source(state).values():
        old = {(item.title, item.digest) for item in items.values() if item.removed_at is None}
        if old and len(old & new) >= SHARE_OF_A_COPY * max(len(old), len(new)):
            return items
    return {}


def _adopt(tx: Transaction, plan: Backlog) -> Recognised | None:
    imports = _old_imports(tx)
    todos = {name: tx.state.todos.require(name) for names in imports for name in names}
    if not _is_same_plan(list(todos.values()), plan):
        return None
    old = [adoption.OldTodo(todo.todo_id, todo.text, todo.status) for todo in todos.values()]
    adopted = adoption.adopt(old, plan, lambda name: tx.state.todos.find(name) is not None)
    covered = {name: todo_id for todo_id, names in adopted.covers.items() for name in names if name in todos}
    # The goal may have imported other files too, whose todos stay.
    ours = [name for names in imports if any(name in covered for name in names) for name in names]
    replaced = {
        name: covered.get(name)
        for name in ours
        if todos[name].status == "open" and name not in adopted.plan.details
    }
    return Recognised(_with_old_checks(adopted, todos), {}, replaced)


def _is_same_plan(old: Sequence[Todo], plan: Backlog) -> bool:
    """Going by lines that are unchanged. Another plan may have a few in common, such as "Commit"."""
    lines = {todo.todo_id: todo.text.partition("\n")[0] for todo in old}
    parts = [part for detail in plan.details.values() for part in detail.parts]
    before, now = set(lines.values()), {lines.get(part.old_id, part.title) for part in parts}
    return 2 * len(before & now) > min(len(before), len(now))


def _with_old_checks(adopted: adoption.Adopted, old: dict[str, Todo]) -> Backlog:
    """A check that the owner gave a step by command goes to the task that replaces it."""
    items = []
    for item in adopted.plan.todos:
        steps = [old[name] for name in adopted.covers[item.todo_id] if name in old and name != item.todo_id]
        given = [todo.verify for todo in steps if todo.verify and not todo.verify_by_agent]
        items.append(item._replace(verify=item.verify or checks.combine(given)))
    return adopted.plan._replace(todos=items)


def _old_imports(tx: Transaction) -> list[Sequence[str]]:
    """The todos that each import by release 0.1 added, less those that a plan has adopted."""
    if not tx.state.totals.serial:
        return []
    adopted = {key.rpartition(":")[2] for key in tx.state.plan_items}
    imports: list[Sequence[str]] = []
    for commit in tx.ledger.commits():
        if "amend" in commit:
            break  # release 0.1 amended nothing, so its commits are over
        if commit["event"] == "todo.imported":
            rows = commit.get("put", {}).get("todo", {}) | commit.get("archive", {}).get("todo", {})
            names = [name for name in rows if name.startswith(OLD_PREFIX) and name not in adopted]
            imports.append(sorted(names, key=lambda name: rows[name]["serial"]))
    return imports
