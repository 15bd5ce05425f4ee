"""What was spent: ledger totals, token kinds and model responses."""

from collections.abc import Iterable
from typing import NamedTuple

from forge.core.amounts import format_usd


class Spend(NamedTuple):
    """The first three fields are in the order of `MEASURES`."""

    tokens: int = 0
    usd_nanos: int = 0
    tool_calls: int = 0
    records: int = 0

    def plus(self, other: "Spend") -> "Spend":
        sums = self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3] + other[3]
        return tuple.__new__(Spend, sums)  # twice as fast as Spend(), and an import's inner loop

    def negated(self) -> "Spend":
        return Spend(*(-amount for amount in self))

    def summary(self) -> str:
        return f"tokens={self.tokens} usd={format_usd(self.usd_nanos)} tool_calls={self.tool_calls}"


class Ledger(NamedTuple):
    """Where one change stands."""

    spend: Spend = Spend()
    resets: int = 0
    #: The status of the last record.
    status: str = "ok"
    #: The totals come from the ledger file, and no event says so yet.
    unadopted: bool = False


class Usage(NamedTuple):
    """Token kinds, named as in events. Only `cache_write_1h_tokens` is part of another."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0

    def tokens(self, count_cache_reads: bool = True) -> int:
        return self[0] + self[1] + self[3] + (self[2] if count_cache_reads else 0)

    def at_least(self, other: "Usage") -> "Usage":
        return self if self == other else Usage(*map(max, self, other))

    def minus(self, other: "Usage") -> "Usage":
        return Usage(*map(int.__sub__, self, other))


def total_usage(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


class Counted(NamedTuple):
    """All that has been recorded under one key."""

    spend: Spend
    usage: Usage


class Response(NamedTuple):
    """One model response, which is priced whole because price tiers are cliffs."""

    model: str
    usage: Usage
    #: What selects a price variant, as a pair such as ("speed", "fast").
    variant: tuple[str, str] | None = None
    #: The separately priced (model, usage) passes that add up to `usage`, if there were several.
    passes: tuple[tuple[str, Usage], ...] = ()
    #: Audio, image and video shares of `usage`, under the names that genai-prices gives them.
    media: tuple[tuple[str, int], ...] = ()


class Price(NamedTuple):
    usd_nanos: int
    source: str
    estimated: bool = False
