"""Reads the time, and writes it down in one fixed way."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

_UTC_MILLISECONDS = re.compile(r"\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d\.\d{3}Z")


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
        if _UTC_MILLISECONDS.fullmatch(text):  # Most hosts write this, and `stamp` is slow.
            return f"{text[:-1]}000Z"
        return stamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        return None
