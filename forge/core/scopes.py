"""The tables of groupings and scopes.

A grouping says how a store adds spend up. A scope says whose spend a ceiling limits, and over
what time, and it names the grouping that has its total.
"""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache, partial
from typing import NamedTuple

from forge.core.clock import (
    DAY,
    QUARTER,
    Period,
    day_at,
    month_at,
    period_at,
    round_down,
    round_up,
    window_at,
)

#: Says whose budget is being judged. It maps event fields, such as "change", to their values.
Subject = Mapping[str, str]
#: Spend that is older than this when it is stored is left out of the groupings for recent spend.
RECENT = timedelta(hours=24)


class Grouping(NamedTuple):
    """Says which event fields one set of totals tells apart, and in periods of what length."""

    name: str
    #: The length of its periods in minutes. They follow UTC.
    grain: int
    #: The field by whose value a store can find totals without reading anyone else's.
    owner: str | None = None
    labels: tuple[str, ...] = ()
    only_recent: bool = False

    @property
    def fields(self) -> tuple[str, ...]:
        """All the event fields that it tells apart."""
        return (self.owner, *self.labels) if self.owner else self.labels


# In every time zone a day is made of whole quarter-hours, so a change of zone needs no rebuild.
BY_USE = Grouping("use", DAY, None, ("project", "host", "actor", "model", "tool"))
BY_SESSION = Grouping("session", DAY, "session", ("project", "host", "actor"))
BY_CHANGE = Grouping("change", DAY, "change", ("project",))
BY_DAY = Grouping("day", DAY)
BY_QUARTER = Grouping("quarter", QUARTER)
BY_ACTOR = Grouping("actor", QUARTER, "actor")
BY_MODEL = Grouping("model", QUARTER, None, ("project", "host", "actor", "model"))
BY_MINUTE = Grouping("minute", 1)
BY_RECENT_WORK = Grouping("recent work", 5, None, ("change", "session"), only_recent=True)

#: A report takes the first that fits, so the smaller come first. Each costs a row in every write.
#: After changing them, raise the index's version and add a migration for PostgreSQL.
GROUPINGS = (
    BY_DAY,
    BY_USE,
    BY_SESSION,
    BY_CHANGE,
    BY_QUARTER,
    BY_ACTOR,
    BY_MODEL,
    BY_MINUTE,
    BY_RECENT_WORK,
)
#: These groupings have the same totals in longer periods, so that a month is only a few rows.
_COARSER = {BY_MINUTE: BY_QUARTER, BY_QUARTER: BY_DAY}


class Span(NamedTuple):
    """Selects some of one grouping's totals."""

    grouping: Grouping
    #: These are compared with the names of periods as text. `until` itself is left out.
    since: str = ""
    until: str = "~"
    #: With None, everyone's totals are selected.
    owner: str | None = None


class Scope(NamedTuple):
    """Describes one kind of ceiling."""

    #: The name in JSON, events and messages.
    name: str
    #: The table in forge.toml that sets its ceilings.
    table: str
    #: What people call one of them.
    noun: str
    grouping: Grouping
    #: Gives the period that is in force at a moment. With None, the scope has no end in time.
    period_at: Callable[[datetime, tzinfo], Period] | None = None
    #: Says when the scope ends, if it has no period.
    until: str = ""
    #: The length of a rolling window, such as "1h".
    window: str = ""

    @property
    def owner_field(self) -> str | None:
        """The event field that says whose spend it is. With None, everyone's counts together."""
        return self.grouping.owner

    @property
    def label(self) -> str:
        """The name together with any window, such as "rolling 1h"."""
        return f"{self.name} {self.window}".strip()

    def applies_to(self, subject: Subject) -> bool:
        """Return whether there is anyone to judge. Spend with no session has no session total."""
        return self.owner_field is None or self.owner_field in subject

    def bucket(self, subject: Subject, now: datetime, zone: tzinfo) -> "Bucket":
        """Return the part of all spend that this scope limits for a subject at this moment."""
        owner = subject[self.owner_field] if self.owner_field else ""
        return Bucket(self, owner, self.period_at(now, zone) if self.period_at else None)


class Bucket(NamedTuple):
    """The spend that is added up for one ceiling, such as one session's, or all of today's."""

    scope: Scope
    #: The change, the session or the actor. It is empty where everyone's spend counts.
    owner: str
    period: Period | None
    #: For a change, how often it has been reset.
    resets: int = 0

    @property
    def name(self) -> str:
        """What tells this bucket from the next one of its scope, such as today's date."""
        if self.scope is CHANGE:
            return str(self.resets)
        return " ".join(filter(None, (self.period and self.period.name, self.owner)))

    def spans(self) -> tuple[Span, ...]:
        """Return the totals that add up to this bucket's. A change has its ledger instead."""
        scope, period = self.scope, self.period
        if period is None:
            return () if scope is CHANGE else (Span(scope.grouping, owner=self.owner),)
        # A window runs on to the end of its quarter of an hour, since clocks differ a little.
        return _covering(scope.grouping, self.owner, period.start, round_up(period.end, QUARTER))

    def includes(self, spender: Mapping[str, object], spent_at: str) -> bool:
        """Return whether spend belongs here, given the event fields that say who spent it."""
        owner_field, period = self.scope.owner_field, self.period
        if owner_field and spender.get(owner_field) != self.owner:
            return False
        return period is None or period.start <= spent_at < period.end

    def until(self) -> str:
        """Return when this bucket stops limiting anyone, in words for a person."""
        return self.period.until if self.period else self.scope.until


CHANGE = Scope("change", "budget", "change", BY_CHANGE)
SESSION = Scope("session", "session", "session", BY_SESSION, until="the session ends")
DAILY = Scope("daily", "daily", "day", BY_QUARTER, day_at)

#: Each of these has a table of its own in forge.toml. A reset does not refund them.
SHARED_SCOPES = (
    SESSION,
    DAILY,
    Scope("monthly", "monthly", "month", BY_QUARTER, month_at),
)
#: Each of these has a table under `[actors."pattern"]`.
ACTOR_SCOPES = (
    Scope("actor_daily", "daily", "day", BY_ACTOR, day_at),
    Scope("actor_monthly", "monthly", "month", BY_ACTOR, month_at),
)


@lru_cache(maxsize=64)
def rolling(window: str) -> Scope:
    """Return the scope of all spend within a window that ends now, such as the last "5h"."""
    return Scope("rolling", "rolling", "last", BY_MINUTE, partial(window_at, window), window=window)


@lru_cache(maxsize=64)
def _covering(grouping: Grouping, owner: str, start: str, end: str) -> tuple[Span, ...]:
    """Return the fewest totals that cover the time between two timestamps, oldest first."""

    def own(since: str, until: str) -> tuple[Span, ...]:
        bounds = period_at(since, grouping.grain), period_at(until, grouping.grain)
        return (Span(grouping, *bounds, owner),) if since < until else ()

    if coarser := _COARSER.get(grouping):
        first, last = round_up(start, coarser.grain), round_down(end, coarser.grain)
        if first < last:
            return *own(start, first), *_covering(coarser, owner, first, last), *own(last, end)
    return own(start, end)
