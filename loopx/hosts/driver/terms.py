"""The settings of a run that belong to its goal, and whether its budgets can be enforced."""

from loopx.agents.events import AgentResult
from loopx.control_plane.model.records import Goal, Turn
from loopx.errors import LoopxError
from loopx.runtime.context import Context
from loopx.runtime.run_settings import GoalTerms, Resolved
from loopx.runtime.signature import options_in, stored_options

UNENFORCEABLE = "budget_unenforceable"


def given(settings: Resolved) -> dict[str, object]:
    """As fields of `Goal`."""
    names = options_in(GoalTerms)
    return stored_options(GoalTerms, {name: value for name, value in settings.run.items() if name in names})


def apply(ctx: Context, settings: Resolved) -> None:
    """A flag always counts. A standing setting counts when it changes, so it does not undo `goal set`."""
    with ctx.read() as tx:
        terms, earlier = given(settings), dict(tx.state.run_terms.items())
        flags = {name for name in terms if settings.sources[name] == "flag"}
        standing = {
            name: value
            for name, value in terms.items()
            if name not in flags and earlier.get(name, ...) != value
        }
        changes = {
            name: terms[name] for name in flags if terms[name] != getattr(tx.state.goal, name)
        } | standing
    if changes:
        with ctx.write() as tx:
            tx.state.run_terms.update(standing)
            tx.state.goal = tx.state.goal._replace(**changes)  # type: ignore[arg-type]
            tx.state.touch(tx.now)
            tx.commit("goal.set", changed=sorted(changes))


def require_enforceable(goal: Goal, host: str, result: AgentResult, settled: Turn) -> None:
    """Stop where an agent worked to its end and nobody can say what that used."""
    model = result.usage.unpriced_model
    if goal.status == "closed" or not (
        settled.counted and result.worked and (model or result.exit_code == 0)
    ):
        return
    what = "the agent" if host in ("command", "acp") else host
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
