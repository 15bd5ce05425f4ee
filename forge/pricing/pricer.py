"""Decides what a response cost: by `[prices]`, else the provider's figure, else the list price."""

import re
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from forge.core.responses import (
    MEDIA,
    REPORTED_SOURCE,
    Price,
    Response,
    Shares,
    Usage,
    Variant,
    total_usage,
)
from forge.pricing.cache import RateCache
from forge.pricing.rates import (
    Schedule,
    Service,
    Tariff,
    constant_schedule,
    flat_tariff,
    sampled_schedule,
)

OWN_SOURCE = "forge.toml"
UNBILLED_SOURCE = "not billed"

_DATE_ENDING = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d)$")


class Pass(NamedTuple):
    """Describes one run of one model within a response, such as an advisor's."""

    model: str
    usage: Usage
    media: Shares = ()
    #: What it is known to have cost. It is 0 for a pass that is not billed.
    usd_nanos: int | None = None
    variant: Variant | None = None
    file_searches: int = 0


class Pricer:
    """Prices responses. It is cheap to build, and is meant for one thread at a time."""

    def __init__(
        self,
        own_prices: Mapping[str, Mapping[str, int]],
        cache_path: Path,
        *,
        wait_seconds: float = 10.0,
        read_only: bool = False,
    ) -> None:
        """Price by `own_prices`, which is `[prices]`, and keep list prices at `cache_path`.

        While another process looks up prices, this one waits for up to `wait_seconds` and then
        looks them up itself. Processes can only take turns once the cache's folder exists.
        A `read_only` pricer creates and changes no file.
        """
        self._own_prices = {model.lower(): rates for model, rates in own_prices.items()}
        self._cache = RateCache(cache_path, wait_seconds, read_only=read_only)
        self._schedules: dict[tuple[object, ...], Schedule] = {}

    def price(self, response: Response, spent_at: str) -> Price:
        """Return what a response cost at the moment when it was spent."""
        if response.passes:
            return _total([price for _, price in self._priced_passes(response, spent_at)])
        reported = None if self.own_price_for(response.model) else response.reported_usd_nanos
        if reported is not None and response.reported_as == "bill":
            return Price(reported, REPORTED_SOURCE)
        schedule = self._schedule(response.model, response.variant, response.geo, response.provider)
        tariff = schedule.at(spent_at)
        cost = tariff.cost_nanos(response.usage, response.media, response.file_searches)
        is_fair_guess = response.reported_as == "guess" and (reported or 0) >= cost
        if reported and (tariff.estimated or is_fair_guess):
            return Price(reported, REPORTED_SOURCE)
        return Price(cost, tariff.source, tariff.estimated)

    def price_by_model(self, response: Response, spent_at: str) -> list[tuple[str, Usage, Price]]:
        """Return the usage and price of each model in a response, its own model first.

        The items add up exactly to `response.usage` and to `price()`.
        """
        if not response.passes:
            return [(response.model, response.usage, self.price(response, spent_at))]
        usages: dict[str, list[Usage]] = {}
        prices: dict[str, list[Price]] = {}
        for each, price in self._priced_passes(response, spent_at):
            usages.setdefault(each.model, []).append(each.usage)
            prices.setdefault(each.model, []).append(price)
        return [(model, total_usage(usages[model]), _total(prices[model])) for model in usages]

    def worst_case(
        self,
        model: str,
        input_tokens: int,
        output_tokens: int,
        spent_at: str,
        variant: Variant | None = None,
        *,
        can_write_cache: bool = True,
        long_cache: bool = True,
        media: bool = False,
        geo: str | None = None,
        provider: str | None = None,
    ) -> int:
        """Return the most nano-dollars that a request of at most this size can cost.

        The bound is tighter for a request that cannot write to the cache, or cannot ask for the
        long cache lifetime. `media` allows for audio, image and video rates. Fees for
        searches are left out. A request takes time, so the day's dearest hour is assumed.
        """
        input_kinds, output_kinds = ["input", "cache_read"], ["output"]
        if can_write_cache:
            input_kinds += ["cache_write", "cache_write_1h"] if long_cache else ["cache_write"]
        for medium in MEDIA if media else ():
            input_kinds += [f"input_{medium}", f"cache_{medium}_read"]
            output_kinds.append(f"output_{medium}")
        return max(
            tariff.highest_cost_nanos(input_tokens, output_tokens, input_kinds, output_kinds)
            for tariff in self._schedule(model, variant, geo, provider).during_day(spent_at)
        )

    def prepare(self, response: Response, spent_at: str) -> None:
        """Do the slow part of pricing now, so that it is not done while the store is locked."""
        if response.passes:
            self.price(response, spent_at)
        elif response.reported_usd_nanos is None or response.reported_as != "bill":
            self._schedule(response.model, response.variant, response.geo, response.provider)

    def own_price_for(self, model: str) -> Mapping[str, int] | None:
        """Return the model's `[prices]` table. `x-20260101` and `x[1m]` also take that of `x`."""
        if not self._own_prices:
            return None
        name = model.lower()
        plain = name.partition("[")[0]
        names = name, plain, _DATE_ENDING.sub("", plain)
        return next((self._own_prices[each] for each in names if each in self._own_prices), None)

    def save(self) -> None:
        """Write any prices to the cache that could not be written when they were looked up."""
        self._cache.save()

    def _priced_passes(self, response: Response, spent_at: str) -> list[tuple[Pass, Price]]:
        passes = _passes_of(response)
        # One turn at the lock for all models, so that no other process has to import as well.
        self._cache.load(
            Service(each.model, each.variant, response.geo, response.provider)
            for each in passes
            if each.usd_nanos is None and not self.own_price_for(each.model)
        )
        prices = [self._price_of_pass(each, response, spent_at) for each in passes]
        if response.reported_usd_nanos is not None:
            shares = _split_cost(response.reported_usd_nanos, [each.usd_nanos for each in prices])
            prices = [
                price if self.own_price_for(each.model) else Price(share, REPORTED_SOURCE)
                for each, price, share in zip(passes, prices, shares, strict=True)
            ]
        return list(zip(passes, prices, strict=True))

    def _price_of_pass(self, one: Pass, response: Response, spent_at: str) -> Price:
        if one.usd_nanos == 0:
            return Price(0, UNBILLED_SOURCE)
        alone = response._replace(
            model=one.model,
            usage=one.usage,
            variant=one.variant,
            passes=(),
            media=one.media,
            reported_usd_nanos=one.usd_nanos,
            file_searches=one.file_searches,
        )
        return self.price(alone, spent_at)

    def _schedule(
        self, model: str, variant: Variant | None, geo: str | None, provider: str | None
    ) -> Schedule:
        key = (model, variant, geo, provider)  # a plain tuple is quicker to build than a Service
        schedule = self._schedules.get(key)
        if schedule is None:
            own = self.own_price_for(model)
            service = Service(*key)
            schedule = self._own_schedule(own, service) if own else self._cache.schedule(service)
            self._schedules[key] = schedule
        return schedule

    def _own_schedule(self, own: Mapping[str, int], service: Service) -> Schedule:
        """`[prices]` gives standard rates. A tier or region changes them as it does the list's."""
        tariff = flat_tariff(own, OWN_SOURCE)
        standard_service = service._replace(variant=None, geo=None)
        if service == standard_service or not any(own.values()):
            return constant_schedule(tariff)
        self._cache.load([standard_service, service])
        standard, changed = self._cache.schedule(standard_service), self._cache.schedule(service)

        def tariff_at(moment: str) -> Tariff:
            before, after = standard.at(moment).tiers[0][1], changed.at(moment).tiers[0][1]
            start, rates = tariff.tiers[0]
            return tariff._replace(tiers=((start, rates.changed_like(before, after)),))

        periods = standard.periods + changed.periods
        days, times = [each.day for each in periods], [each.time for each in periods]
        return sampled_schedule(days, times, tariff_at)


def _total(prices: list[Price]) -> Price:
    """Add up prices under the source of the first that costs anything."""
    source = next((price.source for price in prices if price.usd_nanos), prices[0].source)
    cost = sum(price.usd_nanos for price in prices)
    return Price(cost, source, any(price.estimated for price in prices))


def _passes_of(response: Response) -> list[Pass]:
    """Return passes that add up to the response's usage, with those of its own model first.

    Merging log rows can change `usage` and leave `passes` alone. The response's own model then
    takes up the difference.
    """
    listed = [
        # An image tool's model does not share the response's service tier.
        Pass(model, usage, media or (), cost, None if media else response.variant)
        for (model, usage), cost, media in zip_longest(
            response.passes, response.pass_usd_nanos, response.pass_media
        )
    ]
    own: list[Pass] = []
    others: list[Pass] = []
    left = response.usage
    for each in sorted(listed, key=lambda each: each.model == response.model):
        fitted = each._replace(usage=each.usage.at_most(left))
        left = left.minus(fitted.usage)
        (own if each.model == response.model else others).append(fitted)
    if any(left) or not own:
        own.append(Pass(response.model, left, variant=response.variant))
    first = own[0]._replace(media=response.media, file_searches=response.file_searches)
    return [first, *own[1:], *others]


def _split_cost(total: int, weights: list[int]) -> list[int]:
    """Return shares in proportion to `weights`. The heaviest takes what rounding leaves over."""
    shares = [total * weight // (sum(weights) or 1) for weight in weights]
    shares[weights.index(max(weights))] += total - sum(shares)
    return shares
