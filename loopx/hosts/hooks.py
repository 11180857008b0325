"""`hook`: answers an agent host's hook events, for bound threads only."""

import json
import os
import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from loopx.agents import catalog
from loopx.agents.catalog import HookedName
from loopx.control_plane.model.reasons import ReasonCode
from loopx.control_plane.model.records import Thread
from loopx.control_plane.model.values import HOUR
from loopx.errors import LoopxError, usage
from loopx.runtime.context import Context
from loopx.runtime.signature import command
from loopx.runtime.transaction import Transaction
from loopx.system import settings

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Packet
    from loopx.runtime.results.hosts import HookAnswer

Payload = Mapping[str, Any]
MAX_PAYLOAD_BYTES = 16 * 1024 * 1024
CONTINUATIONS = 3  # Stop is refused this often without a settled turn; then the agent is let go
CLOSED_FOR_CALLS = 10  # a flagged action may be tried again after this many others
UNSETTLED: tuple[ReasonCode, ...] = ("settlement_unfinished", "turn_in_progress")


@command
def hook(ctx: Context, host: Annotated[HookedName, "The host that calls."]) -> "HookAnswer":
    """Answer a host's hook event, read from stdin. It always exits 0. `loopx install` sets it up.

    Example: loopx hook claude
    """
    data = sys.stdin.buffer.read(MAX_PAYLOAD_BYTES + 1)
    try:
        payload = json.loads(data) if len(data) <= MAX_PAYLOAD_BYTES else None
    except (ValueError, RecursionError):
        payload = None
    if not isinstance(payload, dict) or not isinstance(payload.get("session_id"), str):
        raise usage("stdin is not a hook payload of at most 16 MiB", "See `loopx install --help`.")
    return answer(ctx, host, payload)


def answer(ctx: Context, host: HookedName, payload: Payload) -> "HookAnswer":
    handler = HANDLERS.get(str(payload.get("hook_event_name")))
    if handler is None:
        return {}
    if ctx.driven_turn:  # the driver tells its agent everything, and records its calls from the stream
        can_look = handler is _before_tool and os.path.isdir(os.path.join(ctx.directory, "goals"))
        return handler(ctx, host, payload, Thread(ctx.named_agent or "default")) if can_look else {}
    if bound := _binding(ctx, host, payload):
        goal_ctx, thread = bound
        return handler(goal_ctx, host, payload, thread)
    return _offer_session_id(payload) if payload["hook_event_name"] == "BeforeTool" else {}


def _binding(ctx: Context, host: HookedName, payload: Payload) -> tuple[Context, Thread] | None:
    # The agent may have changed directory; the project is then known only from the environment.
    project = settings.foreign_variable(catalog.hooks(host).project_variable or "")
    places = [payload.get("cwd"), project, ctx.cwd]
    seen, closed = set(), None
    for place in dict.fromkeys(place for place in places if isinstance(place, str) and os.path.isdir(place)):
        here = ctx.derive(cwd=place)
        if here.store.location in seen:
            continue
        seen.add(here.store.location)
        try:
            for one in here.each_goal():
                with one.read() as tx:
                    if thread := tx.state.threads.get(payload["session_id"]):
                        found = one.derive(agent_id=thread.agent_id), thread
                        if tx.state.goal.status != "closed":
                            return found
                        closed = found
        except LoopxError as error:
            if error.code not in ("no_state", "goal_not_found"):
                raise
    return closed


def _offer_session_id(payload: Payload) -> "HookAnswer":
    """Gemini CLI tells its agent's shell no session id, so an agent that asks to be bound learns it here."""
    given = payload.get("tool_input")
    line = str(given.get("command")) if isinstance(given, dict) else ""
    if re.match(r"(\S*|'.*)loopx'? bind-agent-thread", line[:2000]) and "--thread-id" not in line:
        import shlex

        printable = payload["session_id"][:128].encode("unicode_escape").decode()
        return _block(f"Repeat the command with --thread-id {shlex.quote(printable)}")
    return {}


def _block(reason: str) -> "HookAnswer":
    return {"decision": "block", "reason": reason}  # no other key: Codex would drop the answer


def _add_context(payload: Payload, text: str) -> "HookAnswer":
    return {"hookSpecificOutput": {"hookEventName": payload["hook_event_name"], "additionalContext": text}}


def _packet(ctx: Context, thread: Thread) -> "Packet":
    """The decision now; or, if the agent has a turn open, that turn's packet."""
    from loopx.commands import quota

    with ctx.read() as tx:
        turn = tx.state.turn_of(thread.agent_id)
    name = turn and turn.turn_instance_id
    return quota.should_run(
        ctx.derive(dry_run=True), available_capability=thread.capabilities, turn_instance_id=name
    )


def _briefing(ctx: Context, packet: Mapping[str, Any]) -> str:
    from loopx.hosts import prompts
    from loopx.runtime.wiring import loopx_word

    return prompts.for_thread(ctx, packet, loopx_word())


def _start(ctx: Context, host: HookedName, payload: Payload, thread: Thread) -> "HookAnswer":
    return _add_context(payload, _briefing(ctx, _packet(ctx, thread)))


def _stop(ctx: Context, host: HookedName, payload: Payload, thread: Thread) -> "HookAnswer":
    packet = _packet(ctx, thread)
    if not packet["should_run"] and packet["reason_code"] not in UNSETTLED:
        return {}
    with ctx.write() as tx:
        thread, last_turn = tx.state.threads[payload["session_id"]], tx.state.agent(thread.agent_id).last_turn
        is_fresh = last_turn != thread.continued_after or tx.now >= thread.continued_at + HOUR
        count = 1 if is_fresh else thread.continuations + 1
        if count > CONTINUATIONS:
            return {}
        tx.state.threads[payload["session_id"]] = thread._replace(
            continuations=count, continued_after=last_turn, continued_at=tx.now
        )
        tx.commit("thread.continued")
    return _block(_briefing(ctx, packet))


def _subject(tx: Transaction, thread: Thread) -> str:
    from loopx.control_plane.interpreters.decision import current_subject
    from loopx.control_plane.model.verdict import Request

    return current_subject(tx.state, Request(tx.agent_id, thread.capabilities), tx.now)


def _files(ctx: Context) -> str:
    from loopx.episode.plain import digest
    from loopx.workspace.snapshot import fingerprint

    files = fingerprint(ctx.work_root(ctx.peek()))
    return digest(files) if files else ""


def _before_tool(ctx: Context, host: HookedName, payload: Payload, thread: Thread) -> "HookAnswer":
    from loopx.episode.alarms import futile_call
    from loopx.episode.plain import digest

    if not (call := catalog.hooks(host).read_call(payload)).counted:
        return {}
    with ctx.read() as tx:
        if tx.state.goal.status == "closed":  # nothing is recorded any more, so a flag would never age
            return {}
        calls, limit = tx.state.episode(_subject(tx, thread)).calls, tx.state.goal.tool_repeat_limit
        key = f"call-{tx.ledger.revision}"
        way_out = tx.caller().as_agent("episode", "progress", "REASON", "--idempotency-key", key)
    last = futile_call(calls, digest(call.action), limit)
    if last is None or last not in calls[-CLOSED_FOR_CALLS:] or not last.files or last.files != _files(ctx):
        return {}
    return _block(
        f"loopx: this call is a loop, repeated {limit} times with the same result and no file changed: "
        f"{call.label}\nChange something first or try another way. "
        f"If something did change, say what: {way_out}"
    )


def _after_tool(ctx: Context, host: HookedName, payload: Payload, thread: Thread) -> "HookAnswer":
    from loopx.control_plane.transitions.guard import call_limits

    if not (call := catalog.hooks(host).read_call(payload)).counted:
        return {}
    files = _files(ctx)
    with ctx.write() as tx:
        if tx.state.goal.status == "closed":
            return {}
        subject, limits = _subject(tx, thread), call_limits(tx.state)
        episode = tx.state.episode(subject)
        before = episode.alarm(limits)
        episode.step(
            call.action,
            call.observation,
            error=call.failed,
            writes=call.writes,
            label=call.label,
            files=files,
        )
        alarm = episode.alarm(limits)
        tx.commit("episode.call", subject, actor=thread.agent_id, text=call.label[:80])
    if alarm and (before is None or before.kind != alarm.kind):
        return _add_context(payload, f"loopx sees a loop. {alarm.message}\nTry another way.")
    return {}


HANDLERS = {
    "SessionStart": _start,  # also after a compaction
    **dict.fromkeys(("PreToolUse", "BeforeTool"), _before_tool),
    **dict.fromkeys(("PostToolUse", "PostToolUseFailure", "AfterTool"), _after_tool),
    **dict.fromkeys(("Stop", "AfterAgent"), _stop),
}
