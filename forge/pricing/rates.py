"""Prices a response from rates, in integers."""

from typing import NamedTuple

from forge.core.amounts import NANOS_PER_USD
from forge.core.responses import Usage

FAST_MODE = ("speed", "fast")
_TOKENS_PER_RATE = 10**6
#: Providers list $10 for a thousand searches. Like every rate, this is for a million.
USUAL_SEARCH_RATE = 10_000 * NANOS_PER_USD


class Rates(NamedTuple):
    """Nano-dollars for a million of each kind."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    web_search: int = USUAL_SEARCH_RATE


class Tariff(NamedTuple):
    #: Ascending. Each set of rates prices a whole response whose input is above its start.
    tiers: tuple[tuple[int, Rates], ...]
    source: str
    estimated: bool = False

    def cost_nanos(self, usage: Usage) -> int:
        fresh, output, cache_read, cache_write, cache_write_1h, searches = usage
        rates = self.tiers[0][1]
        for start, higher in self.tiers[1:]:
            if fresh + cache_read + cache_write > start:
                rates = higher
        cost = (
            fresh * rates.input
            + output * rates.output
            + cache_read * rates.cache_read
            + (cache_write - cache_write_1h) * rates.cache_write
            + cache_write_1h * rates.cache_write_1h
            + searches * rates.web_search
        )
        return -(-cost // _TOKENS_PER_RATE)

    def for_fast_mode(self) -> "Tariff":
        """Where no fast price is known: every listed one is twice the standard token rates."""
        tiers = tuple(
            (start, Rates._make([*(2 * rate for rate in rates[:-1]), rates.web_search]))
            for start, rates in self.tiers
        )
        return self._replace(tiers=tiers, source=f"{self.source}, doubled for fast mode")


def filled_rates(given: dict[str, int]) -> Rates:
    """A cache kind with no rate of its own costs what the kind that it is part of does."""
    fresh = given.get("input", 0)
    cache_write = given.get("cache_write", fresh)
    fallbacks = {"input": 0, "output": 0, "cache_read": fresh, "cache_write": fresh}
    return Rates(**{**fallbacks, "cache_write_1h": cache_write, **given})


_CENT = NANOS_PER_USD // 100
#: For a model of no known family: dearer than nearly any, so that an estimate errs high.
UNKNOWN_MODEL = Tariff(
    ((0, Rates(1500 * _CENT, 7500 * _CENT, 150 * _CENT, 1875 * _CENT, 3000 * _CENT)),),
    "default estimate",
    estimated=True,
)
