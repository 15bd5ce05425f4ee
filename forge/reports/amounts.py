"""The figures that a report gives for each row."""

from collections.abc import Callable
from typing import Any, NamedTuple

from forge.core.amounts import format_usd, usd_number


class Amounts(NamedTuple):
    """What was spent under one row of a report."""

    tokens: int = 0
    usd_nanos: int = 0
    tool_calls: int = 0
    records: int = 0
    cache_read_tokens: int = 0
    subagent_tokens: int = 0
    subagent_usd_nanos: int = 0
    estimated_usd_nanos: int = 0

    def as_json(self) -> dict[str, Any]:
        """Return the amounts as JSON fields."""
        return self._fields_with(usd_number)

    def as_text(self) -> dict[str, str]:
        """Return the same fields as text, with exact dollars."""
        return {name: str(value) for name, value in self._fields_with(format_usd).items()}

    def _fields_with(self, dollars: Callable[[int], object]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, amount in self._asdict().items():
            if name.endswith("_nanos"):
                fields[name.removesuffix("_nanos")] = dollars(amount)
            fields[name] = amount
        return fields
