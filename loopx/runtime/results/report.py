"""What `report` returns."""

from typing import Literal, TypedDict

from loopx.control_plane.model.vocabulary import Flag, GoalStatus, ProofLevel
from loopx.control_plane.shapes import Used
from loopx.runtime.results.base import AboutGoal
from loopx.runtime.results.journal import TurnRow
from loopx.runtime.results.notices import NoticeView
from loopx.runtime.results.status import BudgetLimits, CostFacts


class ReportedTodo(TypedDict):
    todo_id: str
    title: str
    proof: ProofLevel | None
    check: str | None  # the owner's
    flags: list[Flag]
    commit: str | None
    evidence: str
    turns: list[int]


class BranchView(TypedDict):
    name: str
    state: Literal["unmerged", "conflicts", "merged", "missing"]  # as seen from the owner's checkout
    command: str | None  # that merges it


class GoalCheckView(TypedDict):
    command: str
    passed: bool | None  # None unless it has run on the finished work


class GoalReport(AboutGoal):
    objective: str
    status: GoalStatus
    now: str
    summary: list[str]
    needs_owner: list[NoticeView]
    needs_owner_total: int
    next_command: str | None
    branch: BranchView | None
    check: GoalCheckView | None
    used: Used
    cost: CostFacts
    limits: BudgetLimits
    done: list[ReportedTodo]
    dropped: list[ReportedTodo]
    open: list[ReportedTodo]
    turns: list[TurnRow]
    refused: list[str]


class PageWritten(AboutGoal):
    html: str
