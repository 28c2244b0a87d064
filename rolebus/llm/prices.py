"""What a model costs and how much it can read: from the user, from its server or from genai-prices."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from rolebus.errors import UsageError

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_USUAL_TIERS = ("", "default", "auto", "standard", "on_demand")


class Tokens(NamedTuple):
    """What a server has counted. `input` includes the cache's reads and writes, and `output` the thinking."""

    input: int = 0
    output: int = 0
    cache_reads: int = 0
    cache_writes: int = 0
    # Those of the writes that are kept for an hour.
    long_cache_writes: int = 0
    tier: str = ""
    # The dollars, if the server states them.
    cost: float | None = None


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars for a million tokens.

    Args:
        input: The price of the prompt's tokens.
        output: The price of the reply's tokens.
        cached: The price of input that the server had cached; by default, `input`.
        cache_write: The price of input that the server reports as written to its cache; by default, 1.25 times `input`.
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        rates = (self.input, self.output, *(rate for rate in (self.cached, self.cache_write) if rate is not None))
        if not all(isinstance(rate, int | float) and rate >= 0 for rate in rates):
            raise UsageError(f"A price is dollars for a million tokens, and not negative; got {self!r}.")

    def cost_of(self, input_tokens: int, output_tokens: int, cached_tokens: int, written_tokens: int = 0) -> float:
        """The dollars that these tokens cost. `input_tokens` includes those read from and written to the cache."""
        read = cached_tokens * (self.input if self.cached is None else self.cached)
        written = written_tokens * (self.input * 1.25 if self.cache_write is None else self.cache_write)
        fresh = (input_tokens - cached_tokens - written_tokens) * self.input
        return (fresh + read + written + output_tokens * self.output) / 1e6


# For estimates, where only the reply will tell the cost: among the dearest of common models.
_DEAR = Price(15, 75)


class Listing(NamedTuple):
    """What a provider knows of its model's price."""

    model: str
    url: str | None = None
    price: Price | None = None
    states_cost: bool = False


@functools.lru_cache(maxsize=256)
def _listed(model: str, base_url: str | None) -> PriceCalculation | None:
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
    found = _listed(model, base_url)
    if found is None or isinstance(found.model.prices, list):
        return None
    rates = [getattr(found.model_price, name, None) for name in ("input_mtok", "output_mtok", "cache_read_mtok")]
    if not all(isinstance(rate, Decimal) for rate in (*rates[:2], rates[2] or Decimal())):
        return None
    flat, sample = Price(*(float(rate) for rate in rates if rate is not None)), Tokens(3000, 700, 1100)
    # Checked against the general calculation, so that a kind of fee that is unknown here is not missed.
    return flat if math.isclose(flat.cost_of(*sample[:3]), _general_cost(found, sample)) else None


def _general_cost(found: PriceCalculation, tokens: Tokens) -> float:
    from genai_prices import Usage

    usage = Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_reads,
        cache_write_tokens=tokens.cache_writes or None,
        cache_write_1h_tokens=tokens.long_cache_writes or None,
    )
    context = None if tokens.tier in _USUAL_TIERS else {"service_tier": tokens.tier, "speed": tokens.tier}
    return float(found.model.calc_price(usage, found.provider, price_context=context).total_price)


def cost_of(tokens: Tokens, given: Price | None, listing: Listing, is_estimate: bool) -> float | None:
    """By the user's price, or else as the server states it, or else as listed. None if it is unknown."""
    if price := given or listing.price:
        # A write for an hour costs twice the input, where the usual one costs 1.25 times.
        return price.cost_of(*tokens[:4]) + tokens.long_cache_writes * price.input * 0.75 / 1e6
    if tokens.cost is not None:
        return tokens.cost
    if not tokens.cache_writes and tokens.tier in _USUAL_TIERS and (flat := _flat_price(*listing[:2])):
        return round(flat.cost_of(*tokens[:3]), 12)
    if found := _listed(*listing[:2]):
        return _general_cost(found, tokens)
    return _DEAR.cost_of(*tokens[:4]) if listing.states_cost and is_estimate else None


def listed_window(listing: Listing) -> int | None:
    """A router's list often lacks the window, which the list of the model's maker has."""
    found = (_listed(*listing[:2]), _listed(listing.model.rpartition("/")[2], None))
    return next((each.model.context_window for each in found if each and each.model.context_window), None)
