"""`loopx run`. The manual names its function here."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loopx.hosts.driver.command import run

__all__ = ["run"]


def __getattr__(name: str) -> object:
    """On demand, so that a command which needs one module of the driver does not load them all."""
    if name != "run":
        raise AttributeError(name)
    from loopx.hosts.driver.command import run

    return run
