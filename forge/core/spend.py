"""What was spent: ledger totals, token kinds and model responses."""

from typing import NamedTuple

from forge.core.amounts import format_usd
from forge.core.responses import Usage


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


class Counted(NamedTuple):
    """All that has been recorded under one key."""

    spend: Spend
    usage: Usage
