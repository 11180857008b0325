"""Calls the git program: on the folder named and no other, and never waiting for a terminal."""

import os
import subprocess
from collections.abc import Container, Mapping
from typing import NamedTuple

from loopx.errors import LoopxError

# A hook or an alias sets these. They would aim git at another repository, or change how it reads paths.
MISLEADING_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIFF_OPTS",
    "GIT_DIR",
    "GIT_GLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_INDEX_FILE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NAMESPACE",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_WORK_TREE",
)
# Without optional locks, `status` leaves the index alone.
UNATTENDED = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en"}
TIMEOUT_SECONDS = 600


class Result(NamedTuple):
    exit_code: int
    output: str
    errors: str


def environment() -> dict[str, str]:
    """This process's variables, without those that would mislead git."""
    return {name: value for name, value in os.environ.items() if name not in MISLEADING_VARIABLES}


def run(
    folder: str,
    *arguments: str,
    stdin: str = "",
    variables: Mapping[str, str] | None = None,
    accept: Container[int] = (0,),
    timeout: float = TIMEOUT_SECONDS,
) -> Result:
    """Raises unless the exit status is accepted. Text is coded as file names are, so no byte is lost."""
    command = arguments[2] if arguments[0] == "-c" else arguments[0]
    try:
        finished = subprocess.run(
            ["git", "-C", folder, *arguments],
            input=os.fsencode(stdin),
            capture_output=True,
            env={**environment(), **UNATTENDED, **(variables or {})},
            timeout=timeout,
            start_new_session=True,  # with no terminal, a prompt for a passphrase fails at once
        )
    except OSError as error:
        raise LoopxError(
            "git_missing", f"cannot start git: {error.strerror}", "Install git, or run with --no-git."
        ) from error
    except subprocess.TimeoutExpired:
        raise failure(folder, command, f"no answer in {timeout:g} seconds") from None
    result = Result(finished.returncode, os.fsdecode(finished.stdout), os.fsdecode(finished.stderr))
    if result.exit_code not in accept:
        raise failure(folder, command, result.errors or f"exit status {result.exit_code}")
    return result


def line(folder: str, *arguments: str, stdin: str = "", variables: Mapping[str, str] | None = None) -> str:
    """The output of a command that prints one line."""
    return run(folder, *arguments, stdin=stdin, variables=variables).output.removesuffix("\n")


def fields(output: str) -> list[str]:
    """The items that a command printed with `-z`."""
    return output.split("\0")[:-1]


def failure(folder: str, command: str, cause: str) -> LoopxError:
    from loopx.system import secrets

    return LoopxError(
        "git_failed",
        secrets.mask(f"git {command} failed in {folder}: {cause.strip()}"),
        "Fix what git reports, then repeat the command. No work was lost.",
    )
