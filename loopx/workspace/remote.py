"""The branch as a remote has it."""

from loopx.errors import LoopxError
from loopx.system import git
from loopx.workspace.repository import OR_NO_GIT

ANSWER_SECONDS = 60
FETCH_OPTIONS = ("--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules")


class Unreachable(LoopxError):
    """It is `busy`, like a store that is away, so that a run waits for it."""

    def __init__(self, remote: str, cause: LoopxError) -> None:
        hint = "Repeat the command once it is back. No work was lost."
        super().__init__("busy", f"cannot reach the remote {remote}: {cause.message}", hint)


class Remote:
    def __init__(self, top: str, name: str, ref: str) -> None:
        self._top, self._name, self._ref = top, name, ref

    def tip(self) -> str | None:
        try:
            listed = git.run(self._top, "ls-remote", "--", self._name, self._ref, timeout=ANSWER_SECONDS)
        except LoopxError as error:
            raise Unreachable(self._name, error) from None
        rows = listed.output.splitlines()
        return next((row.split()[0] for row in rows if row.endswith(f"\t{self._ref}")), None)

    def fetch(self) -> str | None:
        """The tip, with its objects now here."""
        if tip := self.tip():
            self.fetch_into("")
        return tip

    def fetch_into(self, local_ref: str) -> None:
        try:
            git.run(self._top, "fetch", *FETCH_OPTIONS, "--", self._name, f"+{self._ref}:{local_ref}")
        except LoopxError as error:
            raise Unreachable(self._name, error) from None

    def push(self, commit: str) -> LoopxError | None:
        """The error, if any: the caller must look whether it only means that another machine came first."""
        arguments = ("--no-follow-tags", "--", self._name, f"{commit}:{self._ref}")
        try:
            pushed = git.run(self._top, "push", *arguments, accept=(0, 1))
            if pushed.exit_code:  # a pre-push hook gives its reasons on either stream
                raise git.failure(self._top, "push", pushed.output[-2000:] + pushed.errors)
        except LoopxError as error:
            return LoopxError("push_failed", error.message, f"Allow pushes of {self._ref}, {OR_NO_GIT}")
        return None
