"""The work lane: a verdict for each piece of open work, from gates, times, claims and leases."""

from collections.abc import Iterable, Iterator, Sequence

from loopx.control_plane.interpreters.situation import LONG_WAIT, Situation
from loopx.control_plane.model.records import MESSAGE, MONITOR, PLAN, REVIEW, Gate, Monitor, Todo
from loopx.control_plane.model.values import cut, iso
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.transitions import goals


def work_lane(situation: Situation, todos: Iterable[Todo] | None = None) -> Iterator[Verdict]:
    """In the table's order. With `todos`, it looks at each of those and no other todo."""
    state = situation.state
    for message in sorted(state.messages.values()):
        subject = MESSAGE + message.message_id
        yield held(situation, subject) or Verdict("inbox_message", "the owner sent a message", subject)
    for gate in wide_gates(situation):
        yield Verdict("goal_gated", gate.question, gate=gate)

    by_due_time = sorted(state.monitors.values(), key=lambda monitor: monitor.due_at)
    monitors = [verdict for monitor in by_due_time if (verdict := _propose_monitor(situation, monitor))]
    # Polls and todos take turns, so that a short cadence cannot starve the plan.
    monitors_first = state.totals.last_action != "monitor_due"
    if monitors_first:
        yield from monitors
    yield from (
        propose_todo(situation, todo) for todo in (situation.todos_to_judge() if todos is None else todos)
    )
    if not monitors_first:
        yield from monitors

    if not state.todos:
        for gate in state.gates.values():
            yield Verdict("owner_needed", gate.question, gate=gate)
        if not (state.messages or state.gates or any(not m.watch_only for m in by_due_time)):
            if state.totals.review == "due":
                yield held(situation, REVIEW) or Verdict("review_due", "the plan is finished", REVIEW)
            else:
                yield held(situation, PLAN) or _propose_planning(situation)


def _propose_planning(situation: Situation) -> Verdict:
    state = situation.state
    running = [state.expiry(turn) for turn in state.turns.values() if state.expiry(turn) > situation.now]
    if running and situation.request.closes_goal:
        return Verdict("work_waiting", "the last turns are ending", PLAN, min(running))
    if check := goals.failed_check(state):
        return Verdict("plan_empty", f"the goal's check `{cut(check.command, 200)}` fails", PLAN)
    return Verdict("plan_empty", "there is no open work", PLAN)


def wide_gates(situation: Situation) -> Iterator[Gate]:
    totals = situation.state.totals
    for gate in situation.state.gates.values():
        if gate.is_global or situation.request.agent_id in gate.blocks_agents:
            yield gate
    if totals.stalls >= situation.goal.goal_stall_limit:
        question = f"{totals.stalls} turns in a row made no progress. Go on?"
        yield Gate(f"goal_stalled-{totals.answers}", question, is_global=True, cause="goal_stalled")


def held(situation: Situation, subject: str, scopes: Sequence[str] = ()) -> Verdict | None:
    """The gate or the lease that keeps this agent off a subject."""
    if gate := situation.gates_by_subject.get(subject):
        return Verdict("owner_needed", gate.question, subject, gate=gate)
    if lease := situation.lease_against(subject, scopes):
        what = lease.subject
        if what != subject:
            what += f", which writes where {subject} does,"
        reason = f"{what} is held by {lease.agent_id} until {iso(lease.expires_at)}"
        return Verdict("work_waiting", reason, subject, lease.expires_at)
    return None


def propose_todo(situation: Situation, todo: Todo) -> Verdict:
    name, agent_id = todo.todo_id, situation.request.agent_id
    if verdict := held(situation, name, todo.write_scopes):
        return verdict
    if ahead := situation.order.ahead_of(todo):
        return Verdict("work_waiting", f"{name} waits for {ahead}, which comes first in the plan", name)
    if todo.cancelled_after:
        return Verdict("plan_stuck", f"{name} waits for {todo.cancelled_after[0]}, which was cancelled", name)
    if waits_for := [other for other in todo.after if other in situation.open_ids]:
        return Verdict("work_waiting", f"{name} waits for {', '.join(waits_for[:5])}", name)
    if todo.not_before and todo.not_before > situation.now:
        reason = f"{name} waits until {iso(todo.not_before)}"
        return situation.wait(name, todo.not_before, reason, is_owners=_is_owners_time(situation, todo))
    if agent_id in todo.excluded_agents or (todo.claimed_by and agent_id not in (None, todo.claimed_by)):
        return for_others(situation, todo)
    return Verdict("todo_runnable", f"{name} is the best runnable todo", name)


def _is_owners_time(situation: Situation, todo: Todo) -> bool:
    attempts = situation.state.guard(todo.todo_id).attempts
    was_reported = bool(attempts) and attempts[-1]["outcome"] == "blocked"
    return todo.added_by == "owner" and "not_before" not in todo.owner_terms and not was_reported


def for_others(situation: Situation, todo: Todo) -> Verdict:
    """How a todo looks to the agents that its claim or exclusions keep out."""
    name, until = todo.todo_id, situation.deserted_at(todo)
    whose = f"is claimed by {todo.claimed_by}"
    if not todo.claimed_by:
        whose = f"excludes {', '.join(todo.excluded_agents[:5])}"
    if situation.now < until:
        return Verdict("work_waiting", f"{name} {whose}", name, until)
    question = f"{name} {whose}, and nobody who may take it has come for a day."
    question += " Free it (approve), or cancel it (reject)?"
    return situation.ask_owner("absent_agent", name, question)


def _propose_monitor(situation: Situation, monitor: Monitor) -> Verdict | None:
    subject, now = MONITOR + monitor.monitor_id, situation.now
    expired = monitor.expires_at is not None and monitor.expires_at <= now
    due = not (monitor.probe or expired) and monitor.due_at <= now
    if monitor.watch_only and not due:
        return None
    if verdict := held(situation, subject):
        return None if monitor.watch_only else verdict
    if expired:
        return Verdict("plan_stuck", f"{subject} has expired", subject)
    # Polls by a probe are free, so only those that take a model have a limit unasked.
    takes_model = not (monitor.probe or monitor.watch_only)
    limit = monitor.unchanged_limit or (situation.goal.unchanged_limit if takes_model else 0)
    if 0 < limit <= monitor.unchanged:
        return Verdict("plan_stuck", f"{subject} was unchanged {monitor.unchanged} times in a row", subject)
    if due:
        return Verdict("monitor_due", f"{subject} is due", subject)
    if monitor.added_by != "owner" and not situation.state.todos and now >= monitor.added_at + LONG_WAIT:
        question = f"{subject}, which an agent added, keeps the goal open. Keep it (approve), or remove it?"
        return situation.ask_owner("agent_work", subject, question)
    return Verdict("monitors_quiet", "only monitors are open, and none needs the agent", subject)
