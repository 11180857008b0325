"""`episode`: the library's Episode and Chooser, on the episode of a goal's subject."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from loopx.control_plane.interpreters.decision import current_subject
from loopx.control_plane.model import values
from loopx.control_plane.model.verdict import POLICY_VERSION, Request
from loopx.control_plane.packet.steps import WORK, next_effect
from loopx.control_plane.packet.work import episode_facts
from loopx.control_plane.transitions import guard
from loopx.control_plane.transitions.todos import require_open
from loopx.episode.chooser import judge
from loopx.episode.plain import plain
from loopx.errors import usage
from loopx.runtime.context import Context
from loopx.runtime.options import Key
from loopx.runtime.signature import AtMost, command
from loopx.runtime.transaction import Once, Transaction
from loopx.runtime.views import excerpt

if TYPE_CHECKING:
    from loopx.runtime.results.memory import Chosen, EpisodeChanged, EpisodeShown, FactSet, Noted

About = Annotated[
    str | None,
    "The todo. Default: the open turn's subject, else the next todo, else the plan.",
    values.todo_reference,
]
WAY_OUT = (
    "Do none of what `avoid` lists. If something did move, say so with `loopx episode progress`; "
    "if you are stuck, settle as no-progress or blocked."
)


def _result(tx: Transaction, subject: str) -> "EpisodeChanged":
    facts, turn = episode_facts(tx.state, subject), tx.state.turn_of(tx.agent_id)
    result: EpisodeChanged = {
        **tx.result(),
        **facts,
        "subject": subject,
        "way_out": WAY_OUT if facts["signals"] else None,
    }
    if turn and not turn.is_written_back:
        result["next_effect"] = next_effect([WORK, tx.caller().report(turn.turn_instance_id, turn.subject)])
    return result


def _subject(tx: Transaction, todo_id: str | None) -> str:
    if todo_id:
        return require_open(tx.state, todo_id).todo_id
    return current_subject(tx.state, Request(tx.agent_id), tx.now)


@command
def note(
    ctx: Context,
    kind: Annotated[str, "Such as act, place or state.", values.Text(64)],
    key: Annotated[str, "What was done, or where you are.", values.label],
    *,
    todo_id: About = None,
    idempotency_key: Key = None,
) -> "Noted":
    """Record an event, and hear at once if it makes a loop.

    Example: loopx episode note act "ran pytest"
    """
    with ctx.write() as tx:
        subject = _subject(tx, todo_id)
        once = Once(tx, idempotency_key, "episode note", kind, key, todo_id)
        if not once.is_repeat:
            once.keep(guard.note(tx.state, subject, kind, key))
            tx.commit("episode.noted", subject, actor=tx.agent_id, text=excerpt(f"{kind}: {key}"))
        return {**_result(tx, subject), "count": once.result}


@command
def progress(
    ctx: Context,
    reason: Annotated[str, "What moved.", values.label],
    *,
    todo_id: About = None,
    idempotency_key: Key = None,
) -> "EpisodeChanged":
    """Declare progress: signals clear and the counts start again.

    Example: loopx episode progress "the lexer's tests pass"
    """
    with ctx.write() as tx:
        state, subject = tx.state, _subject(tx, todo_id)
        once = Once(tx, idempotency_key, "episode progress", reason, todo_id)
        if once.is_repeat:
            return _result(tx, subject)
        once.keep()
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
    value: Annotated[str, "JSON, or else plain text.", values.Text(values.MAX_TEXT_BYTES, may_be_blank=True)],
    *,
    todo_id: About = None,
    idempotency_key: Key = None,
) -> "FactSet":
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
        subject = _subject(tx, todo_id)
        once = Once(tx, idempotency_key, "episode set", name, value, todo_id)
        if not once.is_repeat:
            once.keep()
            tx.state.episode(subject).set(name, fact)
            tx.commit("episode.set", subject, actor=tx.agent_id, text=name)
        return {**_result(tx, subject), "name": name, "value": fact}


@command
def show(ctx: Context, *, todo_id: About = None) -> "EpisodeShown":
    """Show an episode's snapshot and signals.

    Example: loopx episode show
    """
    with ctx.read() as tx:
        state = tx.state
        is_closed = todo_id and state.todos.require(todo_id).status != "open"
        subject = todo_id or _subject(tx, None)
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
    idempotency_key: Key = None,
) -> "Chosen":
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
        subject = _subject(tx, todo_id)
        once = Once(tx, idempotency_key, "episode choose", question, proposal, todo_id)
        try:
            result = once.result or judge(question, proposal, tx.state.episode(subject))
        except ValueError as error:
            raise usage(str(error)) from None
        if result["who"] != "only" and not once.is_repeat:
            once.keep(result)
            choice = {"policy": POLICY_VERSION, "question": question, "proposal": proposal, "result": result}
            tx.commit("episode.chose", subject, actor=tx.agent_id, choice=choice)
        return {
            **_result(tx, subject),
            "action": result["option"],
            "option": result["option"],
            "who": result["who"],
            "tried": result["tried"],
        }
