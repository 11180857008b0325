"""Every loopx command, written once as a typed function. This package is also the Python API.

    from loopx.commands import Context, quota, settlement

    ctx = Context(agent_id="alice")
    packet = quota.should_run(ctx, begin_turn=True)
    settlement.settle(ctx, outcome="done", evidence="12 tests pass")

A function returns what the command prints as JSON, and raises `LoopxError` where it is refused.
"""

from loopx.errors import LoopxError
from loopx.runtime.context import Context

__all__ = ["Context", "LoopxError"]
