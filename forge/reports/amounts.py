"""The figures that a report gives for each row, and a fast way to add them up."""

from collections.abc import Callable
from typing import Any, NamedTuple

from forge.core import events
from forge.core.amounts import format_usd, usd_number
from forge.core.events import Event

_LANE_BITS = 96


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


class PackedAmounts:
    """Packs all eight `Amounts` side by side into one integer, and unpacks them again.

    Adding an event to a row is then one addition instead of eight, which makes a report over a
    long timeline several times as fast. No total comes near the width of its lane.
    """

    @staticmethod
    def pack(event: Event) -> int:
        """Return what a record or a void adds, as one integer."""
        usd_nanos, records = event["usd_nanos"], 1 if event["event"] == events.RECORD else -1
        spend: int = event["tokens"] + (usd_nanos << _LANE_BITS)
        packed: int = spend + (event["tool_calls"] << 2 * _LANE_BITS) + (records << 3 * _LANE_BITS)
        if cache_reads := event.get("cache_read_tokens"):
            packed += cache_reads << 4 * _LANE_BITS
        if "agent" in event:
            packed += spend << 5 * _LANE_BITS
        if event.get("price_estimated"):
            packed += usd_nanos << 7 * _LANE_BITS
        return packed

    @staticmethod
    def unpack(packed: int) -> Amounts:
        """Return the amounts in a sum of packed events."""
        half, amounts = 1 << _LANE_BITS - 1, []
        for _ in Amounts._fields:
            # Adding half a lane first keeps a negative amount out of its neighbour.
            packed, lane = divmod(packed + half, 1 << _LANE_BITS)
            amounts.append(lane - half)
        return Amounts(*amounts)
