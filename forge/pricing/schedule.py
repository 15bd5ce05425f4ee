"""Holds a model's rates for all dates and times of day, so that one look-up lasts for good."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from forge.core.responses import Variant
from forge.pricing.rates import Rates, Tariff

FIRST_DAY = "0001-01-01"
MIDNIGHT = "00:00:00"
_SHORTEST_STAMP = len(f"{FIRST_DAY}T{MIDNIGHT}Z")


class Service(NamedTuple):
    """Names what was bought: a model, and all else that selects its rates."""

    model: str
    variant: Variant | None = None
    geo: str | None = None
    provider: str | None = None


class RatePeriod(NamedTuple):
    """Gives the tariff that applies from a date onwards, from a time of each day. Both are UTC."""

    day: str
    time: str
    tariff: Tariff


class Schedule(NamedTuple):
    """Lists the periods of a service, newest first. Each date has one that starts at midnight."""

    periods: tuple[RatePeriod, ...]

    def at(self, moment: str) -> Tariff:
        """Return the tariff in force at a moment that is written in ISO 8601."""
        if len(self.periods) > 1:
            day, time = _day_and_time(moment)
            for period in self.periods:
                if period.day <= day and period.time <= time:
                    return period.tariff
        return self.periods[-1].tariff

    def during_day(self, moment: str) -> list[Tariff]:
        """Return every tariff that is in force at some time of the moment's UTC day."""
        day = _day_and_time(moment)[0]
        return [self.at(f"{day}T{time}Z") for time in {period.time for period in self.periods}]


def constant_schedule(tariff: Tariff) -> Schedule:
    """Return the schedule of a tariff that never changes."""
    return Schedule((RatePeriod(FIRST_DAY, MIDNIGHT, tariff),))


def sampled_schedule(
    days: Iterable[str], times: Iterable[str], tariff_at: Callable[[str], Tariff]
) -> Schedule:
    """Return the schedule of a price that can change only on these dates and at these times."""
    starts = sorted({MIDNIGHT, *times})
    periods: list[RatePeriod] = []
    day_before: list[Tariff] = []
    for day in sorted({FIRST_DAY, *days}):
        tariffs = [tariff_at(f"{day}T{time}Z") for time in starts]
        if tariffs != day_before:
            periods += [RatePeriod(day, *each) for each in zip(starts, tariffs, strict=True)]
        day_before = tariffs
    return Schedule(tuple(reversed(periods)))


def schedule_from_json(stored: Any) -> Schedule:
    """Return the schedule that was dumped as JSON, or raise ValueError or TypeError if damaged."""
    periods = []
    for day, time, (tiers, source, estimated) in stored:
        rates = tuple((int(start), Rates(*map(int, each))) for start, each in tiers)
        if not rates or rates[0][0] >= 0:
            raise ValueError("a tariff has no base rates")
        periods.append(RatePeriod(str(day), str(time), Tariff(rates, str(source), bool(estimated))))
    if not periods:
        raise ValueError("a schedule has no periods")
    return Schedule(tuple(periods))


def _day_and_time(moment: str) -> tuple[str, str]:
    if not moment.endswith("Z") or len(moment) < _SHORTEST_STAMP:
        parsed = datetime.fromisoformat(moment)
        moment = (parsed.astimezone(UTC) if parsed.tzinfo else parsed).isoformat()
    return moment[:10], moment[11:19]
