"""The facts of `report`, from which each of its formats is made."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from loopx.control_plane.model.records import REVIEW, Todo
from loopx.control_plane.model.values import cut_middle, iso
from loopx.control_plane.transitions import quota
from loopx.runtime.reporting import branch, needs, standing, words
from loopx.runtime.reporting.turn_log import Story, TurnLog
from loopx.runtime.views import archived

if TYPE_CHECKING:
    from loopx.runtime.results.journal import TurnRow
    from loopx.runtime.results.report import GoalReport, ReportedTodo
    from loopx.runtime.results.status import CostFacts

MOST_NEEDS = 20
EVIDENCE_BYTES = 2000


def build(log: TurnLog, stories: Sequence[Story], capabilities: Sequence[str]) -> "GoalReport":
    """`stories` are all of the goal's turns, the oldest first."""
    tx, state, goal = log.tx, log.tx.state, log.tx.state.goal
    closed = sorted(archived(tx, "todo"), key=lambda todo: (todo.closed_at, todo.serial))
    log.titles.learn(closed)
    turns = [log.row(story) for story in stories]
    numbers = defaultdict(list)
    for turn in turns:
        numbers[turn["subject"]].append(turn["number"])
    todos: dict[str, list[ReportedTodo]] = {"done": [], "cancelled": [], "open": []}
    for todo in (*closed, *sorted(state.todos.values())):
        todos[todo.status].append(_todo(log, todo, numbers[todo.todo_id]))
    needed, landed = needs.of_owner(tx, capabilities, MOST_NEEDS), branch.view(tx.ctx, goal)
    check, cost = standing.goal_check(tx), _cost_facts(turns)
    return {
        "ok": True,
        "goal_id": goal.goal_id,
        "objective": log.titles.of_text(goal.objective),
        "status": goal.status,
        "now": iso(tx.now),
        "summary": [
            standing.why(tx, needed, capabilities),
            " ".join([standing.progress(state), *_how_proved(todos["done"])]),
            standing.proof(check),
            *_reviews(log, stories),
            standing.spending(state, cost),
            *standing.whereabouts(landed),
        ],
        "needs_owner": needed.first,
        "needs_owner_total": needed.total,
        "next_command": standing.next_command(tx, needed, landed),
        "branch": landed,
        "check": check,
        "used": quota.used(state),
        "cost": cost,
        "limits": {"turns": goal.max_turns, "tokens": goal.max_tokens, "cost_usd": goal.max_cost_usd},
        "done": todos["done"],
        "dropped": todos["cancelled"],
        "open": todos["open"],
        "turns": turns,
        "refused": list(map(log.titles.mask, state.refused)),
    }


def _todo(log: TurnLog, todo: Todo, turns: list[int]) -> "ReportedTodo":
    evidence = "" if todo.status == "open" else todo.evidence
    return {
        "todo_id": todo.todo_id,
        "title": log.titles.of_text(todo.text, todo.todo_id),
        "proof": todo.proof if todo.status == "done" else None,
        "check": log.titles.mask(todo.verify) if todo.verify and not todo.verify_by_agent else None,
        "flags": list(todo.flags),
        "commit": todo.commit,
        "evidence": cut_middle(log.titles.mask(evidence), EVIDENCE_BYTES),
        "turns": turns,
    }


def _cost_facts(turns: "Sequence[TurnRow]") -> "CostFacts":
    worked = [turn for turn in turns if turn["is_charged"] or turn["voided"] or not turn["outcome"]]
    return {
        "unknown_turns": sum(turn["cost_usd"] is None for turn in worked),
        "is_estimate": any(turn["is_estimate"] for turn in turns),
    }


def _how_proved(done: "Sequence[ReportedTodo]") -> list[str]:
    checked = sum(todo["proof"] == "checked" for todo in done)
    if not done:
        return []
    if checked == len(done):
        return ["Each passed your check for it."]
    if not checked:
        return ["None had a check of yours to prove it."]
    return [f"Of those done, {checked:,} proved by a check, and {len(done) - checked:,} only claimed."]


def _reviews(log: TurnLog, stories: Sequence[Story]) -> list[str]:
    reviews = [one.turn for one in stories if one.turn.subject == REVIEW and one.turn.outcome == "done"]
    if not reviews:
        return []
    findings = [name for turn in reviews for name in turn.created if log.tx.state.todos.find(name)]
    found = f"Its findings became {words.count(len(findings), 'todo')}." if findings else "It found nothing."
    return [f"An agent reviewed the change, last in turn {reviews[-1].number}. {found}"]
