"""Adds up what was spent, by any field, in one pass. Voids are subtracted; resets are not."""

from collections.abc import Iterable, Sequence
from datetime import tzinfo

from forge.core import clock, events
from forge.core.events import Event
from forge.reports.amounts import Amounts, PackedAmounts

FIELDS = ("change", "day", "model", "tool", "session", "actor")


#: The field's value, which is None where it was not reported, and what was spent under it.
Row = tuple[str | None, Amounts]


class Breakdown:
    """Adds up spend by one or more fields."""

    def __init__(self, fields: Sequence[str], zone: tzinfo) -> None:
        self._zone = zone
        self._days: dict[str, str] = {}
        self._totals: dict[str, dict[str | None, int]] = {field: {} for field in fields}
        #: Whether some totals come from a ledger file, and so have no records behind them.
        self.has_adoptions = False

    def add_all(self, stream: Iterable[Event]) -> None:
        """Add every record and void in a stream of events."""
        tables, by_day = self._totals.items(), "day" in self._totals
        for event in stream:
            kind, get = event["event"], event.get
            if kind != events.RECORD and kind != events.VOID:
                self.has_adoptions |= kind == events.ADOPTED and "store" not in event
                continue
            if by_day:
                minute = event["spent_at"][:16]
                event["day"] = self._days.get(minute) or self._day_of(minute)
            packed = PackedAmounts.pack(event)
            for field, totals in tables:
                name = get(field)
                totals[name] = totals.get(name, 0) + packed

    def rows(self, field: str) -> list[Row]:
        """Return one field's rows. Days come in order, and anything else dearest first."""
        rows = [
            (name, PackedAmounts.unpack(packed))
            for name, packed in self._totals[field].items()
            if packed
        ]
        if field == "day":
            return sorted(rows, key=lambda row: row[0] or "")
        return sorted(
            rows,
            key=lambda row: (-row[1].usd_nanos, -row[1].tokens, -row[1].tool_calls, row[0] or ""),
        )

    def total(self) -> Amounts:
        """Return the sum of all rows."""
        return PackedAmounts.unpack(sum(next(iter(self._totals.values())).values()))

    def _day_of(self, minute: str) -> str:
        if len(self._days) > 100_000:
            self._days.clear()
        return self._days.setdefault(minute, clock.local(minute + "Z", self._zone)[:10])
