"""The owner's checks in the form that the workspace runs, with each result kept for the report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from loopx.runtime import checks
from loopx.system.process import Finished
from loopx.workspace import checks as workspace

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check

PASSED = Finished(0, "")


class Recorder:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self.results: dict[str, Check] = {}

    def result_of(self, command: str) -> "Check":
        """A command with no result was not run, because the same tree had passed it before."""
        return self.results.get(command) or {"command": command, "passed": True, "exit_code": 0, "output": ""}

    def _run(self, command: str, folder: str, environment: dict[str, str]) -> Finished:
        result = self.results[command] = checks.run(command, folder, self._timeout, environment)
        return Finished(result["exit_code"], result["output"])

    def binding(self, command: str, *, repeat_alone: bool = False) -> workspace.Check:
        return workspace.Check(command, lambda *where: self._run(command, *where), repeat_alone)

    def only_looking(self, commands: Sequence[str], *, tries: int = 1) -> workspace.Check:
        """Runs them all in one tree, and refuses nothing."""

        def run_all(folder: str, environment: dict[str, str]) -> Finished:
            for command in commands:
                for _ in range(tries):
                    if self._run(command, folder, environment).exit_code in (0, None):
                        break
            return PASSED

        return workspace.Check("", run_all, is_remembered=False)
