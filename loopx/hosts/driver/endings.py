"""From how an agent's session ended to what the driver reports for it."""

from loopx.agents.events import AgentResult, Ending
from loopx.control_plane.model.outcomes import Report
from loopx.control_plane.transitions.turns import Usage

CUT_SHORT: dict[Ending, str] = {
    "time_limit": "ran out of time (--timeout)",
    "idle_limit": "fell silent (--idle-timeout)",
    "lost": "was lost",
}


def usage_of(result: AgentResult) -> Usage:
    return Usage(
        result.usage.tokens, result.usage.cost_usd, measured=True, is_estimate=result.usage.is_estimate
    )


def is_clean(result: AgentResult) -> bool:
    return result.ending == "exited" and result.error is None


def report_for(result: AgentResult) -> Report:
    """For an agent with no accepted report. A turn in which a model worked is charged, however it ended."""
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
    # An orphan has no exit status, nor has an ACP agent, which loopx ends once it has answered.
    exited = "ended" if result.exit_code is None else f"exited {result.exit_code}"
    sentences = [f"The agent {CUT_SHORT.get(result.ending, exited)} with no accepted report."]
    if error:
        sentences.append(error.message)
    elif result.last_words:  # quoted, since "All tests pass" must not read as loopx's finding
        sentences.append(f'It said: "{result.last_words}"')
    return Report("no-progress", " ".join(sentences))
