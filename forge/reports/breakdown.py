"""Adds up what was spent, by any fields. Voids are subtracted; resets are not."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, tzinfo
from functools import cached_property, lru_cache
from operator import add
from os.path import commonprefix
from typing import Any, NamedTuple

from forge.core import clock
from forge.core.amounts import format_usd, usd_number
from forge.core.clock import DAY, after_period, period_at
from forge.core.events import Event, EventFilter
from forge.core.scopes import GROUPINGS, Grouping, Span
from forge.reports.names import ProjectNames, SessionFacts, session_facts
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

    @property
    def paid_usd_nanos(self) -> int:
        """The dollars that no subscription covered."""
        return self.usd_nanos - self.plan_usd_nanos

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
    *("change", "hour", "day", "week", "month", "model", "tool"),
    *("session", "agent", "actor", "project", "host", "billing"),
)
#: The fields that are stretches of time, and the name that each gives to a local time.
PERIODS: dict[str, Callable[[datetime], str]] = {
    "hour": lambda moment: f"{moment.isoformat()[:13]}:00",
    "day": lambda moment: moment.isoformat()[:10],
    "week": lambda moment: "{:04}-W{:02}".format(*moment.isocalendar()),
    "month": lambda moment: moment.isoformat()[:7],
}
_NOTHING = (0,) * len(AMOUNTS)
_MIDNIGHT = "0000-00-00T00:00:00.000000Z"
_ALWAYS = EventFilter()

#: The fields by which one table is broken down.
Fields = tuple[str, ...]
#: A value for each of those fields. It is None where it was not reported.
Names = tuple[str | None, ...]
Row = tuple[Names, Amounts]


class Breakdown:
    """The selected spend, added up for one or more tables."""

    def __init__(
        self,
        store: Store,
        tables: Sequence[Fields],
        zone: tzinfo,
        wanted: EventFilter,
        project: str | None = None,
    ) -> None:
        self.tables, self.zone, self.wanted = tables, zone, wanted._replace(kinds=KINDS)
        self._store, self._projects = store, ProjectNames(store)
        project = project and self._projects.chosen(project)
        given = {"project": project, "change": wanted.change, "session": wanted.session}
        #: The value that the selected spend has for some fields.
        self.chosen = {field: value for field, value in given.items() if value is not None}
        self._totals: dict[Fields, dict[Names, Sequence[int]]] = {each: {} for each in tables}
        self._project_of_session: dict[str, str | None] = {}
        self._gather()

    @property
    def has_adoptions(self) -> bool:
        """Whether some totals come from a ledger file, and so have no records behind them."""
        return self._sum()[-1] > 0

    @cached_property
    def sessions(self) -> dict[str, SessionFacts]:
        """The facts about each session that has a row."""
        found = session_facts(self._store, self._project_of_session)
        if change := self.wanted.change:
            return {session: facts._replace(change=change) for session, facts in found.items()}
        return found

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

    def _gather(self) -> None:
        """Take whole periods from the stored totals, and the rest from the events."""
        wanted, by_grouping = self.wanted, defaultdict(list)
        for fields in self.tables:
            choices = _groupings_for({*fields, *self.chosen})
            if not self.tables[1:]:  # Shorter periods may spare a search of the events.
                choices.sort(key=lambda each: bool(_cut_parts(wanted, each.grain)))
            by_grouping[next(iter(choices), None)].append(fields)
        fitting = {grouping: tables for grouping, tables in by_grouping.items() if grouping}
        # All tables share the longest periods, so that the events are searched only once.
        grain = max((each.grain for each in fitting), default=DAY)
        since, until = _whole_periods(wanted, grain)
        if None in by_grouping or since >= until:
            self._add_events(wanted)
            return
        for grouping, tables in fitting.items():
            span = Span(grouping, since, until, self.chosen.get(grouping.owner or ""))
            by_period = any(field in PERIODS for fields in tables for field in fields)
            for each in self._store.sums(span, by_period=by_period, in_timeline=True):
                self._add(tables, each.labels, each.period, each.amounts)
        for start, end in _cut_parts(wanted, grain):
            self._add_events(wanted._replace(since=start, until=end))

    def _add_events(self, wanted: EventFilter) -> None:
        # A text that every selected line has lets the store pass over the others without parsing.
        plain = (
            x for x in (wanted.session, wanted.change) if x and re.fullmatch(r"[-\w]+", x, re.A)
        )
        time = commonprefix([wanted.since, wanted.until])  # noqa: RUF071
        shared = max([time, *plain], key=len)
        for event in self._store.events(wanted, shared):
            spent_at = event.get("spent_at") or event["timestamp"]
            self._add(self.tables, event, spent_at, amounts_of(event))

    def _add(
        self, tables: Sequence[Fields], labels: Event, spent_at: str, amounts: Sequence[int]
    ) -> None:
        labels["project"] = self._projects.of(labels)
        if not self.chosen.items() <= labels.items():
            return
        if spent_at:
            labels.update(_periods_at(spent_at[:16], self.zone))
        for fields in tables:
            totals, names = self._totals[fields], tuple(map(labels.get, fields))
            before = totals.get(names)
            totals[names] = [*map(add, before, amounts)] if before else amounts
            if "session" in fields and labels.get("session"):
                self._project_of_session[labels["session"]] = labels["project"]


def _sort(rows: list[Row], column: int, *, by_cost: bool) -> None:
    """Sort by one column. Rows that agree up to it stay together, and rank by their joint cost."""
    rank: dict[Names, tuple[int, int, int]] = defaultdict(lambda: (0, 0, 0))
    for names, spent in rows if by_cost else ():
        usd, tokens, calls = rank[group := names[: column + 1]]
        rank[group] = usd - spent.usd_nanos, tokens - spent.tokens, calls - spent.tool_calls
    rows.sort(key=lambda row: (rank[row[0][: column + 1]], row[0][column] or ""))


@lru_cache(maxsize=1024)
def _periods_at(minute: str, zone: tzinfo) -> dict[str, str]:
    return _periods_in(clock.local(minute + "Z", zone, "hours"))


@lru_cache(maxsize=1024)
def _periods_in(hour: str) -> dict[str, str]:
    return {field: name(datetime.fromisoformat(hour)) for field, name in PERIODS.items()}


def _groupings_for(fields: set[str]) -> list[Grouping]:
    """Return the groupings that tell all of some fields apart, smallest first."""
    labels = fields - PERIODS.keys()
    able = (each for each in GROUPINGS if labels <= {*each.fields} and not each.only_recent)
    # Local hours and days are made of whole quarter-hours in every zone, but not of UTC days.
    return [each for each in able if labels == fields or each.grain < DAY]


def _whole_periods(wanted: EventFilter, grain: int) -> tuple[str, str]:
    """Return the bounds of the stored periods that lie wholly within the selected time."""
    since, until = wanted.since, wanted.until
    if since != _ALWAYS.since:
        first = period_at(since, grain)
        since = first if _begins(since, first) else after_period(first, grain)
    return since, until if until == _ALWAYS.until else period_at(until, grain)


def _cut_parts(wanted: EventFilter, grain: int) -> list[tuple[str, str]]:
    """Return the selected time before and after those whole periods."""
    since, until = _whole_periods(wanted, grain)
    parts = (wanted.since, since), (until, wanted.until)
    return [(start, end) for start, end in parts if start < end and not _begins(end, start)]


def _begins(timestamp: str, period: str) -> bool:
    """Return whether a timestamp is the first moment of a period."""
    return timestamp == period + _MIDNIGHT[len(period) :]
