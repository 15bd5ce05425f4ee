"""Days and months in a time zone."""

from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from forge.core.clock import stamp

PERIOD_SCOPES = ("daily", "monthly")


class Period(NamedTuple):
    name: str
    #: Stamps; `end` is the first moment outside.
    start: str
    end: str
    #: The end on the local clock, for people.
    until: str


def period_at(scope: str, moment: datetime, zone: tzinfo) -> Period:
    return period_of(scope, moment.astimezone(zone).date(), zone)


@lru_cache(maxsize=16)
def period_of(scope: str, day: date, zone: tzinfo) -> Period:
    if scope == "daily":
        name, first, following = day.isoformat(), day, day + timedelta(days=1)
    else:
        first = day.replace(day=1)
        name, following = day.isoformat()[:7], (first + timedelta(days=32)).replace(day=1)
    # Each bound is its own local midnight, so a day may last 23 or 25 hours.
    start, end = (stamp(datetime.combine(bound, time(), zone)) for bound in (first, following))
    return Period(name, start, end, f"{following} 00:00 {zone}")
