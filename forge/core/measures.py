"""The table of measures. A measure is something that Forge counts and can put a ceiling on."""

from collections.abc import Callable
from typing import NamedTuple

from forge.core.amounts import format_usd, parse_count, parse_usd, usd_number


class Measure(NamedTuple):
    """Says how one measure is named, read and printed."""

    #: The name in verdicts, flags and ledger files.
    name: str
    #: The field of a `Spend` or an event that holds the exact amount.
    field: str
    #: What people call it.
    noun: str
    #: Takes what the user gave, and what to call that in an error.
    parse: Callable[..., int]
    format: Callable[[int], str]
    is_money: bool = False

    @property
    def key(self) -> str:
        """The policy key that sets its ceiling, such as `max_usd`."""
        return f"max_{self.name}"

    @property
    def flag(self) -> str:
        """The flag that sets its ceiling, such as `--max-usd`."""
        return "--" + self.key.replace("_", "-")

    @property
    def variable(self) -> str:
        """The variable that sets its ceiling, such as `FORGE_MAX_USD`."""
        return f"FORGE_{self.key.upper()}"

    def of(self, spend: object) -> int:
        """Return this measure's amount in a `Spend`, or in anything with the same fields."""
        amount: int = getattr(spend, self.field)
        return amount

    def json_fields(self, name: str, amount: int) -> dict[str, int | float]:
        """Return an amount as JSON fields. Money gets one to read and one that is exact."""
        if self.is_money:
            return {name: usd_number(amount), f"{name}_nanos": amount}
        return {name: amount}


TOKENS = Measure("tokens", "tokens", "tokens", parse_count, str)
USD = Measure("usd", "usd_nanos", "dollars", parse_usd, format_usd, is_money=True)
TOOL_CALLS = Measure("tool_calls", "tool_calls", "tool calls", parse_count, str)

MEASURES = (TOKENS, USD, TOOL_CALLS)
MEASURE_BY_KEY = {measure.key: measure for measure in MEASURES}
