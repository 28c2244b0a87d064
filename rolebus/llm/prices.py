"""What a model costs and how much it can read, from the user or from genai-prices."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

from rolebus.errors import UsageError

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars for a million tokens.

    Args:
        input: The price of the prompt's tokens.
        output: The price of the reply's tokens.
        cached: The price of input that the server had cached; by default, `input`.
    """

    input: float
    output: float
    cached: float | None = None

    def __post_init__(self) -> None:
        rates = (self.input, self.output, self.input if self.cached is None else self.cached)
        if not all(isinstance(rate, int | float) and rate >= 0 for rate in rates):
            raise UsageError(f"A price is dollars for a million tokens, and not negative; got {self!r}.")

    def cost_of(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> float:
        """The dollars that these tokens cost. `input_tokens` includes the cached ones."""
        cached = self.input if self.cached is None else self.cached
        fresh = input_tokens - cached_tokens
        return (fresh * self.input + cached_tokens * cached + output_tokens * self.output) / 1e6


@functools.lru_cache(maxsize=256)
def _listing(model: str, base_url: str | None) -> PriceCalculation | None:
    from genai_prices import Usage, calc_price

    # Behind a proxy the name alone finds the price. A tag, as in Ollama's "deepseek-r1:7b", marks a model of one's own.
    urls = ([base_url] if base_url else []) + ([None] if ":" not in model or model.startswith("ft:") else [])
    for url in urls:
        try:
            return calc_price(Usage(), model, provider_api_url=url)
        except LookupError:
            continue
    return None


@functools.lru_cache(maxsize=256)
def _flat_price(model: str, base_url: str | None) -> Price | None:
    """The listed price if it has no tiers, hours or fees. The general calculation is a tenth of a tool loop's CPU."""
    found = _listing(model, base_url)
    if found is None or isinstance(found.model.prices, list):
        return None
    rates = [getattr(found.model_price, name, None) for name in ("input_mtok", "output_mtok", "cache_read_mtok")]
    if not all(isinstance(rate, Decimal) for rate in (*rates[:2], rates[2] or Decimal())):
        return None
    flat = Price(*(float(rate) for rate in rates if rate is not None))
    # Checked against the general calculation, so that a kind of fee that is unknown here is not missed.
    return flat if math.isclose(flat.cost_of(3000, 700, 1100), _general_cost(found, 3000, 700, 1100)) else None


def _general_cost(found: PriceCalculation, input_tokens: int, output_tokens: int, cached: int) -> float:
    from genai_prices import Usage

    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached)
    return float(found.model.calc_price(usage, found.provider).total_price)


def listed_cost(model: str, base_url: str | None, input_tokens: int, output_tokens: int, cached: int) -> float | None:
    if flat := _flat_price(model, base_url):
        return round(flat.cost_of(input_tokens, output_tokens, cached), 12)
    found = _listing(model, base_url)
    return _general_cost(found, input_tokens, output_tokens, cached) if found else None


def listed_window(model: str, base_url: str | None) -> int | None:
    found = _listing(model, base_url)
    return found.model.context_window if found else None
