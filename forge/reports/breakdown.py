"""Adds up what was spent, by any fields. Voids are subtracted; resets are not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, tzinfo
from functools import lru_cache
from operator import add

from forge.core import clock
from forge.core.events import Event
from forge.reports.amounts import Amounts
from forge.store.tables import AMOUNTS
from forge.store.totals import KINDS, amounts_of

FIELDS = ("change", "day", "week", "month", "model", "tool", "session", "actor", "project", "host")
#: The fields that are stretches of time, and the name that each gives to a local date.
PERIODS: dict[str, Callable[[date], str]] = {
    "day": date.isoformat,
    "week": lambda day: "{:04}-W{:02}".format(*day.isocalendar()),
    "month": lambda day: day.isoformat()[:7],
}
_NOTHING = (0,) * len(AMOUNTS)

#: The fields by which one table is broken down.
Fields = tuple[str, ...]
#: A value for each of those fields. It is None where it was not reported.
Names = tuple[str | None, ...]
Row = tuple[Names, Amounts]


class Breakdown:
    """Adds up spend for one or more tables."""

    def __init__(self, tables: Sequence[Fields], zone: tzinfo) -> None:
        self.tables, self._zone = tables, zone
        self._totals: dict[Fields, dict[Names, Sequence[int]]] = {each: {} for each in tables}
        self._has_periods = any(field in PERIODS for fields in tables for field in fields)

    @property
    def has_adoptions(self) -> bool:
        """Whether some totals come from a ledger file, and so have no records behind them."""
        return self._sum()[-1] > 0

    def add_all(self, stream: Iterable[Event]) -> None:
        """Add the spend in a stream of events."""
        for event in stream:
            if event["event"] in KINDS:
                self.add(event, event.get("spent_at") or event["timestamp"], amounts_of(event))

    def add(self, labels: Event, spent_at: str, amounts: Sequence[int]) -> None:
        """Add a store's `AMOUNTS` under some labels, to which this adds the periods."""
        if self._has_periods:
            labels.update(_periods_at(spent_at[:16], self._zone))
        for fields, totals in self._totals.items():
            names = tuple(map(labels.get, fields))
            totals[names] = [*map(add, totals.get(names, _NOTHING), amounts)]

    def rows(self, fields: Fields) -> list[Row]:
        """Return one table's rows, sorted by each field in turn.

        Periods come in order of time, and anything else dearest first.
        """
        rows = [(names, Amounts(*amounts[:-1])) for names, amounts in self._totals[fields].items()]
        rows = [row for row in rows if any(row[1])]
        for column in reversed(range(len(fields))):
            _sort(rows, column, by_cost=fields[column] not in PERIODS)
        return rows

    def total(self) -> Amounts:
        """Return the sum of all rows."""
        return Amounts(*self._sum()[:-1])

    def _sum(self) -> list[int]:
        return [*map(sum, zip(_NOTHING, *self._totals[self.tables[0]].values(), strict=True))]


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
