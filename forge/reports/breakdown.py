"""Adds up what was spent, by any field, in one pass. Voids are subtracted; resets are not."""

from collections.abc import Callable, Iterable, Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

from forge.core import clock, events
from forge.core.amounts import format_usd, usd_number
from forge.core.events import Event

FIELDS = ("change", "day", "model", "tool", "session", "actor")
# All eight `Amounts` travel side by side in one integer, so that adding an event to a row is one
# addition and not eight. No total comes near the width of a lane.
_LANE_BITS = 96


class Amounts(NamedTuple):
    tokens: int = 0
    usd_nanos: int = 0
    tool_calls: int = 0
    records: int = 0
    cache_read_tokens: int = 0
    subagent_tokens: int = 0
    subagent_usd_nanos: int = 0
    estimated_usd_nanos: int = 0

    def as_json(self) -> dict[str, Any]:
        return self._fields_with(usd_number)

    def as_text(self) -> dict[str, str]:
        """The same fields, with dollars exact."""
        return {name: str(value) for name, value in self._fields_with(format_usd).items()}

    def _fields_with(self, dollars: Callable[[int], object]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, amount in self._asdict().items():
            if name.endswith("_nanos"):
                fields[name.removesuffix("_nanos")] = dollars(amount)
            fields[name] = amount
        return fields


#: The field's value, which is None where it was not reported, and what was spent under it.
Row = tuple[str | None, Amounts]


class Breakdown:
    def __init__(self, fields: Sequence[str], zone: tzinfo) -> None:
        self._zone = zone
        self._days: dict[str, str] = {}
        self._totals: dict[str, dict[str | None, int]] = {field: {} for field in fields}
        #: Whether some totals come from a ledger file, and so have no records behind them.
        self.has_adoptions = False

    def add_all(self, stream: Iterable[Event]) -> None:
        tables, by_day = self._totals.items(), "day" in self._totals
        for event in stream:
            kind, get = event["event"], event.get
            if kind != events.RECORD and kind != events.VOID:
                self.has_adoptions |= kind == events.ADOPTED and "store" not in event
                continue
            if by_day:
                minute = event["spent_at"][:16]
                event["day"] = self._days.get(minute) or self._day_of(minute)
            packed = _pack(event)
            for field, totals in tables:
                name = get(field)
                totals[name] = totals.get(name, 0) + packed

    def rows(self, field: str) -> list[Row]:
        """Days in order; anything else dearest first."""
        rows = [(name, _unpack(packed)) for name, packed in self._totals[field].items() if packed]
        if field == "day":
            return sorted(rows, key=lambda row: row[0] or "")
        return sorted(rows, key=lambda row: (-row[1][1], -row[1][0], -row[1][2], row[0] or ""))

    def total(self) -> Amounts:
        return _unpack(sum(next(iter(self._totals.values())).values()))

    def _day_of(self, minute: str) -> str:
        if len(self._days) > 100_000:
            self._days.clear()
        return self._days.setdefault(minute, clock.local(minute + "Z", self._zone)[:10])


def _pack(event: Event) -> int:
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


def _unpack(packed: int) -> Amounts:
    half, amounts = 1 << _LANE_BITS - 1, []
    for _ in Amounts._fields:
        packed, lane = divmod(packed + half, 1 << _LANE_BITS)  # the offset keeps a lane's sign
        amounts.append(lane - half)
    return Amounts(*amounts)
