"""What stands between a finished plan and a closed goal: checks that have stopped passing, and a review."""

from collections.abc import Mapping

from loopx.control_plane.model.records import REVIEW, Gate, Regression
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut, cut_middle, some
from loopx.control_plane.transitions import todos

MOST_ROUNDS = 3


def note_regressions(state: State, outputs: Mapping[str, str]) -> None:
    """`outputs` has each done todo whose check fails now. Any other has recovered."""
    for name in [name for name in state.regressions if name not in outputs]:
        del state.regressions[name]
        _set_flag(state, name, is_regressed=False)
    for name, output in outputs.items():
        if name not in state.regressions:
            state.regressions[name] = Regression(cut_middle(output, 600))
            _set_flag(state, name, is_regressed=True)


def _set_flag(state: State, todo_id: str, *, is_regressed: bool) -> None:
    todo = state.todos.require(todo_id)
    others = [flag for flag in todo.flags if flag != "regressed"]
    if todo.status == "done":
        state.todos.archive(todo_id, todo._replace(flags=[*others, "regressed"] if is_regressed else others))


def unjudged(state: State) -> list[str]:
    return [name for name, regression in state.regressions.items() if not regression.is_judged]


def regression_gate(state: State) -> Gate:
    names = unjudged(state)
    command = cut(state.todos.require(names[0]).verify or "", 200)
    question = (
        f"The check of {some(names)} passed when it was done, and fails now: `{command}`. "
        "Close the goal all the same (approve), or have the work done again (reject)?"
    )
    return Gate("", question, cause="regressed")


def decide_regressions(state: State, now: float, *, is_accepted: bool, reason: str = "") -> None:
    for name in unjudged(state):
        if is_accepted:
            state.regressions[name] = state.regressions[name]._replace(is_judged=True)
        else:
            why = f"{reason}\nIts check no longer passes:\n{state.regressions[name].output}"
            todos.reopen(state, state.todos.require(name), now, why.strip())


def is_owed(state: State) -> bool:
    return state.totals.done > 0 and (state.totals.review != "passed" or bool(unjudged(state)))


def limit_gate() -> Gate:
    question = (
        f"Each of {MOST_ROUNDS} reviews found more to do, and that is done. "
        "Close the goal (approve), pause it (reject), or say with --text what one more review should look at."
    )
    return Gate("", question, [REVIEW], cause="review_limit")


def pass_review(state: State, now: float) -> None:
    """A reviewer found nothing, or the owner has had enough of reviews."""
    decide_regressions(state, now, is_accepted=True)
    state.totals = state.totals._replace(review="passed", review_rounds=0)
