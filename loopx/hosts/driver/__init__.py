"""`loopx run`. The manual names its function here."""

from loopx.hosts.driver.command import run

__all__ = ["run"]
