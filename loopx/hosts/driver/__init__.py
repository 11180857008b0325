"""`loopx run`. The manual names its function here."""

from loopx.hosts.driver.loop import run

__all__ = ["run"]
