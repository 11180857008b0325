"""Where a goal stands, in sentences, and what to type next. `report` and the end of a run share this."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

from loopx.agents.catalog import HostName
from loopx.control_plane.interpreters.decision import decide
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Request
from loopx.control_plane.transitions import goals
from loopx.runtime.reporting import words
from loopx.runtime.reporting.needs import KILLED, Needs
from loopx.runtime.transaction import Transaction
from loopx.system.secrets import mask

if TYPE_CHECKING:
    from loopx.runtime.results.report import BranchView, GoalCheckView
    from loopx.runtime.results.status import CostFacts

BRANCH_STATES = {
    "unmerged": "The work is on the branch {}.",
    "conflicts": "The work is on the branch {}, which conflicts with what you have checked out.",
    "merged": "What you have checked out holds all of the branch {}.",
    "missing": "The work landed on the branch {}, which is not in this checkout.",
}


def _running(tx: Transaction) -> int:
    return sum(tx.state.expiry(turn) > tx.now for turn in tx.state.turns.values())


def why(tx: Transaction, needs: Needs, capabilities: Sequence[str]) -> str:
    """Why the goal has stopped, or that it has not."""
    state = tx.state
    if state.goal.status == "closed":
        left = f", with {words.count(len(state.todos), 'todo')} left open" if state.todos else ""
        return f"The goal is closed{left}."
    running = _running(tx)
    if running and any(need["key"] == KILLED for need in needs.first):
        return f"The run was killed with {words.count(running, 'turn')} open, which the next run takes over."
    if running:
        return f"Work goes on, with {words.count(running, 'turn')} running."
    if any(need["kind"] == "stopped" for need in needs.first):
        return "The work has stopped, and needs you."
    verdict = decide(Situation(state, Request(None, capabilities), tx.now)).verdict
    if verdict.should_run or verdict.row.decision == "repair":
        is_unclosed = state.totals.done and not (state.todos or state.messages)
        left = "The goal is not closed yet" if is_unclosed else "There is more to do"
        return f"{left}, and no turn is running."
    if verdict.row.state == "operator_gate":
        return "The work waits for your answer."
    reason = words.with_local_times(verdict.reason)
    return mask(words.sentence(f"The work {'has stopped' if verdict.row.ends_run else 'waits'}: {reason}"))


def progress(state: State) -> str:
    done, dropped = state.totals.done, state.totals.cancelled
    also = f", and {dropped:,} dropped" if dropped else ""
    return f"{done:,} of {words.count(done + len(state.todos), 'todo')} done{also}."


def goal_check(tx: Transaction) -> "GoalCheckView | None":
    """A pass counts only if it closed the goal: an earlier one says nothing of the work as it is."""
    goal = tx.state.goal
    if not goal.verify:
        return None
    passed = False if goals.failed_check(tx.state) else None
    for commit in tx.ledger.commits(newest_first=True) if goal.status == "closed" else ():
        if commit["event"] == "goal.closed" and "goal" in commit.get("put", ()):
            if commit.get("detail", {}).get("check", {}).get("command") == goal.verify:
                passed = True
            break
    return {"command": mask(goal.verify), "passed": passed}


def proof(check: "GoalCheckView | None") -> str:
    if check is None:
        return "The goal has no check."
    verdicts = {True: "passed", False: "failed when it last ran", None: "has not run on the finished work"}
    return f"The goal's check {verdicts[check['passed']]}: {check['command']}"


def spending(state: State, facts: "CostFacts") -> str:
    totals, limit = state.totals, state.goal.max_cost_usd
    turns, unknown = words.count(totals.turns, "turn"), facts["unknown_turns"]
    if unknown and not totals.cost_usd:
        return f"The goal has taken {turns}, at an unknown cost."
    budget = "" if limit is None else f" of {words.dollars(limit)}"
    doubts = [f"the cost of {words.count(unknown, 'turn')} is unknown"] if unknown else []
    if facts["is_estimate"]:
        doubts.append("that includes estimates")
    taken = f"The goal has taken {turns} and {words.cost(totals.cost_usd, facts)}{budget}"
    return "; ".join([taken, *doubts]) + "."


def whereabouts(branch: "BranchView | None") -> list[str]:
    return [BRANCH_STATES[branch["state"]].format(branch["name"])] if branch else []


def next_command(tx: Transaction, needs: Needs, branch: "BranchView | None", again: str = "") -> str | None:
    """`again` starts the run anew, where its command line is known."""
    if tx.state.goal.status == "closed":
        return branch["command"] if branch else None
    if answer := next((need["command"] for need in needs.first if need["command"]), None):
        return answer
    if _running(tx):
        return tx.caller().command("log", "--follow")
    hosts = tx.state.totals.hosts or ["claude"]
    if all(host in get_args(HostName) for host in hosts):
        return again or tx.caller().command("run", "--host", ",".join(hosts))
    return again or tx.caller().command("run", "--acp" if "acp" in hosts else "--agent-cmd", "COMMAND")
