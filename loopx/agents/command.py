"""Any shell line, with the prompt on its stdin. What it prints is its words, and nothing more is known."""

import shlex

from loopx.agents.events import AgentResult, Ending, HostError
from loopx.agents.program import Invocation, Launch, Program
from loopx.agents.reader import Reader, Stream


def shell_line(launch: Launch) -> str:
    return f"{launch.command} {shlex.join(launch.extra)}" if launch.extra else launch.command


def invocation(launch: Launch) -> Invocation:
    return Invocation(
        shell_line(launch), launch.prompt, {"LOOPX_MODEL": launch.model} if launch.model else {}
    )


class CommandReader(Reader):
    def read_lines(self, stream: Stream, lines: str) -> None:
        self.say(lines)

    def explain_exit(self, exit_code: int, message: str) -> HostError:
        # Its words may be a test's output, in which "rate limit" means nothing.
        return self.classify(message, kind=self.on_exit(exit_code) or "crash")

    def result(self, ending: Ending, exit_code: int | None = None) -> AgentResult:
        self.worked = ending != "not_started" and exit_code not in (126, 127)  # for all that we can tell
        return super().result(ending, exit_code)


PROGRAM = Program(
    "command",
    invocation,
    CommandReader,
    advice="Put any text for loopx in single quotes, and wait for each call to end.",
    runs_any_command=True,
    setup_fix="Check the command line.",
)
