"""What a session gives, whichever program runs it: events as they come, and one result. Text is masked."""

from typing import Literal, NamedTuple

ErrorKind = Literal[
    "limit", "outage", "login", "billing", "location", "setup", "crash", "too_long", "own_limit"
]
Remedy = Literal["wait", "owner", "retry", "charge"]
REMEDIES: dict[ErrorKind, Remedy] = {
    "limit": "wait",
    "outage": "wait",
    "login": "owner",
    "billing": "owner",
    "location": "owner",
    "setup": "owner",
    "crash": "retry",
    "too_long": "charge",
    "own_limit": "charge",  # the host's own bound on one session's cost or length
}
Ending = Literal[
    "exited",
    "not_started",
    "stopped",  # by the watcher
    "interrupted",
    "time_limit",
    "idle_limit",
    "cost_limit",
    "outage",  # the host would have retried without end
    "lost",  # nobody saw the end, as after a power cut
]


class Said(NamedTuple):
    text: str


class Printed(NamedTuple):
    """Output that is not the agent's words, such as the program's warnings."""

    text: str


class ToolCall(NamedTuple):
    """A finished call, as the loop detector and the transcript need it."""

    action: str  # a hash
    observation: str  # a hash
    label: str
    writes: bool
    failed: bool
    counted: bool  # false for loopx's own commands and for waits, whose repeats are no loop
    output: str  # its beginning and end, for the transcript


class SessionUsage(NamedTuple):
    """The session's total so far. None means unknown."""

    tokens: int | None = None
    cost_usd: float | None = None
    is_estimate: bool = False
    unpriced_model: str | None = None  # the model whose price the owner must give for there to be a cost


class Refused(NamedTuple):
    label: str
    is_command: bool  # a shell line, which the `allow` setting can permit; otherwise another tool


class HostError(NamedTuple):
    kind: ErrorKind
    message: str
    retry_at: float | None = None  # when the host says that its limit resets
    fix: str = ""  # for the owner

    @property
    def remedy(self) -> Remedy:
        return REMEDIES[self.kind]


Event = Said | Printed | ToolCall | SessionUsage | Refused | HostError


class AgentResult(NamedTuple):
    ending: Ending
    exit_code: int | None = None  # None if loopx ended the program, or did not see it exit
    stop_reason: str = ""  # the watcher's
    last_words: str = ""
    usage: SessionUsage = SessionUsage()
    worked: bool = False  # a model answered at least once
    refused: tuple[Refused, ...] = ()
    error: HostError | None = None
