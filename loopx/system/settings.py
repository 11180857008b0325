"""Where settings come from: the environment and TOML files. Only `system` reads either."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, get_args

from loopx.errors import LoopxError

Variable = Literal[
    "LOOPX_STATE_DIR",
    "LOOPX_GOAL_ID",
    "LOOPX_AGENT_ID",
    "LOOPX_TURN_ID",
    "LOOPX_EXCHANGE",
    "LOOPX_OWNER_CHECKS_ONLY",
    "LOOPX_STORE",
    "LOOPX_NOTIFY_URL",
    "LOOPX_LOCK_TIMEOUT",
    "LOOPX_NOW",
    "LOOPX_DEBUG",
    "_LOOPX_COMPLETE",
]


def variable(name: Variable) -> str | None:
    """One of loopx's own variables. An empty one counts as unset."""
    return foreign_variable(name)


def foreign_variable(name: str) -> str | None:
    """A variable that an agent program or the system sets."""
    return os.environ.get(name) or None


def environment_view() -> Mapping[str, str]:
    return os.environ


def environment() -> dict[str, str]:
    """A copy of all variables, to build a child's from."""
    return dict(os.environ)


def inherit_from_parent() -> None:
    """Take those of loopx's variables that the process which started this one dropped on the way.

    Codex starts MCP servers so, and they would then use another store, or not know their turn.
    """
    import psutil

    with suppress(psutil.Error):
        inherited = psutil.Process(os.getppid()).environ()
        for name in inherited.keys() & get_args(Variable):
            os.environ.setdefault(name, inherited[name])


def user_config_path() -> str:
    from platformdirs import user_config_dir

    return os.path.join(user_config_dir("loopx", appauthor=False), "config.toml")


def read_text(path: str) -> str:
    """Empty if there is no such file."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise LoopxError("invalid_file", f"cannot read {path}: {cause}", "Save it as UTF-8 text.") from None


def parse_toml(text: str, path: str) -> dict[str, Any]:
    if not text:
        return {}
    import tomllib

    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise LoopxError("invalid_file", f"{path} is not valid TOML: {error}", "Correct it.") from None
