"""Adds up a session's usage from reports that overlap: its stream, its files, and the host's own total."""

from collections.abc import Mapping

from loopx.agents.events import SessionUsage
from loopx.agents.prices import ModelRequest, Price, estimate
from loopx.control_plane.model.values import MAX_NUMBER, cut

KEPT_REQUESTS = 10_000  # older ones are folded into a total, and no longer recognised if reported again
UNNAMED_MODEL = "unknown"


def count(value: object) -> int:
    """A host's count of tokens; 0 for anything that cannot be one."""
    return value if type(value) is int and 0 <= value <= MAX_NUMBER else 0


def dollars(value: object) -> float | None:
    """A host's figure for a cost. Hosts say 0 for a model that they have no price for, so 0 is unknown."""
    return float(value) if isinstance(value, int | float) and 0 < value <= MAX_NUMBER else None


def model_name(value: object) -> str:
    return cut(value, 200) if isinstance(value, str) and value else UNNAMED_MODEL


class Meter:
    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._prices = prices
        self._requests: dict[str, ModelRequest] = {}
        self._costs: dict[str, float] = {}
        self._unestimated: set[str] = set()
        self._tokens, self._cost, self._is_estimate = 0, 0.0, False
        self._unpriced_model: str | None = None
        self._told = SessionUsage()

    def add(self, key: str, request: ModelRequest) -> None:
        """Count a request once, by the fullest report of it."""
        key = key[:200]
        known = self._requests.get(key)
        known_tokens = known.tokens if known else 0
        if request.tokens <= known_tokens:
            return
        self._tokens += request.tokens - known_tokens
        self._requests[key] = request
        if request.cost_usd is None:
            self._unestimated.add(key)
        else:
            self._set_cost(key, request.cost_usd)
        if len(self._requests) > KEPT_REQUESTS:
            oldest = next(iter(self._requests))
            if oldest in self._unestimated:
                self._estimate(oldest)
            del self._requests[oldest]
            self._costs.pop(oldest, None)

    def top_up(self, total: ModelRequest) -> None:
        """Count whatever the host's total for one model has beyond the requests that were seen."""
        key = f"rest of {total.model}"
        seen = [one for name, one in self._requests.items() if one.model == total.model and name != key]
        rest = ModelRequest(
            total.model,
            input=max(0, total.input - sum(one.input for one in seen)),
            output=max(0, total.output - sum(one.output for one in seen)),
            cached=max(0, total.cached - sum(one.cached for one in seen)),
            is_sum=True,
        )
        self.add(key, rest)

    def tell(self, tokens: int | None, cost_usd: float | None) -> None:
        """The host's own total for the session so far."""
        self._told = SessionUsage(tokens, cost_usd)

    @property
    def tokens(self) -> int | None:
        if not self._requests:
            return self._told.tokens
        return min(max(self._tokens, self._told.tokens or 0), MAX_NUMBER)

    def usage(self, *, may_estimate: bool) -> SessionUsage:
        tokens, told = self.tokens, self._told
        if told.cost_usd is not None and (told.tokens or 0) >= self._tokens:
            return SessionUsage(tokens, told.cost_usd)
        if not self._requests:
            return SessionUsage(tokens, 0.0 if tokens == 0 else None)
        if self._unestimated and not may_estimate:
            return SessionUsage(tokens)
        for key in list(self._unestimated):
            self._estimate(key)
        if self._unpriced_model and told.cost_usd is None:
            return SessionUsage(tokens, unpriced_model=self._unpriced_model)
        cost = min(round(max(self._cost, told.cost_usd or 0), 12), MAX_NUMBER)
        return SessionUsage(tokens, cost, self._is_estimate or bool(self._unpriced_model))

    def _estimate(self, key: str) -> None:
        request = self._requests[key]
        cost = estimate(request, self._prices)
        if cost is None:
            self._unpriced_model = request.model
        else:
            self._is_estimate = True
        self._set_cost(key, cost or 0)

    def _set_cost(self, key: str, cost: float) -> None:
        self._unestimated.discard(key)
        self._cost += cost - self._costs.get(key, 0)
        self._costs[key] = cost
