"""Adds up what was spent, by any fields. Voids are subtracted; resets are not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, tzinfo
from functools import lru_cache
from operator import add
from typing import Any, NamedTuple

from forge.core import clock
from forge.core.amounts import format_usd, usd_number
from forge.core.clock import DAY, after_period, period_at
from forge.core.events import Event, EventFilter
from forge.core.scopes import GROUPINGS, Span
from forge.store.base import Store
from forge.store.tables import AMOUNTS
from forge.store.totals import KINDS, amounts_of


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
    #: The part of the dollars that a subscription covered.
    plan_usd_nanos: int = 0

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


FIELDS = (
    *("change", "day", "week", "month", "model", "tool"),
    *("session", "agent", "actor", "project", "host", "billing"),
)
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


_MIDNIGHT = "0000-00-00T00:00:00.000000Z"
_DATE, _HOUR = len("2026-01-31"), len("2026-01-31T23")
_ALWAYS = EventFilter()


def gather(store: Store, wanted: EventFilter, breakdown: Breakdown) -> None:
    """Add the selected spend to a breakdown that has one table."""
    (fields,) = breakdown.tables
    wanted = wanted._replace(kinds=KINDS)
    given = {"change": wanted.change, "session": wanted.session}
    chosen = {field: value for field, value in given.items() if value is not None}
    span = _span((*fields, *chosen), wanted)
    if span is None:
        breakdown.add_all(store.events(wanted))
        return
    span = span._replace(owner=chosen.get(span.grouping.owner or ""))
    by_period = any(field in PERIODS for field in fields)
    for period, labels, amounts in store.sums(span, by_period=by_period, in_timeline=True):
        if chosen.items() <= labels.items():
            breakdown.add(labels, period, amounts)
    # A bound may cut a period in two. The day or the hour picks out its lines without parsing.
    for since, until in ((wanted.since, span.since), (span.until, wanted.until)):
        if since < until and not _begins(until, since):
            shared = since[: _DATE if span.grouping.grain == DAY else _HOUR]
            breakdown.add_all(store.events(wanted._replace(since=since, until=until), shared))


def _span(fields: Fields, wanted: EventFilter) -> Span | None:
    """Return the whole periods within `wanted`, or None if no grouping fits."""
    labels = set(fields) - PERIODS.keys()
    # Local days are made of whole quarter-hours in every time zone, but not of UTC days.
    by_period = any(field in PERIODS for field in fields)
    for grouping in GROUPINGS:
        is_unfit = grouping.only_recent or (by_period and grouping.grain == DAY)
        if labels <= set(grouping.fields) and not is_unfit:
            since, until = wanted.since, wanted.until
            if since != _ALWAYS.since:
                first = period_at(since, grouping.grain)
                since = first if _begins(since, first) else after_period(first, grouping.grain)
            if until != _ALWAYS.until:
                until = period_at(until, grouping.grain)
            if since < until:
                return Span(grouping, since, until)
    return None


def _begins(timestamp: str, period: str) -> bool:
    """Return whether a timestamp is the first moment of a period."""
    return timestamp == period + _MIDNIGHT[len(period) :]
