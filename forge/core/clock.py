"""Tells the time, and the days, months and rolling windows that it falls in."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

_UTC_FRACTION = re.compile(r"\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d\.(?:\d{3}){1,2}Z")


def now() -> datetime:
    """Return the present time in UTC."""
    return datetime.now(UTC)


def stamp(moment: datetime) -> str:
    """Return a moment in UTC and ISO 8601. The width is fixed, so timestamps sort as text."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def local(stamp: str, zone: tzinfo, precision: str = "minutes") -> str:
    """Return a timestamp as a person in `zone` would read it on their clock."""
    moment = datetime.fromisoformat(stamp)
    with suppress(OverflowError):  # That happens on the first and last day that a date can name.
        moment = moment.astimezone(zone)
    return moment.replace(tzinfo=None).isoformat(" ", precision)


def restamp(text: object) -> str | None:
    """Return another program's ISO 8601 time as a timestamp, or None if it is not one."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text)
        if _UTC_FRACTION.fullmatch(text):  # Most hosts write this, and `stamp` is slow.
            return f"{text[:-1]:0<26}Z"
        return stamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        return None


#: Two lengths of a stored period, in minutes.
QUARTER, DAY = 15, 24 * 60
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Period(NamedTuple):
    """A stretch of time over which spend is added up."""

    name: str
    #: These two are timestamps, and `end` is the first moment after the period.
    start: str
    end: str
    #: The end as people read it, on the local clock.
    until: str


def day_at(moment: datetime, zone: tzinfo) -> Period:
    """Return the local day in which a moment falls."""
    return day_of(moment.astimezone(zone).date(), zone)


def day_of(day: date, zone: tzinfo) -> Period:
    """Return the period that a date covers in a time zone."""
    return _between(day.isoformat(), day, day + timedelta(days=1), zone)


def week_at(moment: datetime, zone: tzinfo) -> Period:
    """Return the local week, from Monday, in which a moment falls."""
    day = moment.astimezone(zone).date()
    monday = day - timedelta(days=day.weekday())
    return _between(f"{monday:%G-W%V}", monday, monday + timedelta(days=7), zone)


def month_at(moment: datetime, zone: tzinfo) -> Period:
    """Return the local month in which a moment falls."""
    first = moment.astimezone(zone).date().replace(day=1)
    following = (first + timedelta(days=32)).replace(day=1)
    return _between(first.isoformat()[:7], first, following, zone)


@lru_cache(maxsize=16)
def _between(name: str, first: date, following: date, zone: tzinfo) -> Period:
    # Each bound is its own local midnight, so a day may last 23 or 25 hours.
    start, end = (stamp(datetime.combine(bound, time(), zone)) for bound in (first, following))
    return Period(name, start, end, f"{following} 00:00 {zone}")


def window_length(window: str) -> timedelta | None:
    """Return the length of a window such as "15m", "5h", "7d" or "1w", or None for other text."""
    found = re.fullmatch(r"([0-9]{1,5}) ?([mhdw])", window)
    return timedelta(**{_UNITS[found[2]]: int(found[1])}) if found else None


def window_name(length: timedelta) -> str:
    """Return the usual name of a length of time, such as "5h" for 300 minutes."""
    minutes = length // timedelta(minutes=1)
    unit, size = next(each for each in (("d", DAY), ("h", 60), ("m", 1)) if minutes % each[1] == 0)
    return f"{minutes // size}{unit}"


def window_at(window: str, moment: datetime, zone: tzinfo) -> Period:
    """Return the whole minutes that a rolling window covers at a moment."""
    minute = moment.replace(second=0, microsecond=0)
    start, end = minute - (window_length(window) or timedelta()), minute + timedelta(minutes=1)
    return Period(window, stamp(start), stamp(end), "older spend leaves the window")


def round_up(timestamp: str, grain: int) -> str:
    """Return the first start of a stored period that is at or after a whole minute."""
    moment = datetime.fromisoformat(timestamp)
    return stamp(moment + timedelta(minutes=-(moment.hour * 60 + moment.minute) % grain))


def round_down(timestamp: str, grain: int) -> str:
    """Return the start of the stored period in which a whole minute falls."""
    moment = datetime.fromisoformat(timestamp)
    return stamp(moment - timedelta(minutes=(moment.hour * 60 + moment.minute) % grain))


def minute_of(timestamp: str) -> str:
    """Return the minute in which a timestamp falls, such as "2026-01-31T23:45"."""
    return timestamp[:16]


def period_at(timestamp: str, grain: int) -> str:
    """Return the stored period in which a timestamp falls: a date, or else its first minute."""
    if grain == DAY:
        return timestamp[:10]
    return f"{timestamp[:14]}{int(timestamp[14:16]) // grain * grain:02}"


def after_period(period: str, grain: int) -> str:
    """Return a text that sorts above a stored period's timestamps, and below all later ones."""
    return f"{period}~" if grain == DAY else f"{period[:14]}{int(period[14:]) + grain:02}"
