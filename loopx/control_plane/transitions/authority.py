"""What an agent may change. Every commit is judged here, by what it changes and not by its command.

An agent may add work, and drop what agents added. What the owner set, it can only make stricter.
This guards against a confused agent. It is no sandbox.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from loopx.control_plane.model.records import Goal, Todo
from loopx.control_plane.model.state import NO_TOTALS, State
from loopx.control_plane.model.values import DAY
from loopx.control_plane.model.vocabulary import Author
from loopx.control_plane.transitions import monitors, todos
from loopx.control_plane.transitions.order import Order
from loopx.control_plane.transitions.subjects.kinds import open_work
from loopx.errors import LoopxError

# What is the owner's although no change to a goal shows it. A command asks about these by name.
OwnerAct = Literal[
    "create a goal",
    "restore a goal",
    "resume a goal",
    "reopen a goal",
    "close a goal without its check",
    "start a run",
    "sync the chat",
    "drop commits",
    "revert a todo",
    "change a host's hooks",
    "unbind a thread",
    "accept changed settings",
    "have the driver write a file",
    "take another turn than the one that was opened for it",
]
BUDGETS = ("compute", "max_turns", "max_tokens", "max_cost_usd", "deadline")
LONGEST_LEASE = DAY


class Actor(NamedTuple):
    agent_id: str
    is_agent: bool
    has_shell: bool = True  # without one, a check of its own would be a way to get one
    can_relay: bool = False  # a person is in its thread, whose word it can pass on
    is_plan_file: bool = False  # it stands for whoever edited the plan that a run follows


class Refusal(NamedTuple):
    act: str  # ends the sentence "only the owner may ..."
    todo_id: str | None = None  # the todo that a question about it should name


def refusal(actor: Actor, act: str, todo_id: str | None = None) -> LoopxError:
    blocks = f" --blocks {todo_id}" if todo_id else ""
    hint = f"Ask the owner: `loopx gate ask 'QUESTION'{blocks}`."
    if todo_id:
        hint += " If they reject it, the todo is cancelled."
    if actor.can_relay:
        hint = f"If the person in this thread told you to, add --as-owner. Otherwise: {hint}"
    return LoopxError("permission_denied", f"only the owner may {act}", hint)


def require_owner(actor: Actor, act: OwnerAct) -> None:
    if actor.is_agent:
        raise refusal(actor, act)


def judge(state: State, actor: Actor, now: float) -> None:
    """Refuse the uncommitted changes if the actor may not make them. Else note whose they are."""
    if actor.is_agent:
        for refused in refusals(state, actor, now):
            raise refusal(actor, *refused)
        _sign_for_agent(state, actor, now)
    else:
        _sign_for_owner(state)


def refusals(state: State, actor: Actor, now: float) -> Iterator[Refusal]:
    """All that an agent may not do, among the uncommitted changes."""
    for rule in RULES:
        yield from rule(state, actor, now)


def _goal_rules(state: State, actor: Actor, now: float) -> Iterator[Refusal]:
    for old, new in state.goal_row.changed():
        if old and new:
            yield from _status_rules(state, actor, old, new, now)
            for name, before, after in zip(Goal._fields, old, new, strict=True):
                if name in BUDGETS and not _is_at_most(after, before):
                    yield Refusal(f"raise {name}")
                elif name not in (*BUDGETS, "status") and after != before:
                    yield Refusal(f"change {name}")


def _is_at_most(value: Any, limit: Any) -> bool:
    return limit is None or (value is not None and value <= limit)


def _status_rules(state: State, actor: Actor, old: Goal, new: Goal, now: float) -> Iterator[Refusal]:
    # An item that was added in the last turn is no less welcome for being read after it.
    if old.status == new.status or (old.status == "closed" and actor.is_plan_file):
        return
    if old.status != "active":
        yield Refusal(f"change the status of a {old.status} goal")
    elif new.status == "closed" and (left := open_work(state, now)):
        yield Refusal(f"close a goal with open work ({', '.join(left[:5])})")


def _total_rules(state: State, actor: Actor, now: float) -> Iterator[Refusal]:
    for before, after in state.totals_row.changed():
        old, new = before or NO_TOTALS, after or NO_TOTALS
        if max(new.cooldown_until, now) < old.cooldown_until:
            yield Refusal("shorten a cooldown")
        if new.done < old.done or new.cancelled < old.cancelled:
            yield Refusal("reopen a todo")
        if new.voided != old.voided:
            yield Refusal("void a turn")
        if new.answers != old.answers:
            yield Refusal("answer a gate")
        if new.messages != old.messages:
            yield Refusal("send a message, which the agent takes as the owner's word")


def _host_rules(state: State, actor: Actor, now: float) -> Iterator[Refusal]:
    for old, new in state.hosts.changed():
        if old and new and max(new.cooldown_until, now) < old.cooldown_until:
            yield Refusal("shorten a cooldown")


def _lease_rules(state: State, actor: Actor, now: float) -> Iterator[Refusal]:
    for old, lease in state.leases.changed():
        if lease and lease.expires_at > max(now + LONGEST_LEASE, old.expires_at if old else 0):
            yield Refusal("hold work for more than a day")


def _monitor_rules(state: State, actor: Actor, now: float) -> Iterator[Refusal]:
    for old, new in state.monitors.changed():
        if old is None and new and new.probe:
            yield Refusal("add a probe")
        is_removed = old and old.monitor_id not in state.monitors
        if old and is_removed and old.added_by == "owner" and monitors.is_live(old, now):
            yield Refusal(f"remove {old.monitor_id}, which is theirs")


def _lesson_rules(state: State, actor: Actor, now: float) -> Iterator[Refusal]:
    for old, _ in state.lessons.changed():
        if old and old.added_by == "owner":
            yield Refusal(f"remove {old.lesson_id}, which is theirs")


def _todo_rules(state: State, actor: Actor, now: float) -> Iterator[Refusal]:
    order = Order(state)
    for old, new in state.todos.changed():
        if new is None:
            continue
        if new.verify and new.verify != (old.verify if old else None) and not actor.has_shell:
            yield Refusal("add a check from here", old.todo_id if old else None)
        if old is None:
            if new.status == "done":
                yield Refusal("add a todo that is already done")
        elif new.status == "open":
            yield from (Refusal(act, old.todo_id) for act in _loosenings(state, actor, old, new, now))
        elif act := _forbidden_closing(state, actor, order, old, new, now):
            yield Refusal(act, old.todo_id)


def _forbidden_closing(
    state: State, actor: Actor, order: Order, old: Todo, new: Todo, now: float
) -> str | None:
    name = old.todo_id
    if new.status == "cancelled":
        asked = [gate for gate, _ in state.gates.changed() if gate and gate.cause != "plan_edit"]
        is_theirs = old.added_by == "owner" and not old.is_optional
        if is_theirs or any(name in gate.blocks for gate in asked):
            return f"cancel {name}, which is theirs or waits for their answer"
        return None
    turn = next((turn for turn in state.turns.values() if turn.subject == name), None)
    if obstacle := todos.obstacle(state, old, turn.capabilities if turn else ()):
        return f"complete {name} while {obstacle}"
    # A turn may still be settled, whatever has been set since it began.
    if not (turn and turn.agent_id == actor.agent_id):
        if (old.not_before or 0) > now:
            return f"complete {name} before its time"
        if actor.agent_id in old.excluded_agents or old.claimed_by not in (None, actor.agent_id):
            return f"complete {name}, which is for another agent"
    if turn is None and (ahead := order.ahead_of(new)):  # a turn began in order, whatever has come since
        return f"complete {name} before {ahead}, which comes first in the plan"
    leases = [state.leases.get(name), *(lease for lease, _ in state.leases.changed())]
    holders = {one.agent_id for one in leases if one and one.subject == name and one.expires_at > now}
    if others := holders - {actor.agent_id}:
        return f"complete a todo that {others.pop()} holds"
    return None


def _loosenings(state: State, actor: Actor, old: Todo, new: Todo, now: float) -> Iterator[str]:
    name = old.todo_id
    if old.claimed_by not in (None, actor.agent_id, new.claimed_by):
        yield f"take away {old.claimed_by}'s claim"
    if todos.ungranted(old) - todos.ungranted(new):
        yield "drop a capability that only the owner grants"
    if old.verify and new.verify != old.verify:
        yield "change a check"
    if old.added_by != "owner":
        return
    terms = old._replace(**old.owner_terms)
    if (old.waits and not new.waits) or (new.is_optional and not old.is_optional):
        yield f"take {name} out of the plan's order"
    if new.priority != terms.priority:
        yield f"change the priority of {name}"
    for field in ("after", "required_capabilities", "write_scopes", "excluded_agents"):
        if dropped := set(getattr(terms, field)) - set(getattr(new, field)):
            yield f"drop {min(dropped)} from the {field} of {name}"
    for other in set(new.after) - set(old.after):
        if state.todos.require(other).added_by == "owner":
            yield f"put {name} behind {other}, as the order of their todos is theirs"
    if set(new.target_capabilities) != set(terms.target_capabilities):
        yield f"change what {name} provides"
    if terms.claimed_by not in (None, new.claimed_by):
        yield f"drop the claim on {name}"
    if max(new.not_before or 0, now) < (terms.not_before or 0):
        yield f"let {name} start earlier"


RULES: tuple[Callable[[State, Actor, float], Iterator[Refusal]], ...] = (
    _goal_rules,
    _total_rules,
    _host_rules,
    _lease_rules,
    _monitor_rules,
    _lesson_rules,
    _todo_rules,
)


def _changed_fields(old: Todo, new: Todo) -> list[str]:
    before, after = todos.authored(old), todos.authored(new)
    return [name for name in before if before[name] != after[name]]


def _author(state: State, actor: Actor) -> Author:
    turn = state.turn_of(actor.agent_id)
    return "planner" if turn and turn.is_first_plan else "agent"


def _sign_for_agent(state: State, actor: Actor, now: float) -> None:
    author = _author(state, actor)
    for old, todo in state.todos.changed():
        if todo is None:
            continue
        if old is None and not _follows_up_a_real_poll(state, todo, now):
            signed = todo._replace(added_by=author, verify_by_agent=bool(todo.verify))
            if todo.status == "open":
                state.todos[todo.todo_id] = signed
            else:  # the owner may reopen it
                state.todos.archive(todo.todo_id, signed)
        elif old and todo.status == "open":
            state.todos[todo.todo_id] = _edited_by_agent(old, todo)
    for old_monitor, monitor in state.monitors.changed():
        if monitor and old_monitor is None:
            state.monitors[monitor.monitor_id] = monitor._replace(added_by="agent", added_at=now)
    for old_goal, goal in state.goal_row.changed():
        if old_goal and goal and goal.status != "closed":
            changed = {name: new for name, new in goal._asdict().items() if new != getattr(old_goal, name)}
            what = ", ".join(f"{name} to {value}" for name, value in changed.items())
            state.news[f"agent:{','.join(changed)}"] = f"Agent {actor.agent_id} set the goal's {what}."


def _follows_up_a_real_poll(state: State, todo: Todo, now: float) -> bool:
    """Such a todo belongs to whoever added the monitor. An agent's word, given unasked, is its own."""
    polled = (old for old, _ in state.monitors.changed() if old and old.monitor_id == todo.monitor_id)
    return any(monitor.probe or monitor.due_at <= now for monitor in polled)


def _edited_by_agent(old: Todo, new: Todo) -> Todo:
    changed = _changed_fields(old, new)
    if old.added_by == "owner":
        new = new._replace(owner_terms={**{name: getattr(old, name) for name in changed}, **old.owner_terms})
    return new._replace(verify_by_agent=old.verify_by_agent or "verify" in changed)


def _sign_for_owner(state: State) -> None:
    """What the owner edits, or makes their own work wait for, becomes theirs."""
    for old, todo in state.todos.changed():
        if todo is None or todo.status != "open":
            continue
        if old is None and todo.monitor_id is None and state.totals.agent_work_turns:
            state.totals = state.totals._replace(agent_work_turns=0)
        if old and (old.added_by != "owner" or old.owner_terms) and (changed := _changed_fields(old, todo)):
            terms = {name: value for name, value in old.owner_terms.items() if name not in changed}
            state.todos[todo.todo_id] = todo._replace(added_by="owner", owner_terms=terms)
        for name in set(todo.after) - set(old.after if old else ()):
            if (other := state.todos.get(name)) and other.added_by != "owner":
                state.todos[name] = other._replace(added_by="owner")
