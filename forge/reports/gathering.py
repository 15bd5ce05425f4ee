"""Fills a breakdown from a store's totals, and reads events only for what those cannot tell."""

from forge.core.events import EventFilter
from forge.core.periods import DAY, after_period, period_at
from forge.core.scopes import GROUPINGS, Span
from forge.reports.breakdown import PERIODS, Breakdown, Fields
from forge.store.base import Store
from forge.store.totals import KINDS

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
