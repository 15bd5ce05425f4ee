"""Adds up what was spent, by any fields. Voids are subtracted; resets are not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, tzinfo
from functools import lru_cache

from forge.core import clock, events
from forge.core.events import Event
from forge.reports.amounts import Amounts, PackedAmounts

FIELDS = ("change", "day", "week", "month", "model", "tool", "session", "actor", "project", "host")
#: The fields that are stretches of time, and the name that each gives to a local date.
PERIODS: dict[str, Callable[[date], str]] = {
    "day": date.isoformat,
    "week": lambda day: "{:04}-W{:02}".format(*day.isocalendar()),
    "month": lambda day: day.isoformat()[:7],
}

#: The fields by which one table is broken down.
Fields = tuple[str, ...]
#: A value for each of those fields. It is None where it was not reported.
Names = tuple[str | None, ...]
Row = tuple[Names, Amounts]


class Breakdown:
    """Adds up spend for one or more tables."""

    def __init__(self, tables: Sequence[Fields], zone: tzinfo) -> None:
        self.tables, self._zone = tables, zone
        self._totals: dict[Fields, dict[Names, int]] = {each: defaultdict(int) for each in tables}
        self._has_periods = any(field in PERIODS for fields in tables for field in fields)
        #: Whether some totals come from a ledger file, and so have no records behind them.
        self.has_adoptions = False

    def add_all(self, stream: Iterable[Event]) -> None:
        """Add every record and void in a stream of events."""
        for event in stream:
            kind = event["event"]
            if kind in (events.RECORD, events.VOID):
                self._add(event, event["spent_at"], PackedAmounts.pack(event))
            else:
                self.has_adoptions |= kind == events.ADOPTED and "store" not in event

    def rows(self, fields: Fields) -> list[Row]:
        """Return one table's rows, sorted by each field in turn.

        Periods come in order of time, and anything else dearest first.
        """
        totals = {names: packed for names, packed in self._totals[fields].items() if packed}
        rows = [(names, PackedAmounts.unpack(packed)) for names, packed in totals.items()]
        for column in reversed(range(len(fields))):
            _sort(rows, column, by_cost=fields[column] not in PERIODS)
        return rows

    def total(self) -> Amounts:
        """Return the sum of all rows."""
        return PackedAmounts.unpack(sum(next(iter(self._totals.values())).values()))

    def _add(self, labels: Event, spent_at: str, packed: int) -> None:
        if self._has_periods:
            labels.update(_periods_at(spent_at[:16], self._zone))
        for fields, totals in self._totals.items():
            totals[tuple(map(labels.get, fields))] += packed


def _sort(rows: list[Row], column: int, *, by_cost: bool) -> None:
    """Sort by one column. Rows that agree up to it stay together, and rank by their joint cost."""
    rank: dict[Names, tuple[int, int, int]] = defaultdict(lambda: (0, 0, 0))
    for names, spent in rows if by_cost else ():
        usd, tokens, calls = rank[group := names[: column + 1]]
        rank[group] = usd - spent.usd_nanos, tokens - spent.tokens, calls - spent.tool_calls
    rows.sort(key=lambda row: (rank[row[0][: column + 1]], row[0][column] or ""))


@lru_cache(maxsize=1024)
def _periods_at(minute: str, zone: tzinfo) -> dict[str, str]:
    return _periods_on(clock.local(minute + "Z", zone)[:10])


@lru_cache(maxsize=1024)
def _periods_on(day: str) -> dict[str, str]:
    return {field: name(date.fromisoformat(day)) for field, name in PERIODS.items()}
