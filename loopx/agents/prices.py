"""What one model request costs at list price."""

from collections.abc import Mapping
from typing import NamedTuple

MILLION = 1_000_000
SMALL_REQUEST_TOKENS = 100_000  # below every vendor's dearer tier for long prompts


class Price(NamedTuple):
    """US dollars per million tokens."""

    input: float
    cached: float
    output: float


class ModelRequest(NamedTuple):
    model: str
    input: int  # all of it, whether read from the cache, written to it, or neither
    output: int  # reasoning included
    cached: int = 0
    cache_written: int = 0
    cost_usd: float | None = None  # the host's own figure
    is_sum: bool = False  # several requests, whose sizes are unknown

    @property
    def tokens(self) -> int:
        return self.input + self.output


def estimate(request: ModelRequest, own_prices: Mapping[str, Price]) -> float | None:
    """None if neither the owner nor genai-prices knows the model."""
    cached = min(request.cached, request.input)
    if price := own_prices.get(request.model):
        dollars = (request.input - cached) * price.input + cached * price.cached
        return (dollars + request.output * price.output) / MILLION
    from genai_prices import Usage, calc_price  # a quarter of a second, and 40 MB

    # A sum priced as one request would fall into the tier for long prompts.
    parts = request.input // SMALL_REQUEST_TOKENS + 1 if request.is_sum else 1
    usage = Usage(
        input_tokens=request.input // parts,
        output_tokens=request.output // parts,
        cache_read_tokens=cached // parts,
        cache_write_tokens=min(request.cache_written, request.input - cached) // parts,
    )
    try:
        return float(calc_price(usage, request.model).total_price) * parts
    except (LookupError, ValueError):
        return None
