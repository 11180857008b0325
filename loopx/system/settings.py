"""Where settings come from: the environment and TOML files. Only `system` reads either."""

import os
from typing import Any, Literal

from loopx.errors import LoopxError

Variable = Literal[
    "LOOPX_STATE_DIR",
    "LOOPX_GOAL_ID",
    "LOOPX_AGENT_ID",
    "LOOPX_TURN_ID",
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


def environment() -> dict[str, str]:
    """A copy of all variables, to build a child's from."""
    return dict(os.environ)


def user_config_path() -> str:
    from platformdirs import user_config_dir

    return os.path.join(user_config_dir("loopx", appauthor=False), "config.toml")


def read_toml(path: str) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not os.path.exists(path):
        return {}
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)
        raise LoopxError(
            "invalid_file", f"cannot read {path}: {cause}", "Correct it; it is UTF-8 TOML."
        ) from None


def notify_url() -> str | None:
    if url := variable("LOOPX_NOTIFY_URL"):
        return url
    path = user_config_path()
    settings = read_toml(path)
    url = settings.pop("notify_url", None)
    if settings or not isinstance(url, str | None):
        hint = 'Write: notify_url = "ntfy://topic"'
        raise LoopxError("invalid_file", f"{path} may hold only notify_url, as text", hint)
    return url
