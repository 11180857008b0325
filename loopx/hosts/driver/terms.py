"""The settings of a run that belong to its goal, and whether its budgets can be enforced."""

from collections.abc import Mapping

from loopx.agents.events import AgentResult
from loopx.control_plane.model.records import Goal, Turn
from loopx.errors import LoopxError
from loopx.hosts.driver import endings
from loopx.runtime.context import Context
from loopx.runtime.run_settings import GoalTerms, Resolved
from loopx.runtime.signature import options_in, stored_options

UNENFORCEABLE = "budget_unenforceable"
UNNAMED_HOSTS = ("command", "acp")


def given(settings: Resolved) -> dict[str, object]:
    return _as_goal_fields(settings.run)


def _as_goal_fields(values: Mapping[str, object]) -> dict[str, object]:
    names = options_in(GoalTerms)
    return stored_options(GoalTerms, {name: value for name, value in values.items() if name in names})


def apply(ctx: Context, settings: Resolved) -> list[str]:
    """A flag always counts. A standing setting counts when it changes, so it does not undo `goal set`.

    Returns what to tell the owner, who may have forgotten a file.
    """
    with ctx.read() as tx:
        goal, seen = tx.state.goal, dict(tx.state.run_terms.items())
    standing = _as_goal_fields(settings.without_flags)
    unseen = {name: value for name, value in standing.items() if (name, value) not in seen.items()}
    changes = {
        name: value
        for name, value in given(settings).items()
        if name in unseen or (settings.sources[name] == "flag" and value != getattr(goal, name))
    }
    if changes:
        with ctx.write() as tx:
            tx.state.run_terms.update(unseen)
            tx.state.goal = tx.state.goal._replace(**changes)  # type: ignore[arg-type]
            tx.state.touch(tx.now)
            tx.commit("goal.set", changed=sorted(changes))
    return [
        f"{settings.sources[name]} sets the goal's {name.replace('_', '-')} to {value}"
        for name, value in changes.items()
        if settings.sources[name] != "flag" and value != getattr(goal, name)
    ]


def _should_have_told(host: str, result: AgentResult, settled: Turn) -> bool:
    """A crash, or a stop before a streaming host's first figure, says nothing about the next turn."""
    if result.usage.unpriced_model or settled.outcome in ("done", "progress", "blocked"):
        return True
    if result.ending in ("time_limit", "idle_limit"):
        return host in UNNAMED_HOSTS
    return endings.is_clean(result)


def require_enforceable(goal: Goal, host: str, result: AgentResult, settled: Turn) -> None:
    """Stop where an agent worked and nobody can say what that used."""
    is_paid_work = settled.counted and result.worked
    if goal.status == "closed" or not is_paid_work or not _should_have_told(host, result, settled):
        return
    model, what = result.usage.unpriced_model, "the agent" if host in UNNAMED_HOSTS else host
    if goal.max_cost_usd is not None and settled.cost_kind == "unknown":
        remedy = (
            "Have the agent report it with `settle --cost-usd`, or name its --model so that it can be priced"
        )
        if model:
            remedy = (
                f'Give its price in loopx.toml: [prices."{model}"] with input and output, per million tokens'
            )
        raise LoopxError(
            UNENFORCEABLE,
            f"the goal has a cost limit, but what {what} costs is unknown",
            f"{remedy}. Or lift the limit: --max-cost-usd none, perhaps with --max-tokens in its place.",
        )
    if goal.max_tokens is not None and not settled.tokens and result.usage.tokens is None:
        raise LoopxError(
            UNENFORCEABLE,
            f"the goal has a token limit, but {what} does not say what it uses",
            "Have the agent report it with `settle --tokens`. Or lift the limit: --max-tokens none.",
        )
