"""Fills a breakdown from a store's roll-ups, and reads events only for what those cannot tell."""

import json

from forge.core.events import EventFilter
from forge.reports.breakdown import PERIODS, Breakdown, Fields
from forge.store import rollups
from forge.store.base import Store
from forge.store.rollups import GROUPINGS, QUARTER, RollupQuery, after_period, period_at

_MIDNIGHT = "0000-00-00T00:00:00.000000Z"
_HOUR = len("2026-01-31T23")
_ALWAYS = EventFilter()


def gather(store: Store, wanted: EventFilter, breakdown: Breakdown) -> None:
    """Add the selected spend to a breakdown that has one table."""
    (fields,) = breakdown.tables
    wanted = wanted._replace(kinds=rollups.KINDS)
    chosen = {"change": wanted.change, "session": wanted.session}
    chosen = {field: value for field, value in chosen.items() if value is not None}
    query = _query((*fields, *chosen), wanted)
    if query is None:
        breakdown.add_all(store.events(wanted))
        return
    rows, later = store.rolled_up(query, wanted._replace(since=query.since, until=query.until))
    all_labels = json.loads(f"[{','.join(row.labels for row in rows)}]")
    for (period, _, amounts), values in zip(rows, all_labels, strict=True):
        labels = dict(zip(query.grouping.fields, values, strict=True))
        if chosen.items() <= labels.items():
            breakdown.add(labels, period, rollups.pack(amounts))
    breakdown.add_all(later)
    # A bound may cut a period in two. The day or the hour picks out its lines without parsing.
    for since, until in ((wanted.since, query.since), (query.until, wanted.until)):
        if since < until and not _begins(until, since):
            shared = since[: min(query.grouping.grain, _HOUR)]
            breakdown.add_all(store.events(wanted._replace(since=since, until=until), shared))


def _query(fields: Fields, wanted: EventFilter) -> RollupQuery | None:
    """Return the query for the whole periods within `wanted`, or None if no roll-up fits."""
    labels = set(fields) - PERIODS.keys()
    # Local days are made of whole quarter-hours in every time zone, but not of UTC days.
    by_period = any(field in PERIODS for field in fields)
    for grouping in GROUPINGS:
        if labels <= set(grouping.fields) and (grouping.grain == QUARTER or not by_period):
            since, until = wanted.since, wanted.until
            if since != _ALWAYS.since:
                first = period_at(since, grouping.grain)
                since = first if _begins(since, first) else after_period(first)
            if until != _ALWAYS.until:
                until = period_at(until, grouping.grain)
            if since < until:
                return RollupQuery(grouping, since, until, by_period)
    return None


def _begins(timestamp: str, period: str) -> bool:
    """Return whether a timestamp is the first moment of a period."""
    return timestamp == period + _MIDNIGHT[len(period) :]
