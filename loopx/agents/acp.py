"""Any agent that speaks version 1 of the Agent Client Protocol: one process and one prompt per session."""

import os
import re
from typing import Any

from loopx.agents import permissions
from loopx.agents.command import shell_line
from loopx.agents.events import AgentResult, Ending, ErrorKind, HostError
from loopx.agents.meter import count, dollars, model_name
from loopx.agents.prices import ModelRequest
from loopx.agents.program import ONE_BARE_COMMAND, Invocation, Json, Launch, Program
from loopx.agents.reader import Reader

INITIALIZE, NEW_SESSION, SET_MODEL, PROMPT = range(1, 5)  # the ids of our requests
ERROR_KINDS: dict[object, ErrorKind] = {-32000: "login", -32003: "limit", -32004: "outage"}
STOP_KINDS: dict[str, ErrorKind] = {"max_tokens": "too_long", "max_turn_requests": "own_limit"}
READING_KINDS, WRITING_KINDS = ("read", "search", "think"), ("edit", "delete", "move")
METHOD_NOT_FOUND = -32601


def invocation(launch: Launch) -> Invocation:
    return Invocation(shell_line(launch), stdin=None)


def _tool_and_arguments(call: Json) -> tuple[str, Json]:
    kind, given = str(call.get("kind", "other")), call.get("rawInput")
    arguments: dict[str, Any] = dict(given) if isinstance(given, dict) else {}
    if kind == "execute" and not arguments:  # Gemini CLI has the line only in the title
        arguments["command"] = call.get("title")
    return kind, arguments or {"query": call.get("title")}


def _has_failed(call: Json) -> bool:
    """The protocol has no exit code. OpenCode and Copilot CLI each put it in the raw output."""
    return call["status"] == "failed" or bool(re.search(r"'exit(Code)?': [1-9]", str(call.get("rawOutput"))))


def _output(call: Json) -> object:
    blocks = [block.get("content", {}) for block in call.get("content") or []]
    text = "\n".join(block["text"] for block in blocks if "text" in block)
    # Copilot CLI numbers its shells, which would make every result a new one.
    return re.sub(r"<shellId: \d+ ", "<", text) or call.get("rawOutput")


class AcpReader(Reader):
    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._model: object = launch.model
        self._cost: float | None = None
        self._is_prompted = self._is_cancelled = False

    def _send(self, **message: object) -> None:
        self.outbox.append({"jsonrpc": "2.0", **message})

    def on_start(self) -> None:
        parameters = {"protocolVersion": 1, "clientCapabilities": {}}
        self._send(id=INITIALIZE, method="initialize", params=parameters)

    def on_stop(self) -> bool:
        """Some agents tell their usage only in the answer to a cancelled prompt."""
        self._is_cancelled = True
        if self._is_prompted and not self.is_finished:
            self._send(method="session/cancel", params={"sessionId": self.session_id})
        return self._is_prompted

    def resume(self, session_id: str, so_far: AgentResult) -> None:
        super().resume(session_id, so_far)
        self._cost = so_far.usage.cost_usd
        self._is_prompted = bool(session_id)
        self.is_finished = not session_id  # the prompt is not kept, so it cannot be sent any more

    def on_event(self, event: Json) -> None:
        match event.get("method"):
            case None if "error" in event:
                self._on_error(event["id"], event["error"])
            case None:
                self._on_answer(event["id"], event["result"])
            case "session/update":
                self._on_update(event["params"]["update"])
            case "session/request_permission":
                self._send(id=event["id"], result={"outcome": self._decide(event["params"])})
            case _ if "id" in event:
                self._send(id=event["id"], error={"code": METHOD_NOT_FOUND, "message": "Method not found"})

    def _on_answer(self, request_id: object, answer: Json) -> None:
        if request_id == INITIALIZE and answer["protocolVersion"] != 1:
            self._fail(
                self.classify(f"it speaks ACP version {answer['protocolVersion']}, not 1", kind="setup")
            )
        elif request_id == INITIALIZE:
            self._send(
                id=NEW_SESSION, method="session/new", params={"cwd": self.launch.cwd, "mcpServers": []}
            )
        elif request_id == NEW_SESSION:
            self.session_id = str(answer["sessionId"])
            self._choose_model(answer)
        elif request_id == SET_MODEL:
            self._prompt()
        elif request_id == PROMPT:
            self._on_end(answer)

    def _choose_model(self, session: Json) -> None:
        options = [one for one in session.get("configOptions") or [] if one.get("category") == "model"]
        wanted, ours = self.launch.model, {"sessionId": self.session_id}
        if not wanted:
            listed = session.get("models") or {}
            self._model = options[0]["currentValue"] if options else listed.get("currentModelId")
            self._prompt()
        elif options:
            choice = {**ours, "configId": options[0]["id"], "value": wanted}
            self._send(id=SET_MODEL, method="session/set_config_option", params=choice)
        else:
            self._send(id=SET_MODEL, method="session/set_model", params={**ours, "modelId": wanted})

    def _prompt(self) -> None:
        if self.launch.prompt and not self._is_cancelled:
            self._is_prompted = True
            params = {"sessionId": self.session_id, "prompt": [{"type": "text", "text": self.launch.prompt}]}
            self._send(id=PROMPT, method="session/prompt", params=params)
        else:
            self.is_finished = True

    def _on_update(self, update: Json) -> None:
        match update["sessionUpdate"]:
            case "agent_message_chunk":
                self.say_more(update["content"].get("text", ""))
            case "tool_call" | "tool_call_update":
                call = self._merged(update)
                if call.get("status") in ("completed", "failed"):
                    del self.open_calls[update["toolCallId"]]
                    if "is_refused" not in call:
                        self.called(*_tool_and_arguments(call), _output(call), failed=_has_failed(call))
            case "usage_update" if (update.get("cost") or {}).get("currency") == "USD":
                self._cost = dollars(update["cost"]["amount"]) or self._cost
                self.meter.tell(self.meter.tokens, self._cost)

    def _merged(self, update: Json) -> Json:
        given = {name: value for name, value in update.items() if value is not None}
        call = {**self.open_calls.get(update["toolCallId"], {}), **given}
        self.open_call(update["toolCallId"], call)
        return call

    def _decide(self, request: Json) -> Json:
        call = self._merged(request["toolCall"])
        if self._is_cancelled:
            return {"outcome": "cancelled"}
        is_allowed = self._allows(call)
        if not is_allowed:
            self.refuse(*_tool_and_arguments(call))
            self._merged({**call, "is_refused": True})
        wanted = "allow_once" if is_allowed else "reject_once"
        chosen = [option["optionId"] for option in request["options"] if option["kind"] == wanted]
        return {"outcome": "selected", "optionId": chosen[0]} if chosen else {"outcome": "cancelled"}

    def _allows(self, call: Json) -> bool:
        kind, arguments = _tool_and_arguments(call)
        if kind == "execute":
            line = arguments.get("command")
            return isinstance(line, str) and permissions.allows(self.launch, line)
        root = os.path.join(os.path.realpath(self.launch.cwd), "")
        paths = [os.path.join(root, place["path"]) for place in call.get("locations") or []]
        is_inside = all(os.path.join(os.path.realpath(path), "").startswith(root) for path in paths)
        return is_inside and (kind in READING_KINDS or (kind in WRITING_KINDS and not self.launch.read_only))

    def _on_end(self, answer: Json) -> None:
        self.is_finished = True
        self.finish_saying()
        used = answer.get("usage") or {}
        if tokens := count(used.get("totalTokens")):
            # Agents differ on whether `inputTokens` includes the cached ones, but agree on the total.
            output = min(tokens, count(used.get("outputTokens")) + count(used.get("thoughtTokens")))
            cached, written = count(used.get("cachedReadTokens")), count(used.get("cachedWriteTokens"))
            total = ModelRequest(
                model_name(self._model), tokens - output, output, cached, written, is_sum=True
            )
            self.meter.add("prompt", total)
            self.meter.tell(tokens, self._cost)
        if kind := STOP_KINDS.get(answer["stopReason"]):
            self.error = self.classify(f"it stopped at {answer['stopReason']}", kind=kind)
        elif answer["stopReason"] == "end_turn":
            self._look_for_an_error_in_the_words(has_usage=bool(tokens))

    def _look_for_an_error_in_the_words(self, *, has_usage: bool) -> None:
        """Some agents end a turn normally after an HTTP error, and tell of it as chat."""
        words = self.result("exited").last_words
        error = self.classify(words)
        is_suspect = not (has_usage or self.worked) or words.startswith("Error: ")
        if is_suspect and error.kind != "crash":
            self.error = error
        elif words:
            self.worked = True

    def _on_error(self, request_id: object, error: Json) -> None:
        details = error.get("data")
        kind = ERROR_KINDS.get(error["code"])
        if isinstance(details, dict) and details.get("errorKind") == "rate_limit":
            kind = "limit"
        failure = self.classify(error["message"], error["code"], kind)
        if failure.kind == "crash" and request_id != PROMPT:  # it did not get as far as the work
            failure = failure._replace(kind="setup")
        self._fail(failure)

    def _fail(self, error: HostError) -> None:
        self.error, self.is_finished = error, True

    def result(self, ending: Ending, exit_code: int | None = None) -> AgentResult:
        if self.is_finished:  # how it exits after its answer says nothing about the turn
            return super().result(ending)._replace(exit_code=exit_code)
        result = super().result(ending, exit_code)
        if ending == "exited" and result.error is None:
            kind: ErrorKind = "crash" if self._is_prompted else "setup"
            return result._replace(error=self.classify("it exited without answering over ACP", kind=kind))
        return result


PROGRAM = Program(
    "acp",
    invocation,
    AcpReader,
    advice=f"{ONE_BARE_COMMAND} A refusal may end your turn. Wait for a command that takes long.",
    setup_fix="Check that the command starts an agent in its ACP mode, and fix what it reports.",
)
