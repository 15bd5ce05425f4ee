"""Amounts of spend, and the ledger that holds a change's totals."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from forge.core.amounts import format_usd, usd_number
from forge.core.responses import Usage, total_usage


class Spend(NamedTuple):
    """An amount of each measure, and the number of records that it came from."""

    tokens: int = 0
    usd_nanos: int = 0
    tool_calls: int = 0
    records: int = 0

    def plus(self, other: "Spend") -> "Spend":
        """Return the sum of two amounts."""
        return Spend(
            self.tokens + other.tokens,
            self.usd_nanos + other.usd_nanos,
            self.tool_calls + other.tool_calls,
            self.records + other.records,
        )

    def minus(self, other: "Spend") -> "Spend":
        """Return the difference between two amounts."""
        return self.plus(other.negated())

    def negated(self) -> "Spend":
        """Return the amount that undoes this one."""
        return Spend._make(-amount for amount in self)

    def summary(self) -> str:
        """Return the three measures as the ledger line prints them."""
        return f"tokens={self.tokens} usd={format_usd(self.usd_nanos)} tool_calls={self.tool_calls}"

    def amount_fields(self) -> dict[str, Any]:
        """Return the three measures as the fields of an event."""
        return {
            "tokens": self.tokens,
            "usd": usd_number(self.usd_nanos),
            "usd_nanos": self.usd_nanos,
            "tool_calls": self.tool_calls,
        }

    def as_json(self) -> dict[str, Any]:
        """Return the amounts as `--json` prints them."""
        return {**self.amount_fields(), "records": self.records}


def total_spend(amounts: Iterable[Spend]) -> Spend:
    """Return the sum of any number of amounts."""
    return Spend(*map(sum, zip(*amounts, strict=True)))


class Ledger(NamedTuple):
    """Holds what one change has spent since it was last reset."""

    spend: Spend = Spend()
    resets: int = 0
    #: The status of the last record.
    status: str = "ok"
    #: This is true when the totals come from the ledger file, and no event says so yet.
    unadopted: bool = False


class Counted(NamedTuple):
    """Holds all that has been recorded under one key."""

    spend: Spend
    usage: Usage

    def plus(self, other: "Counted") -> "Counted":
        """Return the sum of what two records have counted."""
        return Counted(self.spend.plus(other.spend), total_usage((self.usage, other.usage)))


def same_prompt(one: Usage, other: Usage) -> bool:
    """Return whether two usages agree on all but the output, as the rows of one response do."""
    return (one.input_tokens, one.cache_read_tokens, one.cache_write_tokens) == (
        other.input_tokens,
        other.cache_read_tokens,
        other.cache_write_tokens,
    )


def updated_usage(earlier: Usage, later: Usage, *, final: bool) -> Usage:
    """Return a response's usage once a later row has described it again.

    Usage only grows, unless the provider's final figures replace a gateway's guess at the prompt.
    """
    return later if final and not same_prompt(earlier, later) else later.at_least(earlier)
