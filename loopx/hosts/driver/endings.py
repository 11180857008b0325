"""From how an agent's session ended to what the driver reports for it."""

from loopx.agents.events import AgentResult
from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.transitions.turns import Usage


def usage_of(result: AgentResult) -> Usage:
    return Usage(
        result.usage.tokens, result.usage.cost_usd, measured=True, is_estimate=result.usage.is_estimate
    )


def is_clean(result: AgentResult) -> bool:
    return result.ending == "exited" and result.exit_code == 0 and result.error is None


def report_for(result: AgentResult, time_limit: float, idle_limit: float | None) -> Report:
    """For an agent that made no report. A turn in which a model worked is charged, however it ended."""
    error, worked = result.error, result.worked
    if result.ending == "interrupted":
        return Report("cancelled", "The run was interrupted.", is_charged=bool(result.usage.tokens))
    if result.ending == "stopped":
        return Report("cancelled", f"The agent was stopped: {result.stop_reason}.", is_charged=worked)
    if result.ending == "cost_limit":
        return Report("cancelled", "The agent had spent its share of the budget.", is_charged=worked)
    if error and error.remedy == "wait":
        return Report("rate-limited", error.message, retry_at=error.retry_at, is_charged=worked)
    if error and (
        error.remedy == "owner" or error.kind == "own_limit" or (error.remedy == "retry" and not worked)
    ):
        return Report("cancelled", f"The agent could not go on: {error.message}", is_charged=worked)
    ended = {
        "time_limit": f"was stopped after {time_limit:g} seconds",
        "idle_limit": f"was stopped after {idle_limit or 0:g} silent seconds",
    }.get(result.ending, f"exited {result.exit_code}")
    words = error.message if error else result.last_words
    return Report("no-progress", f"The agent {ended} without a report. {words}".strip())
