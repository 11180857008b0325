"""The protocol: what a session is asked to do, and what each program's module says about itself."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from loopx.agents.catalog import ProgramName
from loopx.agents.events import ToolCall
from loopx.agents.prices import Price
from loopx.system import disk

if TYPE_CHECKING:
    from loopx.agents.reader import Reader

Json = Mapping[str, Any]
ONE_BARE_COMMAND = (
    "Run one bare command at a time, with any text in single quotes and on one line. "
    "Pipes, redirections, `cd`, variables and backticks may be refused."
)


class Launch(NamedTuple):
    prompt: str
    cwd: str
    environment: Mapping[str, str]  # all of it
    loopx: str  # the shim's absolute path, in a folder of its own that the agent cannot write
    exchange_dir: str  # the shim writes here, from inside the sandbox
    scratch_dir: str  # for the program's settings; the agent must not be able to write here
    time_limit: float
    idle_limit: float | None = None
    cost_limit: float | None = None
    model: str | None = None
    extra: Sequence[str] = ()  # the user's own arguments
    command: str = ""  # the shell line, for `acp` and `command`
    allowed: Sequence[str] = ()  # shell lines: the owner's checks, and the `allow` setting
    read_only: bool = False
    prices: Mapping[str, Price] = {}
    lock_descriptor: int | None = None  # stays open for as long as the session lasts, even if we are killed

    def home(self, variable: str, *default: str) -> str:
        """Where a program keeps its files: at `variable`, or else at `default` in the home folder."""
        user = self.environment.get("HOME") or os.path.expanduser("~")
        return os.path.join(self.cwd, self.environment.get(variable) or os.path.join(user, *default))

    def has_option(self, *beginnings: str) -> bool:
        return any(word.startswith(beginnings) for word in self.extra)

    def extra_without(self, options: tuple[str, ...], switches: tuple[str, ...]) -> list[str]:
        """For a reviewer: the user's arguments, less those that give the workers more rights."""
        kept, words = [], iter(self.extra)
        for word in words:
            if word in options:
                next(words, None)  # its value
            elif word not in switches and not word.startswith(options):
                kept.append(word)
        return kept

    def model_option(self) -> list[str]:
        return [f"--model={self.model}"] if self.model else []

    def longest_call_ms(self) -> str:
        """A call to loopx may take as long as the turn. JavaScript's timers overflow at 2**31."""
        return str(int(min((self.time_limit + 60) * 1000, 2**31 - 1)))

    def write_scratch(self, name: str, text: str) -> str:
        path = os.path.join(self.scratch_dir, name)
        with open(path, "w", encoding="utf-8", errors="replace", opener=disk.private) as file:
            file.write(text)
        return path


class Invocation(NamedTuple):
    command: str | Sequence[str]  # a shell line, or a program and its arguments
    stdin: str | None  # None: it stays open, for the reader's `outbox`
    environment: Mapping[str, str] = {}  # on top of the launch's
    kept_prefix: str = ""  # variables with this prefix always reach the agent's commands


class Hooks(NamedTuple):
    """What `install`, `doctor` and `hook` need. Paths are relative to the project."""

    settings: str
    skill: str
    events: tuple[str, ...]
    timeout_units_per_second: int
    trust: str
    read_call: Callable[[Json], ToolCall]  # before the call has run, only its result is missing
    project_variable: str | None = None
    former_skills: tuple[str, ...] = ()  # where earlier releases put the skill
    reads_main_checkout: bool = False  # in a linked worktree, it ignores that tree's own hooks
    writable_option: str | None = None  # its sandbox needs this to write outside the checkout
    windows_shell: Literal["posix", "powershell"] = "posix"

    def line(self, command: str, is_windows: bool = os.name == "nt") -> str:
        """A hook must succeed even once loopx is gone, since a host may take a failure for "keep working"."""
        if is_windows and self.windows_shell == "powershell":
            return f"& {command} ; exit 0"  # without the &, a quoted path is only a string
        return f"{command} || true"


class Program(NamedTuple):
    name: ProgramName
    invocation: Callable[[Launch], Invocation]
    reader: "type[Reader]"
    advice: str  # for the prompt
    runs_any_command: bool = False  # otherwise only what loopx allows it
    install_fix: str = "Check the command line."
    login_fix: str = "Start the agent once by hand, and log in."
    setup_fix: str = "Start it once by hand in this folder, and fix what it reports (its trust prompt too)."
    home_variables: tuple[str, ...] = ()  # these move its login and files, so a cron entry must carry them
    hooks: Hooks | None = None
