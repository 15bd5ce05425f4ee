"""Reads `--since` and `--until`."""

from datetime import date, datetime, timedelta, tzinfo

from forge.core import clock
from forge.core.clock import day_of, window_length
from forge.core.errors import InputError
from forge.core.events import EventFilter
from forge.core.text import shown


def between(since: str | None, until: str | None, zone: tzinfo, now: datetime) -> EventFilter:
    """Return the filter for two times. A date means that whole day, so `until` includes it."""
    wanted = EventFilter()
    if since is not None:
        wanted = wanted._replace(since=_bounds(since, "--since", zone, now)[0])
    if until is not None:
        wanted = wanted._replace(until=_bounds(until, "--until", zone, now)[1])
    if wanted.since >= wanted.until:
        raise InputError("--since must be earlier than --until: swap them")
    return wanted


def _bounds(typed: str, name: str, zone: tzinfo, now: datetime) -> tuple[str, str]:
    text = typed.strip().lower()
    try:
        ago = window_length(text)
        if ago is not None:
            moment = now - ago
        elif text in ("today", "yesterday"):
            day = now.astimezone(zone).date() - timedelta(days=text == "yesterday")
            return _whole_day(day, zone)
        elif len(text) <= len("2026-01-31"):
            return _whole_day(date.fromisoformat(text), zone)
        else:
            moment = datetime.fromisoformat(text.upper())
        return (clock.stamp(moment if moment.tzinfo else moment.replace(tzinfo=zone)),) * 2
    except OverflowError:  # People write 9999-12-31 for "never".
        return ("~", "~") if text.startswith("9999") else ("", "")
    except ValueError:
        raise InputError(
            f"{name} takes a date (2026-12-25), a time (2026-12-25T14:30, with or without a "
            f"zone), today, yesterday or an age (30m, 12h, 7d, 2w), not {shown(typed)}"
        ) from None


def _whole_day(day: date, zone: tzinfo) -> tuple[str, str]:
    period = day_of(day, zone)
    return period.start, period.end
