"""The table of scopes. A scope says whose spend a ceiling limits, and over what time."""

from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from functools import lru_cache, partial
from typing import NamedTuple

from forge.core import keys
from forge.core.keys import Span
from forge.core.periods import Period, day_at, month_at, next_quarter, window_at

#: Says whose budget is being judged. It maps event fields, such as "change", to their values.
Subject = Mapping[str, str]


class Scope(NamedTuple):
    """Describes one kind of ceiling."""

    #: The name in JSON, events and messages.
    name: str
    #: The table in forge.toml that sets its ceilings.
    table: str
    #: What people call one of them.
    noun: str
    #: The event field that says whose spend it is. With None, everyone's spend counts together.
    owner_field: str | None
    #: Gives the period that is in force at a moment. With None, the scope has no end in time.
    period_at: Callable[[datetime, tzinfo], Period] | None
    #: Gives the stored sums that make up the total. A change has none, because it has a ledger.
    spans: Callable[["Bucket"], tuple[Span, ...]]
    #: Says when the scope ends, if it has no period.
    until: str = ""
    #: The length of a rolling window, such as "1h".
    window: str = ""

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
        """Return the ranges of stored sums that add up to this bucket's total."""
        return self.scope.spans(self)

    def includes(self, spender: Mapping[str, object], spent_at: str) -> bool:
        """Return whether spend belongs here, given the event fields that say who spent it."""
        owner_field, period = self.scope.owner_field, self.period
        if owner_field and spender.get(owner_field) != self.owner:
            return False
        return period is None or period.start <= spent_at < period.end

    def until(self) -> str:
        """Return when this bucket stops limiting anyone, in words for a person."""
        return self.period.until if self.period else self.scope.until


def _session_spans(bucket: Bucket) -> tuple[Span, ...]:
    name = keys.session_key(bucket.owner)
    return ((name, name),)


def _calendar_spans(bucket: Bucket) -> tuple[Span, ...]:
    return (keys.slots_between(bucket.period.start, bucket.period.end),) if bucket.period else ()


def _actor_spans(bucket: Bucket) -> tuple[Span, ...]:
    period = bucket.period
    return (keys.actor_slots_between(bucket.owner, period.start, period.end),) if period else ()


def _window_spans(bucket: Bucket) -> tuple[Span, ...]:
    """Use minutes up to the first quarter of an hour only, so that a long window stays cheap."""
    if not bucket.period:
        return ()
    first, last = next_quarter(bucket.period.start), next_quarter(bucket.period.end)
    return keys.minutes_between(bucket.period.start, first), keys.slots_between(first, last)


CHANGE = Scope("change", "budget", "change", "change", None, lambda bucket: ())
SESSION = Scope(
    "session", "session", "session", "session", None, _session_spans, until="the session ends"
)
DAILY = Scope("daily", "daily", "day", None, day_at, _calendar_spans)
MONTHLY = Scope("monthly", "monthly", "month", None, month_at, _calendar_spans)

ACTOR_DAILY = Scope("actor_daily", "daily", "day", "actor", day_at, _actor_spans)
ACTOR_MONTHLY = Scope("actor_monthly", "monthly", "month", "actor", month_at, _actor_spans)

#: Each of these has a table of its own in forge.toml. A reset does not refund them.
SHARED_SCOPES = (SESSION, DAILY, MONTHLY)
#: Each of these has a table under `[actors."pattern"]`.
ACTOR_SCOPES = (ACTOR_DAILY, ACTOR_MONTHLY)


@lru_cache(maxsize=64)
def rolling(window: str) -> Scope:
    """Return the scope of all spend within a window that ends now, such as the last "5h"."""
    period_at = partial(window_at, window)
    return Scope("rolling", "rolling", "last", None, period_at, _window_spans, window=window)
