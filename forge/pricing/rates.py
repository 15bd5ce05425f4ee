"""Rates for each kind of token, and the schedule by which they change over time."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from forge.core.amounts import NANOS_PER_USD
from forge.core.responses import MEDIA, Shares, Usage, Variant

_UNITS_PER_RATE = 10**6
#: A thousand searches cost $10 on the web, and $2.50 in files. Every rate is for a million.
_USUAL_FEES = {"web_searches": 10_000 * NANOS_PER_USD, "storage_searches": 2500 * NANOS_PER_USD}


class Rates(NamedTuple):
    """Holds the nano-dollars that a million of each kind cost. The names are genai-prices'."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    input_audio: int
    cache_audio_read: int
    output_audio: int
    input_image: int
    cache_image_read: int
    output_image: int
    input_video: int
    cache_video_read: int
    output_video: int
    web_searches: int
    storage_searches: int
    requests: int

    def scaled(self, numerator: int, denominator: int) -> "Rates":
        """Return these rates times a fraction. Fees stay, since no tier or region changes them."""
        scaled = {kind: -(-getattr(self, kind) * numerator // denominator) for kind in TOKEN_KINDS}
        return self._replace(**scaled)

    def changed_like(self, before: "Rates", after: "Rates") -> "Rates":
        """Return these rates, with each token kind changed in the proportion `after` / `before`."""
        changed = {
            kind: -(-getattr(self, kind) * getattr(after, kind) // getattr(before, kind))
            for kind in TOKEN_KINDS
            if getattr(before, kind)
        }
        return self._replace(**changed)


FEE_KINDS = (*_USUAL_FEES, "requests")
TOKEN_KINDS = tuple(kind for kind in Rates._fields if kind not in FEE_KINDS)


def filled_rates(given: Mapping[str, int]) -> Rates:
    """Return complete rates, where a kind with no rate costs what the kind it belongs to does."""
    rates = dict.fromkeys(("input", "output", *FEE_KINDS), 0)
    rates |= {**_USUAL_FEES, **given} if any(given.values()) else {}
    rates.setdefault("cache_read", rates["input"])
    rates.setdefault("cache_write", rates["input"])
    rates.setdefault("cache_write_1h", rates["cache_write"])
    for medium in MEDIA:
        uncached = rates.setdefault(f"input_{medium}", rates["input"])
        rates.setdefault(f"cache_{medium}_read", given.get("cache_read", uncached))
        rates.setdefault(f"output_{medium}", rates["output"])
    return Rates(**rates)


class Tariff(NamedTuple):
    """Holds one model's rates at one moment, for every size of request."""

    #: Ascending. Each set of rates prices a whole response whose input is above its start.
    tiers: tuple[tuple[int, Rates], ...]
    source: str
    estimated: bool = False

    def cost_nanos(self, usage: Usage, media: Shares = (), file_searches: int = 0) -> int:
        """Return the cost of one request, rounded up to a whole nano-dollar."""
        fresh, output, cache_read, cache_write, cache_write_1h, searches = usage
        rates = self.tiers[0][1]
        for start, higher in self.tiers[1:]:
            if fresh + cache_read + cache_write > start:
                rates = higher
        cost = (
            fresh * rates.input
            + output * rates.output
            + cache_read * rates.cache_read
            + (cache_write - cache_write_1h) * rates.cache_write
            + cache_write_1h * rates.cache_write_1h
            + searches * rates.web_searches
            + file_searches * rates.storage_searches
            + rates.requests
        )
        if media:
            cost += _media_surcharge(rates, usage, dict(media))
        return -(-cost // _UNITS_PER_RATE)

    def highest_cost_nanos(
        self, input_tokens: int, output_tokens: int, input_kinds: list[str], output_kinds: list[str]
    ) -> int:
        """Return the most that a request of up to this size costs, if made of the given kinds."""
        reachable = [rates for start, rates in self.tiers if start < input_tokens]
        cost: int = max(
            input_tokens * max(getattr(rates, kind) for kind in input_kinds)
            + output_tokens * max(getattr(rates, kind) for kind in output_kinds)
            + rates.requests
            for rates in reachable
        )
        return -(-cost // _UNITS_PER_RATE)


def flat_tariff(given: Mapping[str, int], source: str, *, estimated: bool = False) -> Tariff:
    """Return a tariff whose rates are the same for every size of request."""
    return Tariff(((-1, filled_rates(given)),), source, estimated)


def _media_surcharge(rates: Rates, usage: Usage, shares: Mapping[str, int]) -> int:
    """Return what the media tokens cost beyond the text rates that they were counted at."""
    fresh_left, output_left, cached_left = usage[:3]
    surcharge = 0
    for medium in MEDIA:
        # A medium's input includes its cached part. No share may exceed the kind that it is in.
        whole = shares.get(f"input_{medium}_tokens", 0)
        stated = shares.get(f"cache_{medium}_read_tokens", 0)
        cached = min(cached_left, max(stated, whole - fresh_left))
        fresh = min(fresh_left, max(0, whole - cached))
        output = min(output_left, shares.get(f"output_{medium}_tokens", 0))
        surcharge += fresh * (getattr(rates, f"input_{medium}") - rates.input)
        surcharge += cached * (getattr(rates, f"cache_{medium}_read") - rates.cache_read)
        surcharge += output * (getattr(rates, f"output_{medium}") - rates.output)
        fresh_left -= fresh
        cached_left -= cached
        output_left -= output
    return surcharge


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
