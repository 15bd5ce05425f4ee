"""The tables of groupings and scopes.

A grouping says how a store adds spend up. A scope says whose spend a ceiling limits, and over
what time, and it names the grouping that has its total.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from fnmatch import fnmatchcase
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
    week_at,
    window_at,
)
from forge.core.spend import COUNT, MEASURES, PERCENT, Measure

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


#: In the personal budget, the root tells apart two projects whose folders have one name.
_PLACE = ("project", "root")
# In every time zone a day is made of whole quarter-hours, so a change of zone needs no rebuild.
BY_USE = Grouping("use", DAY, None, (*_PLACE, "host", "actor", "model", "billing", "tool"))
BY_SESSION = Grouping("session", DAY, "session", (*_PLACE, "host", "actor", "billing", "starts"))
BY_CHANGE = Grouping("change", DAY, "change", _PLACE)
BY_AGENT = Grouping("agent", DAY, "agent", _PLACE)
BY_DAY = Grouping("day", DAY, None, ("model",))
BY_QUARTER = Grouping("quarter", QUARTER, None, ("model",))
BY_ACTOR = Grouping("actor", QUARTER, "actor")
BY_MODEL = Grouping("model", QUARTER, None, (*_PLACE, "host", "actor", "model", "billing"))
BY_MINUTE = Grouping("minute", 1)
BY_RECENT_WORK = Grouping(
    "recent work", 5, None, ("change", "session", "agent", "actor", "model"), only_recent=True
)

#: A report takes the first that fits, so the smaller come first. Each costs a row in every write.
#: After changing them, raise the index's version and add a migration for PostgreSQL.
GROUPINGS = (
    BY_DAY,
    BY_USE,
    BY_SESSION,
    BY_CHANGE,
    BY_AGENT,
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
    #: The length of a rolling window or of a plan's, such as "1h".
    window: str = ""
    #: The table whose patterns hold its own, as "actors" does in `[actors."*".daily]`.
    parent: str = ""
    #: It counts only the spend that has this event field, and stops only those who would add some.
    only: str = ""
    #: The models that it is for.
    pattern: str = ""
    measures: tuple[Measure, ...] = MEASURES
    #: Whether it bounds a piece of work, whoever pays. Its dollars then include a plan's usage.
    bounds_work: bool = False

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
        return (self.owner_field is None or self.owner_field in subject) and self.covers(subject)

    def covers(self, fields: Mapping[str, object]) -> bool:
        """Return whether spend with some event fields is of the kind that this scope counts."""
        if not self.only:
            return True
        value = fields.get(self.only)
        return bool(value) and (not self.pattern or _is_model(str(value), self.pattern))

    def bucket(self, subject: Subject, now: datetime, zone: tzinfo) -> "Bucket":
        """Return the part of all spend that this scope limits for a subject at this moment."""
        owner = subject[self.owner_field] if self.owner_field else self.pattern
        return Bucket(self, owner, self.period_at(now, zone) if self.period_at else None)


class Bucket(NamedTuple):
    """The spend that is added up for one ceiling, such as one session's, or all of today's."""

    scope: Scope
    #: The change, session, subagent, actor, models or plan. It is empty where all spend counts.
    owner: str
    period: Period | None
    #: For a change, how often it has been reset.
    resets: int = 0
    #: For a plan's window, how much of it is used. The provider says that, and no store.
    percent: int = 0

    @property
    def name(self) -> str:
        """What tells this bucket from the next one of its scope, such as today's date."""
        if self.scope is CHANGE:
            return str(self.resets)
        return " ".join(filter(None, (self.period and self.period.name, self.owner)))

    def spans(self) -> tuple[Span, ...]:
        """Return the totals that add up to this bucket's. A change has its ledger instead."""
        scope, period = self.scope, self.period
        if scope is CHANGE or scope.name == PLAN.name:
            return ()
        if period is None:
            return (Span(scope.grouping, owner=self.owner),)
        # A window runs on to the end of its quarter of an hour, since clocks differ a little.
        return _covering(scope.grouping, self.owner, period.start, round_up(period.end, QUARTER))

    def back_at(self, timestamp: str) -> tuple["Bucket", tuple[Span, ...]]:
        """Return the bucket as it was at an earlier moment, and the totals that have left it."""
        if not (self.period and self.scope.window):
            return self, ()
        then = window_at(self.scope.window, datetime.fromisoformat(timestamp), UTC)
        return self._replace(period=then), _covering(BY_MINUTE, "", then.start, self.period.start)

    def includes(self, spender: Mapping[str, object], spent_at: str) -> bool:
        """Return whether spend belongs here, given the event fields that say who spent it."""
        owner_field, period = self.scope.owner_field, self.period
        if owner_field and spender.get(owner_field) != self.owner:
            return False
        if not self.scope.covers(spender):
            return False
        return period is None or period.start <= spent_at < period.end

    def until(self) -> str:
        """Return when this bucket stops limiting anyone, in words for a person."""
        return self.period.until if self.period else self.scope.until


CHANGE = Scope("change", "budget", "change", BY_CHANGE, bounds_work=True)
SESSION = Scope("session", "session", "session", BY_SESSION, until="the session ends")
SUBAGENT = Scope("subagent", "subagent", "subagent", BY_AGENT, until="it ends", bounds_work=True)
#: How many subagents one session starts.
FAN_OUT = SESSION._replace(name="subagents", table="subagent", only="starts", measures=(COUNT,))
#: Any window of a subscription. `plan_window` gives the scope of one.
PLAN = Scope("plan", "plan", "plan", BY_DAY, only="plan", measures=(PERCENT,))
DAILY = Scope("daily", "daily", "day", BY_QUARTER, day_at)
PERIOD_SCOPES = (
    DAILY,
    Scope("weekly", "weekly", "week", BY_QUARTER, week_at),
    Scope("monthly", "monthly", "month", BY_QUARTER, month_at),
)

#: These have their ceilings in a table at the top of forge.toml. A reset does not refund them.
SHARED_SCOPES = (SESSION, *PERIOD_SCOPES, SUBAGENT, FAN_OUT)
#: Each of these has a table under `[actors."pattern"]`.
ACTOR_SCOPES = tuple(
    each._replace(name=f"actor_{each.name}", grouping=BY_ACTOR, parent="actors")
    for each in PERIOD_SCOPES
)


@lru_cache(maxsize=256)
def model_scopes(pattern: str) -> tuple[Scope, ...]:
    """Return the scopes that have a table under `[models."pattern"]`."""
    return tuple(
        each._replace(name=f"model_{each.name}", parent="models", only="model", pattern=pattern)
        for each in PERIOD_SCOPES
    )


def plan_window(window: str) -> Scope:
    """Return the scope of one of a subscription's windows, such as "7d"."""
    return PLAN._replace(window=window)


@lru_cache(maxsize=64)
def rolling(window: str) -> Scope:
    """Return the scope of all spend within a window that ends now, such as the last "5h"."""
    return Scope("rolling", "rolling", "last", BY_MINUTE, partial(window_at, window), window=window)


@lru_cache(maxsize=1024)
def _is_model(model: str, pattern: str) -> bool:
    """Match a model's id, also behind its provider's name and before a mark such as "[1m]"."""
    name = model.lower().partition("[")[0]
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"*[./]{pattern}")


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
