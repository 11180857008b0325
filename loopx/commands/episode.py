"""`episode`: the library's Episode and Chooser, on the episode of a goal's subject."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

from loopx.control_plane.interpreters.decision import choose_work
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model import values
from loopx.control_plane.model.records import PLAN
from loopx.control_plane.model.verdict import POLICY_VERSION, Request
from loopx.control_plane.packet.building import episode_facts
from loopx.control_plane.packet.steps import WORK, next_effect
from loopx.control_plane.transitions import guard
from loopx.control_plane.transitions.todos import require_open
from loopx.episode.chooser import judge
from loopx.episode.plain import plain
from loopx.errors import usage
from loopx.runtime.context import Context, Result, Transaction
from loopx.runtime.signature import AtMost, command

About = Annotated[
    str | None,
    "The todo. Default: the open turn's subject, else the next todo, else the plan.",
    values.identifier,
]
WAY_OUT = (
    "Do none of what `avoid` lists. If something did move, say so with `loopx episode progress`; "
    "if you are stuck, settle as no-progress or blocked."
)


def subject_of(tx: Transaction, todo_id: str | None = None, capabilities: Sequence[str] = ()) -> str:
    state = tx.state
    if todo_id:
        return require_open(state, todo_id).todo_id
    if (turn := state.turn_of(tx.agent_id)) and state.is_open(turn.subject):
        return turn.subject
    # A verdict to wait names a todo too, but that one may be a peer's, whose episode is not ours to fill.
    verdict = choose_work(Situation(state, Request(tx.agent_id, capabilities), tx.now))
    subject = verdict.subject or PLAN
    return subject if verdict.should_run and subject in state.todos else PLAN


def _result(tx: Transaction, subject: str, **fields: Any) -> Result:
    facts, caller, turn = episode_facts(tx.state, subject), tx.caller(), tx.state.turn_of(tx.agent_id)
    result = tx.result(**fields, subject=subject, **facts, way_out=WAY_OUT if facts["signals"] else None)
    if turn and not turn.steps:
        result["next_effect"] = next_effect([WORK, caller.report(turn.turn_instance_id, turn.subject)])
    return result


@command
def note(
    ctx: Context,
    kind: Annotated[str, "Such as act, place or state.", values.sized(64)],
    key: Annotated[str, "What was done, or where you are.", values.label],
    *,
    todo_id: About = None,
) -> Result:
    """Record an event, and hear at once if it makes a loop.

    Example: loopx episode note act "ran pytest"
    """
    with ctx.write() as tx:
        subject = subject_of(tx, todo_id)
        count = tx.state.episode(subject).note(kind, key).count(kind, key)
        tx.commit("episode.noted", subject, actor=tx.agent_id, text=values.cut(f"{kind}: {key}", 160))
        return _result(tx, subject, count=count)


@command
def progress(
    ctx: Context, reason: Annotated[str, "What moved.", values.label], *, todo_id: About = None
) -> Result:
    """Declare progress: signals clear and the counts start again.

    Example: loopx episode progress "the lexer's tests pass"
    """
    with ctx.write() as tx:
        state, subject = tx.state, subject_of(tx, todo_id)
        declared = f"declared: {reason}"  # kept apart, so that the turn may still settle with these words
        if subject in state.todos and all(guard.is_new(state, subject, text) for text in (reason, declared)):
            guard.progress(state, subject, declared)
            state.touch(tx.now)
        else:  # stalls stay: only a changed plan, a reply or new evidence undoes those
            state.episode(subject).progress(reason)
        tx.commit("episode.progress", subject, actor=tx.agent_id, text=reason)
        return _result(tx, subject)


@command
def set_(
    ctx: Context,
    name: Annotated[str, "The fact's name.", values.label],
    value: Annotated[str, "JSON, or else plain text.", values.sized(values.MAX_TEXT_BYTES, blank=True)],
    *,
    todo_id: About = None,
) -> Result:
    """Put a fact on the episode's board.

    Example: loopx episode set failing_tests 3
    """
    try:
        fact = plain(json.loads(value))
    except json.JSONDecodeError:
        fact = value
    except (ValueError, RecursionError) as error:
        raise usage(f"VALUE: {error}", "To store it as text, put it in double quotes.") from None
    with ctx.write() as tx:
        subject = subject_of(tx, todo_id)
        tx.state.episode(subject).set(name, fact)
        tx.commit("episode.set", subject, actor=tx.agent_id, text=name)
        return _result(tx, subject, name=name, value=fact)


@command
def show(ctx: Context, *, todo_id: About = None) -> Result:
    """Show an episode's snapshot and signals.

    Example: loopx episode show
    """
    with ctx.read() as tx:
        state = tx.state
        is_closed = todo_id and state.todos.require(todo_id).status != "open"
        subject = todo_id or subject_of(tx)
        past = state.past_episodes.find(subject) if is_closed else None
        snapshot = past["snapshot"] if past else state.episode(subject).snapshot()
        return {"ok": True, "subject": subject, **episode_facts(state, subject), "snapshot": snapshot}


@command
def choose(
    ctx: Context,
    task: Annotated[str, "What is being decided.", values.label] = "What next?",
    *,
    option: Annotated[Sequence[str], "An action that may be taken.", values.label, AtMost(100)] = (),
    proposal: Annotated[str | None, "The option that the model proposes.", values.label] = None,
    rule: Annotated[str | None, "The option to take if the proposal is turned down.", values.label] = None,
    repeat_limit: Annotated[
        int, "Turn down an action noted this often without progress.", values.between(1)
    ] = 1,
    todo_id: About = None,
) -> Result:
    """Validate a proposed action against a closed list and the episode. Note the action once you take it.

    Example: loopx episode choose --option restart --option replace --proposal restart --rule replace
    """
    question = {
        "task": task,
        "options": {name: name for name in option},
        "rule": rule,
        "repeat_limit": repeat_limit,
    }
    with ctx.write() as tx:
        subject = subject_of(tx, todo_id)
        try:
            result = judge(question, proposal, tx.state.episode(subject))
        except ValueError as error:
            raise usage(str(error)) from None
        if result["who"] != "only":
            choice = {"policy": POLICY_VERSION, "question": question, "proposal": proposal, "result": result}
            tx.commit("episode.chose", subject, actor=tx.agent_id, choice=choice)
        return _result(tx, subject, action=result["option"], **result)
