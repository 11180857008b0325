"""OpenCode: `opencode run --format json`. Its subagents' usage is only in its database."""

import json
import os
import re
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from loopx.agents import failures, permissions
from loopx.agents.events import ErrorKind
from loopx.agents.meter import count, dollars, model_name
from loopx.agents.prices import ModelRequest
from loopx.agents.program import ONE_BARE_COMMAND, Invocation, Json, Launch, Program
from loopx.agents.reader import UNKNOWN_SHAPE, Reader

DATA_VARIABLE, DATABASE_VARIABLE = "XDG_DATA_HOME", "OPENCODE_DB"
ERROR_KINDS: dict[str, ErrorKind] = {
    "ProviderAuthError": "login",
    "ContextOverflowError": "too_long",
    "MessageOutputLengthError": "too_long",
}
REFUSALS = ("The user has specified a rule", "The user rejected permission")
CHANGED_MESSAGES = """
WITH RECURSIVE family(id) AS (
    VALUES (:session) UNION SELECT session.id FROM session JOIN family ON session.parent_id = family.id
)
SELECT id, time_updated, data FROM message WHERE session_id IN family AND time_updated >= :since
"""


def _permission(launch: Launch) -> Json:
    """The last pattern that matches counts. What is left at "ask" would end the session when it is tried."""
    bash = {"*": "deny"} | {f"{prefix} *": "allow" for prefix in permissions.prefixes(launch)}
    if not launch.read_only:
        return {"bash": bash, "external_directory": "deny"}
    bash["git *>*"] = "deny"
    return {"bash": bash, "external_directory": "deny", "edit": "deny"}


def invocation(launch: Launch) -> Invocation:
    # Without a title it asks a model for one, and counts that request nowhere. Only its log shows a retry.
    command = ["opencode", "run", "--format", "json", "--print-logs", "--log-level", "ERROR"]
    if not launch.has_option("--title"):
        command += ["--title", "loopx"]
    environment = {
        "OPENCODE_PERMISSION": json.dumps(_permission(launch)),
        "OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS": launch.longest_call_ms(),
    }
    return Invocation([*command, *launch.model_option(), *launch.extra], launch.prompt, environment)


def _request(model: object, step: Json) -> ModelRequest:
    used = step["tokens"]
    cached, written = count(used["cache"]["read"]), count(used["cache"]["write"])
    whole_input = count(used["input"]) + cached + written
    output = count(used["output"]) + count(used["reasoning"])
    return ModelRequest(model_name(model), whole_input, output, cached, written, dollars(step.get("cost")))


class OpenCodeReader(Reader):
    gives_up_retrying = False  # it silently waits out any Retry-After, even of hours

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._model: object = launch.model and launch.model.partition("/")[2]
        self._read_until_ms = 0

    def on_event(self, event: Json) -> None:
        self.session_id = self.session_id or str(event.get("sessionID", ""))
        match event["type"]:
            case "step_start":
                self.worked, self.retrying, self.error = True, None, None
            case "text":
                self.say(event["part"]["text"])
            case "tool_use":
                self._on_tool(event["part"]["tool"], event["part"]["state"])
            case "step_finish":
                self.retrying = None
                self.read_files()  # for the model's name
                self.meter.add(event["part"]["messageID"], _request(self._model, event["part"]))
            case "error":
                self._on_error(event["error"]["name"], event["error"].get("data", {}))

    def _on_tool(self, tool: str, state: Json) -> None:
        if state.get("error", "").startswith(REFUSALS):
            self.refuse(tool, state["input"])
        elif tool == "invalid":  # a tool that is denied altogether is not offered
            self.refuse(state["input"]["tool"], {})
        else:
            failed = state["status"] != "completed" or bool(state.get("metadata", {}).get("exit"))
            self.called(tool, state["input"], state.get("output", state.get("error")), failed=failed)

    def _on_error(self, name: str, details: Json) -> None:
        is_unpaid = "insufficient_quota" in str(details.get("responseBody"))  # it comes as a 429
        kind = "billing" if is_unpaid else ERROR_KINDS.get(name)
        self.error = self.classify(details.get("message", name), details.get("statusCode"), kind)
        wait = str(details.get("responseHeaders", {}).get("retry-after"))
        if self.error.remedy == "wait" and wait.isdecimal():
            self.error = self.error._replace(retry_at=failures.plausible_time(time.time() + int(wait)))

    def on_text(self, text: str) -> None:
        # A subagent's recovery does not show in the stream, so only the main agent's errors count.
        if logged := re.search(
            r'message="stream error".* small=false.* mode=primary.* error\.error=(.*)', text
        ):
            self.retrying = self.classify(logged[1].strip('"'))
            if self.retrying.kind == "crash":
                self.retrying = self.retrying._replace(kind="outage")

    def read_files(self) -> None:
        folder = os.path.join(self.launch.home(DATA_VARIABLE, ".local", "share"), "opencode")
        path = Path(folder, self.launch.environment.get(DATABASE_VARIABLE) or "opencode.db")
        if not self.session_id or not os.path.exists(path):
            return
        address = f"{path.absolute().as_uri()}?mode=ro"
        with (
            suppress(sqlite3.Error, UnicodeError),
            closing(sqlite3.connect(address, uri=True, timeout=0.1)) as database,
        ):
            wanted = {"session": self.session_id, "since": self._read_until_ms - 10_000}  # commits may lag
            for message_id, updated_ms, data in database.execute(CHANGED_MESSAGES, wanted):
                with suppress(*UNKNOWN_SHAPE):
                    message = json.loads(data)
                    self._model = message["modelID"]
                    self.meter.add(message_id, _request(self._model, message))
                    self._read_until_ms = max(self._read_until_ms, updated_ms)


PROGRAM = Program(
    "opencode",
    invocation,
    OpenCodeReader,
    advice=ONE_BARE_COMMAND,
    install_fix="Install it with `npm install -g opencode-ai`.",
    login_fix="Run `opencode auth login`, or set the provider's API key.",
    home_variables=(DATA_VARIABLE, DATABASE_VARIABLE, "XDG_CONFIG_HOME", "OPENCODE_CONFIG"),
)
